"""Arrays, columns and records in memory, as sources."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netcli.data.batches import ColumnBatch, ColumnSource, numbered_rows
from netcli.data.columns import BatchColumn, column_of, common_shape, native
from netcli.data.limits import BATCH_BYTES
from netcli.data.names import name_key
from netcli.data.source import Batch, CellShape
from netcli.data.stored_arrays import StoredArray
from netcli.errors import NetcliError, counted, listed, quoted, suggestion
from netcli.notices import notify

Cells = Sequence[Any] | NDArray[Any]


def from_array(array: Any, name: str = "data") -> ColumnSource:
    """Rank 1 is one column, rank 2 is a table, and higher ranks are one column of arrays."""
    if isinstance(array, np.ndarray) and (fields := array.dtype.names):
        return from_columns({field: np.atleast_1d(array)[field] for field in fields}, name)
    try:
        values = np.atleast_1d(np.asarray(_unmasked(array)))
    except ValueError:
        raise NetcliError("the rows differ in length. Give them one length.", name) from None
    return ArraySource(values, name)


def from_columns(
    columns: Mapping[str, Cells], name: str = "data", *, named: bool = True
) -> ColumnSource:
    """A table of equally long columns, whose cells are single values, lists or arrays."""
    titles = [str(title).strip() for title in columns]
    cells = [_cells_of(values, title, name) for title, values in columns.items()]
    for title, values in zip(titles, cells, strict=True):
        if len(values) != len(cells[0]):
            raise NetcliError(
                f"{quoted(title)} has {counted(len(values), 'row')}, but {quoted(titles[0])} "
                f"has {len(cells[0]):,}. Give every column one value for each example.",
                name,
            )
    return TableSource(cells, titles if named else None, name)


def from_records(
    records: Sequence[Mapping[str, Any]], name: str = "data", optional: Sequence[str] = ()
) -> ColumnSource:
    """A table with a row for each mapping. A key that a row lacks is a missing value."""
    for row, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            message = f"{quoted(record)} does not name its columns, as every row must."
            raise NetcliError(message, f"{name}: row {row}")
    keys = list(dict.fromkeys(key for record in records for key in record))
    keys = with_omitted(keys, optional, name)
    return from_columns({key: [record.get(key) for record in records] for key in keys}, name)


def with_omitted(keys: list[str], optional: Sequence[str], name: str) -> list[str]:
    """The records' keys, then the `optional` ones that they all leave out, as any one of them may.

    Nothing is added if the records look like other data, or if a key looks misspelt.
    """
    present, wanted = {name_key(str(key)): str(key) for key in keys}, set(map(name_key, optional))
    omitted = [key for key in optional if name_key(key) not in present]
    unused = [key for folded, key in present.items() if folded not in wanted]
    if len(omitted) in (0, len(optional)) or any(suggestion(key, unused) for key in omitted[:100]):
        return keys
    notify(f"{name}: a key that a row lacks is a missing value, as for {listed(omitted)}.")
    return [*keys, *omitted]


def with_pixels(cells: Sequence[Any], name: str) -> Sequence[Any]:
    """With an array for each Pillow image. In other modes its numbers are not levels of light."""
    kinds = tuple(kind for kind in set(map(type, cells)) if hasattr(kind, "getbands"))
    if not kinds:
        return cells
    for row, cell in enumerate(cells, 1):
        if hasattr(cell, "getbands") and cell.mode not in ("L", "LA", "RGB", "RGBA"):
            raise NetcliError(
                f"this Pillow image has the mode {quoted(cell.mode)}. Give its file's path or its "
                'convert("RGB") or, if it is a mask, np.asarray of it.',
                f"{name}: row {row}",
            )
    return [np.asarray(cell) if isinstance(cell, kinds) else cell for cell in cells]


def is_masked(cells: Any) -> bool:
    return isinstance(cells, np.ndarray) and hasattr(cells, "mask")


def _unmasked(cells: Any) -> Any:
    """A masked array with blanks for its mask. Anything else is left as it is."""
    if not is_masked(cells):
        return cells
    if not cells.mask.any():
        return cells.data
    if cells.dtype.kind == "f" or (cells.dtype.kind in "iub" and cells.ndim > 1):
        return np.where(cells.mask, np.nan, cells.data)
    if cells.dtype.kind in "mM":
        return np.where(cells.mask, np.array("NaT", cells.dtype), cells.data)
    return np.where(cells.mask, np.array(None), cells.data)


class ArraySource(ColumnSource):
    """The rows of one array, in memory or in a file. A structured array's fields are columns."""

    def __init__(self, array: NDArray[Any] | StoredArray, name: str) -> None:
        super().__init__()
        self.array, self.name = array, name
        self._fields = array.dtype.names
        self.is_array = not self._fields
        self.names = [field.strip() for field in self._fields] if self._fields else None
        if self._fields:
            self.cell_shapes = [array.shape[1:] + array.dtype[key].shape for key in self._fields]
        elif len(array.shape) == 2:
            self.cell_shapes = [()] * array.shape[1]
        else:
            self.cell_shapes = [_cell_shape(array[:]) if array.dtype == object else array.shape[1:]]
        self._every_column = list(range(self.width))

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        row_bytes = self.array.dtype.itemsize * math.prod(self.array.shape[1:])
        for rows in self.row_slices(self.array.shape[0], batch_rows(row_bytes)):
            yield self._batch(self.array[rows], rows.start)

    def _batch(self, values: NDArray[Any], start: int) -> Batch:
        def column(index: int) -> BatchColumn:
            if self._fields:
                cells = values[self._fields[index]]
            else:
                cells = values[:, index] if values.ndim == 2 else values
            return column_of(cells, self.cell_shapes[index])

        def at_once(columns: Sequence[int]) -> NDArray[Any] | None:
            if values.ndim != 2 or values.dtype.kind not in "biuf":
                return None
            chosen = list(columns)
            return native(values if chosen == self._every_column else values[:, chosen])

        return ColumnBatch(self, len(values), column, numbered_rows(self.name, start), at_once)


