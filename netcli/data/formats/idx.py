"""IDX, the format of MNIST: a type, a rank, the sizes, then the values, all big-endian."""

import struct

import numpy as np

from netcli.data.memory import ArraySource
from netcli.data.source import Expected, ReadOptions, Source
from netcli.data.stored_arrays import StoredArray
from netcli.data.streams import Stream

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def open_idx(stream: Stream, options: ReadOptions, expected: Expected) -> Source:
    """Open an IDX file as an array that is read in batches."""
    file = stream.as_file()
    _, _, code, rank = file.read(4)
    shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(_DTYPES[code])
    return ArraySource(StoredArray(stream, file.tell(), shape, dtype), stream.name)
