"""Find a table's delimiter by reading its first rows with each."""

import re
from typing import NamedTuple

from netcli.data.filters import count_lines
from netcli.data.limits import MAX_ROW_BYTES
from netcli.data.numerals import is_number
from netcli.data.source import Expected, ReadOptions
from netcli.data.streams import Stream
from netcli.data.text.header import count_matches, wanted_names
from netcli.data.text.records import Grammar, Record, broken_row
from netcli.data.text.titles import table_start
from netcli.errors import NetcliError, Place, quoted

# Where several fit equally, the first wins: cells hold commas far more often than tabs.
_DELIMITERS = "\t;|,"
_EXCEL_HINT = rb'(?i)"?sep=([^\w"\r\n\x80-\xff])"?[,;\t]*(?:\r\n|\n|\r)'
_HEAD_BYTES = 1 << 18
_MIN_SAMPLE_ROWS = 8
_MAX_SAMPLE_ROWS = 200
_MAX_EMPTY_ROWS = 10_000  # Spreadsheets can leave a million below the data.


class Head(NamedTuple):
    """The start of a file, after the lines that the user skips and Excel's `sep=` line."""

    data: bytes
    offset: int
    line: int
    delimiters: str  # Those worth trying.


class Reading(NamedTuple):
    """A head as one delimiter splits it."""

    head: Head
    grammar: Grammar
    titles: list[Record]
    rows: list[Record]  # From the table's first row on, without the empty ones.
    unread: bytes  # From the first row that is not whole, if the sample got that far.


def read_start(stream: Stream, options: ReadOptions, expected: Expected) -> Reading:
    """The best reading of as much of the file as it takes to see a few rows."""
    size, skipped = _HEAD_BYTES, options.skip_rows or 0
    while True:
        data = stream.peek(size)
        ended = len(data) < size
        no_more = ended or size > MAX_ROW_BYTES
        if no_more or count_lines(data) >= skipped + _MIN_SAMPLE_ROWS:
            head = _head(data + b"\n" if ended else data.removesuffix(b"\r"), options, stream.name)
            reading = _best_reading(head, options, expected)
            if no_more or len(reading.rows) >= _MIN_SAMPLE_ROWS:
                break
        size = min(4 * size, MAX_ROW_BYTES + _HEAD_BYTES)
    if reading.unread and (ended or not reading.rows):
        line = head.line + count_lines(head.data.removesuffix(reading.unread))
        raise broken_row(reading.unread, Place(stream.name, line))
    if not reading.rows or not head.data.strip(b" \r\n" + _DELIMITERS.encode()):
        after = " after the skipped lines" if skipped else ""
        raise NetcliError(f"there are no rows here{after}, not even a header.", stream.name)
    return reading


def _head(data: bytes, options: ReadOptions, name: str) -> Head:
    if 8 * data[:1024].count(b"\0") > len(data[:1024]):
        message = "this is not a text table: it holds zero bytes. If it is UTF-16, use --encoding."
        raise NetcliError(message, name)
    if options.decimal not in (None, ".", ","):
        raise NetcliError(f'--decimal must be "." or ",", not {quoted(options.decimal)}.')
    skipped, delimiters = options.skip_rows or 0, _DELIMITERS
    offset = sum(map(len, data.splitlines(keepends=True)[:skipped])) if skipped else 0
    if hint := re.compile(_EXCEL_HINT).match(data, offset):
        offset, skipped, delimiters = hint.end(), skipped + 1, hint[1].decode()
    if options.delimiter is not None:
        delimiters = checked_delimiter(options.delimiter)
    return Head(data[offset:], offset, skipped + 1, delimiters)


def checked_delimiter(delimiter: str) -> str:
    """The character that the user means by `--delimiter`."""
    delimiter = {"\\t": "\t", "tab": "\t", "space": " "}.get(delimiter.lower(), delimiter)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise NetcliError(
            f'--delimiter must be one ASCII character such as ";", or tab, not {quoted(delimiter)}.'
        )
    return delimiter


def _best_reading(head: Head, options: ReadOptions, expected: Expected) -> Reading:
    # All the delimiters that do not occur give the same reading, of one column.
    absent = [delimiter for delimiter in head.delimiters if ord(delimiter) not in head.data]
    readings = []
    for delimiter in (each for each in head.delimiters if each not in absent[1:]):
        grammar = Grammar(delimiter)
        rows, unread = _sample(head, grammar)
        start = table_start(rows, expected) if rows and options.skip_rows is None else 0
        readings.append(Reading(head, grammar, rows[:start], rows[start:], unread))
    return max(readings, key=lambda reading: _merit(reading, expected))


def _sample(head: Head, grammar: Grammar) -> tuple[list[Record], bytes]:
    rows, end = [], 0
    for count, record in enumerate(grammar.records(head.data, head.line)):
        end = record.end
        if record.extent:
            rows.append(record)
        if len(rows) == _MAX_SAMPLE_ROWS or (rows and count > _MAX_EMPTY_ROWS):
            return rows, b""
    return rows, head.data[end:]


def _merit(reading: Reading, expected: Expected) -> tuple[int, ...]:
    """What makes a reading the right one, weightiest first."""
    rows = reading.rows
    if not rows:  # If the first row is broken, only its delimiters can tell.
        return (0, ord(reading.grammar.delimiter) in reading.unread[:1024])
    width = len(rows[0].cells)
    return (
        count_matches(rows[0].cells, wanted_names(expected)),
        width > 1 and 2 * sum(len(row.cells) > 1 for row in rows) >= len(rows),
        sum(row.extent <= width <= len(row.cells) for row in rows),
        any(len(layout) == width for layout in expected.layouts),
        sum(map(is_number, rows[-1].cells[:50])),
    )
