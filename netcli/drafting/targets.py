"""What the net is to predict: a class, numbers, or several yes-or-no answers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.names import sorted_labels
from netcli.data.numerals import is_bare_number, is_number, may_be_number
from netcli.drafting import amounts, labels
from netcli.drafting.column_types import type_flag
from netcli.drafting.roles import is_near_unique
from netcli.drafting.sampling import MOST_HEADS, ColumnSample
from netcli.drafting.sentinels import shared_sentinels, without
from netcli.drafting.sets import SetColumn, sets_in
from netcli.drafting.structure import structure_of
from netcli.errors import NetcliError, UsageError, counted, listed, quoted
from netcli.evaluation.calibration import RARE
from netcli.heads.classes import ClassDecoder, are_continuous

Task = Literal["classification", "regression"]
TargetKind = Literal["class", "one-hot", "multi-label", "number"]

_A_FEW = 10
_FEW_CODES = 20
_MOST_CODES = 1000
_MOST_KEPT = 0.95
_FIX = "Name another column with --target."


class TargetProfile(NamedTuple):
    kind: TargetKind
    columns: Sequence[ColumnSample]  # Blank where the decoder reads a blank.
    reason: str
    options: Mapping[str, Any] = {}  # Of its decoder.
    notice: str = ""  # What the user should not miss about it.
    loss: Any = None  # As a spec writes it, where the default does not suit.

    @property
    def present(self) -> Array:
        return np.asarray(np.all([column.present for column in self.columns], axis=0))

    def as_numbers(self) -> Array:
        """[rows, a few]: the first targets, or a 0/1 value for each of the commonest labels.

        A row with no target gets the mean.
        """
        first = self.columns[0]
        if self.kind == "class":
            _, indices, counts = first.tally
            table = np.full((len(first.cells), min(len(counts), _A_FEW)), np.nan)
            table[first.present] = indices[:, None] == np.argsort(-counts)[:_A_FEW]
        elif self.kind == "multi-label" and first.cells.dtype == object:
            table = SetColumn(first, self.options.get("separator")).flags(_A_FEW)
            table[~first.present] = np.nan
        else:
            parts = [np.stack(list(c.cells)) if c.shape else c.cells for c in self.columns]
            table = np.column_stack(parts)[:, :_A_FEW].astype(float)
        known = ~np.isnan(table)
        return np.where(known, table, np.nansum(table, axis=0) / np.maximum(known.sum(axis=0), 1))

    def take(self, rows: Array) -> "TargetProfile":
        return self._replace(columns=[column.take(rows) for column in self.columns])


def profile_targets(
    columns: Sequence[ColumnSample], task: Task | None, rows: int, place: str
) -> list[TargetProfile]:
    """One head for all of the columns or, where they differ in kind or gaps, one for each."""
    tasks = [_task_of(column, task) for column in columns]
    if len(set(tasks)) > 1 and len(columns) <= MOST_HEADS:
        pairs = zip(columns, tasks, strict=True)
        return [_profile_target([column], own, rows, place) for column, own in pairs]
    task = tasks[0] if len(set(tasks)) == 1 else task
    are_apart = 1 < len(columns) <= MOST_HEADS and (
        _differ_in_gaps(columns) or _differ_in_loss(columns, task) or _differ_in_kind(columns, task)
    )
    groups = [[column] for column in columns] if are_apart else [columns]
    return [_profile_target(group, task, rows, place) for group in groups]


def _task_of(column: ColumnSample, asked: Task | None) -> Task | None:
    """Return the task that a target's type declares. A flag overrules the type in a file."""
    if column.declared is None or (asked and not column.is_kept):
        return asked
    task: Task = "regression" if column.declared == "number" else "classification"
    if asked not in (None, task):
        flag = type_flag(column.name, column.declared)
        raise UsageError(f"{flag} cannot go with --task {asked}. Leave out one of them.")
    return task


def _differ_in_kind(columns: Sequence[ColumnSample], task: Task | None) -> bool:
    """Whether some of these hold labels, which only 0/1 columns can share a head for."""
    if task == "regression":
        return False
    if any(not column.shape and not column.is_numeric for column in columns):
        return True
    if task == "classification":
        return not all(c.is_numeric and np.isin(c.distinct, (0, 1)).all() for c in columns)
    are_numbers = [bool(column.shape) or _is_quantity(column) for column in columns]
    return any(are_numbers) and not all(are_numbers)


