"""What held-out rows tell of a trained model: its calibration, its scores and their margins.

No row is scored with anything that it helped to choose. The blocks of rows form two halves, the
even and the odd, and each half is answered with the epoch and the calibration that the other chose.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from netcli.evaluation.metrics import Scorer, Scores, by_head
from netcli.evaluation.score_text import SCORE_NAMES
from netcli.heads import Head
from netcli.heads.base import Estimates
from netcli.model.members import by_fold
from netcli.training.evaluate import Block, Fold, answer, count_rows, named, score, thinned
from netcli.training.objective import Objective

_KEPT_ROWS, _KEPT_VALUES = 100_000, 2**22
_MARGIN_ROWS, _MARGIN_VALUES = 5000, 2**17
_FEWEST_ROWS, _FEWEST_BLOCKS = 20, 3
# The two-sided 95% points of Student's t, from 2 degrees of freedom to 9.
_STUDENT = (4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)


class HeldOut:
    """The members' answers for held-out rows: all of them, or a sample if they are many."""

    def __init__(self, objective: Objective, folds: Sequence[Fold]) -> None:
        self._objective, self.folds = objective, folds
        sample = sample_of(objective, folds, _KEPT_ROWS, _KEPT_VALUES)
        self._kept, self._kept_rows = list(answer(objective, sample)), count_rows(sample)
        self.heads = self._calibrated(self._kept)
        if any(fold.outputs for fold in folds) and any(h.needs_saved_epoch for h in self.heads):
            saved = answer(objective, [fold._replace(outputs=()) for fold in sample])
            pairs = zip(self.heads, self._calibrated(list(saved)), strict=True)
            self.heads = [again if head.needs_saved_epoch else head for head, again in pairs]
        if len(folds) > 1:
            self.heads = [
                head.for_ensemble(self._by_every_member(sample, at))
                for at, head in enumerate(self.heads)
            ]
        halves = [[each for each in self._kept if each.block % 2 != half] for half in (0, 1)]
        self._for_each_half = list(map(self._calibrated, halves))

    def _by_every_member(self, folds: Sequence[Fold], head: int) -> Iterator[Estimates]:
        members = [member for fold in folds for member in fold.members]
        blocks = answer(self._objective, [Fold(members, f.rows) for f in folds])
        return (own for block in blocks if (own := block.estimates[head]))

    def _calibrated(self, blocks: Sequence[Block]) -> list[Head]:
        return [
            replace(head, calibration={}).calibrated(
                [own for block in blocks if (own := block.estimates[at])]
            )
            for at, head in enumerate(self._objective.heads)
        ]

    def scores(self) -> tuple[Scores, list[Scorer]]:
        return score(self._objective, self.folds, self._answers(self.folds), self._for_each_half)

    def _answers(self, folds: Sequence[Fold]) -> Iterable[Block]:
        """For all the rows, or a sample of them."""
        is_kept = count_rows(folds) == self._kept_rows == count_rows(self.folds)
        return self._kept if is_kept else answer(self._objective, folds)

    def margins(self) -> Scores:
        """Half the width of each score's 95% interval, by leaving out one block at a time."""
        sample = sample_of(self._objective, self.folds, _MARGIN_ROWS, _MARGIN_VALUES)
        blocks = _joined(self._answers(sample))
        numbers = sorted({each.block for each in blocks if each.sums[1].any()})
        if len(numbers) < _FEWEST_BLOCKS:
            return {}
        rest = ([each for each in blocks if each.block != number] for number in numbers)
        scored = [by_head(score(self._objective, sample, r, self._for_each_half)[0]) for r in rest]
        factor = _STUDENT[len(numbers) - 3] * np.sqrt(len(numbers) - 1)
        # A sample's margin is wider than that of all the rows, unless whole groups stray together.
        if all(fold.are_rows_independent for fold in self.folds):
            factor *= np.sqrt(count_rows(sample) / count_rows(self.folds))
        rows = count_rows(self.folds)
        each = [_margins([own[name] for own in scored], factor, rows) for name in scored[0]]
        return named(self._objective, each)


def sample_of(objective: Objective, folds: Sequence[Fold], rows: int, values: int) -> list[Fold]:
    """About so many rows at most, with so many values in their targets and outputs."""
    first = folds[0]
    per_row = first.rows.examples._replace(inputs=[]).values_per_row + objective.width
    return thinned(
        folds, max(min(rows, values // (per_row * len(by_fold(first.members)))), _FEWEST_ROWS)
    )


def _joined(blocks: Iterable[Block]) -> list[Block]:
    """Each block's parts from all the folds as one, which is quicker to score again and again."""
    groups: dict[tuple[int | None, ...], list[Block]] = {}
    for each in blocks:
        members = (own and len(own.members) for own in each.estimates)
        groups.setdefault((each.block, *members), []).append(each)
    return [
        Block(
            numbers[0],
            np.sum(sums, axis=0),
            np.sum(rows, axis=0).tolist(),
            [own[0] and Estimates.joined(own) for own in zip(*estimates, strict=True)],
        )
        for numbers, sums, rows, estimates in (zip(*own, strict=True) for own in groups.values())
    ]


def _margins(scored: Sequence[Scores], factor: float, rows: int) -> Scores:
    """From the scores with each block left out. A perfect score has no spread, but is not sure."""
    margins = {}
    for key in SCORE_NAMES:
        if None in (values := [own.get(key) for own in scored]):
            continue
        if set(values) != {1}:
            margins[key] = float(factor * np.std(np.array(values)))
        elif key == "accuracy":  # At this rate of mistakes, there are none one time in 20.
            margins[key] = 1 - 0.05 ** (1 / rows)
    return margins
