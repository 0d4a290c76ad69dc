"""The times of a series: parsing them, inferring their step, and formatting later ones alike."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.dates import DAY, HOUR
from netcli.data.numerals import is_missing, may_be_number
from netcli.data.source import Batch, Categories, DateOrder
from netcli.errors import counted, quoted
from netcli.features.base import Cells

_EPOCH = datetime(1970, 1, 1)
_SAMPLED_CELLS = 200
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?")
_PERIODS = (
    r"(?P<year>\d{4})(?P<month>\d\d)",
    r"(?P<year>\d{4})[-/ ]?M(?P<month>\d\d?)",
    r"(?P<year>\d{4})[-/ ]?Q(?P<quarter>[1-4])",
    r"Q(?P<quarter>[1-4])[-/ ]?(?P<year>\d{4})",
    r"(?P<year>\d{4})-?W(?P<week>\d\d)",
)
_CLOCK = re.compile(
    r"(?i)(?P<day>.*?)(?P<gap>T|,?\s+)\d\d?:\d\d(?P<seconds>:\d\d)?(?P<fraction>[.,]\d+)?"
    r"(?P<half>\s*[ap]m)?(?P<zone>\s*(?:z|utc|gmt))?(?P<offset>\s*[+-]\d\d(?::?\d\d)?)?"
)
_HOURS = re.compile(r"(\d\d?)(?:([:.])([0-5]\d)(?:\2([0-5]\d))?)?")
_WEEK, _YEAR = 7 * DAY, 365.2425 * DAY
_MONTH = _YEAR / 12
# A row may be this share of a step early or late.
STEP_TOLERANCE = 0.25
# Each cycle of the calendar, in seconds, with the most harmonics that describe it.
_CYCLES = {DAY: 4, _WEEK: 3, _YEAR: 6}
_MIN_CYCLES = 0.97  # With fewer, Fourier terms would extrapolate to the rest of the cycle.
_LONGEST_SEASON = 1440
_MIN_BUSINESS_DAYS = 12  # It takes this many days to show that a weekday is always skipped.
_SIGNIFICANCE = 0.01  # A time of day with no rows is skipped if that is less likely by chance.
_MONDAY = -3 * DAY  # 1970 began on a Thursday.


class Times(NamedTuple):
    """A column of times: plain numbers, or seconds since 1970 on the local clock, or NaN."""

    values: Array
    offsets: Array  # How many seconds the clock is ahead of UTC.
    are_dates: bool
    order: DateOrder | None = None

    @property
    def instants(self) -> Array:
        """The times in UTC, which run on evenly when the clock is changed."""
        return np.asarray(self.values - self.offsets)

    def take(self, rows: Array) -> "Times":
        return self._replace(values=self.values[rows], offsets=self.offsets[rows])


def read_times(parts: Sequence[Cells], are_dates: bool | None, order: DateOrder | None) -> Times:
    """Parse one column of times, or a column of dates and one of times of day.

    `order` is the order of day and month to assume where the cells do not settle it.
    """
    column, *clock = parts[0].columns
    if are_dates is None:
        names = [name for cells in parts for name in cells.batch.labels(column).names if name]
        are_dates = bool(clock) or all(map(_COMPACT.fullmatch, names))
        are_dates |= not any(map(_is_plain_number, names[:_SAMPLED_CELLS]))
    values, offsets = [], []
    for cells in parts:
        if are_dates:
            seconds, order = _dates(cells.batch, column, order)
        else:
            seconds = cells.batch.numbers([column])[:, 0].astype(float)
        offsets.append(_offsets(cells.batch, column, seconds) if are_dates else 0 * seconds)
        values.append(seconds + offsets[-1] + (_times_of_day(cells) if clock else 0))
    return Times(np.concatenate(values), np.concatenate(offsets), are_dates, order)


def _is_plain_number(text: str) -> bool:
    return may_be_number(text) and not re.search(r"\d[-/]\d|\.\d+\.|[a-df-zA-DF-Z:]", text)


def _dates(batch: Batch, column: int, usual: DateOrder | None) -> tuple[Array, DateOrder | None]:
    """Parse dates, or periods such as 2024-Q1, into seconds, and give the order that was used."""
    codes, names = batch.labels(column)
    with suppress(ValueError):
        return np.array([np.nan if is_missing(n) else _period(n) for n in names])[codes], usual
    seconds, order = batch.dates(column, None, usual)
    return seconds, order or usual


def _period_parts(text: str) -> re.Match[str] | None:
    """Match a text against the formats of a month, a quarter or a week."""
    return next(
        filter(None, (re.fullmatch(pattern, text, re.IGNORECASE) for pattern in _PERIODS)), None
    )


def _period(text: str) -> float:
    """Compute when a month, a quarter or a week starts, in seconds since 1970."""
    if not (match := _period_parts(text)):
        raise ValueError(text)
    parts = {name: int(digits) for name, digits in match.groupdict().items()}
    if "week" in parts:
        day = date.fromisocalendar(parts["year"], parts["week"], 1)
    else:
        day = date(
            parts["year"], parts["month"] if "month" in parts else 3 * parts["quarter"] - 2, 1
        )
    return float((day - _EPOCH.date()).days * DAY)


def cell_texts(batch: Batch, column: int) -> list[str]:
    """Get each cell's text, in which a typed time shows its zone too."""
    cells = batch.verbatim(column)
    if not hasattr(cells, "to_pylist"):
        return [text.strip() for text in batch.texts(column)]
    return ["" if cell is None else str(cell).strip() for cell in cells.to_pylist()]


