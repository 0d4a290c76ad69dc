"""Finding a first or last step that a log covers only in part, which would look like a drop."""

from collections.abc import Iterator

import numpy as np

from netcli.arrays import Array
from netcli.data.dates import DAY
from netcli.forecasting.times import STEPS, Times
from netcli.spec.sections import Every

_LEAST_SHARE = 0.02  # A step that lacks less of its length is whole.


def usual_count(counts: Array) -> int:
    """Give the number of rows, over 1, that nine in ten steps have, as of hours in a day, or 0."""
    usual = int(np.median(counts))
    return usual * bool(
        usual > 1 and len(counts) > 2 and (counts == usual).sum() >= 0.9 * (len(counts) - 2)
    )


def short_ends(groups: Array, counts: Array, usual: int) -> Iterator[tuple[bool, Array]]:
    """Yield whether they are last, and the series' end steps that have under the `usual` rows.

    The steps are sorted by group and time.
    """
    changes = (groups[1:] != groups[:-1]).any(axis=1)
    for is_last, is_end in ((False, np.append(True, changes)), (True, np.append(changes, True))):
        yield is_last, np.flatnonzero(is_end & (counts < usual))


def idle_ends(
    times: Times, every: Every, firsts: Array, lasts: Array, counts: Array
) -> Iterator[tuple[bool, Array]]:
    """Yield whether they are last, and the file's end steps if the log misses much of them.

    Each series' step starts at `times`, and has `counts` rows from `firsts` to `lasts`.
    """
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
