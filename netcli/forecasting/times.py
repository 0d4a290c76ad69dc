"""The times of a series as people write them: reading them, and writing later ones the same way."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.dates import DAY, HOUR
from netcli.data.numerals import is_missing, may_be_number
from netcli.data.source import Batch, Categories, DateOrder
from netcli.errors import quoted
from netcli.features.base import Cells

_EPOCH = datetime(1970, 1, 1)
_CELLS_LOOKED_AT = 200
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


class Times(NamedTuple):
    """Plain numbers, or seconds since 1970 on the local clock. A blank is NaN."""

    values: Array
    offsets: Array  # How many seconds the clock is ahead of UTC.
    are_dates: bool
    order: DateOrder | None = None

    @property
    def instants(self) -> Array:
        """They run on evenly when the clock is changed."""
        return np.asarray(self.values - self.offsets)

    def take(self, rows: Array) -> "Times":
        return self._replace(values=self.values[rows], offsets=self.offsets[rows])


def read_times(parts: Sequence[Cells], are_dates: bool | None, order: DateOrder | None) -> Times:
    """From one column, or from dates and then times of day. `order` is the usual one."""
    column, *clock = parts[0].columns
    if are_dates is None:
        names = [name for cells in parts for name in cells.batch.labels(column).names if name]
        are_dates = bool(clock) or all(map(_COMPACT.fullmatch, names))
        are_dates |= not any(map(_is_plain_number, names[:_CELLS_LOOKED_AT]))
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
    codes, names = batch.labels(column)
    with suppress(ValueError):
        return np.array([np.nan if is_missing(n) else _period(n) for n in names])[codes], usual
    seconds, order = batch.dates(column, None, usual)
    return seconds, order or usual


def _period_parts(text: str) -> re.Match[str] | None:
    return next(filter(None, (re.fullmatch(each, text, re.IGNORECASE) for each in _PERIODS)), None)


def _period(text: str) -> float:
    """When a month, a quarter or a week starts."""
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


def written(batch: Batch, column: int) -> list[str]:
    """Each cell's text, in which a typed time shows its zone too."""
    cells = batch.verbatim(column)
    if not hasattr(cells, "to_pylist"):
        return [text.strip() for text in batch.texts(column)]
    return ["" if cell is None else str(cell).strip() for cell in cells.to_pylist()]


def has_clock(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text))


def has_zone(text: str) -> bool:
    return bool((match := _CLOCK.fullmatch(text)) and (match["zone"] or match["offset"]))


def _offsets(batch: Batch, column: int, seconds: Array) -> Array:
    first = np.flatnonzero(~np.isnan(seconds))[:1]
    if not len(first) or not has_zone(written(batch.take(first), column)[0]):
        return np.zeros(batch.rows)
    found = (re.search(r"([+-])(\d\d):?(\d\d)?$", text) for text in written(batch, column))
    return np.array(
        [int(f"{m[1]}1") * (int(m[2]) * HOUR + int(m[3] or 0) * 60) if m else 0.0 for m in found]
    )


def time_of_day(text: str) -> float | None:
    """In seconds, from an hour such as 7 or a time such as 07:30. None for anything else."""
    if not (match := _HOURS.fullmatch(text)) or int(match[1]) > 24:
        return None
    return int(match[1]) * HOUR + int(match[3] or 0) * 60 + int(match[4] or 0)


def _times_of_day(cells: Cells) -> Array:
    codes, names = cells.batch.labels(cells.columns[1])
    seconds = [np.nan if is_missing(name) else time_of_day(name) for name in names]
    if None in seconds:
        at = seconds.index(None)
        message = f"holds {quoted(names[at])}, but a time of day is an hour, or looks like 07:30."
        raise cells.error(int(np.argmax(codes == at)), 1, message)
    return np.array(seconds, float).take(codes)


def spell_times(times: Times, like: Times, texts: Sequence[Sequence[str]]) -> list[Any]:
    """Columns to write, in the form of the times `like`, whose columns hold these `texts`."""
    if not times.are_dates:
        values = times.values.round(9)
        return [values if (values % 1).any() else values.astype(np.int64)]
    pairs, codes = np.unique([times.values.round(6), times.offsets], axis=1, return_inverse=True)
    (values, offsets), codes = pairs, codes.ravel()
    if len(texts) == 1:
        template = _template(texts[0], like.values, has_fractions=bool((values % 1).any()))
        return [Categories(codes, [_spelled(template, *pair) for pair in pairs.T.tolist()])]
    # Where hours run from 1 to 24, midnight ends a day.
    lag = int(any(time_of_day(text) == DAY for text in texts[1]))
    days = (values - lag) // DAY * DAY
    template = _template(texts[0], like.values - list(map(time_of_day, texts[1])), False)
    dates = Categories(
        codes, [_spelled(template, *pair) for pair in zip(days, offsets, strict=True)]
    )
    seconds, form = (values - days).astype(int), _HOURS.fullmatch(texts[1][0])
    if not (form and form[2]):
        return [dates, (seconds // HOUR)[codes]]
    clocks = (
        f"{s // HOUR:02}:{s // 60 % 60:02}" + f":{s % 60:02}" * bool(form[4]) for s in seconds
    )
    return [dates, Categories(codes, [clock.replace(":", form[2]) for clock in clocks])]


def _spelled(template: str, seconds: float, offset: float = 0) -> str:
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
    """The first that spells the days of all these texts as they are, with the last one's clock."""
    days = [match["day"] if (match := _CLOCK.fullmatch(text)) else text for text in texts]
    fitting = (
        template
        for template in _day_templates(days[-1])
        if all(_spelled(template, at) == day for at, day in zip(values, days, strict=True))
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
