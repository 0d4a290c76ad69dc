"""Which rows a draft holds out: any at random, whole subjects, or the newest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from netcli.arrays import Array
from netcli.drafting.column_types import type_flag
from netcli.drafting.commented_yaml import Commented
from netcli.drafting.roles import Role
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.subjects import Subject, find_subject, residuals, varies_within
from netcli.drafting.targets import TargetProfile
from netcli.drafting.time_order import (
    find_shuffled_series,
    find_time_order,
    is_calendar,
    is_in_order,
    possible_times,
)
from netcli.errors import NetcliError, UsageError, as_typed, counted, quoted

_MANY_SUBJECTS = 1000
_COMMENTS = {
    "group": "rows with the same value are held out together",
    "time": "the newest rows are held out",
    "row_weights": "weighs each row in the loss and the scores",
    "refit": "once scored, trains again on every row",
}


@dataclass(frozen=True)
class HoldingOut:
    """The keys of `training` that name columns, and `refit`: as asked for, or as found."""

    group: str | None = None
    time: str | None = None
    row_weights: str | None = None
    refit: bool | None = None
    finding: str = ""  # Why it was chosen unasked, and how to undo that.
    item: str | None = None  # The subject whose rows are held out by time.
    is_random: bool = False  # Asked for, so neither subjects nor a time order are looked for.

    @property
    def columns(self) -> dict[str, str]:
        named = {"group": self.group, "time": self.time, "row_weights": self.row_weights}
        return {key: name for key, name in named.items() if name is not None}

    @property
    def names(self) -> list[str]:
        return list(self.columns.values())

    def settings(self) -> dict[str, Any]:
        refit = self.time is not None if self.refit is None else self.refit
        values = self.columns | ({"refit": True} if refit else {})
        return {key: Commented(value, _COMMENTS[key]) for key, value in values.items()}


class SeriesRequest(NamedTuple):
    """The options of a draft that forecasts, whose newest windows are held out."""

    horizon: int
    time: Sequence[str]
    group: Sequence[str]
    known: Sequence[str]
    refit: bool | None

    @property
    def names(self) -> list[str]:
        return [*self.time, *self.group, *self.known]


def requested(
    group: Sequence[str],
    time: Sequence[str],
    row_weights: str | None,
    refit: bool | None,
    horizon: int | None,
    known: Sequence[str],
    split: Literal["random"] | None,
) -> HoldingOut | SeriesRequest:
    if split not in (None, "random"):
        raise UsageError(f"--split can only be random, not {quoted(split)}.")
    if split and (group or time or horizon is not None):
        raise UsageError(
            "--split random cannot go with --group, --time or --horizon, which choose the "
            "validation rows in other ways. Leave out one of them."
        )
    if horizon is None:
        if known or len(group) > 1 or len(time) > 1:
            raise UsageError("--known, and a second --group or --time, need --horizon.")
        subjects, times = next(iter(group), None), next(iter(time), None)
        return HoldingOut(subjects, times, row_weights, refit, is_random=bool(split))
    if not time:
        raise UsageError("--horizon needs --time, to name the column of dates or step numbers.")
    if row_weights:
        raise UsageError("every series counts alike, so --horizon cannot go with --row-weights.")
    return SeriesRequest(horizon, time, group, known, refit)


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def require_usable(asked: HoldingOut, columns: Mapping[str, ColumnSample], place: str) -> None:
    """Refuse now what `train` would refuse."""
    for key, name in asked.columns.items():
        column, need = columns[name], ""
        is_plain = column.is_numeric and not column.words
        if key == "row_weights":
            if not (is_plain and (column.cells >= 0).all()):
                need = "a number of 0 or more in every row"
        elif column.shape or not column.varies:
            need = "single values that differ between rows"
        elif key == "time" and not (is_plain or column.is_dated):
            need = "dates or numbers"
        if need:
            message = f"{flag_of(key)} needs {need}, which column {quoted(name)} does not have."
            fix = "Change its --type" if column.is_kept else "Mend it"
            raise NetcliError(f"{message} {fix}, or name another column.", place)


def choose_holding_out(
    asked: HoldingOut,
    inputs: Sequence[Role],
    spare: Sequence[ColumnSample],
    targets: Sequence[TargetProfile],
    target_numbers: Array,
    rows: int,
) -> HoldingOut:
    """The cautious split, unless one is asked for. `spare` columns are read, but are no inputs."""
    if asked.is_random or asked.group is not None or asked.time is not None:
        return replace(asked, item=asked.time and asked.group)
    # Only an input's encoder can tell `train` which words among dates are blanks.
    columns = [
        *(role.column for role in inputs if not role.sentinels),
        *(column for column in spare if not (column.is_dated and column.words)),
    ]
    subject = find_subject(columns, inputs, target_numbers, rows)
    times = possible_times(columns)
    if subject:
        # What is fixed for a subject, such as the day it joined, does not order its rows. And a
        # patient's third week is no later than another's first.
        times = [time for time in times if varies_within(time, subject.column)]
        times = [time for time in times if is_calendar(time) or not subject.is_named]
        if dates := [time for time in times if time.is_dated]:
            return _by_time(asked, dates[0], subject.column, subject)
    if len(inputs) < 2:  # Then a number is the x of a curve.
        times = [time for time in times if is_calendar(time)]
    if order := find_time_order(times, columns, targets):
        return _by_time(asked, *order, subject)
    if subject and any(_describes(role, subject.column) for role in inputs):
        is_input = any(role.column.name == subject.column.name for role in inputs)
        return _by_group(asked, subject.column, is_input=is_input)
    dates = [time for time in times if time.is_dated and not is_in_order(time)]
    if dates and (date := find_shuffled_series(dates, residuals(target_numbers, inputs))):
        found = f"rows that are close in {quoted(date.name)} have similar targets"
        return _by_time(asked, date, None, subject, found)
    return asked


def names_subjects(role: Role, subjects: ColumnSample) -> bool:
    """Whether it is their id or one like it, whose labels a new subject would not have."""
    column = role.column
    if column.name == subjects.name:
        return True
    is_label = role.kind in ("class", "embedded class")
    return is_label and not varies_within(subjects, column, 0)


def is_trait(role: Role, subjects: ColumnSample) -> bool:
    """Whether it is a number that is fixed for each subject, of too few to learn its fine shape."""
    are_few = len(subjects.distinct) < _MANY_SUBJECTS
    return are_few and role.kind == "number" and not varies_within(role.column, subjects, 0.1)


def _describes(role: Role, subjects: ColumnSample) -> bool:
    """Ids alone, such as of a viewer and a film, can only be meant for the same subjects again."""
    return role.kind != "embedded class" and not names_subjects(role, subjects)


def _by_time(
    asked: HoldingOut,
    time: ColumnSample,
    item: ColumnSample | None,
    subject: Subject | None,
    found: str = "",
) -> HoldingOut:
    name, undo = quoted(time.name), "For a random split, pass --split random."
    found = found or f"the rows are in time order by {name}"
    if item:
        found = f"the rows follow each {quoted(item.name)} through time, by {name}"
    if subject:
        undo += f" For new subjects, pass {as_typed('--group', subject.column.name)}."
    finding = f"{found}, so the newest are held out, and the score is for later times. {undo}"
    return replace(asked, time=time.name, finding=finding, item=subject and subject.column.name)


def _by_group(asked: HoldingOut, column: ColumnSample, *, is_input: bool) -> HoldingOut:
    count = "over " * column.is_partial + counted(len(column.distinct), "subject")
    as_class = "" if column.is_kept else f" {type_flag(column.name, 'class')}"
    finding = (
        f"{quoted(column.name)} seems to name {count} with several rows each, so whole subjects "
        "are held out, and the score is for new ones. If you will predict for these same subjects, "
        f"pass --split random{as_class * is_input}."
    )
    if is_input and column.is_numeric and not column.is_kept:
        finding += f" If it is a quantity, pass {type_flag(column.name, 'number')}."
    return replace(asked, group=column.name, finding=finding)
