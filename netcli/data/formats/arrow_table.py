"""Tables in memory that offer Arrow's interchange, as those of pyarrow, polars and DuckDB do."""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from netcli.data.arrow_columns import (
    ArrowColumn,
    categorical_fields,
    cell_shape,
    holds_files,
    may_hold_lists,
)
from netcli.data.columns import Column
from netcli.data.limits import SAMPLE_ROWS
from netcli.data.memory import TableSource, categorical_types
from netcli.data.source import Source
from netcli.errors import NetcliError


def from_arrow(table: Any, name: str) -> Source:
    """A table, or one column, which has a name if it is polars'."""
    try:
        cells = _imported(table)
    except pa.ArrowException as error:
        message = f"a column has a type that cannot be read ({error}). Convert or drop it."
        raise NetcliError(message, name) from error
    if pa.types.is_struct(cells.type) and not holds_files(cells.type):
        columns = list(map(_whole_column, cells.flatten()))
        source = TableSource(columns, [field.name.strip() for field in cells.type], name)
        source.is_data_frame = True
    else:
        columns, title = [_whole_column(cells)], getattr(table, "name", None)
        source = TableSource(columns, [title] if title else None, name)
    source.declared_types = categorical_types(columns)
    if isinstance(schema := getattr(table, "schema", None), pa.Schema):
        source.declared_types = dict.fromkeys(categorical_fields(schema), "class")
    return source


def arrow_cells(column: Any) -> Column | None:
    """None where Arrow has no type of its own for the cells, as for pandas' intervals."""
    with suppress(pa.ArrowException, TypeError):
        cells = _imported(column)
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if not getattr(kind, "extension_name", "").startswith(("pandas.", "polars.")):
            return _whole_column(cells, nulls_are_nan=hasattr(column, "iloc"))
    return None


def _imported(table: Any) -> pa.ChunkedArray:
    return pa.chunked_array(table if hasattr(table, "__arrow_c_stream__") else [pa.array(table)])


def _whole_column(cells: pa.ChunkedArray, *, nulls_are_nan: bool = False) -> Column:
    shape = cell_shape(cells[:SAMPLE_ROWS]) if may_hold_lists(cells.type) else ()
    return ArrowColumn(cells, shape, nulls_are_nan)
