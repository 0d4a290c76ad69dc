"""Columns of any kind as text. CSV and JSON differ only in their `Spelling`."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netcli.data.cells import Categories
from netcli.data.writers.pieces import ArrowText, NumberGrid, Piece, join_in_python, number_text
from netcli.errors import printable

# An array of [rows, ...], Categories, a list of arrays or of JSON-like values, an Arrow array or,
# in JSON Lines, a mapping of such columns.
OutputColumn = Any

# Python spells this many cells in less time than it takes to import Arrow, and a hundredth as many
# in less than it takes to call it.
_FEW_CELLS = 20_000


class Spelling(ABC):
    """How one format writes values."""

    quote: str  # What surrounds ordinary text.
    missing: str

    @abstractmethod
    def text(self, text: str, cells: int = 1) -> str:
        """Users' text, quoted and escaped. It will fill this many cells."""

    @abstractmethod
    def compound(self, value: Any) -> str:
        """A list, an array or a mapping in one cell."""

    @abstractmethod
    def numbers(self, values: NDArray[Any]) -> list[Piece]:
        """A column for which `holds_numbers` is true."""

    def cell(self, value: Any) -> str:
        if value is None:
            return self.missing
        if isinstance(value, bool | np.bool_):
            return "true" if value else "false"
        if isinstance(value, int | np.integer):
            return str(value)
        if isinstance(value, float | np.floating):
            return number_text(value, self.missing) if np.isfinite(value) else self.missing
        if isinstance(value, Mapping | list | tuple | np.ndarray):
            return self.compound(value)
        if isinstance(value, bytes):
            return self.text(value.decode(errors="backslashreplace"))
        return self.text(str(value))

    def pieces(self, column: OutputColumn) -> list[Piece]:
        if holds_numbers(column):
            infinite = np.isinf(column)
            return self.numbers(np.where(infinite, np.nan, column) if infinite.any() else column)
        if isinstance(column, Categories):
            uses = np.bincount(column.codes.astype(np.intp), minlength=len(column.names))
            return [Categories(column.codes, list(map(self.text, column.names, uses.tolist())))]
        if not isinstance(column, list | np.ndarray):
            from netcli.data.writers.kernels import spell_column

            column = spell_column(column, self.text, self.quote, self.missing)
        if isinstance(column, ArrowText):
            return [column]
        return [Categories(np.arange(len(column)), list(map(self.cell, column)))]


class JsonSpelling(Spelling):
    quote = '"'
    missing = "null"

    def __init__(self, *, terminal: bool) -> None:
        self.terminal = terminal

    def text(self, text: str, cells: int = 1) -> str:
        return json.dumps(text, ensure_ascii=self.terminal and printable(text) != text)

    def compound(self, value: Any) -> str:
        if isinstance(value, Mapping):
            pairs = (f"{self.text(str(key))}: {self.cell(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, np.ndarray) and value.ndim == 0:
            return self.cell(value[()])
        if holds_numbers(value) and value.size:
            return str(join(self.pieces(value[None]), rows=1), "utf-8")
        return f"[{', '.join(map(self.cell, value))}]"

    def numbers(self, values: NDArray[Any]) -> list[Piece]:
        rank = values.ndim - 1
        separators = ["]" * inner + ", " + "[" * inner for inner in reversed(range(rank))]
        return ["[" * rank, NumberGrid(values, separators, self.missing), "]" * rank]

    def pieces(self, column: OutputColumn) -> list[Piece]:
        if not isinstance(column, Mapping):
            return super().pieces(column)
        pieces: list[Piece] = ["{"]
        for at, (name, field) in enumerate(column.items()):
            pieces += [f"{', ' if at else ''}{self.text(name)}: ", *self.pieces(field)]
        return [*pieces, "}"]


def json_text(value: Any) -> str:
    """One line of JSON that is safe on a terminal. NaN and infinity become null."""
    return JsonSpelling(terminal=True).cell(value)


def holds_numbers(column: OutputColumn) -> bool:
    """Whether every row has at least one number, in a dtype that NumPy and Arrow spell alike."""
    if not isinstance(column, np.ndarray) or 0 in column.shape[1:]:
        return False
    return column.dtype.kind in "iu" or column.dtype.char in "fd"


def row_count(column: OutputColumn) -> int:
    if isinstance(column, Mapping):
        return max(map(row_count, column.values()), default=0)
    return len(column.codes if isinstance(column, Categories) else column)


def join(pieces: Sequence[Piece], rows: int) -> bytes | memoryview:
    """Row after row of the pieces. The bytes are the same by either route."""
    columns = [piece for piece in pieces if not isinstance(piece, str)]
    cells = sum(piece.values.size if isinstance(piece, NumberGrid) else rows for piece in columns)
    if cells <= _FEW_CELLS / (100 if "pyarrow.compute" in sys.modules else 1):
        return join_in_python(pieces, rows)
    from netcli.data.writers.kernels import join_in_arrow

    return join_in_arrow(pieces)
