"""What the net is to predict: a class, numbers, or several yes-or-no answers."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.drafting.roles import is_near_unique, sentinels_of, without
from netcli.drafting.sampling import ColumnSample
from netcli.errors import NetcliError, counted, listed, quoted

Task = Literal["classification", "regression"]
Kind = Literal["class", "one-hot", "multi-label", "number"]

_A_FEW = 10
_FEW_CODES = 20
_MOST_CODES = 1000
_FIX = "Name another column with --target."


class TargetProfile(NamedTuple):
    kind: Kind
    columns: Sequence[ColumnSample]  # With sentinels as NaN.
    reason: str
    sentinels: Sequence[float] = ()

    @property
    def present(self) -> Array:
        return np.asarray(np.all([column.present for column in self.columns], axis=0))

    def as_numbers(self) -> Array:
        """[rows, a few]: the first targets, or a 0/1 value for each of the commonest labels."""
        first = self.columns[0]
        if self.kind == "class":
            _, indices, counts = first.tally
            return np.asarray(indices[:, None] == np.argsort(-counts)[:_A_FEW], float)
        parts = [np.stack(list(each.cells)) if each.shape else each.cells for each in self.columns]
        return np.asarray(np.nan_to_num(np.column_stack(parts)[:, :_A_FEW]), float)


def profile_target(columns: Sequence[ColumnSample], task: Task | None, place: str) -> TargetProfile:
    for column in columns:
        _require_learnable(column, place)
    first = columns[0]
    if len(columns) > 1 or first.shape not in ((), (1,)):
        return _several(columns, task, place)
    if first.shape:
        first = ColumnSample(first.name, (), np.concatenate(list(first.cells)).astype(float), True)
    if task == "regression" or (task is None and _is_quantity(first)):
        hint = " For labels, pass --task classification." * (task is None and first.is_whole)
        return _numbers([first], f"Regression.{hint}", place)
    if task is None and (first.is_dated or (is_near_unique(first) and not first.is_numeric)):
        found = (
            "dates" if first.is_dated else f"a new text in most rows ({listed(first.distinct, 3)})"
        )
        message = (
            f"the target {quoted(first.name)} holds {found}, and not classes or numbers. {_FIX}"
        )
        raise NetcliError(message, place)
    return TargetProfile("class", [first], _describe_classes(first, is_guess=task is None))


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
    if not column.is_whole or is_near_unique(column) or counts.mean() < 2:
        return True
    is_numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    is_balanced = len(values) <= _MOST_CODES and counts.max() <= 2 * counts.min()
    return not (len(values) <= _FEW_CODES or (is_numbered and is_balanced))


def _describe_classes(column: ColumnSample, *, is_guess: bool) -> str:
    if not column.is_numeric:
        labels = column.distinct
        return f"Classification, into {counted(len(labels), 'label')}: {listed(labels, 4)}."
    text = f"Classification, into {counted(len(column.distinct), 'numbered label')}."
    if is_guess and len(column.distinct) > 2:
        text += " If they are amounts, pass --task regression."
    if not column.present.all():
        text += " Some rows have none: an empty cell is left out, but a word such as NA is a label."
    return text


def _numbers(columns: Sequence[ColumnSample], reason: str, place: str) -> TargetProfile:
    for column in columns:
        if not column.is_numeric and not column.shape:
            found = "dates" if column.is_dated else listed(column.distinct, 3)
            raise NetcliError(
                f"the target {quoted(column.name)} holds {found}, but regression needs numbers, "
                "as do several targets. Name one target, with --task classification.",
                place,
            )
    sentinels = sorted({value for column in columns for value in sentinels_of(column)})
    return TargetProfile(
        "number", [without(sentinels, column) for column in columns], reason, sentinels
    )


def _several(columns: Sequence[ColumnSample], task: Task | None, place: str) -> TargetProfile:
    target = _numbers(columns, "Regression, of several numbers at once.", place)
    if task == "regression" or any(column.shape for column in columns):
        return target
    table = np.stack([column.cells for column in target.columns], axis=1)[target.present]
    if not np.isin(table, (0, 1)).all():
        if task is None:
            return target
        message = "several classification targets must each hold 0 or 1. Name one target."
        raise NetcliError(message, place)
    if (table.sum(axis=1) == 1).all():
        return TargetProfile(
            "one-hot", columns, "Classification: each row has a 1 in one target column."
        )
    return TargetProfile("multi-label", columns, "A yes or a no for each target column.")
