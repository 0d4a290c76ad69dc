"""Find where a table begins, below any title or export details."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from netcli.data.source import Expected
from netcli.data.text.grammar import ParsedRow
from netcli.data.text.header import count_matches, header_verdict, is_value, wanted_names

_MAX_TITLE_ROWS = 50
_MAX_ROWS_LIKE_DATA = 10


def usual_width(rows: Sequence[ParsedRow]) -> int:
    """The number of cells in a row that accounts for most of the cells."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: counts[width] * width)


def table_start(rows: Sequence[ParsedRow], expected: Expected) -> int:
    """How many of the first rows to skip."""
    width, wanted = usual_width(rows), wanted_names(expected)
    extent = max(row.extent for row in rows if len(row.cells) == width)
    headers = [
        (matches, -abs(rows[index].extent - extent), index)
        for index, matches in _possible_headers(rows, width, wanted)
        if (matches or _spans(rows, index, extent)) and _is_header(rows[index:], expected)
    ]
    if headers:
        return max(headers)[-1]
    first_rows = range(min(len(rows) - 1, _MAX_TITLE_ROWS))
    others = (index for index in first_rows if not _is_caption(rows[index:], width, extent))
    return next(others, len(first_rows))


def header_beyond_reach(rows: Sequence[ParsedRow], expected: Expected) -> ParsedRow | None:
    """The header of a table that begins below more rows of title than `table_start` skips."""
    widest = max((row.extent for row in rows), default=0)
    start = next((at for at, row in enumerate(rows) if row.extent == widest), 0)
    is_even = len({len(row.cells) for row in rows[start:]}) == 1
    is_late = start >= _MAX_TITLE_ROWS
    return rows[start] if is_late and is_even and _is_header(rows[start:], expected) else None


def _possible_headers(
    rows: Sequence[ParsedRow], width: int, wanted: set[str]
) -> Iterator[tuple[int, int]]:
    """The rows with nothing of the table above them, and how many expected names each has."""
    weighty: list[ParsedRow] = []  # Rows of the table's width that hold values or expected names.
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        matches = count_matches(row.cells, wanted)
        after_blank = index > 0 and row.start > rows[index - 1].end
        rivals = [r for r in rows[:index] if len(r.cells) == width and r.extent >= row.extent]
        clear = not any(other in rivals or is_value(other.filled[0]) for other in weighty)
        if matches and after_blank:
            possible = all(count_matches(other.cells, wanted) < matches for other in weighty)
        else:
            possible = clear and bool(matches or after_blank or not rivals)
        if possible:
            yield index, matches
        if len(row.cells) == width and (matches or any(map(is_value, row.filled[:50]))):
            weighty.append(row)
            if len(weighty) == _MAX_ROWS_LIKE_DATA:
                return


def _spans(rows: Sequence[ParsedRow], index: int, extent: int) -> bool:
    """Whether a row is wide enough to head the table, or to be a header that lacks a few names."""
    row = rows[index]
    touches_next = index + 1 < len(rows) and rows[index + 1].start == row.end
    return row.extent >= extent or (touches_next and 2 * row.extent > extent)


def _is_header(rows: Sequence[ParsedRow], expected: Expected) -> bool:
    verdict = header_verdict(
        rows[0].cells[: rows[0].extent], [row.cells for row in rows[1:]], expected
    )
    return verdict in ("header", "likely header")


def _is_caption(rows: Sequence[ParsedRow], width: int, extent: int) -> bool:
    """Whether the first row, above a table with no clear header, is surely not part of it."""
    row, text = rows[0], rows[0].filled[0]
    fits = row.extent <= width <= len(row.cells)
    if fits and (len(row.filled) > 1 or row.extent > 1 or extent < 3):
        return False
    if is_value(text) or any(text in other.filled for other in rows[1:]):
        return False
    set_apart = any(below.start > above.end for above, below in pairwise(rows[:_MAX_TITLE_ROWS]))
    return 2 * len(row.filled) <= extent or (set_apart and not fits)
