"""The pieces that rows of text are made of, and how they are joined without Arrow."""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netcli.data.cells import Categories


class NumberGrid(NamedTuple):
    """[rows, ...] numbers, with a separator for each axis after the first and a text for NaN."""

    values: NDArray[Any]
    separators: Sequence[str]
    missing: str


class ArrowText(NamedTuple):
    """Finished cells, in an Arrow array of large strings."""

    cells: Any


# A string is the same in every row. All text is already quoted and escaped.
Piece = str | NumberGrid | Categories | ArrowText


def number_text(number: Any, missing: str) -> str:
    """The shortest text that reads back as `number` in its own dtype, laid out as Arrow does."""
    if isinstance(number, int | np.integer):
        return str(number)
    if math.isnan(number):
        return missing
    if number == 0 or isinstance(number, np.float16) or 1e-6 <= abs(number) < 1e10:
        return np.format_float_positional(number, trim="-")
    return np.format_float_scientific(number, trim="-", exp_digits=1)


def encoded(text: str) -> bytes:
    """UTF-8. A lone surrogate, as in a file name in another encoding, becomes its JSON escape."""
    return text.encode(errors="backslashreplace")


def join_in_python(pieces: Sequence[Piece], rows: int) -> bytes:
    columns = [_cells(piece, rows) for piece in pieces]
    return encoded("".join(map("".join, zip(*columns, strict=True))))


def _cells(piece: Piece, rows: int) -> Sequence[str]:
    if isinstance(piece, str):
        return [piece] * rows
    if isinstance(piece, Categories):
        return [piece.names[code] for code in piece.codes.tolist()]
    if isinstance(piece, ArrowText):
        return list(piece.cells.to_pylist())
    cells = list(map(number_text, piece.values.flat, repeat(piece.missing)))
    for size, separator in zip(piece.values.shape[:0:-1], piece.separators[::-1], strict=True):
        cells = [separator.join(cells[at : at + size]) for at in range(0, len(cells), size)]
    return cells
