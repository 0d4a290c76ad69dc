"""Finding a first or last step that a log covers only in part, which would look like a drop."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.dates import DAY
from netcli.forecasting.times import STEPS, Times
from netcli.spec.sections import Every, Series

_LEAST_SHARE = 0.02  # A step that lacks less of its length is whole.


class Coverage(NamedTuple):
    """How a log's rows cover its steps, which are sorted by series and time."""

    groups: Array  # [steps, columns]: the codes of the series' labels.
    starts: Times
    counts: Array  # Of each step's rows.
    firsts: Array  # The time of its first row with a target,
    lasts: Array  # and of its last.


def is_steady(coverage: Coverage) -> bool:
    """Tell whether the rows come at a steady pace, as a meter's readings do."""
    counts = coverage.counts
    paces = ((coverage.lasts - coverage.firsts) / np.maximum(counts - 1, 1))[counts > 2].round()
    is_even = 2 * len(paces) > len(counts) and 0 < np.median(paces) == np.quantile(paces, 0.1)
    return bool(is_even or _usual_count(counts))


def partial_ends(coverage: Coverage, series: Series) -> Iterator[tuple[bool, Array]]:
    """Yield sets of end steps that the log covers in part, each after whether they are last."""
    if series.gaps != "zero":  # In a ledger, a step with fewer rows may have sold on fewer days.
        is_short = coverage.counts < _usual_count(coverage.counts)
        changes = (coverage.groups[1:] != coverage.groups[:-1]).any(axis=1)
        yield False, np.flatnonzero(is_short & np.append(True, changes))
        yield True, np.flatnonzero(is_short & np.append(changes, True))
    if series.every and coverage.starts.are_dates:
        yield from _idle_ends(coverage, series.every)


def _usual_count(counts: Array) -> int:
    """Give the number of rows, over 1, that nine in ten steps have, as of hours in a day, or 0."""
    usual, inner_steps = int(np.median(counts)), len(counts) - 2
    is_fixed = usual > 1 and inner_steps > 0 and (counts == usual).sum() >= 0.9 * inner_steps
    return usual if is_fixed else 0


def _idle_ends(coverage: Coverage, every: Every) -> Iterator[tuple[bool, Array]]:
    """Yield the file's first and last steps, if no series has a row for much of them."""
    _, times, counts, firsts, lasts = coverage
    _, examples, steps = np.unique(times.instants, return_index=True, return_inverse=True)
    if len(examples) < 3:
        return
    starts = times.values[examples]
    ends = STEPS[every].after(times._replace(zone=None), examples, np.ones_like(examples)).values
    # How long each step has no row of any series, at its start and at its end.
    before, after = np.full((2, len(starts)), np.inf)
    np.minimum.at(before, steps, firsts - starts[steps])
    np.minimum.at(after, steps, ends[steps] - lasts)
    pace = np.median((ends - starts - before - after) / np.bincount(steps, counts))
    # Opening hours may differ by weekday.
    weekdays = starts // DAY % 7 * (every == "day" and len(starts) > 4 * 7)
    for step, idle in ((0, before), (len(starts) - 1, after)):
        if _is_cut(idle, step, (ends - starts)[step], pace, weekdays):
            yield step > 0, np.flatnonzero(steps == step)


def _is_cut(idle: Array, step: int, length: float, pace: float, kinds: Array) -> bool:
    """Tell whether a step is `idle` at one end for longer than chance or the calendar explains.

    It is compared with the inner steps of its kind. `pace` is the usual time between two rows.
    """
    excess = idle.copy()
    for kind in np.unique(kinds[1:-1]):
        excess[kinds == kind] -= np.median(idle[1:-1][kinds[1:-1] == kind])
    high, highest = np.quantile(excess[1:-1], [0.9, 1])
    # A longest pause that recurs is the calendar's, such as a weekend. Otherwise rows come at
    # random, and pauses are exponential: under 1 in 1,000 is beyond either of these limits.
    is_bounded = (excess[1:-1] == highest).sum() > 1
    limit = min(4 * high, highest) if is_bounded else max(4 * high, 7 * pace)
    return bool(excess[step] > max(limit, _LEAST_SHARE * length))
