"""Everything that is found out about the data, before any net is chosen."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netcli import machine
from netcli.arrays import Array
from netcli.data.source import Source
from netcli.drafting.leaks import find_leaks
from netcli.drafting.roles import COUNTS_ROWS, Role, acts_as_label, role_of, sentinels_of, without
from netcli.drafting.sampling import ColumnSample, ColumnScan, choose_rows, sample
from netcli.drafting.sets import SetColumn
from netcli.drafting.targets import TargetProfile, Task, profile_targets
from netcli.errors import NetcliError, listed, quoted
from netcli.model.columns import find_columns, names_of
from netcli.training.dataset import Data, unequal_rows

WIDE = 200  # Number columns.
_ROW_NAME = re.compile(r"(?i)#|no?\.?|nr|idx|index|row.*|unnamed.*|__index.*")
_PREDICTIVE = 0.5  # A correlation.
_ENOUGH_DATES = 10
_ROWS_FITTED = 700
_LABELS_FITTED = 32
_PENALTIES = (0.003, 0.03, 0.3, 3)


class LeftOut(NamedTuple):
    name: str
    reason: str
    example: str = ""


@dataclass
class DataProfile:
    rows: int  # About how many have a target.
    folder: Path
    targets: list[TargetProfile]  # One for each head.
    roles: list[Role]
    left_out: list[LeftOut]
    warnings: list[str] = field(default_factory=list)
    ordered_by: str | None = None  # A column of dates.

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
            return _explained_variance(self.roles, self.target_numbers)

    def leave_out(self, columns: Sequence[ColumnSample], reason: str) -> None:
        names = [column.name for column in columns]
        self.roles = [role for role in self.roles if role.column.name not in names]
        self.left_out += [LeftOut(name, reason) for name in names]


# A statistic that overflows only means that the pattern it looks for is not found.
@np.errstate(all="ignore")
def profile_data(
    data: Data, targets: Sequence[str], ignore: Sequence[str], task: Task | None
) -> DataProfile:
    source = data.source
    target_columns = _target_columns(data, targets)
    columns, left_out = _candidates(source, [] if data.targets else target_columns, ignore)
    rows, inputs, outputs = _read(data, columns, target_columns)
    heads = profile_targets(outputs, task, rows, (data.targets or source).name)
    present = np.any([head.present for head in heads], axis=0)
    if not present.any():
        raise NetcliError("no row has all of its targets. Name fewer.", source.name)
    if not present.all():
        inputs = [column.take(present) for column in inputs]
        heads = [head.take(present) for head in heads]
    roles = _roles(inputs, heads[0], rows, source.folder)
    unused = (role for role in roles if role.kind == "unused")
    left_out += [LeftOut(role.column.name, role.reason, role.example) for role in unused]
    used = [role for role in roles if role.kind != "unused"]
    if not used:
        reasons = "; ".join(
            f"{quoted(name)}: {reason}{f': {example}' * bool(example)}"
            for name, reason, example in left_out[:5]
        )
        message = f"no column is left to learn from ({reasons}). Write this spec by hand."
        raise NetcliError(message, source.name)
    profile = DataProfile(round(rows * present.mean()), source.folder, heads, used, left_out)
    profile.warnings += [f"{quoted(r.column.name)} holds {r.reason}" for r in used if r.reason]
    for head in heads:
        _find_leaks(profile, head)
    _find_label_like_numbers(profile)
    _find_order(profile)
    return profile


def _target_columns(data: Data, names: Sequence[str]) -> list[int]:
    source = data.targets or data.source
    if names:
        return list(dict.fromkeys(find_columns(names, source)))
    if data.targets:
        return [at for at, name in enumerate(names_of(source)) if name]
    if list(source.names or []) == ["image", "label"]:
        return [1]
    raise NetcliError(
        "which column is the target? Name it with --target, give a second file of targets, or "
        "sort pictures into a folder for each class. "
        f"The columns are {listed(names_of(source), 30)}.",
        source.name,
    )


def _candidates(
    source: Source, targets: Sequence[int], ignore: Sequence[str]
) -> tuple[list[int], list[LeftOut]]:
    """The columns to look at, and the others with their reasons."""
    ignored, names = set(find_columns(ignore, source)), names_of(source)
    for column in ignored.intersection(targets):
        message = f"{quoted(names[column])} is the target, so it cannot be ignored."
        raise NetcliError(message, source.name)
    uses, columns, left_out = Counter(names), [], []
    for column, name in enumerate(names):
        if column in ignored:
            left_out.append(LeftOut(name, "as --ignore asks"))
        elif not name:
            left_out.append(LeftOut(name, f"column {column + 1} has no name"))
        elif uses[name] > 1:
            left_out.append(LeftOut(name, "several columns have this name"))
        elif column not in targets:
            columns.append(column)
    if not columns:
        raise NetcliError("no column is left to learn from, beside the target.", source.name)
    return columns, list(dict.fromkeys(left_out))


def _read(
    data: Data, inputs: list[int], targets: list[int]
) -> tuple[int, list[ColumnSample], list[ColumnSample]]:
    """The number of rows, and samples of the inputs and of the targets."""
    parts = [(data.source, inputs + targets)]
    if data.targets:
        parts = [(data.source, inputs), (data.targets, targets)]
    scans = [
        ColumnScan(source, columns, targets if source is parts[-1][0] else [])
        for source, columns in parts
    ]
    rows, (last, _) = scans[0].rows, parts[-1]
    if not rows:
        raise NetcliError("there are no rows of data here.", data.source.name)
    if scans[-1].rows != rows:
        raise unequal_rows(data.source.name, rows, last.name, scans[-1].rows)
    chosen = choose_rows(rows, [source.cell_shapes[at] for source, part in parts for at in part])
    columns = [
        column
        for part, scan in zip(parts, scans, strict=True)
        for column in sample(*part, scan, chosen)
    ]

    outputs = columns[len(inputs) :]
    if not any(column.varies or column.shape for column in outputs):
        raise NetcliError(
            f"the target {quoted(outputs[0].name)} is empty or the same in every row, so there is "
            "nothing to learn. Name another column with --target.",
            last.name,
        )
    return rows, columns[: len(inputs)], outputs


def _roles(
    columns: Sequence[ColumnSample], target: TargetProfile, rows: int, folder: Path
) -> list[Role]:
    roles = [role_of(column, rows, folder) for column in columns]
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
    reason = "a count that the target follows. Leave it out if it only numbers the rows."
    return Role(column, "number", reason)


def _as_signal(role: Role) -> Role:
    """Very many numbers are pixels or a spectrum, which go in together, constant ones and all."""
    is_part = role.column.is_numeric and (role.kind == "class" or len(role.column.distinct) < 2)
    return Role(role.column, "number") if is_part else role


def _with_sentinels(role: Role) -> Role:
    sentinels = sentinels_of(role.column) if role.kind == "number" else []
    return role._replace(column=without(sentinels, role.column), sentinels=sentinels)


def _find_label_like_numbers(profile: DataProfile) -> None:
    if len(profile.roles) <= WIDE:
        targets = profile.target_numbers
        profile.roles = [
            role._replace(
                acts_as_label=role.kind == "number" and acts_as_label(role.column, targets)
            )
            for role in profile.roles
        ]


def _find_leaks(profile: DataProfile, target: TargetProfile) -> None:
    if len(target.columns) > 1:
        return
    columns = [role.column for role in profile.roles if not role.column.shape]
    if not (present := target.present).all():
        columns, target = [column.take(present) for column in columns], target.take(present)
    for leak in find_leaks(columns, target.columns[0], is_class=target.kind == "class"):
        names = listed(column.name for column in leak.columns)
        if leak.is_exact and len(leak.columns) < len(profile.roles):
            profile.leave_out(leak.columns, f"a leak that gives the target away: {leak.reason}")
        else:
            profile.warnings.append(
                f"{names} may be a leak that gives the target away: {leak.reason}. "
                "Leave out what will not be known when you predict."
            )


def _find_order(profile: DataProfile) -> None:
    if any(each.kind == "class" and _is_sorted_by(each.columns[0]) for each in profile.targets):
        return
    dates = (role.column for role in profile.roles if role.kind == "date")
    directions = {_time_direction(column): column.name for column in dates}
    profile.ordered_by = directions.get(1)
    if profile.ordered_by is None and -1 in directions:
        profile.warnings.append(
            f"by {quoted(directions[-1])}, the rows run from new to old. To be scored on "
            "forecasts, reverse them and set training.split: last."
        )


def _time_direction(dates: ColumnSample) -> int:
    """1 if the rows run from old to new, give or take a few; -1 for new to old; else 0."""
    _, indices, counts = dates.tally
    if len(counts) < _ENOUGH_DATES:
        return 0
    ranks = (np.cumsum(counts) - counts / 2)[indices]
    correlation = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]
    return int(np.sign(correlation)) if abs(correlation) > 0.98 else 0


def _is_sorted_by(classes: ColumnSample) -> bool:
    """Whether each class has a stretch of rows to itself, so the last rows would be one class."""
    _, indices, counts = classes.tally
    return bool(np.count_nonzero(np.diff(indices)) < len(counts))


def _explained_variance(roles: Sequence[Role], targets: Array) -> float:
    """How much of the targets' variance a quick fit to a few rows explains, from 0 to 1.

    The fit is kernel ridge regression, whose leave-one-out errors have a closed form.
    """
    count = min(len(targets), _ROWS_FITTED)
    rows = np.random.default_rng(0).choice(len(targets), count, replace=False)
    targets = targets[rows] - targets[rows].mean(axis=0)
    with machine.one_blas_thread():
        distances = _squared_distances(roles, rows)
        if not 0 < distances.mean() < np.inf or not 0 < targets.var() < np.inf:
            return 0.0
        strengths, basis = np.linalg.eigh(np.exp(-distances / distances.mean()))
        errors = []
        for penalty in _PENALTIES:
            scaled = basis / (strengths + penalty)
            left_out = scaled @ (basis.T @ targets) / (scaled * basis).sum(axis=1, keepdims=True)
            errors.append(np.square(left_out).mean())
    return max(float(1 - min(errors) / targets.var()), 0.0)


def _squared_distances(roles: Sequence[Role], rows: Array) -> Array:
    numbers, differences = [np.zeros(len(rows))], np.zeros((len(rows), len(rows)))
    for role in roles:
        cells = role.column.cells[rows]
        if role.kind == "class":
            codes = np.unique(cells, return_inverse=True)[1]
            differences += codes[:, None] != codes
        elif role.kind == "set":
            sets = SetColumn(role.column.take(rows), role.options.get("separator"))
            numbers += list(sets.flags(_LABELS_FITTED).T)
        elif role.kind in ("number", "date") and len(present := cells[~np.isnan(cells)]):
            scores = np.nan_to_num((cells - np.median(present)) / present.std())
            numbers.append(scores / np.hypot(1, scores / 3))
    table = np.stack(numbers, axis=1)
    lengths = np.square(table).sum(axis=1)
    return np.asarray(2 * differences + lengths[:, None] + lengths - 2 * table @ table.T)
