"""Telling a few mistyped numbers from the far end of a heavy tail."""

import numpy as np

from netcli.arrays import Array
from netcli.features.statistics import RowSample

_MOST_OUTLIERS = 5  # In a column's sample. Any more are part of the data.
_MOST_COPIES = 20  # Of a row with an outlier.
_LARGEST_SHARE = 0.01
_TAIL, _SHORTEST_TAIL = 20, 3  # The values that show how heavy a tail is.
_FALSE_ALARMS = 0.005  # In Pareto tails. Lighter tails raise far fewer.
_SMALLEST_GAP = 5


def most_rows(rows: int) -> int:
    """How many of a table's rows may be left out, for all of its columns together."""
    return max(2 * _MOST_OUTLIERS, int(_LARGEST_SHARE * rows))


def fences(sample: RowSample) -> tuple[Array, Array]:
    """For each column, the values below and above which its outliers lie. Infinite if it has none.

    Outliers are cut off from the rest by a gap that the column's own tail could hardly leave.
    """
    values, median = sample.values, sample.median
    reach = np.full(len(median), np.inf)
    with np.errstate(over="ignore"):
        distances = np.fmax(np.abs(values - median), 0).clip(max=np.finfo(float).max)
        farthest = np.maximum(sample.high - median, median - sample.low)
    if len(values) > _MOST_OUTLIERS:
        rank = -min(1 + _MOST_COPIES, len(values))
        rest = np.partition(distances, rank, axis=0)[rank]
        for at in np.flatnonzero(farthest / _SMALLEST_GAP > rest):
            # Counts stand a whole step apart, which is no gap.
            step = 1.0 if not (distances[:, at] % 1).any() else 0.0
            reach[at] = _reach(distances[:, at], farthest[at], step, sample.share)
    return median - reach, median + reach


def _reach(distances: Array, farthest: float, step: float, share: float) -> float:
    """How far from the median values may lie, given those of this `share` of the rows."""
    distinct, counts = np.unique(distances[distances > 0], return_counts=True)
    if len(distinct) > _TAIL:  # Where every row is repeated, so is a mistyped one.
        counts //= np.gcd.reduce(counts)
    logs = np.log(distinct.repeat(counts)[::-1] + step)
    for count in range(_MOST_OUTLIERS, 0, -1):
        # A sample may have missed the farthest value, which is known all the same.
        for first in [count] if count > 1 else [1, 0]:
            tail = logs[first : first + 1 + min(_TAIL, (len(logs) - first) // 2)]
            if (size := len(tail) - 1) < _SHORTEST_TAIL:
                continue
            # In a Pareto tail, the log of the gap above the greatest value is exponential, and
            # Hill's estimator gives its mean. The factor allows for the error of that estimate.
            mean_gap = np.mean(tail[:-1] - tail[-1])
            factor = size * (_FALSE_ALARMS ** (-1 / size) - 1) - np.log(share)
            limit = tail[0] + max(mean_gap * factor, np.log(_SMALLEST_GAP)) + np.log(count)
            if (logs[first - 1] if first else np.log(farthest + step)) > limit:
                return float(np.exp(limit) - step)
    return np.inf
