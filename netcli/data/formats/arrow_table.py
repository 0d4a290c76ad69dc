"""Tables in memory that offer Arrow's interchange, as those of pyarrow, polars and DuckDB do."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from netcli.data.arrow_columns import (
    ArrowColumn,
    cell_shape,
    holds_files,
    holds_pictures,
    may_hold_lists,
)
from netcli.data.batches import ColumnBatch, ColumnSource, numbered_rows
from netcli.data.columns import BatchColumn
from netcli.data.memory import batch_rows
from netcli.data.source import Batch, Source
from netcli.errors import NetcliError

_SAMPLE_ROWS = 256


def from_arrow(table: Any, name: str) -> Source:
    """A table, or one column, which has a name if it is polars'."""
    try:
        cells = pa.chunked_array(
            table if hasattr(table, "__arrow_c_stream__") else [pa.array(table)]
        )
    except pa.ArrowException as error:
        message = f"a column has a type that cannot be read ({error}). Convert or drop it."
        raise NetcliError(message, name) from error
    if pa.types.is_struct(cells.type) and not holds_files(cells.type):
        return ArrowTable(cells.flatten(), [field.name.strip() for field in cells.type], name)
    title = getattr(table, "name", None)
    return ArrowTable([cells], [title] if title else None, name)


class ArrowTable(ColumnSource):
    def __init__(
        self, columns: Sequence[pa.ChunkedArray], names: list[str] | None, name: str
    ) -> None:
        super().__init__()
        self.name, self.names, self._columns = name, names, columns
        self.cell_shapes = [
            cell_shape(self._cells(at, slice(_SAMPLE_ROWS))) if may_hold_lists(column.type) else ()
            for at, column in enumerate(columns)
        ]

    def embeds_pictures(self, column: int) -> bool:
        return holds_pictures(self._cells(column, slice(_SAMPLE_ROWS)))

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        values = self.values_per_row(columns)
        count = len(self._columns[0]) if self._columns else 0
        return map(self._batch, self.row_slices(count, batch_rows(8 * values)))

    def _batch(self, rows: slice) -> Batch:
        def column(index: int) -> BatchColumn:
            return ArrowColumn(self._cells(index, rows), self.cell_shapes[index])

        return ColumnBatch(
            self, rows.stop - rows.start, column, numbered_rows(self.name, rows.start)
        )

    def _cells(self, column: int, rows: slice) -> pa.Array:
        cells = self._columns[column][rows]
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
