"""Write CSV that a spreadsheet can open without running any cell as a formula."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from netcli.data.writers.formatting import (
    Formatter,
    NumberGrid,
    OutputColumn,
    Piece,
    encoded,
    holds_numbers,
    join,
    row_count,
)
from netcli.data.writers.json_lines import JsonFormatter
from netcli.errors import counted, printable
from netcli.notices import notify

_SIGNED_NUMBER = r"[+-][.,]?\d[\d.,]*(?:[eE][+-]?\d+)?%?"
_FORMULA = re.compile(rf"\s*(?!{_SIGNED_NUMBER}\s*\Z)[=+\-@]\s*\S", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


class CsvWriter(Formatter):
    """A writer of CSV with a header, which gives each value of an array a column."""

    quote = ""
    missing = ""

    def __init__(self, stream: BinaryIO, *, verbatim: bool, terminal: bool) -> None:
        self._stream, self._verbatim, self._terminal = stream, verbatim, terminal
        self._formulas, self._started = 0, False

    def write(self, fields: Mapping[str, OutputColumn]) -> None:
        if not self._started:
            header, self._started = list(_header(fields)), True
            if len(header) == 1:
                self.missing = '""'  # Readers skip a blank line.
            self._stream.write(encoded(",".join(map(self.text, header)) + "\n"))
        pieces: list[Piece] = []
        for column in fields.values():
            pieces += [*self.pieces(column), ","]
        self._stream.write(join([*pieces[:-1], "\n"], row_count(fields)))

    def finish(self) -> None:
        self._stream.flush()
        if self._formulas:
            notify(
                f"put a ' before {counted(self._formulas, 'cell')} that a spreadsheet "
                "would run as a formula. Use --verbatim to leave such text unchanged."
            )

    def text(self, text: str, cells: int = 1) -> str:
        """Quote text where CSV needs it, and put an apostrophe before a formula."""
        if not self._verbatim and _FORMULA.match(text):
            self._formulas += cells
            text = "'" + text
        if self._terminal:
            text = printable(text)
        if _NEEDS_QUOTES.search(text):
            return '"' + text.replace('"', '""') + '"'
        return text or self.missing

    def compound(self, value: Any) -> str:
        return self.text(JsonFormatter(terminal=self._terminal).compound(value))

    def numbers(self, values: NDArray[Any]) -> list[Piece]:
        return [NumberGrid(values, [","] * (values.ndim - 1), self.missing)]


def write_matrix(stream: BinaryIO, array: NDArray[Any]) -> None:
    """Write a tensor with no header, and a line for each index of its first axis."""
    rows = np.atleast_1d(array)
    stream.write(join([NumberGrid(rows, [","] * (rows.ndim - 1), "nan"), "\n"], len(rows)))


def _header(fields: Mapping[str, OutputColumn]) -> Iterator[str]:
    """Yield the column names, with a numbered one for each value of an array field."""
    for name, column in fields.items():
        if holds_numbers(column) and column.ndim > 1:
            yield from (f"{name}_{index}" for index in range(math.prod(column.shape[1:])))
        else:
            yield name
