"""Recognise the row of totals that a spreadsheet puts under a table."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from netcli.data import arrow
from netcli.data.numerals import is_missing, is_number, mark_shown, read_number
from netcli.data.text.blocks import BlockRows
from netcli.data.text.cells import bulk_numbers

_CAPTION = r"(?i)(?:grand |sub-?)?(?:totals?|sum|summe|gesamt|totale|totaal)(?: ?\(.*\))? ?:?"
_MAX_COLUMNS_SUMMED = 8
_ROUNDING = 1e-6


def ends_with_totals(
    last: BlockRows, every_row: Callable[[], Iterable[BlockRows]] | None, mark: str
) -> bool:
    """`last` ends the table. `every_row` reads it all again, and is None if `last` is all of it."""
    cells = last.cells(last.count - 1)
    numeric = [index for index, cell in enumerate(cells[:200]) if is_number(cell)]
    if not numeric or (every_row is None and last.count < 2):
        return False
    caption = _caption(last, cells)
    marks = {index: mark_shown(cells[index]) or mark for index in numeric[:_MAX_COLUMNS_SUMMED]}
    totals = np.array([read_number(cells[index], marks[index]) for index in marks], dtype=float)
    with np.errstate(all="ignore"):
        if every_row is None and not caption:  # Every column must add up, so one can rule it out.
            first = _values(last, {numeric[0]: marks[numeric[0]]})[:-1].sum()
            if not abs(totals[0] - first) <= _ROUNDING * abs(first):
                return False
        above = _values(last, marks)[:-1]
        largest = abs(above).max(axis=0, initial=0)
        # `Total` is believed above any outstanding number. `sum` may be a label beside `mean`.
        if "total" in caption.lower() and (abs(totals) > largest).any():
            return True
        if every_row is None:
            sums = above.sum(axis=0)
        elif caption or np.mean(abs(totals) > 1.5 * largest) > 0.5:
            # Only a row that stands out is worth a second pass.
            sums = sum((_values(rows, marks).sum(axis=0) for rows in every_row()), -totals)
        else:
            return False
        if caption:
            return bool((np.isclose(totals, sums, rtol=0.01, atol=0) & (totals != 0)).any())
        if not len(above) or not np.allclose(totals, sums, rtol=_ROUNDING, atol=0):
            return False
        if np.allclose(2 * above[-1], totals, rtol=_ROUNDING, atol=0) and "" not in cells:
            return False  # Each of 1, 1, 2, 4, 8 is the sum of those before it.
    # 1, 2, 3 ends with its sum by chance. Many terms, or a blank beside the sums, rule that out.
    terms = np.count_nonzero(above[:, totals != 0], axis=0)
    return bool(terms[terms > 1].sum() >= (3 if "" in cells else 6))


def _caption(rows: BlockRows, cells: list[str]) -> str:
    """The word of a row that is `Total` and numbers, unless it is just one of the labels."""
    words = [i for i, cell in enumerate(cells[:200]) if not (is_number(cell) or is_missing(cell))]
    if len(words) != 1 or not re.fullmatch(_CAPTION, cells[words[0]]):
        return ""
    codes = arrow.distinct(rows.columns(words)).codes
    return cells[words[0]] if np.count_nonzero(codes == codes[-1]) == 1 else ""


def _values(rows: BlockRows, marks: dict[int, str]) -> NDArray[np.float64]:
    """[rows, columns], with 0 for whatever is not a number."""
    columns = [_numbers(rows.columns([index]), mark) for index, mark in marks.items()]
    return np.nan_to_num(np.stack(columns, axis=1))


def _numbers(cells: pa.Array, mark: str) -> NDArray[np.float64]:
    if (values := bulk_numbers(cells, mark)) is not None:
        return values
    codes, names = arrow.distinct(cells)
    return np.array([read_number(name, mark) for name in names], dtype=np.float64).take(codes)
