"""Arrow's kernels, and ways between Arrow and NumPy, without the imports that cost most.

`pyarrow.compute` spends tens of milliseconds writing docstrings for its wrappers, and `pa.array`,
`pa.scalar` and `to_numpy` import pandas wherever it is installed. So kernels are called by name,
and arrays are made from buffers.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from pyarrow import _compute as kernels

from netcli.data.source import Categories

_CASTS: dict[pa.DataType, Any] = {}


def call(kernel: str, *arrays: pa.Array, options: Any = None) -> pa.Array:
    return kernels.call_function(kernel, arrays, options)


def cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    if target not in _CASTS:
        _CASTS[target] = kernels.CastOptions.safe(target)
    return call("cast", array, options=_CASTS[target])


def take(array: pa.Array, rows: NDArray[np.intp]) -> pa.Array:
    indices = pa.py_buffer(np.ascontiguousarray(rows, dtype=np.int64))
    return call("take", array, pa.Array.from_buffers(pa.int64(), len(rows), [None, indices]))


def trim(strings: pa.Array) -> pa.Array:
    return call("utf8_trim_whitespace", strings)


def is_among(strings: pa.Array, words: Iterable[str], padding: str = "") -> NDArray[np.bool_]:
    """Whether each cell, in lower case and without `padding` around it, is one of `words`."""
    bare = call("utf8_lower", call("utf8_trim", strings, options=kernels.TrimOptions(padding)))
    return flags(call("is_in", bare, options=kernels.SetLookupOptions(from_strings(list(words)))))


def replace(strings: pa.Array, old: str, new: str) -> pa.Array:
    return call("replace_substring", strings, options=kernels.ReplaceSubstringOptions(old, new))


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
    return values(cast(booleans, pa.uint8()), np.bool_)


def distinct(strings: pa.Array) -> Categories:
    """The text of the cells, with "" for a null."""
    encoded = call("dictionary_encode", strings, options=kernels.DictionaryEncodeOptions("encode"))
    names = [name or "" for name in encoded.dictionary.to_pylist()]
    return Categories(values(encoded.indices, np.int32), names)


def matching(strings: pa.Array, pattern: str, *, invert: bool = False) -> pa.Array:
    """The cells in which an RE2 pattern is found, or with `invert` the others."""
    found = call("match_substring_regex", strings, options=kernels.MatchSubstringOptions(pattern))
    return call("filter", strings, call("invert", found) if invert else found)
