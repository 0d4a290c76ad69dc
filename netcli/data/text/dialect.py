"""A text table's delimiter and quoting, and the slow but general parser that they define."""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Literal, NamedTuple

from netcli.data.limits import MAX_ROW_BYTES
from netcli.data.streams import count_lines
from netcli.errors import NetcliError, Place, quoted

_QUOTED = rb'"(?:[^"]++|"")*+"'
_NAMED = {"\\t": "\t", "tab": "\t", "space": " ", "spaces": " "}
_LINE_END = rb"(?:\r\n|\n|\r)"
LONGEST_OPEN_QUOTE = MAX_ROW_BYTES // 2  # After this many bytes, an optional quote was text.


class ParsedRow:
    """A row of cells, with its line and its offsets in the bytes that it was read from."""

    def __init__(self, cells: list[str], line: int, start: int, end: int) -> None:
        self.cells, self.line, self.start, self.end = cells, line, start, end
        self.extent = len(cells)  # How many cells there are before the empty ones at the end.
        while self.extent and not cells[self.extent - 1].strip():
            self.extent -= 1

    @cached_property
    def non_empty(self) -> list[str]:
        """The cells that are not empty, stripped."""
        return [text for cell in self.cells if (text := cell.strip())]


class Dialect(NamedTuple):
    """A delimiter and a quoting rule, which extend RFC 4180 to padded cells and inner quotes.

    If quoting is optional, as it is among tabs, a quote that is not closed properly is text.
    """

    delimiter: str
    quoting: Literal["double", "optional", "none"]

    def has_quotes(self, data: bytes) -> bool:
        return self.quoting != "none" and b'"' in data

    def end_of_rows(self, data: bytes, ended: bool) -> int:
        """Return where the last complete row ends. A quote may close later, unless `ended`."""
        match = re.match(rb"(?:%b)*+" % _patterns(self, ended)[1], data)
        return match.end() if match else 0

    def rows(self, data: bytes, line: int, ended: bool) -> Iterator[ParsedRow]:
        """Yield each row up to the first incomplete one, given that `data` begins on `line`."""
        quote = b"" if self.quoting == "none" else b'"'
        start, next_line = 0, re.compile(rb"[^%b\r\n]*+%b" % (quote, _LINE_END)).match
        while True:
            if match := next_line(data, start):
                cells, lines = match[0].rstrip(b"\r\n").decode().split(self.delimiter), 1
            elif quote and (match := re.compile(_patterns(self, ended)[1]).match(data, start)):
                cells, lines = self._cells(match[0]), count_lines(match[0])
            else:
                return
            yield ParsedRow(cells, line, start, match.end())
            start, line = match.end(), line + lines

    def _cells(self, row: bytes) -> list[str]:
        return [
            (quoted[1:-1].replace(b'""', b'"') if quoted else plain).decode()
            for quoted, plain in re.findall(_patterns(self, ended=True)[0], row)
        ]


@cache
def _patterns(dialect: Dialect, ended: bool) -> tuple[bytes, bytes]:
    """Build the patterns of a cell, with groups for its quoted and plain forms, and of a row."""
    mark = re.escape(dialect.delimiter).encode()
    spaces = b"" if dialect.delimiter == " " else b" *+"
    edge, plain = rb"(?=[%b\r\n])" % mark, rb"[^%b\r\n]*+" % mark
    # What shows that a cell's opening quote is text, as in `"Hi" she said`.
    if dialect.quoting == "double":
        is_text = rb'"[^"%b\r\n]*+"[^"]' % mark
    elif ended:
        is_text = b'"'
    else:
        is_text = rb'%b%b(?s:.)|"[^"]{%d}' % (_QUOTED, spaces, LONGEST_OPEN_QUOTE)
    unquoted = rb'(?:(?!%b")|(?=%b(?:%b)))%b' % (spaces, spaces, is_text, plain)
    forms = rb"(?>%b(%b)%b%b|(%b))" % (spaces, _QUOTED, spaces, edge, unquoted)
    bare = rb"(?>%b%b%b%b|%b)" % (spaces, _QUOTED, spaces, edge, unquoted)
    cell = rb"%b(?:%b|%b)" % (forms, mark, _LINE_END)
    return cell, rb"%b(?:%b%b)*+%b" % (bare, mark, bare, _LINE_END)


def checked_delimiter(delimiter: str) -> str:
    """Validate `--delimiter`, and return the character that it names."""
    delimiter = _NAMED.get(delimiter.lower(), delimiter)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise NetcliError(
            f"--delimiter must be one ASCII character, tab or spaces, not {quoted(delimiter)}."
        )
    return delimiter


def broken_row_error(data: bytes, place: Place) -> NetcliError:
    """Make the error for bytes that do not begin with a complete row."""
    first_line = re.split(_LINE_END, data[: MAX_ROW_BYTES + 1], maxsplit=1)[0]
    if b'"' in first_line and len(first_line) < MAX_ROW_BYTES:
        return NetcliError(
            "a quote opens in this row and is not closed at the end of its cell. "
            'Close it, and write any quote inside a quoted cell twice (""). '
            "If quotes are just text in this file, use --quote none.",
            place,
        )
    return NetcliError(
        f"this row is over the limit of {MAX_ROW_BYTES >> 20} MB. "
        "Check that the file is a table, and keep rows as wide as this in NPY.",
        place,
    )