def has_clock(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text))


def has_zone(text: str) -> bool:
    return bool((match := _CLOCK.fullmatch(text)) and (match["zone"] or match["offset"]))


def _offsets(batch: Batch, column: int, seconds: Array) -> Array:
    """Parse each time's offset from UTC, in seconds."""
    first = np.flatnonzero(~np.isnan(seconds))[:1]
    if not len(first) or not has_zone(cell_texts(batch.take(first), column)[0]):
        return np.zeros(batch.rows)
    found = (re.search(r"([+-])(\d\d):?(\d\d)?$", text) for text in cell_texts(batch, column))
    return np.array(
        [int(f"{m[1]}1") * (int(m[2]) * HOUR + int(m[3] or 0) * 60) if m else 0.0 for m in found]
    )


def time_of_day(text: str) -> float | None:
    """Parse an hour such as 7 or a time such as 07:30 into seconds, or else give None."""
    if not (match := _HOURS.fullmatch(text)) or int(match[1]) > 24:
        return None
    return int(match[1]) * HOUR + int(match[3] or 0) * 60 + int(match[4] or 0)


def _times_of_day(cells: Cells) -> Array:
    """Parse the second of two time columns into seconds since midnight."""
    codes, names = cells.batch.labels(cells.columns[1])
    seconds = [np.nan if is_missing(name) else time_of_day(name) for name in names]
    if None in seconds:
        code = seconds.index(None)
        message = f"holds {quoted(names[code])}, but a time of day is an hour, or looks like 07:30."
        raise cells.error(int(np.argmax(codes == code)), 1, message)
    return np.array(seconds, float).take(codes)


