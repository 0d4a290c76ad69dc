"""Find a table's delimiter by reading its first rows with each."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from netcli.data.filters import count_lines
from netcli.data.limits import MAX_ROW_BYTES
from netcli.data.numerals import is_number
from netcli.data.source import Expected, ReadOptions
from netcli.data.streams import Stream
from netcli.data.text.grammar import Grammar, ParsedRow, broken_row
from netcli.data.text.header import count_matches, header_verdict, is_value, wanted_names
from netcli.data.text.titles import header_beyond_reach, table_start, usual_width
from netcli.errors import NetcliError, Place, quoted

# Where several fit equally, the first wins: cells hold commas far more often than tabs.
_DELIMITERS = "\t;|,"
_NAMED = {"\\t": "\t", "tab": "\t", "space": " ", "spaces": " "}
_EXCEL_HINT = rb'(?i)"?sep=([^\w"\r\n\x80-\xff])"?[,;\t]*(?:\r\n|\n|\r)'
_OPENING_BYTES = 1 << 18
_MIN_SAMPLE_ROWS = 8
_MAX_SAMPLE_ROWS = 200
_MAX_EMPTY_ROWS = 10_000  # Spreadsheets can leave a million below the data.


class Opening(NamedTuple):
    """The start of a file, after the lines that the user skips and Excel's `sep=` line."""

    data: bytes
    offset: int
    line: int
    delimiters: str  # Those worth trying.
    ended: bool


class TrialReading(NamedTuple):
    """An opening as one delimiter splits it."""

    opening: Opening
    grammar: Grammar
    titles: list[ParsedRow]
    rows: list[ParsedRow]  # From the table's first row on, without the empty ones.
    unread: bytes  # From the first row that is not whole, if the sample got that far.


def read_start(stream: Stream, options: ReadOptions, expected: Expected) -> TrialReading:
    """The table's first rows. One that is aligned by spaces gets a filter that leaves one a gap."""
    _require_known(options.decimal, "--decimal", ".", ",")
    _require_known(options.quote, "--quote", "double", "none")
    if options.delimiter != "spaces":
        reading = _read_head(stream, options, expected)
        if options.delimiter or not _is_parted_by_spaces(reading, options, expected):
            return reading
    stream.add_filter(_single_spaces)
    return _read_head(stream, options._replace(delimiter=" "), expected)


def _require_known(value: str | None, option: str, *choices: str) -> None:
    if value not in (None, *choices):
        raise NetcliError(
            f"{option} must be {' or '.join(map(quoted, choices))}, not {quoted(value)}."
        )


def _read_head(stream: Stream, options: ReadOptions, expected: Expected) -> TrialReading:
    """The best reading of as much of the file as it takes to see a few rows."""
    size, skipped = _OPENING_BYTES, options.skip_rows or 0

    def will_do(start: bytes) -> bool:
        opening = _opening(start, False, options, stream.name)
        return _has_example(
            _best_reading(opening, options, expected, stream.name), options, expected
        )

    while True:
        data = stream.peek(size, will_do)
        ended = len(data) < size and not stream.is_paused
        no_more = len(data) < size or size > MAX_ROW_BYTES
        if no_more or count_lines(data) >= skipped + _MIN_SAMPLE_ROWS:
            opening = _opening(data, ended, options, stream.name)
            reading = _best_reading(opening, options, expected, stream.name)
            if no_more or len(reading.rows) >= _MIN_SAMPLE_ROWS:
                break
        size = min(4 * size, MAX_ROW_BYTES + _OPENING_BYTES)
    if reading.unread and (ended or not reading.rows):
        line = opening.line + count_lines(opening.data.removesuffix(reading.unread))
        raise broken_row(reading.unread, Place(stream.name, line))
    if not reading.rows or not opening.data.strip(b" \r\n" + _DELIMITERS.encode()):
        after = " after the skipped lines" if skipped else ""
        raise NetcliError(f"there are no rows here{after}, not even a header.", stream.name)
    return reading


def _has_example(reading: TrialReading, options: ReadOptions, expected: Expected) -> bool:
    """Whether these first rows surely go beyond a header, so that no more need be waited for."""
    rows = reading.rows
    if len(rows) != 1 or options.header or options.header_rows:
        return len(rows) > (options.header_rows or 1)
    if options.header is False:
        return True
    if not options.delimiter and _is_parted_by_spaces(reading, options, expected):
        return True  # It is about to be read again.
    is_numbering = rows[0].cells[:3] == ["0", "1", "2"]  # As pandas names columns.
    return not is_numbering and header_verdict(rows[0].cells, [], expected) == "data"


def _opening(data: bytes, ended: bool, options: ReadOptions, name: str) -> Opening:
    if 8 * data[:1024].count(b"\0") > len(data[:1024]):
        message = "this is not a text table: it holds zero bytes. If it is UTF-16, use --encoding."
        raise NetcliError(message, name)
    data = data + b"\n" if ended else data.removesuffix(b"\r")
    skipped, delimiters = options.skip_rows or 0, _DELIMITERS
    offset = sum(map(len, data.splitlines(keepends=True)[:skipped])) if skipped else 0
    if hint := re.compile(_EXCEL_HINT).match(data, offset):
        offset, skipped, delimiters = hint.end(), skipped + 1, hint[1].decode()
    if options.delimiter is not None:
        delimiters = checked_delimiter(options.delimiter)
    return Opening(data[offset:], offset, skipped + 1, delimiters, ended)


