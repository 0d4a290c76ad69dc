"""A sheet of an Excel or OpenDocument workbook.

The text reader finds the table in a copy of the sheet as CSV, a line for each row, so titles,
headers, empty rows and totals are treated alike. The values come from the typed cells.
"""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import product
from typing import Any

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from netcli.data.columns import Column, ObjectColumn
from netcli.data.formats.sheet_scan import SheetScan, sheet_scanner
from netcli.data.names import name_key
from netcli.data.source import Batch, Expected, ExpectedColumn, ReadOptions
from netcli.data.streams import Stream
from netcli.data.text.blocks import BlockRows
from netcli.data.text.table import TextTable
from netcli.errors import NetcliError, Place, counted, listed, quoted, suggestion
from netcli.notices import notify

_ROWS_AT_ONCE = 2000
_ROW_END = "\ud800"  # Half of a surrogate pair, which no cell can hold.
_MAX_EXACT_INTEGER = 2**53


class _Code(str):
    """An integer as its number format displays it, such as `00035`."""

    number: int


class Sheet(TextTable):
    """One sheet of a workbook as a source, with its layout sniffed like a text table's."""

    def __init__(self, stream: Stream, options: ReadOptions, expected: Expected) -> None:
        with stream.parsing("cannot read this as a workbook ({}). Save it again, as XLSX or CSV."):
            scan_of = sheet_scanner(stream.as_file(), stream.name)
            sheet = _chosen_sheet(stream, options.sheet, scan_of)
            scan = scan_of(sheet.name)
            scan.require_calculated()
            self._values = _values_of(sheet, scan.name)
            self._has_codes = _show_codes(self._values, sheet, scan)
        copy = Stream(io.BytesIO(b"".join(_as_csv(self._values))), scan.name, stream.folder)
        _fill_merged(self._values, sheet)
        as_written = options._replace(delimiter=",", encoding="utf-8", quote="double")
        super().__init__(copy, as_written, expected._replace(first_file=None))
        # The copy's commas say nothing of the locale, and text such as 1.027 is often what a
        # spreadsheet with the other decimal mark left unconverted.
        self.formats.prefers_comma = True
        self._expected = {name_key(known.name): known for known in expected.columns if known.name}

    def _batch(self, blocks: list[BlockRows]) -> Batch:
        lines = [line for rows in blocks for line in rows.lines.tolist()]
        values = [self._values[line - 1] for line in lines]

        def column(index: int) -> Column:
            position = self._layout.kept[index]
            cells = [row[position] for row in values]
            if self._has_codes and (known := self._expected.get(name_key(self.column_name(index)))):
                cells = _as_expected(cells, known)
            return ObjectColumn(cells, self.cell_shapes[index])

        return Batch(self, len(lines), column, lambda row: Place(self.name, lines[row]))


def _show_codes(rows: list[list[Any]], sheet: CalamineSheet, scan: SheetScan) -> bool:
    """Replace the numbers that are formatted as codes by their text, and tell whether any were."""
    left, found = (sheet.start or (0, 0))[1], False
    for block_rows, block_columns, format in scan.codes:
        for row, column in product(block_rows, block_columns):
            is_inside = row < len(rows) and 0 <= column - left < len(rows[row])
            if is_inside and type(number := rows[row][column - left]) is int and number >= 0:
                code = rows[row][column - left] = _Code(format(number))
                code.number, found = number, True
    return found


def _as_expected(cells: list[Any], column: ExpectedColumn) -> list[Any]:
    """Turn codes back into numbers if the model reads numbers, or knows only that label."""
    labels = set(column.labels)

    def is_number(code: _Code) -> bool:
        return column.kind == "number" or (code not in labels and str(code.number) in labels)

    return [cell.number if type(cell) is _Code and is_number(cell) else cell for cell in cells]


def _chosen_sheet(
    stream: Stream, name: str | None, scan_of: Callable[[str], SheetScan]
) -> CalamineSheet:
    """Load the named sheet, or else the only visible one that is not empty."""
    book = CalamineWorkbook.from_filelike(stream.as_file())
    grids = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    names = [entry.name for entry in grids]
    if name is None:
        wanted = [entry.name for entry in grids if entry.visible == SheetVisibleEnum.Visible]
    elif not (wanted := [title for title in names if _folded(title) == _folded(name)]):
        message = f"there is no sheet {quoted(name)}.{suggestion(name, names)}"
        raise NetcliError(f"{message} The sheets are {listed(names)}.", stream.name)
    sheets = (_loaded(book, title, scan_of(title)) for title in wanted)
    filled = (sheet for sheet in sheets if sheet.height or scan_of(sheet.name).uncalculated)
    if (first := next(filled, None)) is None:
        message = f"there are no rows here. The sheets are {listed(names)}: name one with --sheet."
        raise NetcliError(message, stream.name)
    if others := [sheet.name for sheet in filled]:
        choices = listed([first.name, *others])
        message = f"several sheets hold data. Name one of {choices} with --sheet."
        raise NetcliError(message, stream.name)
    return first


def _loaded(book: CalamineWorkbook, name: str, scan: SheetScan) -> CalamineSheet:
    """Load a sheet whose size is safe, with its merged cells if the format reports them."""
    scan.require_compact()
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _fill_merged(rows: list[list[Any]], sheet: CalamineSheet) -> None:
    """Copy a vertically merged cell, such as a group's name, into each of its rows."""
    with suppress(MergedCellsNotSupported):
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            index = left - (sheet.start or (0, 0))[1]
            for row in rows[top + 1 : bottom + 1] if index in range(sheet.width) else ():
                row[index] = rows[top][index]


def _folded(name: str) -> str:
    return name.strip().casefold()


def _values_of(sheet: CalamineSheet, name: str) -> list[list[Any]]:
    """Read every row of a sheet. An error cell becomes a missing value."""
    errors: list[tuple[int, str]] = []
    rows: list[list[Any]] = []

    def value(cell: Any) -> Any:
        if isinstance(cell, str):
            return cell.strip()
        if isinstance(cell, CellError):
            errors.append((len(rows) + 1, cell.value))
            return None
        return cell.total_seconds() if isinstance(cell, timedelta) else cell

    for row in sheet.iter_rows(preserve_errors=True, empty_as_none=True):
        rows.append([_number(cell) if type(cell) is float else value(cell) for cell in row])
    if errors:
        (line, first), count = errors[0], counted(len(errors), "error cell")
        notify(
            f"{name}: read {count} as missing values, the first in row {line} ({quoted(first)})."
        )
    return rows


def _number(value: float) -> float:
    """Convert an integral float to an int, since a sheet stores 7.0 but displays 7."""
    return int(value) if value.is_integer() and abs(value) <= _MAX_EXACT_INTEGER else value


def _as_csv(rows: list[list[Any]]) -> Iterator[bytes]:
    """Yield the rows as CSV, with exactly one line for each."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        text = io.StringIO(newline="")
        csv.writer(text, lineterminator=_ROW_END).writerows(rows[start : start + _ROWS_AT_ONCE])
        flat = text.getvalue().replace("\r", " ").replace("\n", " ")
        yield flat.replace(_ROW_END, "\n").encode()
