"""Reading a large row group of many Parquet columns in bounded memory.

Arrow holds a page and a dictionary, of up to a megabyte each, for every column that it is reading.
So a few columns at a time are decoded into a temporary file, and the rows are put together from it.
"""

import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa
from pyarrow import parquet

from netcli.errors import temporary_space

_COLUMNS_AT_ONCE = 32
_SMALL_GROUP = 32 << 20  # Bytes. Its pages cannot add up to more.


def is_wide(file: parquet.ParquetFile, fields: Sequence[str]) -> bool:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    is_large = any(group.total_byte_size > _SMALL_GROUP for group in groups)
    return is_large and len(fields) > 4 * _COLUMNS_AT_ONCE


def read_wide(
    file: parquet.ParquetFile, fields: Sequence[str], rows: int
) -> Iterator[pa.RecordBatch]:
    for group in range(file.num_row_groups):
        with tempfile.TemporaryFile() as spool:
            strips = []
            for start in range(0, len(fields), _COLUMNS_AT_ONCE):
                some = fields[start : start + _COLUMNS_AT_ONCE]
                parts = file.iter_batches(rows, [group], some, use_threads=False)
                strips.append([_stored(part, spool) for part in parts])
            for spans in zip(*strips, strict=True):
                parts = [_loaded(span, spool) for span in spans]
                columns = [column for part in parts for column in part.columns]
                names = [name for part in parts for name in part.schema.names]
                yield pa.RecordBatch.from_arrays(columns, names)


def _stored(part: pa.RecordBatch, spool: IO[bytes]) -> tuple[int, int]:
    """Returns the size and the offset of what it wrote."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, part.schema) as writer:
        writer.write_batch(part)
    offset = spool.tell()
    with temporary_space("a wide Parquet file"):
        spool.write(sink.getvalue())
        spool.flush()
    return spool.tell() - offset, offset


def _loaded(span: tuple[int, int], spool: IO[bytes]) -> pa.RecordBatch:
    size, offset = span
    spool.seek(offset)
    return pa.ipc.open_stream(spool.read(size)).read_next_batch()