def _differ_in_gaps(columns: Sequence[ColumnSample]) -> bool:
    """Whether one head, which needs all of a row's targets, would lose many of them."""
    present = np.array([column.present for column in columns])
    are_learnable = all(column.shape or len(column.distinct) > 1 for column in columns)
    return are_learnable and present.all(axis=0).mean() < _MOST_KEPT * present.mean()


def _differ_in_loss(columns: Sequence[ColumnSample], task: Task | None) -> bool:
    """Whether some of these numbers are counts or often 0, and others are not."""
    if task == "classification" or not (task or all(map(_is_quantity, columns))):
        return False
    found = list(map(amounts.likelihood_of, columns))
    return any(each and each.is_needed for each in found) and found.count(found[0]) < len(found)


def _profile_target(
    columns: Sequence[ColumnSample], task: Task | None, rows: int, place: str
) -> TargetProfile:
    for column in columns:
        _require_learnable(column, place)
    first = columns[0]
    if len(columns) > 1 or first.shape not in ((), (1,)):
        return _several(columns, task, place)
    if first.shape:
        first = ColumnSample(first.name, (), np.concatenate(list(first.cells)).astype(float), True)
    if task == "regression" or (task is None and _is_quantity(first)):
        hint = " For labels, pass --task classification." * (task is None and first.is_whole)
        return _numbers([first], "Regression.", hint, place)
    if sets := sets_in(first):
        return _label_sets(sets, rows, place)
    if task is None and (first.is_dated or (is_near_unique(first) and not first.is_numeric)):
        _refuse_structure(first, place)
        found = (
            "dates" if first.is_dated else f"a new text in most rows ({listed(first.distinct, 3)})"
        )
        message = (
            f"the target {quoted(first.name)} holds {found}, and not classes or numbers. {_FIX}"
        )
        raise NetcliError(message, place)
    if is_near_unique(first) and are_continuous(first.labels):
        raise NetcliError(
            f"the target {quoted(first.name)} holds a new number in most rows, so it has no "
            f"classes to learn. For a regression, pass {type_flag(first.name, 'number')}.",
            place,
        )
    return _classes(first, is_guess=task is None)


def _require_learnable(column: ColumnSample, place: str) -> None:
    if not column.present.any():
        raise NetcliError(f"the target {quoted(column.name)} is empty. {_FIX}", place)
    if None in column.shape:
        message = f"the target {quoted(column.name)} varies in length. Write this spec by hand."
        raise NetcliError(message, place)


