"""How far apart the rows of a series are, and what follows from that: later times, and seasons."""

from typing import Literal, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.errors import counted
from netcli.series.times import DAY, HOUR, Times

_WEEK, _YEAR = 7 * DAY, 365.2425 * DAY
_MONTH = _YEAR / 12
# A row may be this share of a step early or late.
SLACK = 0.25
# Each cycle of the calendar, in seconds, with the most harmonics that describe it.
_CYCLES = {DAY: 4, _WEEK: 3, _YEAR: 6}
_FEWEST_TURNS = 1.95  # With fewer, a cycle cannot be told from a trend.
_LONGEST_SEASON = 1440
_DAYS_TO_TELL = 12  # That a day of the week is always left out.
_EVERY_DAY = "1111111"


class Step(NamedTuple):
    unit: Literal["number", "second", "day", "weekday", "month"]
    size: float
    weekdays: str = _EVERY_DAY  # Those that have rows, from Monday.

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.size:g}"
        if self.unit == "weekday":
            return "1 business day"
        units = {"year": _YEAR, "month": _MONTH, "week": _WEEK, "day": DAY, "hour": HOUR}
        for name, seconds in (units | {"minute": 60, "second": 1}).items():
            if (count := round(self._seconds / seconds, 6)) and count.is_integer():
                return counted(int(count), name)
        return f"{self._seconds:g} seconds"

    @property
    def are_dates(self) -> bool:
        return self.unit != "number"

    @property
    def _seconds(self) -> float:
        return self.size * {"day": DAY, "weekday": DAY, "month": _MONTH}.get(self.unit, 1)

    def between(self, times: Times) -> Array:
        """How many steps lie between each time and the next. NaN for a day that has no rows."""
        if self.unit == "month":
            return np.diff(_days(times.values).astype("M8[M]").astype(int)) / self.size
        if self.unit == "weekday":
            days = _days(times.values)
            is_open = np.is_busday(days, self.weekdays)
            counts = np.busday_count(days[:-1], days[1:], self.weekdays)
            return np.where(is_open[:-1] & is_open[1:], counts, np.nan)
        # Rows every six hours may follow the local clock through its changes, or ignore it.
        real, local = (np.diff(each) / self._seconds for each in (times.instants, times.values))
        return np.where(np.abs(local - local.round()) < np.abs(real - real.round()), local, real)

    def after(self, values: Array, rows: Array, counts: Array) -> Array:
        """The times that lie so many steps after these rows of `values`."""
        if self.unit not in ("month", "weekday"):
            return np.asarray(values[rows] + counts * self._seconds)
        days = _days(values)
        if self.unit == "weekday":
            later = np.busday_offset(days[rows], counts, "forward", self.weekdays)
        else:
            later = _months_after(days, rows, counts * int(self.size))
        return np.where(counts == 0, values[rows], later.astype(int) * DAY + values[rows] % DAY)

    @property
    def periods(self) -> list[float]:
        """The calendar's cycles, in steps."""
        if self.unit == "weekday":
            return [self.weekdays.count("1") * cycle / _WEEK for cycle in (_WEEK, _YEAR)]
        periods = (round(cycle / self._seconds, 6) for cycle in _CYCLES)
        return [period for period in periods if period >= 2 and self.are_dates]

    @property
    def season(self) -> int:
        """The steps in a day, or else in a week, or else in a year."""
        return next((round(each) for each in self.periods[:1] if each <= _LONGEST_SEASON), 1)

    def waves(self, span: float) -> list[float]:
        """The periods, in seconds, of the calendar values for times that span this long."""
        return [
            cycle / harmonic
            for cycle, most in _CYCLES.items()
            if self.are_dates and span >= _FEWEST_TURNS * cycle
            for harmonic in range(1, min(most, int(cycle / self._seconds / 2 + 0.01)) + 1)
        ]


def _days(seconds: Array) -> Array:
    return (seconds // DAY).astype(np.int64).astype("M8[D]")


def _months_after(days: Array, rows: Array, counts: Array) -> Array:
    """On the same day of the month or, if all `days` are such, its first or last working day."""
    months = days.astype("M8[M]")
    from_start, to_end = (days - months).astype(int), (months + 1 - days).astype(int) - 1
    later = months[rows] + counts
    first, last = later.astype("M8[D]"), (later + 1).astype("M8[D]") - 1
    if not to_end.any():
        return np.asarray(last)
    if np.ptp(from_start) and np.is_busday(days).all() and min(from_start.max(), to_end.max()) < 5:
        if from_start.max() < 5:
            return np.asarray(np.busday_offset(first, 0, "forward"))
        return np.asarray(np.busday_offset(last, 0, "backward"))
    return np.asarray(np.minimum(first + from_start[rows], last))


def find_step(times: Times, gaps: Array) -> Step:
    """From the `gaps` between the times of each series, which are all above 0."""
    shortest = np.quantile(gaps, 0.1, method="lower")
    sizes, counts = np.unique(gaps[gaps < (1 + SLACK) * shortest].round(6), return_counts=True)
    mean, size = float(np.average(sizes, weights=counts)), float(sizes[counts.argmax()])
    if not times.are_dates:
        return Step("number", size if size.is_integer() else mean)
    months = round(mean / _MONTH)
    is_even = len(gaps) > 3 and not (gaps % size).any()
    if months and abs(mean - months * _MONTH) < 3 * DAY and not is_even:
        return Step("month", months)
    if 2 * counts.max() <= counts.sum():  # Times that were taken from a clock, as they fell.
        unit = next((each for each in (DAY, HOUR, 60, 1) if each < 1.05 * mean), mean)
        size = whole if abs((whole := round(mean / unit) * unit) / mean - 1) < 0.05 else mean
    if size % DAY:
        return Step("second", size)
    days = np.unique(_days(times.values)).astype(int)
    weekdays = np.bincount((days + 3) % 7, minlength=7) > 0  # 1970 began on a Thursday.
    if size == DAY and len(days) >= _DAYS_TO_TELL and not weekdays.all():
        return Step("weekday", 1, "".join(map(str, weekdays.astype(int))))
    return Step("day", size // DAY)


def is_repeated_hour(seconds: Array) -> Array:
    """Whether these local times fall in an hour that clocks go through twice, somewhere.

    That is early on the last Sunday of October, or on the first of November or of April.
    """
    days = _days(seconds)
    months = days.astype("M8[M]")
    month, day = months.astype(int) % 12 + 1, (days - months).astype(int) + 1
    is_date = ((month == 10) & (day >= 25)) | (np.isin(month, (4, 11)) & (day <= 7))
    is_early = (seconds % DAY >= HOUR) & (seconds % DAY < 4 * HOUR)
    return np.asarray(np.is_busday(days, "Sun") & is_date & is_early)