class TableSource(ColumnSource):
    """Columns that are each an array or a list."""

    def __init__(self, columns: Sequence[Cells], names: Sequence[str] | None, name: str) -> None:
        super().__init__()
        self.name, self.names = name, names
        self.cell_shapes = [_cell_shape(cells) for cells in columns]
        self._columns = columns

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        values = self.values_per_row(columns)
        count = len(self._columns[0]) if self._columns else 0
        return map(self._batch, self.row_slices(count, batch_rows(8 * values)))

    def _batch(self, rows: slice) -> Batch:
        return ColumnBatch(
            self,
            rows.stop - rows.start,
            lambda index: column_of(self._columns[index][rows], self.cell_shapes[index]),
            numbered_rows(self.name, rows.start),
        )


def batch_rows(row_bytes: int) -> int:
    """Wide rows come 32 at a time while that stays modest, to spread the cost per column."""
    fitting = BATCH_BYTES / max(row_bytes, 32)
    return int(max(fitting, min(32, 16 * fitting), 1))


def _cells_of(values: Any, title: str, name: str) -> Cells:
    if hasattr(values, "__array__") and (array := np.asarray(_unmasked(values))).ndim:
        return array
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        values = with_pixels(values, name)
        has_arrays = any(issubclass(kind, np.ndarray) for kind in set(map(type, values)))
        return list(map(_unmasked, values) if has_arrays else values)
    message = f"{quoted(title)} is a single value. Give a list, with one value for each example."
    raise NetcliError(message, name)


def _cell_shape(cells: Cells) -> CellShape:
    if isinstance(cells, np.ndarray) and (cells.dtype != object or cells.ndim > 1):
        return cells.shape[1:]
    return common_shape(cells)