def format_times(times: Times, like: Times, texts: Sequence[Sequence[str]]) -> list[Any]:
    """Format times as output columns, in the format of `texts`, which hold the times `like`."""
    if not times.are_dates:
        values = times.values.round(9)
        return [values if (values % 1).any() else values.astype(np.int64)]
    pairs, codes = np.unique([times.values.round(6), times.offsets], axis=1, return_inverse=True)
    (values, offsets), codes = pairs, codes.ravel()
    if len(texts) == 1:
        template = _template(texts[0], like.values, has_fractions=bool((values % 1).any()))
        return [Categories(codes, [_format_time(template, *pair) for pair in pairs.T.tolist()])]
    # Where hours run from 1 to 24, midnight ends a day.
    lag = int(any(time_of_day(text) == DAY for text in texts[1]))
    days = (values - lag) // DAY * DAY
    template = _template(texts[0], like.values - list(map(time_of_day, texts[1])), False)
    dates = Categories(
        codes, [_format_time(template, *pair) for pair in zip(days, offsets, strict=True)]
    )
    seconds, form = (values - days).astype(int), _HOURS.fullmatch(texts[1][0])
    if not (form and form[2]):
        return [dates, (seconds // HOUR)[codes]]
    clocks = (
        f"{s // HOUR:02}:{s // 60 % 60:02}" + f":{s % 60:02}" * bool(form[4]) for s in seconds
    )
    return [dates, Categories(codes, [clock.replace(":", form[2]) for clock in clocks])]


def _format_time(template: str, seconds: float, offset: float = 0) -> str:
    """Format one time with a template from `_template`."""
    moment = _EPOCH + timedelta(seconds=seconds)
    hours, minutes = divmod(abs(int(offset)) // 60, 60)
    return template.format(
        t=moment,
        quarter=(moment.month + 2) // 3,
        week=moment.isocalendar(),
        hours=f"{'-' if offset < 0 else '+'}{hours:02}",
        minutes=f"{minutes:02}",
    )


def _template(texts: Sequence[str], values: Array, has_fractions: bool) -> str:
    """Infer a format string that gives the days of all these texts, and the last one's clock."""
    days = [match["day"] if (match := _CLOCK.fullmatch(text)) else text for text in texts]
    fitting = (
        template
        for template in _day_templates(days[-1])
        if all(
            _format_time(template, seconds) == day
            for seconds, day in zip(values, days, strict=True)
        )
    )
    template = next(fitting, "{t:%Y-%m-%d}")
    if not (clock := _CLOCK.fullmatch(texts[-1])):
        return template
    if clock["fraction"] and not has_zone(texts[-1]) and not (values % DAY).any():
        return template  # Typed dates, whose text has a clock all the same.
    form = f"{'%I' if clock['half'] else '%H'}:%M{':%S' * bool(clock['seconds'])}"
    form += ".%f" * has_fractions + " %p" * bool(clock["half"])
    offset = re.sub(r"\d\d", "{minutes}", re.sub(r"[+-]\d\d", "{hours}", clock["offset"] or ""))
    return f"{template}{clock['gap']}{{t:{form}}}{clock['zone'] or ''}{offset}"


def _day_templates(text: str) -> Iterator[str]:
    """List the format strings that might have given this date or period."""
    if period := _period_parts(text):
        year = "{week.year}" if "week" in period.groupdict() else "{t.year}"
        fields = {"year": year, "month": "{t:%m}", "quarter": "{quarter}", "week": "{week.week:02}"}
        for name in sorted(period.groupdict(), key=period.start, reverse=True):
            text = text[: period.start(name)] + fields[name] + text[period.end(name) :]
        yield text
        return
    days, years = ("{t:%d}", "{t.day}"), ("{t:%Y}", "{t:%y}")
    for day, month, year in product(days, ("{t:%m}", "{t.month}", "{t:%b}", "{t:%B}"), years):
        for gap in ("-", "/", ".", " ", ""):
            orders = (year, month, day), (day, month, year), (month, day, year)
            yield from map(gap.join, (*orders, (year, month), (month, year)))
        yield f"{month} {day}, {year}"


class Step(NamedTuple):
    """The sampling interval of a series, from which its later times and its seasons follow.

    A `business` step is of `size` seconds, and skips the days and hours that have no rows.
    """

    unit: Literal["number", "second", "day", "business", "half month", "month"]
    size: float
    weekdays: str = "1111111"  # Those that have rows, from Monday.
    hours: str = "1"  # The steps of a day that have rows, from midnight.
    month_days: Sequence[int] = ()  # The two of a half month.

    def __str__(self) -> str:
        """Describe the step in its largest exact unit, such as `2 weeks`."""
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
        """The positions of those slots of `size` seconds in a week that have rows."""
        return np.flatnonzero([day == hour == "1" for day in self.weekdays for hour in self.hours])

    def _slots(self, values: Array) -> tuple[Array, Array]:
        """Find each time's week, and its slot in that week."""
        slots = ((values - _MONDAY) // self.size).astype(np.int64)
        return np.divmod(slots, 7 * len(self.hours))

    def skips(self, values: Array) -> Array:
        """Tell which of these times fall outside business hours."""
        if self.unit != "business":
            return np.zeros(len(values), bool)
        return ~np.isin(self._slots(values)[1], self._open_slots)

    def _business_steps(self, values: Array) -> Array:
        """Count the business steps from 1970 to each time."""
        (weeks, slots), open_slots = self._slots(values), self._open_slots
        return np.asarray(weeks * len(open_slots) + open_slots.searchsorted(slots))

    def between(self, times: Times) -> Array:
        """Count the steps between each time and the next."""
        if self.unit == "month":
            return np.diff(_days(times.values).astype("M8[M]").astype(int)) / self.size
        if self.unit == "business":
            lateness = times.values % self.size / self.size * self.is_within_days
            return np.diff(self._business_steps(times.values) + lateness)
        if self.unit == "half month":
            months, days = _months_and_days(_days(times.values))
            return np.asarray(np.diff(2 * (months.astype(int) + days.clip(max=30) / 30)))
        # Rows every six hours may follow the local clock through its changes, or ignore it.
        real, local = (np.diff(clock) / self._seconds for clock in (times.instants, times.values))
        return np.where(np.abs(local - local.round()) < np.abs(real - real.round()), local, real)

    def after(self, values: Array, rows: Array, counts: Array) -> Array:
        """Compute the times that lie `counts` steps after these rows of `values`."""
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
        """The lengths of the day, the week and the year in steps, where they span two or more."""
        periods = [round(cycle / self._seconds, 6) for cycle in _CYCLES]
        if self.unit == "business":
            week = len(self._open_slots)
            periods = [self.hours.count("1"), week, week * _YEAR / _WEEK]
        return [period for period in periods if period >= 2 and self.are_dates]

    @property
    def minor_periods(self) -> list[float]:
        """The lengths of the hour and the month in steps, which fewer series follow."""
        if not self.are_dates or self.unit == "business":
            return []
        return [cycle / self._seconds for cycle in (HOUR, _MONTH) if cycle >= 2 * self._seconds]

    @property
    def season(self) -> int:
        """The seasonal period: the steps in a day, or else in a week, or else in a year."""
        return next((round(period) for period in self.periods[:1] if period <= _LONGEST_SEASON), 1)

    def fourier_periods(self, span: float) -> list[float]:
        """Choose the periods of the Fourier terms, in seconds, for targets that span this long."""
        return [
            cycle / harmonic
            for cycle, most in _CYCLES.items()
            if self.are_dates and span >= _MIN_CYCLES * cycle
            for harmonic in range(1, min(most, int(cycle / self._seconds / 2 + 0.01)) + 1)
        ]


def _days(seconds: Array) -> Array:
    return (seconds // DAY).astype(np.int64).astype("M8[D]")


def _months_and_days(days: Array) -> tuple[Array, Array]:
    """Split dates into months, and days of the month from 1."""
    months = days.astype("M8[M]")
    return months, (days - months).astype(int) + 1


def _day_of(months: Array, days: Array | int) -> Array:
    """Find that day of each month, or the last of a month that is too short."""
    return np.asarray(np.minimum(months.astype("M8[D]") + days, (months + 1).astype("M8[D]")) - 1)


def _months_after(days: Array, rows: Array, counts: Array) -> Array:
    """Add months, keeping the day of the month or, if all `days` are such, the end working day."""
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
    """Infer the step from the positive `gaps` between consecutive times of each series."""
    shortest = np.quantile(gaps, 0.1, method="lower")
    sizes, counts = np.unique(
        gaps[gaps < (1 + STEP_TOLERANCE) * shortest].round(6), return_counts=True
    )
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
    if 2 * counts.max() <= counts.sum():  # No gap is in the majority, so the times have jitter.
        unit = next((seconds for seconds in (DAY, HOUR, 60, 1) if seconds < 1.05 * mean), mean)
        size = rounded if abs((rounded := round(mean / unit) * unit) / mean - 1) < 0.05 else mean
    plain = Step("second", size) if size % DAY else Step("day", size // DAY)
    return _business_step(values, size) or plain


def _business_step(values: Array, size: float) -> Step | None:
    """Infer a business step if the times always skip some weekdays or hours, or give None."""
    days = len(np.unique(_days(values)))
    if DAY % size or size < 60 or days < _MIN_BUSINESS_DAYS:
        return None
    if size < DAY and (np.ptp(values % size) or is_repeated_hour(values).any()):
        return None
    count = int(DAY // size)
    slots = ((values - _MONDAY) // size).astype(np.int64) % (7 * count)
    has_rows = np.bincount(slots, minlength=7 * count).reshape(7, count) > 0
    weekdays, hours = has_rows.any(axis=1), has_rows.any(axis=0)
    missing = max(1 - len(values) / (days * hours.sum()), 0)
    hours |= count * missing**days > _SIGNIFICANCE
    if weekdays.all() and hours.all():
        return None
    masks = ("".join(map(str, mask.astype(int))) for mask in (weekdays, hours))
    return Step("business", size, next(masks), next(masks))


def is_repeated_hour(seconds: Array) -> Array:
    """Tell which local times fall in an hour that daylight saving time repeats, somewhere.

    That is early on the last Sunday of October, or on the first of November or of April.
    """
    days = _days(seconds)
    months, day = _months_and_days(days)
    month = months.astype(int) % 12 + 1
    is_date = ((month == 10) & (day >= 25)) | (np.isin(month, (4, 11)) & (day <= 7))
    is_early = (seconds % DAY >= HOUR) & (seconds % DAY < 4 * HOUR)
    return np.asarray(np.is_busday(days, "Sun") & is_date & is_early)
