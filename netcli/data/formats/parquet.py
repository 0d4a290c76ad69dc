"""Parquet files, read a few pages at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import parquet

from netcli.data.arrow_columns import (
    ArrowColumn,
    categorical_fields,
    cell_shape,
    holds_files,
    may_hold_lists,
)
from netcli.data.cells import CellShape
from netcli.data.columns import Column
from netcli.data.formats.wide_parquet import is_wide, read_wide
from netcli.data.limits import BATCH_BYTES, SAMPLE_ROWS
from netcli.data.source import Batch, Source, numbered_rows
from netcli.data.streams import Stream
from netcli.errors import NetcliError, printable


class ParquetTable(Source):
    def __init__(self, stream: Stream) -> None:
        super().__init__(stream.name)
        self._stream = stream
        with self._reading():
            # Without a buffer size Arrow reads a row group's whole column at once.
            self._file = parquet.ParquetFile(
                stream.as_file(),
                buffer_size=1 << 16,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # Nanoseconds end in the year 2262.
            )
            self._fields = self._file.schema_arrow.names
            self.cell_shapes = [self._cell_shape(field) for field in self._file.schema_arrow]
            self.declared_types = dict.fromkeys(
                categorical_fields(self._file.schema_arrow), "class"
            )
        # pandas stores an index that has no name under one of these.
        self.names = ["" if n.startswith("__index_level_") else n.strip() for n in self._fields]

    def _read_batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        fields = list(dict.fromkeys(self._fields[column] for column in columns))
        start = 0
        with self._reading():
            for records in self._read(fields, self._batch_rows(columns)):
                self._stream.require_unchanged()
                self._fraction = (start + len(records)) / self._file.metadata.num_rows
                yield self._batch(records, start)
                start += len(records)

    def _read(self, fields: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        if is_wide(self._file, fields):
            return filter(len, read_wide(self._file, fields, rows))
        return filter(len, self._file.iter_batches(rows, columns=fields, use_threads=False))

    def _batch(self, records: pa.RecordBatch, start: int) -> Batch:
        def column(index: int) -> Column:
            cells = records.column(records.schema.get_all_field_indices(self._fields[index])[0])
            return ArrowColumn(cells, self.cell_shapes[index])

        return Batch(self, len(records), column, numbered_rows(self.name, start))

    def _batch_rows(self, columns: Sequence[int]) -> int:
        metadata = self._file.metadata
        stored = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        values = self._values_per_row(columns)
        row_bytes = max(stored / max(metadata.num_rows, 1), 8 * values, 64)
        fewest = min(len(columns) // 16, 128)  # Each column of a batch has a fixed cost to spread.
        return max(int(2 * BATCH_BYTES / row_bytes), fewest, 1)

    def embeds_images(self, column: int) -> bool:
        field = self._file.schema_arrow.field(column)
        with self._reading():
            return holds_files(field.type) and ArrowColumn(self._sample(field), ()).embeds_images()

    def _cell_shape(self, field: pa.Field) -> CellShape:
        """A list's type does not give its length, so the first rows stand for the rest."""
        return cell_shape(self._sample(field)) if may_hold_lists(field.type) else ()

    def _sample(self, field: pa.Field) -> pa.Array:
        sample = next(self._read([field.name], SAMPLE_ROWS), None)
        return sample.column(0) if sample else pa.nulls(0, field.type)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
            self._stream.require_unchanged()
        except MemoryError:
            raise  # Arrow's is an ArrowException too, but the file is not at fault.
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self._stream.require_unchanged()
            raise NetcliError(
                f"cannot read this as Parquet: {printable(str(error).strip())[:200]} "
                "Save it again; if it is a text table, name it .csv.",
                self.name,
            ) from error
