"""A sheet of an Excel or OpenDocument workbook.

The text reader finds the table in a copy of the sheet as CSV, a line for each row, so titles,
headers, empty rows and totals are treated alike. The values come from the typed cells.
"""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from netcli.data.batches import ColumnBatch
from netcli.data.columns import BatchColumn, ListColumn
from netcli.data.source import Batch, Expected, ReadOptions
from netcli.data.streams import Stream
from netcli.data.text.blocks import BlockRows
from netcli.data.text.table import TextTable
from netcli.errors import NetcliError, Place, counted, listed, printable, quoted, suggestion
from netcli.notices import notify

_ROWS_AT_ONCE = 2000
_ROW_END = "\ud800"  # Half of a surrogate pair, which no cell can hold.
_LAST_EXACT_WHOLE = 2**53


class Sheet(TextTable):
    def __init__(self, stream: Stream, options: ReadOptions, expected: Expected) -> None:
        with _reading(stream):
            sheet = _chosen_sheet(stream, options.sheet)
            name = f"{stream.name}[{printable(sheet.name)}]"
            self._values = _values_of(sheet, name)
        copy = Stream.holding(_as_csv(self._values), name, stream.folder)
        _fill_merged(self._values, sheet)
        as_written = options._replace(delimiter=",", encoding="utf-8", quote="double")
        super().__init__(copy, as_written, expected)

    def _batch(self, rows: BlockRows) -> Batch:
        lines = rows.lines.tolist()
        values = [self._values[line - 1] for line in lines]

        def column(index: int) -> BatchColumn:
            at = self._layout.kept[index]
            return ListColumn([row[at] for row in values], self.cell_shapes[index])

        return ColumnBatch(self, len(lines), column, lambda row: Place(self.name, lines[row]))


def _chosen_sheet(stream: Stream, name: str | None) -> CalamineSheet:
    """The one named, or else the only visible one that holds anything."""
    book = CalamineWorkbook.from_filelike(stream.as_file())
    grids = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    names = [each.name for each in grids]
    if name is None:
        wanted = [each.name for each in grids if each.visible == SheetVisibleEnum.Visible]
    elif not (wanted := [each for each in names if _folded(each) == _folded(name)]):
        message = f"there is no sheet {quoted(name)}.{suggestion(name, names)}"
        raise NetcliError(f"{message} The sheets are {listed(names)}.", stream.name)
    filled = (sheet for sheet in map(partial(_loaded, book), wanted) if sheet.height)
    if (first := next(filled, None)) is None:
        message = f"there are no rows here. The sheets are {listed(names)}: name one with --sheet."
        raise NetcliError(message, stream.name)
    if others := [sheet.name for sheet in filled]:
        choices = listed([first.name, *others])
        message = f"several sheets hold data. Name one of {choices} with --sheet."
        raise NetcliError(message, stream.name)
    return first


def _loaded(book: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _fill_merged(rows: list[list[Any]], sheet: CalamineSheet) -> None:
    """A cell that is merged down over several rows, as a group's name is, belongs to each."""
    with suppress(MergedCellsNotSupported):
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            at = left - (sheet.start or (0, 0))[1]
            for row in rows[top + 1 : bottom + 1] if at in range(sheet.width) else ():
                row[at] = rows[top][at]


def _folded(name: str) -> str:
    return name.strip().casefold()


def _values_of(sheet: CalamineSheet, name: str) -> list[list[Any]]:
    """Every row from the first. A formula that failed has no value."""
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
        notify(f"{name}: read {count} as blank, the first in row {line} ({quoted(first)}).")
    return rows


def _number(value: float) -> float:
    """A sheet has only floats, but shows 7 and not 7.0."""
    return int(value) if value.is_integer() and abs(value) <= _LAST_EXACT_WHOLE else value


def _as_csv(rows: list[list[Any]]) -> Iterator[bytes]:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        text = io.StringIO(newline="")
        csv.writer(text, lineterminator=_ROW_END).writerows(rows[start : start + _ROWS_AT_ONCE])
        flat = text.getvalue().replace("\r", " ").replace("\n", " ")
        yield flat.replace(_ROW_END, "\n").encode()


@contextmanager
def _reading(stream: Stream) -> Iterator[None]:
    try:
        yield
    except PasswordError:
        message = "this workbook has a password. Save a copy without one."
        raise NetcliError(message, stream.name) from None
    except BaseException as error:
        # A panic in the library's Rust is no Exception, and its class cannot be imported.
        is_damage = isinstance(error, CalamineError | OSError | ValueError | OverflowError)
        if not is_damage and type(error).__name__ != "PanicException":
            raise
        raise NetcliError(
            f"cannot read this as a workbook ({printable(str(error))[:200]}). "
            "Save it again, as XLSX or CSV.",
            stream.name,
        ) from error
    finally:
        stream.require_unchanged()
