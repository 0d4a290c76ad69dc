"""Codes for a missing value, such as -999, which a draft lists in `missing_values`."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netcli.drafting.sampling import ColumnSample

_LOW_SENTINEL = re.compile(r"-(?:1|9+(?:\.9+)?|[1-9]00+)")
_HIGH_SENTINEL = re.compile(r"99+(?:\.9+)?")
_NEIGHBOURS = 5


def sentinels_of(column: ColumnSample) -> list[float]:
    """A lowest or highest value that is spelled like a code, repeats, and stands apart."""
    if column.is_kept or not column.is_numeric or len(column.distinct) <= 2 * _NEIGHBOURS:
        return []
    values, _, counts = column.tally
    found = []
    for step, spelling in ((1, _LOW_SENTINEL), (-1, _HIGH_SENTINEL)):
        (end, nearest, *_, farthest), (count, *others) = (
            each[::step][: _NEIGHBOURS + 1] for each in (values, counts)
        )
        if count < 3 or not spelling.fullmatch(f"{end:.15g}"):
            continue
        is_apart = abs(end - nearest) > max(2 * abs(nearest - farthest), 0.4 * abs(end))
        is_lone_negative = end < 0 <= nearest and count > 5 * max(others)
        if is_apart or is_lone_negative:
            found.append(float(end))
    return found


def shared_sentinels(columns: Sequence[ColumnSample]) -> list[float]:
    """Those of any of these columns, which one decoder is to read."""
    return sorted({value for column in columns for value in sentinels_of(column)})


def without(sentinels: Sequence[float], column: ColumnSample) -> ColumnSample:
    """The column with NaN in place of these values."""
    if not sentinels or not column.is_numeric:
        return column
    return replace(column, cells=np.where(np.isin(column.cells, sentinels), np.nan, column.cells))
