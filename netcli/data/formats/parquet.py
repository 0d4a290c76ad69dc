"""Parquet files, read a few pages at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet, types

from netcli.data import arrow
from netcli.data.batches import ColumnBatch, ColumnSource, numbered_rows
from netcli.data.columns import ArrayColumn, Column, ListColumn, common_shape
from netcli.data.formats.wide_parquet import is_wide, read_wide
from netcli.data.limits import BATCH_BYTES
from netcli.data.source import Batch, Categories, CellShape
from netcli.data.streams import Stream
from netcli.errors import NetcliError, printable

_SAMPLE_ROWS = 256


class ParquetTable(ColumnSource):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self.name, self.folder, self._stream = stream.name, stream.folder, stream
        with self._reading():
            # Without a buffer size Arrow reads a row group's whole column at once.
            self._file = parquet.ParquetFile(
                stream.as_file(), buffer_size=1 << 16, pre_buffer=False
            )
            self._fields = self._file.schema_arrow.names
            self.cell_shapes = [self._cell_shape(field) for field in self._file.schema_arrow]
        # pandas stores an index that has no name under one of these.
        self.names = ["" if n.startswith("__index_level_") else n.strip() for n in self._fields]

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        fields = list(dict.fromkeys(self._fields[column] for column in columns))
        start = 0
        with self._reading():
            for records in self._read(fields, self._batch_rows(columns)):
                self.fraction = (start + len(records)) / self._file.metadata.num_rows
                yield self._batch(records, start)
                start += len(records)

    def _read(self, fields: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        if is_wide(self._file, fields):
            return filter(len, read_wide(self._file, fields, rows))
        return filter(len, self._file.iter_batches(rows, columns=fields, use_threads=False))

    def _batch(self, records: pa.RecordBatch, start: int) -> Batch:
        def column(index: int) -> Column:
            cells = records.column(records.schema.get_all_field_indices(self._fields[index])[0])
            return _ArrowColumn(cells, self.cell_shapes[index])

        return ColumnBatch(self, len(records), column, numbered_rows(self.name, start))

    def _batch_rows(self, columns: Sequence[int]) -> int:
        metadata = self._file.metadata
        stored = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        values = sum(math.prod(n or 64 for n in self.cell_shapes[index]) for index in columns)
        row_bytes = max(stored / max(metadata.num_rows, 1), 8 * values, 64)
        return max(int(2 * BATCH_BYTES / row_bytes), min(len(columns) // 16, 128), 1)

    def _cell_shape(self, field: pa.Field) -> CellShape:
        """A list's type does not give its length, so the first rows stand for the rest."""
        if not _is_list(field.type):
            return ()
        sample = next(self._read([field.name], _SAMPLE_ROWS), None)
        shape = common_shape(_python_values(sample.column(0))) if sample else ()
        return shape or (None,)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise  # Arrow's is an ArrowException too, but the file is not at fault.
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise NetcliError(
                f"cannot read this as Parquet: {printable(str(error).strip())[:200]} "
                "Save it again; if it is a text table, name it .csv.",
                self.name,
            ) from error


class _ArrowColumn(Column):
    """Typed cells. Plain numbers, times and strings convert in bulk, and the rest one by one."""

    def __init__(self, cells: pa.Array, shape: CellShape) -> None:
        self._original, self._shape = cells, shape
        if isinstance(cells, pa.ExtensionArray):
            cells = cells.storage
        if types.is_dictionary(cells.type):
            cells = arrow.call("take", cells.dictionary, cells.indices)
        self._cells = cells

    def numbers(self) -> NDArray[Any]:
        return self._plain().numbers()

    def strings(self) -> Categories:
        kind = self._cells.type
        if types.is_string(kind) or types.is_large_string(kind):
            return arrow.distinct(self._cells)
        if types.is_integer(kind) or types.is_boolean(kind):  # Exact, even beside a null.
            return arrow.distinct(arrow.cast(self._cells, pa.string()))
        return self._plain().strings()

    def arrays(self) -> list[NDArray[Any]]:
        return self._plain(same_shape=False).arrays()

    def seconds(self, format: str | None) -> NDArray[np.float64] | None:
        return self._plain().seconds(format) if types.is_temporal(self._cells.type) else None

    def verbatim(self) -> pa.Array:
        return self._original

    def take(self, rows: NDArray[np.intp]) -> Column:
        return _ArrowColumn(arrow.take(self._original, rows), self._shape)

    def _plain(self, *, same_shape: bool = True) -> Column:
        array = _rectangular(self._cells)
        if array is not None and (
            not same_shape or None in self._shape or array.shape[1:] == self._shape
        ):
            return ArrayColumn(array)
        return ListColumn(_python_values(self._cells), self._shape)


def _is_list(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _python_values(cells: pa.Array) -> list[Any]:
    """Lists become arrays where they can, which is far quicker than going through Python."""
    cells = getattr(cells, "storage", cells)
    if _is_list(cells.type) and not cells.null_count:
        items = _rectangular(arrow.call("list_flatten", cells))
        if items is not None:
            return np.split(items, np.cumsum(_lengths(cells)))[:-1]
    if types.is_duration(cells.type) or types.is_time(cells.type):
        cells = arrow.cast(cells, pa.string())  # As Python objects they would import pandas.
    return list(cells.to_pylist())


def _lengths(lists: pa.Array) -> NDArray[np.int64]:
    return arrow.values(arrow.cast(arrow.call("list_value_length", lists), pa.int64()), np.int64)


def _rectangular(cells: pa.Array) -> NDArray[Any] | None:
    """The cells as one array with NaN or NaT for nulls, if they are numbers or times of a shape."""
    kind = cells.type
    if _is_list(kind):
        if cells.null_count or not len(cells) or np.ptp(lengths := _lengths(cells)):
            return None
        items = _rectangular(arrow.call("list_flatten", cells))
        return None if items is None else items.reshape(len(cells), lengths[0], *items.shape[1:])
    if types.is_boolean(kind):
        array = arrow.flags(cells)
    elif types.is_timestamp(kind):
        array = arrow.values(cells, f"datetime64[{kind.unit}]")
    elif types.is_date(kind):
        array = arrow.values(arrow.cast(cells, pa.date32()), np.int32).astype("datetime64[D]")
    elif types.is_integer(kind) or types.is_floating(kind):
        code = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        array = arrow.values(cells, f"{code}{kind.bit_width // 8}")
    else:
        return None
    if not cells.null_count:
        return array
    blank = np.datetime64("NaT", "D") if array.dtype.kind == "M" else np.nan
    return np.where(arrow.flags(arrow.call("is_null", cells)), blank, array)
