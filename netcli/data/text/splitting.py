"""Split whole rows into one flat Arrow array of cells.

pyarrow.csv is no use here. It reserves a whole block's size for each column of text, so that wide
tables exhaust memory; it swallows rows after an unclosed quote; and it cannot tell a row's line.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from netcli.data import arrow
from netcli.data.text.grammar import LONGEST_OPEN_QUOTE, Grammar

_QUOTE, _RETURN, _NEWLINE = b'"\r\n'


class SplitCells(NamedTuple):
    """Cell i is `pieces[2 * i]`. The odd pieces are what lies between cells: nothing is copied."""

    pieces: pa.Array
    counts: NDArray[np.intp]  # Of cells, in each row.
    lines: NDArray[np.intp]  # Before each row.
    escaped: bool  # Whether quotes in the cells are still doubled.

    def may_begin_with(self, indices: NDArray[np.intp], initials: str) -> NDArray[np.bool_]:
        """A quick sieve by each cell's first byte. Empty cells and those outside ASCII pass."""
        passes = np.arange(256) >= 128
        passes[list(initials.encode())] = True
        text = np.frombuffer(self.pieces.buffers()[2] or b" ", np.uint8)
        starts, ends = arrow.text_offsets(self.pieces)[:-1].reshape(-1, 2).take(indices, 0).T
        return np.asarray(passes.take(text.take(starts, mode="clip")) | (starts == ends))

    def cells(self, indices: NDArray[np.intp]) -> pa.Array:
        cells = arrow.take(self.pieces, 2 * indices)
        return pc.replace_substring(cells, '""', '"') if self.escaped else cells


def whole_rows(data: bytes, grammar: Grammar, ended: bool) -> tuple[int, bool]:
    """Where the last whole row ends, and whether the quoting is standard."""
    if not grammar.has_quotes(data):
        return max(data.rfind(b"\n"), data.rfind(b"\r")) + 1, True
    text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(text == _QUOTE)
    # Standard quotes alternate, and each has the edge of a cell or another quote on its outside.
    outside = np.concatenate([text[quotes[::2] - 1], text[quotes[1::2] + 1]])
    stays_open = len(quotes) % 2 and (ended or len(data) - quotes[-1] > LONGEST_OPEN_QUOTE)
    if stays_open or not np.isin(outside, [ord(grammar.delimiter), *b'"\r\n']).all():
        return grammar.end_of_rows(data, ended), False
    ends = _unquoted(np.flatnonzero((text == _NEWLINE) | (text == _RETURN))[:-1], quotes)
    return int(ends[-1]), True


def split_standard(data: bytes, grammar: Grammar) -> SplitCells:
    """Find the edges of all the cells at once."""
    text = np.frombuffer(data, np.uint8)
    is_edge, crlf = text == _NEWLINE, None
    if b"\r" in data:
        returns = text == _RETURN
        crlf = np.append(returns[:-1] & is_edge[1:], False)
        is_edge[1:] &= ~returns[:-1]
        is_edge |= returns
    line_ends = np.flatnonzero(is_edge)
    is_edge |= text == ord(grammar.delimiter)
    quotes = np.flatnonzero(text == _QUOTE) if grammar.has_quotes(data) else np.arange(0)
    edges, row_ends = _unquoted(np.flatnonzero(is_edge), quotes), _unquoted(line_ends, quotes)

    offsets = np.zeros(2 * len(edges) + 1, np.int32)
    offsets[1::2] = edges
    offsets[2::2] = edges + 1 if crlf is None else edges + 1 + crlf[edges]
    escaped = False
    if len(quotes):
        quoted = text[offsets[:-1:2]] == _QUOTE
        offsets[:-1:2] += quoted
        offsets[1::2] -= quoted
        escaped = len(quotes) > 2 * int(quoted.sum())
    return SplitCells(
        arrow.from_offsets(offsets, data),
        np.diff(np.searchsorted(edges, row_ends), prepend=-1),
        np.append(0, np.searchsorted(line_ends, row_ends[:-1]) + 1),
        escaped,
    )


def split_by_grammar(data: bytes, grammar: Grammar) -> SplitCells:
    """Row by row, for quoting that is not standard."""
    rows = list(grammar.rows(data, 0, ended=True))
    pieces = [piece for row in rows for cell in row.cells for piece in (cell, "")]
    counts = np.array([len(row.cells) for row in rows])
    lines = np.array([row.line for row in rows])
    return SplitCells(arrow.from_strings(pieces), counts, lines, escaped=False)


def _unquoted(positions: NDArray[np.intp], quotes: NDArray[np.intp]) -> NDArray[np.intp]:
    """The positions that have an even number of quotes before them."""
    return positions[np.searchsorted(quotes, positions) % 2 == 0] if len(quotes) else positions
