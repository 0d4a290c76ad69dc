"""CSV that a spreadsheet opens without running any of it."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from netcli.data.writers.pieces import NumberGrid, Piece, encoded
from netcli.data.writers.spelling import (
    JsonSpelling,
    OutputColumn,
    Spelling,
    holds_numbers,
    join,
    row_count,
)
from netcli.errors import counted, printable
from netcli.notices import notify

_SIGNED_NUMBER = r"[+-][.,]?\d[\d.,]*(?:[eE][+-]?\d+)?%?"
_FORMULA = re.compile(rf"\s*(?!{_SIGNED_NUMBER}\s*\Z)[=+\-@]\s*\S", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


class CsvSpelling(Spelling):
    quote = ""
    missing = ""

    def __init__(self, *, verbatim: bool, terminal: bool) -> None:
        self.verbatim = verbatim
        self.terminal = terminal
        self.formulas = 0

    def text(self, text: str, cells: int = 1) -> str:
        if not self.verbatim and _FORMULA.match(text):
            self.formulas += cells
            text = "'" + text
        if self.terminal:
            text = printable(text)
        if _NEEDS_QUOTES.search(text):
            return '"' + text.replace('"', '""') + '"'
        return text or self.missing

    def compound(self, value: Any) -> str:
        return self.text(JsonSpelling(terminal=self.terminal).compound(value))

    def numbers(self, values: NDArray[Any]) -> list[Piece]:
        return [NumberGrid(values, [","] * (values.ndim - 1), self.missing)]


class CsvWriter:
    def __init__(self, stream: BinaryIO, *, verbatim: bool, terminal: bool) -> None:
        self._stream = stream
        self._spelling = CsvSpelling(verbatim=verbatim, terminal=terminal)
        self._started = False

    def write(self, fields: Mapping[str, OutputColumn]) -> None:
        if not self._started:
            self._start(list(_header(fields)))
        pieces: list[Piece] = []
        for column in fields.values():
            pieces += [*self._spelling.pieces(column), ","]
        self._stream.write(join([*pieces[:-1], "\n"], row_count(fields)))

    def finish(self) -> None:
        self._stream.flush()
        if self._spelling.formulas:
            notify(
                f"put a ' before {counted(self._spelling.formulas, 'cell')} that a spreadsheet "
                "would run as a formula. Use --verbatim to leave such text unchanged."
            )

    def _start(self, header: list[str]) -> None:
        self._started = True
        if len(header) == 1:
            self._spelling.missing = '""'  # Readers skip a blank line.
        self._stream.write(encoded(",".join(map(self._spelling.text, header)) + "\n"))


def write_matrix(stream: BinaryIO, array: NDArray[Any]) -> None:
    """A tensor with no header: a line for each index of its first axis."""
    rows = np.atleast_1d(array)
    stream.write(join([NumberGrid(rows, [","] * (rows.ndim - 1), "nan"), "\n"], len(rows)))


def _header(fields: Mapping[str, OutputColumn]) -> Iterator[str]:
    for name, column in fields.items():
        if holds_numbers(column) and column.ndim > 1:
            yield from (f"{name}_{at}" for at in range(math.prod(column.shape[1:])))
        else:
            yield name
