"""Spelling and joining many cells with Arrow's kernels, which release the GIL."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from netcli.data import arrow
from netcli.data.cells import Categories
from netcli.data.writers.pieces import ArrowText, NumberGrid, Piece, encoded

_TEXT = pa.large_string()
# Every cell that either format does more to than wrap in quotes, and few others: an empty one, a
# sign that does not start a plain number, or a special character.
_SPECIAL = r'^$|^ *[=+@]|^ *-(?:[^0-9]|[0-9.]*[^0-9.])|[",\\\p{Cc}\p{Cf}]'


def join_in_arrow(pieces: Sequence[Piece]) -> memoryview:
    lines = _concatenate(*map(_cells, pieces))
    _, offsets, text = lines.buffers()
    return memoryview(text)[: np.frombuffer(offsets, np.int64)[len(lines)]]


def spell_column(
    column: pa.Array, spell: Callable[[str], str], quote: str, missing: str
) -> ArrowText | list[Any]:
    """A kept column as finished cells or, where Arrow has no text for them, as Python values."""
    if pa.types.is_dictionary(column.type):
        column = pc.cast(column, column.type.value_type)
    kind = column.type
    if kind in (pa.float32(), pa.float64()):
        finite = pc.if_else(pc.is_finite(column), column, pa.nulls(len(column), kind))
        cells = pc.cast(finite, _TEXT)
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        cells = pc.cast(column, _TEXT)
    elif kind in (pa.string(), _TEXT) or pa.types.is_temporal(kind):
        cells = _spell_texts(pc.cast(column, _TEXT), spell, quote)
    else:
        return list(column.to_pylist())
    return ArrowText(pc.coalesce(cells, _constant(missing)))


def _spell_texts(texts: pa.Array, spell: Callable[[str], str], quote: str) -> pa.Array:
    """Only the special cells go through Python."""
    special = pc.match_substring_regex(texts, _SPECIAL)
    spelled = _strings([spell(text) for text in pc.filter(texts, special).to_pylist()])
    if quote:
        texts = _concatenate(_constant(quote), texts, _constant(quote))
    return pc.replace_with_mask(texts, special, spelled)


def _cells(piece: Piece) -> pa.Array | pa.Scalar:
    if isinstance(piece, str):
        return _constant(piece)
    if isinstance(piece, Categories):
        return pc.take(_strings(piece.names), arrow.from_numbers(piece.codes))
    if isinstance(piece, ArrowText):
        return piece.cells
    return _block_cells(piece)


def _block_cells(block: NumberGrid) -> pa.Array:
    numbers = arrow.from_numbers(block.values)
    cells = pc.cast(numbers, _TEXT)
    if np.isnan(block.values).any():
        cells = pc.if_else(pc.is_nan(numbers), _constant(block.missing), cells)
    for size, separator in zip(block.values.shape[:0:-1], block.separators[::-1], strict=True):
        offsets = arrow.from_numbers(np.arange(0, len(cells) + 1, size, dtype=np.int64))
        groups = pa.LargeListArray.from_arrays(offsets, cells)
        cells = pc.binary_join(groups, _constant(separator))
    return cells


def _concatenate(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _constant(""))


def _strings(texts: Sequence[str]) -> pa.Array:
    return pc.cast(arrow.from_strings([encoded(text).decode() for text in texts]), _TEXT)


def _constant(text: str) -> pa.Scalar:
    return _strings([text])[0]
