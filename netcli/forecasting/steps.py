"""How far apart the rows of a series are, and what follows from that: later times, and seasons."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.dates import DAY, HOUR
from netcli.errors import counted
from netcli.forecasting.times import Times

_WEEK, _YEAR = 7 * DAY, 365.2425 * DAY
_MONTH = _YEAR / 12
# A row may be this share of a step early or late.
SLACK = 0.25
# Each cycle of the calendar, in seconds, with the most harmonics that describe it.
_CYCLES = {DAY: 4, _WEEK: 3, _YEAR: 6}
_FEWEST_TURNS = 0.97  # With fewer, a fit would run wild in the rest of the cycle.
_LONGEST_SEASON = 1440
_DAYS_TO_TELL = 12  # That a day of the week is always left out.
_CHANCE = 0.01  # That a time of day which has no rows has only happened to miss them.
_MONDAY = -3 * DAY  # 1970 began on a Thursday.


class Step(NamedTuple):
    """A `business` step is of `size` seconds, and skips the days and hours that have no rows."""

    unit: Literal["number", "second", "day", "business", "half month", "month"]
    size: float
    weekdays: str = "1111111"  # Those that have rows, from Monday.
    hours: str = "1"  # The steps of a day that have rows, from midnight.
    month_days: Sequence[int] = ()  # The two of a half month.

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.size:g}"
        units = {"year": _YEAR, "month": _MONTH, "half month": _MONTH / 2, "week": _WEEK}
        for name, seconds in (
            units | {"day": DAY, "hour": HOUR, "minute": 60, "second": 1}
        ).items():
            if (count := round(self._seconds / seconds, 6)) and count.is_integer():
                return counted(int(count), "business " * (self.unit == "business") + name)
        return f"{self._seconds:g} seconds"

    @property
    def are_dates(self) -> bool:
        return self.unit != "number"

    @property
    def is_within_days(self) -> bool:
        return self.are_dates and self._seconds < DAY

    @property
    def _seconds(self) -> float:
        return self.size * {"day": DAY, "half month": _MONTH / 2, "month": _MONTH}.get(self.unit, 1)

    @property
    def _open_slots(self) -> Array:
        """Which of a week's stretches of `size` seconds have rows, counted from 0."""
        return np.flatnonzero([day == hour == "1" for day in self.weekdays for hour in self.hours])

    def _slots(self, values: Array) -> tuple[Array, Array]:
        """Each time's week, and its stretch in that week."""
        slots = ((values - _MONDAY) // self.size).astype(np.int64)
        return np.divmod(slots, 7 * len(self.hours))

    def skips(self, values: Array) -> Array:
        """Which of these times fall outside business hours."""
        if self.unit != "business":
            return np.zeros(len(values), bool)
        return ~np.isin(self._slots(values)[1], self._open_slots)

    def _business_steps(self, values: Array) -> Array:
        """How many have passed since 1970."""
        (weeks, slots), open_slots = self._slots(values), self._open_slots
        return np.asarray(weeks * len(open_slots) + open_slots.searchsorted(slots))

    def between(self, times: Times) -> Array:
        """How many steps lie between each time and the next."""
        if self.unit == "month":
            return np.diff(_days(times.values).astype("M8[M]").astype(int)) / self.size
        if self.unit == "business":
            lateness = times.values % self.size / self.size * self.is_within_days
            return np.diff(self._business_steps(times.values) + lateness)
        if self.unit == "half month":
            months, days = _months_and_days(_days(times.values))
            return np.asarray(np.diff(2 * (months.astype(int) + days.clip(max=30) / 30)))
        # Rows every six hours may follow the local clock through its changes, or ignore it.
        real, local = (np.diff(each) / self._seconds for each in (times.instants, times.values))
        return np.where(np.abs(local - local.round()) < np.abs(real - real.round()), local, real)

    def after(self, values: Array, rows: Array, counts: Array) -> Array:
        """The times that lie so many steps after these rows of `values`."""
        if self.unit == "business":
            open_slots = self._open_slots
            weeks, ranks = np.divmod(self._business_steps(values)[rows] + counts, len(open_slots))
            starts = _MONDAY + weeks * _WEEK + open_slots[ranks] * self.size
            return np.asarray(starts + values[rows] % self.size)
        if self.unit == "month":
            later = _months_after(_days(values), rows, counts * int(self.size))
        elif self.unit == "half month":
            months, days = _months_and_days(_days(values[rows]))
            more, halves = np.divmod(counts + (days > np.mean(self.month_days)), 2)
            later = _day_of(months + more, np.take(self.month_days, halves))
        else:
            return np.asarray(values[rows] + counts * self._seconds)
        return np.where(counts == 0, values[rows], later.astype(int) * DAY + values[rows] % DAY)

    @property
    def periods(self) -> list[float]:
        """The calendar's cycles, in steps."""
        periods = [round(cycle / self._seconds, 6) for cycle in _CYCLES]
        if self.unit == "business":
            week = len(self._open_slots)
            periods = [self.hours.count("1"), week, week * _YEAR / _WEEK]
        return [period for period in periods if period >= 2 and self.are_dates]

    @property
    def lesser_periods(self) -> list[float]:
        """The hour and the month, in steps, which fewer series follow."""
        if not self.are_dates or self.unit == "business":
            return []
        return [cycle / self._seconds for cycle in (HOUR, _MONTH) if cycle >= 2 * self._seconds]

    @property
    def season(self) -> int:
        """The steps in a day, or else in a week, or else in a year."""
        return next((round(each) for each in self.periods[:1] if each <= _LONGEST_SEASON), 1)

    def waves(self, span: float) -> list[float]:
        """The periods, in seconds, of the calendar values for targets that span this long."""
        return [
            cycle / harmonic
            for cycle, most in _CYCLES.items()
            if self.are_dates and span >= _FEWEST_TURNS * cycle
            for harmonic in range(1, min(most, int(cycle / self._seconds / 2 + 0.01)) + 1)
        ]


def _days(seconds: Array) -> Array:
    return (seconds // DAY).astype(np.int64).astype("M8[D]")


def _months_and_days(days: Array) -> tuple[Array, Array]:
    """Each one's month, and its day in that month from 1."""
    months = days.astype("M8[M]")
    return months, (days - months).astype(int) + 1


def _day_of(months: Array, days: Array | int) -> Array:
    """That day of each month, or the last of one that is too short."""
    return np.asarray(np.minimum(months.astype("M8[D]") + days, (months + 1).astype("M8[D]")) - 1)


def _months_after(days: Array, rows: Array, counts: Array) -> Array:
    """On the same day of the month or, if all `days` are such, its first or last working day."""
    months, numbers = _months_and_days(days)
    to_end, later = (_day_of(months, 31) - days).astype(int), months[rows] + counts
    if not to_end.any():
        return _day_of(later, 31)
    if np.ptp(numbers) and np.is_busday(days).all():
        if numbers.max() <= 5:
            return np.asarray(np.busday_offset(_day_of(later, 1), 0, "forward"))
        if to_end.max() < 5:
            return np.asarray(np.busday_offset(_day_of(later, 31), 0, "backward"))
    # A row at the end of February may stand for the 30th.
    return _day_of(later, np.where(to_end == 0, numbers.max(), numbers)[rows])


def find_step(times: Times, gaps: Array) -> Step:
    """From the `gaps` between the times of each series, which are all above 0."""
    shortest = np.quantile(gaps, 0.1, method="lower")
    sizes, counts = np.unique(gaps[gaps < (1 + SLACK) * shortest].round(6), return_counts=True)
    mean, size = float(np.average(sizes, weights=counts)), float(sizes[counts.argmax()])
    if not times.are_dates:
        return Step("number", size if size.is_integer() else mean)
    months, values = round(mean / _MONTH), np.unique(times.values)
    is_even = len(gaps) > 3 and not (gaps % size).any()
    if months and abs(mean - months * _MONTH) < 3 * DAY and not is_even:
        return Step("month", months)
    if abs(mean - _MONTH / 2) < 3 * DAY and len(values) > 2 and not is_even:
        days = np.unique(_months_and_days(_days(values))[1]).tolist()
        if len({min(day, 28) for day in days}) == 2:
            return Step("half month", 1, month_days=[days[0], days[-1]])
    if 2 * counts.max() <= counts.sum():  # Times that were taken from a clock, as they fell.
        unit = next((each for each in (DAY, HOUR, 60, 1) if each < 1.05 * mean), mean)
        size = whole if abs((whole := round(mean / unit) * unit) / mean - 1) < 0.05 else mean
    plain = Step("second", size) if size % DAY else Step("day", size // DAY)
    return _business_step(values, size) or plain


def _business_step(values: Array, size: float) -> Step | None:
    """Where these distinct times always leave out some days of the week, or some of the day."""
    days = len(np.unique(_days(values)))
    if DAY % size or size < 60 or days < _DAYS_TO_TELL:
        return None
    if size < DAY and (np.ptp(values % size) or is_repeated_hour(values).any()):
        return None
    count = int(DAY // size)
    slots = ((values - _MONDAY) // size).astype(np.int64) % (7 * count)
    has_rows = np.bincount(slots, minlength=7 * count).reshape(7, count) > 0
    weekdays, hours = has_rows.any(axis=1), has_rows.any(axis=0)
    missing = max(1 - len(values) / (days * hours.sum()), 0)
    hours |= count * missing**days > _CHANCE
    if weekdays.all() and hours.all():
        return None
    masks = ("".join(map(str, each.astype(int))) for each in (weekdays, hours))
    return Step("business", size, next(masks), next(masks))


def is_repeated_hour(seconds: Array) -> Array:
    """Whether these local times fall in an hour that clocks go through twice, somewhere.

    That is early on the last Sunday of October, or on the first of November or of April.
    """
    days = _days(seconds)
    months, day = _months_and_days(days)
    month = months.astype(int) % 12 + 1
    is_date = ((month == 10) & (day >= 25)) | (np.isin(month, (4, 11)) & (day <= 7))
    is_early = (seconds % DAY >= HOUR) & (seconds % DAY < 4 * HOUR)
    return np.asarray(np.is_busday(days, "Sun") & is_date & is_early)