def _is_quantity(column: ColumnSample) -> bool:
    if not column.is_numeric:
        return False
    values, _, counts = column.tally
    if len(values) <= 2 or (column.words and len(values) <= _FEW_CODES // 2):
        return False
    if not column.is_whole or _has_units(column) or is_near_unique(column) or counts.mean() < 2:
        return True
    if amounts.is_count(column):
        return True
    is_numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    is_balanced = len(values) <= _MOST_CODES and counts.max() <= 2 * counts.min()
    return not (len(values) <= _FEW_CODES or (is_numbered and is_balanced))


def _has_units(column: ColumnSample) -> bool:
    """Whether its numbers are written as amounts are, such as 2 days or 1.5M."""
    numbers = (label for label in column.labels if label not in column.words)
    return any(may_be_number(label) and not is_bare_number(label) for label in numbers)


def _refuse_structure(column: ColumnSample, place: str) -> None:
    if not column.is_dated and (structure := structure_of(column.distinct.tolist())):
        raise NetcliError(
            f"the target {quoted(column.name)} holds {structure.name}, such as "
            f"{quoted(column.distinct[0])}. To predict them, {structure.fix}.",
            place,
        )


def _classes(column: ColumnSample, *, is_guess: bool) -> TargetProfile:
    counts = column.labels
    options = labels.target_options(counts)
    meanings = ClassDecoder(**options).meanings(counts)
    notice = labels.describe_target(options, counts)
    names = sorted(set(meanings.values()))
    decoder = options | {"calibrate": True}
    if are_continuous(names):  # Codes such as 250.01, which `train` takes only if they are listed.
        decoder["labels"] = sorted_labels(names)
    if column.is_numeric or column.is_dated:
        reason = f"Classification, into {counted(len(names), 'numbered label')}."
        if is_guess and len(column.distinct) > 2:
            reason += " If they are amounts, pass --task regression."
        return TargetProfile("class", [column], reason, decoder, notice.strip())
    shown = [name for name in names if counts[name] >= labels.MIN_COUNT][:4]
    examples = f"{':' if shown == names else ', such as'} {listed(shown)}" if shown else ""
    reason = f"Classification, into {counted(len(names), 'label')}{examples}."
    if len(names) > 2 and (structure := structure_of(names)):
        notice += f" It holds {structure.name}, read as labels. For a regression, {structure.fix}."
    if options:
        column = replace(
            column, cells=np.array([meanings.get(c, "") for c in column.cells], object)
        )
    return TargetProfile("class", [column], reason, decoder, notice.strip())


def minding_rare_label(target: TargetProfile, weights: ColumnSample | None) -> TargetProfile:
    """With a threshold if one of two labels is rare, counting each row by any `weights`."""
    if target.kind != "class":
        return target
    column, totals = target.columns[0], defaultdict[str, float](float)
    counts = column.labels if weights is None else column.weights_of_labels(weights.cells)
    meanings = ClassDecoder(**target.options).meanings(column.labels)
    for spelling, count in counts.items():
        if spelling in meanings:
            totals[meanings[spelling]] += count
    if len(totals) != 2:
        return target
    rare, common = sorted(totals, key=totals.__getitem__)
    if not 0 < totals[rare] <= RARE * (total := sum(totals.values())):
        return target
    share = f"{100 * totals[rare] / total:.2g}% of {'rows' if weights is None else 'the weight'}"
    # A threshold and average precision are for the second label.
    order = {} if sorted_labels([common, rare]) == [common, rare] else {"labels": [common, rare]}
    notice = (
        f"The label {quoted(rare)} is rare ({share}), so it is answered from a "
        "threshold that held-out rows choose. To answer the likelier label, remove `threshold`."
    )
    options = {**target.options, **order, "threshold": "f1"}
    return target._replace(options=options, notice=f"{target.notice} {notice}".strip())


def _label_sets(sets: SetColumn, rows: int, place: str) -> TargetProfile:
    name, options = quoted(sets.column.name), sets.options(rows)
    if sets.are_sequences:
        raise NetcliError(
            f"the target {name} holds sequences of labels, which repeat within a row. For a label "
            "at each step, write the spec by hand, with decoder: {type: class, axis: -1}.",
            place,
        )
    if all(map(is_number, sets.counts)):  # With no separator, they would be read as 0/1 values.
        options.setdefault("separator", ",")
    least = options.get("min_count", 1)
    if max(sets.counts.values(), default=0) < least:
        raise NetcliError(f"no two rows of the target {name} share a label. {_FIX}", place)
    notice = f"Labels that fewer than {least} rows have are ignored." * (least > 1)
    reason = "A yes or a no for each label that the target's cells list."
    if not sets.column.is_kept:
        reason += f" If a whole cell is one label, pass {type_flag(sets.column.name, 'class')}."
    return TargetProfile("multi-label", [sets.column], reason, options, notice)


def _numbers(columns: Sequence[ColumnSample], reason: str, hint: str, place: str) -> TargetProfile:
    for column in columns:
        if not column.is_numeric and not column.shape:
            _refuse_structure(column, place)
            found = "dates" if column.is_dated else listed(column.distinct, 3)
            raise NetcliError(
                f"the target {quoted(column.name)} holds {found}, but regression needs numbers. "
                "Leave out --task, or name another target.",
                place,
            )
    sentinels = shared_sentinels(columns)
    options = labels.missing_options(columns, sentinels)
    notice = f"{labels.describe_missing(options, columns)} Rows with a blank target are left out."
    notice, likelihoods = notice if options else "", list(map(amounts.likelihood_of, columns))
    options = options | ({"minimum": 0} if all(map(amounts.is_never_negative, columns)) else {})
    loss = None
    if likelihoods[0] and all(each == likelihoods[0] for each in likelihoods):
        loss, reason, _ = likelihoods[0]
    columns = [without(sentinels, column) for column in columns]
    return TargetProfile("number", columns, reason + hint, options, notice, loss)


def _several(columns: Sequence[ColumnSample], task: Task | None, place: str) -> TargetProfile:
    target = _numbers(columns, "Regression, of several numbers at once.", "", place)
    if task == "regression" or any(column.shape for column in columns):
        return target
    table = np.stack([column.cells for column in target.columns], axis=1)[target.present]
    if not np.isin(table, (0, 1)).all():
        if task is None:
            return target
        message = f"over {MOST_HEADS} classification targets must each hold 0 or 1. Name fewer."
        raise NetcliError(message, place)
    if (table.sum(axis=1) == 1).all():
        return TargetProfile(
            "one-hot", columns, "Classification: each row has a 1 in one target column."
        )
    return TargetProfile("multi-label", columns, "A yes or a no for each target column.")