def checked_delimiter(delimiter: str) -> str:
    """The character that the user means by `--delimiter`."""
    delimiter = _NAMED.get(delimiter.lower(), delimiter)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise NetcliError(
            f"--delimiter must be one ASCII character, tab or spaces, not {quoted(delimiter)}."
        )
    return delimiter


def _best_reading(
    opening: Opening, options: ReadOptions, expected: Expected, name: str
) -> TrialReading:
    # All the delimiters that do not occur give the same reading, of one column.
    absent = [delimiter for delimiter in opening.delimiters if ord(delimiter) not in opening.data]
    tried = [delimiter for delimiter in opening.delimiters if delimiter not in absent[1:]]
    readings = [_try(opening, delimiter, options, expected) for delimiter in tried]
    best = max(readings, key=lambda reading: _merit(reading, expected))
    if options.skip_rows is None and not options.header and not _merit(best, expected)[0]:
        for reading in readings:
            if header := header_beyond_reach(reading.titles + reading.rows, expected):
                advice = f"the table seems to begin here. Use --skip-rows {header.line - 1}."
                raise NetcliError(advice, Place(name, header.line))
    if absent and options.header is not True and _is_punctuation(best, expected):
        return readings[tried.index(absent[0])]
    return best


def _is_punctuation(reading: TrialReading, expected: Expected) -> bool:
    """Whether lines of text were split at their own commas, which have a space after them."""
    if not (expected.is_one_text and reading.rows and reading.grammar.delimiter in ",;"):
        return False
    first, *body = rows = [row.cells for row in reading.rows]
    later = [cell for row in rows for cell in row[1:]]
    is_spaced = bool(later) and all(cell.startswith(" ") for cell in later)
    if not is_spaced or header_verdict(first, body, expected) == "data":
        return False
    return header_verdict(first, body, expected._replace(layouts=())) == "no evidence"


def _try(
    opening: Opening, delimiter: str, options: ReadOptions, expected: Expected
) -> TrialReading:
    if options.quote is None:
        grammar = Grammar(delimiter, "optional" if delimiter == "\t" else "double")
    else:
        grammar = Grammar(delimiter, "none" if options.quote == "none" else "double")
    rows, unread = _sample(opening, grammar)
    start = table_start(rows, expected) if rows and options.skip_rows is None else 0
    return TrialReading(opening, grammar, rows[:start], rows[start:], unread)


def _sample(opening: Opening, grammar: Grammar) -> tuple[list[ParsedRow], bytes]:
    rows, end = [], 0
    for count, row in enumerate(grammar.rows(opening.data, opening.line, opening.ended)):
        end = row.end
        if row.extent:
            rows.append(row)
        if len(rows) == _MAX_SAMPLE_ROWS or (rows and count > _MAX_EMPTY_ROWS):
            return rows, b""
    return rows, opening.data[end:]


def _merit(reading: TrialReading, expected: Expected) -> tuple[int, ...]:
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


def _is_parted_by_spaces(usual: TrialReading, options: ReadOptions, expected: Expected) -> bool:
    """Texts, dates and grouped digits hold spaces too, so it takes names or numbers to tell."""
    last = usual.rows[-1].cells
    if " " not in "".join(last):
        return False
    # Spaces with a tab here and there look like a few long cells among tabs.
    if usual_width(usual.rows) > 1 and (
        usual.grammar.delimiter != "\t" or any(map(is_value, last))
    ):
        return False
    data = usual.opening.data[: usual.rows[-1].end]
    spaced = _try(usual.opening._replace(data=_squeezed(data)), " ", options, expected)
    rows = spaced.rows
    if not rows or (width := usual_width(rows)) < 2:
        return False
    even = [row.cells for row in rows if len(row.cells) == width]
    if 2 * len(even) <= len(rows):
        return False
    names, usual_names = _merit(spaced, expected)[0], _merit(usual, expected)[0]
    if names or usual_names:
        return names > usual_names
    lone_kinds = {layout[0].kind for layout in expected.layouts if len(layout) == 1}
    lines = [row.cells[0] for row in usual.rows[1:] or usual.rows]
    if all(map(is_value, lines)):  # 100 200 may be two numbers, but 2 days and 5 Jan 2024 are one.
        is_one_cell = lone_kinds or spaced.titles or len(even) < len(rows)
        return not is_one_cell and all(cell.isdigit() for cell in even[-1])
    values = sum(map(is_value, even[-1][:50]))
    return 2 * values >= min(width, 50) and not lone_kinds & {"text", "label", "date"}


def _single_spaces(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """A filter that leaves one space between cells, and none around a row."""
    held = b""
    for chunk in chunks:
        data = held + chunk
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        end = end or (len(data) if len(data) > MAX_ROW_BYTES else 0)  # To be refused as too long.
        held = data[end:]
        yield _squeezed(data[:end])
    yield _squeezed(held)


def _squeezed(lines: bytes) -> bytes:
    split = re.compile(rb'"(?:[^"]|"")*+"(?!\S)|\S+').findall if b'"' in lines else bytes.split
    squeezed = b"".join(b" ".join(split(line)) + b"\n" for line in lines.splitlines())
    # np.savetxt's header begins with "# ", which is no cell of its own.
    return re.sub(rb"(?m)^# ", b"#", squeezed) if b"#" in lines else squeezed
