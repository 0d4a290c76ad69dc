"""Ways between Arrow and NumPy or Python, by way of buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas wherever it is installed, which takes longer
than most commands do.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from pyarrow import compute as pc

from netcli.data.cells import Categories


def take(array: pa.Array, rows: NDArray[np.intp] | slice) -> pa.Array:
    return array[rows] if isinstance(rows, slice) else array.take(from_numbers(rows))


def is_among(strings: pa.Array, words: Iterable[str], padding: str = "") -> NDArray[np.bool_]:
    """Whether each cell, in lower case and without `padding` around it, is one of `words`."""
    bare = pc.utf8_lower(pc.utf8_trim(strings, padding))
    return flags(pc.is_in(bare, from_strings(list(words))))


def from_numbers(numbers: NDArray[Any]) -> pa.Array:
    """In row-major order."""
    flat = np.ascontiguousarray(numbers, numbers.dtype.newbyteorder("=")).ravel()
    kind = pa.from_numpy_dtype(flat.dtype)
    return pa.Array.from_buffers(kind, flat.size, [None, pa.py_buffer(flat)])


def from_strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    return from_offsets(np.cumsum([0, *map(len, encoded)], dtype=np.int32), b"".join(encoded))


def from_offsets(offsets: NDArray[np.int32], data: bytes) -> pa.Array:
    """Strings that are `data[offsets[i] : offsets[i + 1]]`."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def text_offsets(strings: pa.Array) -> NDArray[np.int32]:
    """Where each cell begins in `text_bytes`, and where the last one ends."""
    end = strings.offset + len(strings) + 1
    return np.frombuffer(strings.buffers()[1], np.int32, end)[strings.offset :]


def text_bytes(strings: pa.Array) -> bytes:
    """The buffer that holds the characters of all the cells."""
    return bytes(strings.buffers()[2] or b"")


def values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """A view of fixed-width values. What lies under a null is arbitrary."""
    end = array.offset + len(array)
    return np.frombuffer(array.buffers()[1] or b"", dtype, end)[array.offset :]


def flags(booleans: pa.Array) -> NDArray[np.bool_]:
    return values(pc.cast(booleans, pa.uint8()), np.bool_)


def distinct(strings: pa.Array) -> Categories:
    """The text of the cells, with "" for a null."""
    encoded = strings.dictionary_encode(null_encoding="encode")
    names = [name or "" for name in encoded.dictionary.to_pylist()]
    return Categories(values(encoded.indices, np.int32), names)
