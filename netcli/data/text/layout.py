"""Work out from a file's first rows how to read the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from netcli.data.filters import count_lines
from netcli.data.limits import MAX_COLUMNS
from netcli.data.source import Expected, ReadOptions
from netcli.data.streams import Stream
from netcli.data.text.dialect import read_start
from netcli.data.text.grammar import Grammar, ParsedRow
from netcli.data.text.header import (
    Header,
    extra_header_rows,
    header_verdict,
    is_value,
    may_be_examples,
    wanted_names,
)
from netcli.data.text.titles import usual_width
from netcli.errors import NetcliError, Place, listed, quoted
from netcli.notices import notify


class TableLayout(NamedTuple):
    grammar: Grammar
    start: int  # Where the data rows begin, as an offset
    line: int  # and as a line.
    cells: int  # In a row, with the empty ones that trailing delimiters make.
    kept: Sequence[int]  # Which of them are columns.
    headed: int  # How many of them lie under the header.
    names: list[str] | None
    header: Header | None
    sample: list[list[str]]  # The columns of the first data rows.
    is_padded: bool  # Whether it puts spaces around its cells, as in `1, 2`.


def find_layout(stream: Stream, options: ReadOptions, expected: Expected) -> TableLayout:
    head, grammar, titles, rows, _ = read_start(stream, options, expected)
    _require_few_columns(rows, stream.name)
    first, has_header = rows[0], options.header
    if has_header is None:
        place = Place(stream.name, first.line)
        has_header = bool(options.header_rows) or _has_header(rows, expected, place)
    header_rows = (options.header_rows or 1) if has_header else 0
    body = rows[header_rows:]
    if has_header and not options.header_rows:
        _refuse_extra_header_rows(first, body, expected, stream.name)
    cells = _cells_in_a_row(first, body)
    sample = [row.cells for row in body if len(row.cells) == cells]
    _check_titles(titles, first, sample if has_header else [], stream.name)
    names = header = None
    if has_header:
        above = [(row.cells + [""] * cells)[:cells] for row in rows[:header_rows]]
        kept: Sequence[int] = _used_columns([above[0], *sample])
        names, start = [above[0][at].strip() for at in kept], rows[:header_rows][-1].end
        sample = _only(kept, sample)
        header = Header(_only(kept, above), sample)
        sample = [row for row in sample if not header.is_repeated_by(row)]
    else:
        kept = _unnamed_columns(sample or [first.cells[:cells]], expected)
        sample = _only(kept, sample)
        # Rows of empty cells at the top belong to the table; blank lines do not.
        start = first.start if titles or not head.data[: first.start].strip() else 0
    is_padded = any(c != c.strip() and (has_header or is_value(c.strip())) for c in first.cells)
    line = head.line + count_lines(head.data[:start])
    headed = len(first.cells) if has_header else 0
    return TableLayout(
        grammar, head.offset + start, line, cells, kept, headed, names, header, sample, is_padded
    )


def _only(columns: Sequence[int], rows: list[list[str]]) -> list[list[str]]:
    return [row if len(row) == len(columns) else [row[at] for at in columns] for row in rows]


def _require_few_columns(rows: Sequence[ParsedRow], name: str) -> None:
    widest = max(rows, key=lambda row: len(row.cells))
    if len(widest.cells) > MAX_COLUMNS:
        raise NetcliError(
            f"this row has {len(widest.cells):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep data as wide as this in NPY.",
            Place(name, widest.line),
        )


def _check_titles(
    titles: Sequence[ParsedRow], top: ParsedRow, examples: list[list[str]], name: str
) -> None:
    """Say which lines are skipped above the `top` row, unless they are like `examples`."""
    if titles and examples and may_be_examples([title.cells for title in titles], examples):
        raise NetcliError(
            f"the rows above this header look like examples. Use --skip-rows {top.line - 1} if "
            "they are not, and else move the header to the top.",
            Place(name, top.line),
        )
    if titles:
        first, last = titles[0].line, titles[-1].line
        lines = f"line {first}" if first == last else f"lines {first} to {last}"
        text = quoted(titles[0].filled[0])
        notify(f"{name}: skipped {lines} above the table ({text}). --skip-rows overrides this.")


def _has_header(rows: Sequence[ParsedRow], expected: Expected, place: Place) -> bool:
    first = rows[0].cells[: max(row.extent for row in rows)]
    verdict = header_verdict(first, [row.cells for row in rows[1:]], expected)
    if verdict == "no evidence" and expected.is_one_text and len(rows) == len(first) == 1:
        verdict = "likely data"  # As a header, it would leave nothing to read.
    usable_without = any(len(layout) == len(first) for layout in expected.layouts)
    if verdict == "no evidence" and wanted_names(expected) and not usable_without:
        return True  # The caller will fail either way, and can now list the names that it found.
    shown = listed((cell.strip() for cell in first), limit=4)
    if verdict in ("unsure", "no evidence"):
        raise NetcliError(
            f"cannot tell whether this row ({shown}) is a header or data. "
            "Use --header or --no-header, or --skip-rows if the table begins lower down.",
            place,
        )
    if verdict == "likely header":
        notify(f"{place}: took {shown} for a header. If it is data, use --no-header.")
    if verdict == "likely data":
        notify(f"{place}: took {shown} for data. If it is a header, use --header.")
    return verdict in ("header", "likely header")


def _refuse_extra_header_rows(
    first: ParsedRow, body: Sequence[ParsedRow], expected: Expected, name: str
) -> None:
    if count := extra_header_rows(first.cells, [row.cells for row in body], expected):
        raise NetcliError(
            f"this row ({listed(body[0].filled, limit=4)}) has words above numbers, as a row of "
            f"units or questions has. Use --header-rows {count + 1} to skip "
            f"{'it' if count == 1 else 'such rows'}, or --header-rows 1 if it is an example.",
            Place(name, body[0].line),
        )


def _cells_in_a_row(first: ParsedRow, body: Sequence[ParsedRow]) -> int:
    """As the first row has, unless the others differ from it only by trailing delimiters."""
    usual = usual_width(body or [first])
    extent = max(row.extent for row in [first, *body] if row is first or len(row.cells) == usual)
    return usual if extent <= min(usual, len(first.cells)) else len(first.cells)


def _used_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    columns = enumerate(zip(*rows, strict=True))
    return [index for index, cells in columns if any(map(str.strip, cells))]


def _unnamed_columns(rows: Sequence[Sequence[str]], expected: Expected) -> range:
    """An empty column may hold missing values, so only those at the ends are left out."""
    used = _used_columns(rows)
    widths = [len(layout) for layout in expected.layouts if used[-1] < len(layout) <= len(rows[0])]
    return range(max(widths)) if widths else range(used[0], used[-1] + 1)
