"""Finding a column by which the rows are in time order: either way, as a whole or item by item."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.dates import DAY
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.subjects import comes_in_runs, has_word, may_name_things, words_of
from netcli.drafting.targets import TargetProfile

_ORIGINS = re.compile("birth.*|born|[dy]ob|bday|built|founded|age|vintage")
_PERIODS = re.compile("year|yr|quarter|month|week|day|date|period|time(stamp|step)?|ts?|yyyymm")
_COUNTERS = ("no", "nr", "num", "number", "index", "idx", "id", "#")
_CLOCKS = re.compile("(time(stamp)?|elapsed( time)?)( (m?s|sec(ond)?s?|min(ute)?s?|h|hours))?")
_UNIX_TIMES = (1e9, 2.2e9)  # 2001 to 2039, in seconds.
_YEARS = (1900, 2100)
_ENOUGH_TIMES = 10
_ENOUGH_PERIODS = 4  # Of years, or of times that each item goes through.
_ENOUGH_STEPS = 10
_AUTOCORRELATED = 0.3
_MOST_WEIGHED = 8  # Columns, since each is compared with every possible item.


class TimeOrder(NamedTuple):
    column: ColumnSample
    item: ColumnSample | None = None  # What the series are stacked by.


def is_calendar(column: ColumnSample) -> bool:
    """Whether it holds dates or years, and not a count that may start anew for each subject."""
    if not column.is_whole or not len(column.distinct):
        return column.is_dated
    return bool(_YEARS[0] <= column.distinct[0] and column.distinct[-1] <= _YEARS[1])


def possible_times(columns: Sequence[ColumnSample]) -> list[ColumnSample]:
    """Those that may tell when a row was recorded: dates first, and then the finest."""
    times = [column for column in columns if _may_be_time(column)]
    times.sort(key=lambda time: (not time.is_dated, not is_calendar(time), -len(time.distinct)))
    return times[:_MOST_WEIGHED]


def _may_be_time(column: ColumnSample) -> bool:
    if not column.is_dated and (not column.is_numeric or column.words):
        return False
    if column.present.mean() < 0.9 or len(column.distinct) < _ENOUGH_PERIODS:
        return False
    words = [word for word in words_of(column.name) if word not in _COUNTERS]
    is_clock = bool(_CLOCKS.fullmatch(" ".join(words))) or _is_unix_time(column)
    # A time of 90 may be a duration, as in delivery_time.
    is_period = bool(words and _PERIODS.fullmatch(words[-1])) and (
        len(words) == 1 or words[-1] != "time"
    )
    is_time = is_calendar(column) or is_clock or (is_period and column.is_whole)
    return is_time and not has_word(_ORIGINS, column.name)


def _is_unix_time(column: ColumnSample) -> bool:
    """In seconds or milliseconds, over a day or more, which ids handed out in turn do not span."""
    low, high = column.distinct[[0, -1]] / (1000 if column.distinct[0] > 1e11 else 1)
    return bool(_UNIX_TIMES[0] <= low < high - DAY and high <= _UNIX_TIMES[1])


def find_time_order(
    times: Sequence[ColumnSample], columns: Sequence[ColumnSample], targets: Sequence[TargetProfile]
) -> TimeOrder | None:
    """By the first of `times` that gives one. The item, if any, is one of `columns`."""
    items = [c for c in columns if times and may_name_things(c) and comes_in_runs(c)]
    for time in times:
        if is_in_order(time):
            if not any(_is_sorted_by(target, time) for target in targets):
                return TimeOrder(time)
        elif item := next((item for item in items if _is_stacked(time, item)), None):
            return TimeOrder(time, item)
        elif time.is_dated and _keeps_direction(np.diff(time.cells), 0.9):
            return TimeOrder(time)  # Stacked by nothing that is in the table.
    return None


def find_shuffled_series(times: Sequence[ColumnSample], residuals: Array) -> ColumnSample | None:
    """The first by which rows resemble their neighbours, in what the inputs leave unexplained."""
    for time in times:
        rows = np.flatnonzero(time.present)
        # Ties are broken at random, since the file may be sorted by its target.
        rows = np.random.default_rng(0).permutation(rows)
        series = residuals[rows[np.argsort(time.cells[rows], kind="stable")]]
        least = max(_AUTOCORRELATED, 4 / np.sqrt(len(rows))) * np.square(series).sum(axis=0)
        if ((series[1:] * series[:-1]).sum(axis=0) > least).any():
            return time
    return None


def is_in_order(time: ColumnSample) -> bool:
    """From old to new or from new to old, give or take a few rows."""
    _, indices, counts = time.tally
    is_year = not time.is_dated and (is_calendar(time) or words_of(time.name)[-1] in ("year", "yr"))
    if len(counts) < (_ENOUGH_PERIODS if is_year else _ENOUGH_TIMES):
        return False
    ranks = (np.cumsum(counts) - counts / 2)[indices]
    in_order = np.sort(ranks) - ranks.mean()
    return bool(max(in_order @ ranks, in_order @ ranks[::-1]) > 0.98 * (in_order @ in_order))


def is_steady(time: ColumnSample) -> bool:
    """Whether most of its times are one step apart."""
    gaps = np.diff(time.distinct)
    return bool(np.mean(gaps <= 1.15 * gaps.min()) > 0.75)


def is_series(time: ColumnSample) -> bool:
    """Whether it has many steady times, most of which have equally many rows."""
    counts = time.tally[2]
    is_even = time.is_partial or 2 * np.bincount(counts).max() > len(counts)
    return bool(len(counts) >= 2 * _ENOUGH_TIMES and is_even and is_steady(time))


def series_item(time: ColumnSample, columns: Sequence[ColumnSample]) -> ColumnSample | None:
    """Where times repeat, a column that has one series for each of its labels."""
    most = time.tally[2].max()
    items = (c for c in columns if most > 1 and may_name_things(c) and len(c.distinct) < 2 * most)
    pairs = ((item, time.codes * len(item.cells) + item.codes) for item in items)
    return next((item for item, keys in pairs if len(np.unique(keys)) == len(keys)), None)


def _is_stacked(time: ColumnSample, item: ColumnSample) -> bool:
    """Whether each item goes through time once, unlike a month or an hour, which comes round."""
    is_same = np.diff(item.codes) == 0
    steps = np.diff(time.cells)[is_same]
    setbacks = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    is_once = time.is_dated or setbacks <= 0.1 * np.count_nonzero(~is_same)
    return bool(is_once) and _keeps_direction(steps, 0.95)


def _keeps_direction(steps: Array, share: float) -> bool:
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(rises, falls) >= max(share * (rises + falls), _ENOUGH_STEPS))


def _is_sorted_by(target: TargetProfile, time: ColumnSample) -> bool:
    """Whether the target explains the order, as when years of service follow from a date."""
    column = target.columns[0]
    if column.shape:
        return False
    _, indices, counts = column.tally
    if target.kind == "class":  # Then the newest rows would all be of one class.
        return bool(np.count_nonzero(np.diff(indices)) < len(counts))
    # A total that only grows is a series all the same, if it is recorded at a steady pace.
    steps, is_total = np.diff(indices), is_steady(time) and len(time.distinct) == time.present.sum()
    return not is_total and bool((steps >= 0).all() or (steps <= 0).all())
