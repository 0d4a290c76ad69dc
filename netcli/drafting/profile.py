"""Everything that is found out about the data, before any net is chosen."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from netcli.arrays import Array
from netcli.drafting.column_types import ColumnType, NamedTypes
from netcli.drafting.copies import find_distinct_rows
from netcli.drafting.holding_out import (
    HoldingOut,
    choose_holding_out,
    is_trait,
    names_subjects,
    require_usable,
)
from netcli.drafting.leaks import find_leaks
from netcli.drafting.outliers import without_outliers
from netcli.drafting.quick_fit import explained_variance
from netcli.drafting.reading import LeftOut, Samples, how_to_keep, read_samples, unused_columns
from netcli.drafting.roles import (
    COUNTS_ROWS,
    Role,
    acts_as_label,
    code_role,
    role_of,
    type_of,
)
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.sentinels import sentinels_of, without
from netcli.drafting.targets import TargetProfile, Task, minding_rare_label, profile_targets
from netcli.drafting.time_order import is_series, series_item
from netcli.errors import NetcliError, as_typed, listed, quoted
from netcli.training.dataset import Data

WIDE = 200  # Number columns.
_ROW_NAME = re.compile(r"(?i)#|no?\.?|nr|idx|index|row.*|unnamed.*|__index.*")
_PREDICTIVE = 0.5  # A correlation.


@dataclass
class DataProfile:
    rows: int  # About how many have a target, with copies counted once.
    targets: list[TargetProfile]  # One for each head.
    roles: list[Role]
    left_out: list[LeftOut]
    copies: float = 1  # How many times the file has a row, on average.
    warnings: list[str] = field(default_factory=list)
    holding_out: HoldingOut = field(default_factory=HoldingOut)

    @cached_property
    def target_numbers(self) -> Array:
        """[rows, a few]: what is to be predicted, with several heads on one scale."""
        tables = [target.as_numbers() for target in self.targets]
        if len(tables) == 1:
            return tables[0]
        return np.column_stack([table / (table.std(axis=0).max() or 1) for table in tables])

    @cached_property
    def explained_variance(self) -> float:
        with np.errstate(all="ignore"):
            return explained_variance(self.roles, self.target_numbers)

    def leave_out(
        self, columns: Sequence[ColumnSample], reason: str, keep_as: ColumnType | None = None
    ) -> None:
        """Leave out those of these columns that --type does not name."""
        names = {column.name for column in columns if not column.is_kept}
        dropped = [role for role in self.roles if role.column.name in names]
        self.roles = [role for role in self.roles if role.column.name not in names]
        self.left_out += [
            LeftOut(r.column.name, reason, keep_as=keep_as or type_of(r)) for r in dropped
        ]


# A statistic that overflows only means that the pattern it looks for is not found.
@np.errstate(all="ignore")
def profile_data(
    data: Data,
    targets: Sequence[str],
    ignore: Sequence[str],
    task: Task | None,
    asked: HoldingOut,
    types: NamedTypes,
    keeps_all: bool,
) -> DataProfile:
    source, samples = data.source, read_samples(data, targets, ignore, asked, types)
    rows, copies = samples.rows, 1.0
    if originals := find_distinct_rows(samples.inputs, samples.targets, rows):
        samples, copies = samples.take(originals.rows), originals.copies
    sampled = len(samples.targets[0].cells)
    if keeps_all:
        samples = samples._replace(targets=[replace(c, is_kept=True) for c in samples.targets])
    else:
        samples = without_outliers(samples)
    heads = profile_targets(samples.targets, task, rows, (data.targets or source).name)
    present = np.any([head.present for head in heads], axis=0)
    if not present.any():
        raise NetcliError("no row has all of its targets. Name fewer.", source.name)
    if not present.all():
        samples, heads = samples.take(present), [head.take(present) for head in heads]
    roles = _roles(samples.inputs, heads[0], rows)
    left_out = unused_columns(roles)
    used = [role for role in roles if role.kind != "unused"]
    distinct = round(rows * present.sum() / sampled / copies)
    profile = DataProfile(distinct, heads, used, samples.left_out + left_out, copies)
    _hold_out(profile, samples, source.name)
    weights = next((each for each in samples.spare if each.name == samples.asked.row_weights), None)
    profile.targets = [minding_rare_label(head, weights) for head in heads]
    if not profile.roles:
        raise _nothing_left(profile.left_out, source.name)
    profile.warnings += [
        f"{quoted(r.column.name)} holds {r.reason}" for r in profile.roles if r.reason
    ]
    for head in heads:
        _find_leaks(profile, head, keeps_all)
    _find_label_like_numbers(profile)
    profile.roles = [_with_copies(role, round(copies)) for role in profile.roles]
    return profile


def _nothing_left(left_out: Sequence[LeftOut], place: str) -> NetcliError:
    reasons = "; ".join(
        f"{quoted(name)}: {reason}{f': {example}' * bool(example)}"
        for name, reason, example, _ in left_out[:5]
    )
    fix = how_to_keep(left_out) or " Write this spec by hand."
    return NetcliError(f"no column is left to learn from ({reasons}).{fix}", place)


def _roles(columns: Sequence[ColumnSample], target: TargetProfile, rows: int) -> list[Role]:
    roles = [role_of(column, rows) for column in columns]
    if all(role.kind == "unused" for role in roles):  # Then a count is the x of a curve.
        return [Role(r.column, "number") if r.reason == COUNTS_ROWS else r for r in roles]
    roles = [_if_predictive(r, target) if r.reason == COUNTS_ROWS else r for r in roles]
    is_wide = sum(column.is_numeric for column in columns) > WIDE
    return list(map(_as_signal if is_wide else _with_sentinels, roles))


def _if_predictive(role: Role, target: TargetProfile) -> Role:
    """Take back what seemed to number the rows, such as doses 1 to 50, if the target follows it."""
    column = role.column
    if _ROW_NAME.fullmatch(column.name) or not column.present.all():
        return role
    targets = target.as_numbers()[np.argsort(column.cells)]
    steps = np.diff(targets, axis=0)
    # In a file that is sorted by its target, the row's number would be a leak.
    if target.kind == "class":
        is_sorted = bool((np.count_nonzero(steps, axis=0) <= 2).all())
    else:
        is_sorted = bool(((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)).any())
    correlations = np.corrcoef(np.arange(len(targets)), targets.T)[0, 1:]
    if is_sorted or not (np.abs(correlations) > _PREDICTIVE).any():
        return role
    flag = as_typed("--ignore", column.name)
    reason = f"a count that the target follows. If it only numbers the rows, pass {flag}."
    return Role(column, "number", reason)


def _as_signal(role: Role) -> Role:
    """Very many numbers are pixels or a spectrum, which go in together, constant ones and all."""
    is_part = role.column.is_numeric and (role.kind == "class" or len(role.column.distinct) < 2)
    return Role(role.column, "number") if is_part and role.column.declared != "class" else role


def _with_sentinels(role: Role) -> Role:
    sentinels = sentinels_of(role.column) if role.kind == "number" else []
    return role._replace(column=without(sentinels, role.column), sentinels=sentinels)


def _with_copies(role: Role, copies: int) -> Role:
    """A label is no more common for its row's being copied."""
    if "min_count" not in role.options:
        return role
    least = (role.options["min_count"] - 1) * copies + 1
    return role._replace(options={**role.options, "min_count": least})


