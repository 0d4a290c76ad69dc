"""The numbers that training will not learn from: codes for a blank, such as -999, and outliers."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netcli.arrays import Array
from netcli.drafting.sampling import ColumnSample
from netcli.features.outliers import fences, most_rows
from netcli.features.statistics import RowSample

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


def has_outlier(columns: Sequence[ColumnSample], rows: int) -> Array:
    """For each of the rows, whether training would leave it out for a number in these columns."""
    found, numeric = np.zeros(rows, bool), [column for column in columns if column.is_numeric]
    if numeric:
        sample = RowSample(rows)
        sample.add(np.stack([column.cells for column in numeric], axis=1))
        for column, low, high in zip(numeric, *fences(sample), strict=True):
            if np.isfinite(high):
                cells = without(sentinels_of(column), column).cells
                found |= (cells < low) | (cells > high)
    return found if found.sum() <= most_rows(rows) else np.zeros(rows, bool)