def _hold_out(profile: DataProfile, samples: Samples, place: str) -> None:
    """A subject's id is a class where its later rows are held out, and else no input."""
    columns = {column.name: column for column in (*samples.inputs, *samples.spare)}
    require_usable(samples.asked, columns, place)
    taken = {samples.asked.row_weights, *(role.column.name for role in profile.roles)}
    spare = [column for name, column in columns.items() if name not in taken]
    profile.holding_out = chosen = choose_holding_out(
        samples.asked, profile.roles, spare, profile.targets, profile.target_numbers, profile.rows
    )
    if all(target.kind == "number" for target in profile.targets) and not chosen.is_random:
        _mention_series(profile, list(columns.values()))
    if chosen.item is not None:
        for at, role in enumerate(profile.roles):
            is_guess = role.kind == "number" and not role.column.is_kept
            if role.column.name == chosen.item and is_guess:
                as_class = code_role(role.column)
                profile.roles[at] = role if as_class.kind == "unused" else as_class
    elif chosen.group is not None:
        subjects = columns[chosen.group]
        ids = [role.column for role in profile.roles if names_subjects(role, subjects)]
        profile.leave_out(ids, "new subjects will not have a known one", "class")
        profile.roles = [role._replace(is_trait=is_trait(role, subjects)) for role in profile.roles]


def _mention_series(profile: DataProfile, columns: Sequence[ColumnSample]) -> None:
    chosen = profile.holding_out
    times = [each for each in columns if each.name == chosen.time] or [
        each for each in columns if each.is_dated and len(each.distinct) == len(each.cells)
    ]
    for time in filter(is_series, times[:1]):
        item = series_item(time, columns)
        group = ["--group", item.name] if item else []
        profile.warnings.append(
            "this looks like a time series. This draft tells a row's target from its other "
            "columns. To forecast the target from its past, draft again with "
            f"{as_typed('--time', time.name, *group)} --horizon STEPS."
        )


def _find_label_like_numbers(profile: DataProfile) -> None:
    # With subjects, such a number would only stand in for their id.
    if len(profile.roles) <= WIDE and profile.holding_out.group is None:
        targets = profile.target_numbers
        profile.roles = [
            role._replace(
                acts_as_label=role.kind == "number"
                and not role.column.is_kept
                and acts_as_label(role.column, targets)
            )
            for role in profile.roles
        ]


def _find_leaks(profile: DataProfile, target: TargetProfile, keeps_them: bool) -> None:
    if len(target.columns) > 1:
        return
    columns = [role.column for role in profile.roles if not role.column.shape]
    if not (present := target.present).all():
        columns, target = [column.take(present) for column in columns], target.take(present)
    subject = "the target" + f" {quoted(target.columns[0].name)}" * (len(profile.targets) > 1)
    for leak in find_leaks(columns, target.columns[0], is_class=target.kind == "class"):
        names = listed(column.name for column in leak.columns)
        is_kept = keeps_them or all(column.is_kept for column in leak.columns)
        if leak.is_exact and not is_kept and len(leak.columns) < len(profile.roles):
            profile.leave_out(leak.columns, f"a leak that gives {subject} away: {leak.reason}")
        else:
            profile.warnings.append(
                f"{names} may be a leak that gives {subject} away: {leak.reason}. "
                "Leave out what will not be known when you predict, with --ignore."
            )
