"""Scoring a model on examples whose targets are known."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from operator import add
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, LazyArray, Values, select
from netcli.errors import NetcliError
from netcli.evaluation.metrics import Scorer, Scores
from netcli.heads.base import Estimates, Head, repeated
from netcli.model.members import Member
from netcli.model.model import Model
from netcli.model.plan import Outputs
from netcli.model.signature import Signature
from netcli.training.dataset import Data
from netcli.training.examples import Rows, Targets
from netcli.training.objective import Objective
from netcli.training.sources import source_type


class Fold(NamedTuple):
    """Rows, and the members whose averaged answers are scored on them."""

    members: Sequence[Member]
    rows: Rows
    # Rows that are alike share a block, so that blocks are independent of each other.
    blocks: Array | None = None  # For each of the rows.
    are_rows_independent: bool = True
    # For each of `by_fold(members)`, the outputs to score, in place of running it.
    outputs: Sequence[Outputs] = ()

    def take(self, chosen: Array) -> "Fold":
        rows = self.rows._replace(positions=self.rows.positions[chosen])
        blocks = None if self.blocks is None else self.blocks[chosen]
        outputs = [[select(values, chosen) for values in member] for member in self.outputs]
        return self._replace(rows=rows, blocks=blocks, outputs=outputs)


class Block(NamedTuple):
    """Rows of one block: their part of `Objective.sums`, and each head's estimates, if any."""

    block: int
    sums: Array
    rows: Sequence[int]
    estimates: Sequence[Estimates | None]


class Evaluation(NamedTuple):
    """A model's scores, with what a report needs to say more."""

    model: Model
    objective: Objective
    folds: Sequence[Fold]
    scores: Scores
    scorers: Sequence[Scorer]  # One for each head.
    # Where the rows are those of the run that `model.training` records: the model that they were
    # held out from. It is `model` itself, unless that was refitted.
    scored: Model | None = None

    @property
    def is_from_training(self) -> bool:
        return self.scored is not None


def evaluate_model(
    model: Model, signature: Signature, data: Data, start: object = None, end: object = None
) -> Evaluation:
    """Score a model on data, with nothing fitted. A series is scored from `start` to `end`."""
    model = replace(model, signature=signature)
    model, examples = source_type(signature).test_examples(model, data, start, end)
    rows = examples.every_row()
    objective, folds = Objective(model.heads, rows), [Fold(model.members, rows)]
    blocks = answer(objective, folds)
    return Evaluation(model, objective, folds, *score(objective, folds, blocks, [model.heads]))


def answer(objective: Objective, folds: Sequence[Fold]) -> Iterator[Block]:
    """Run each fold's members on its rows, a part of a block at a time."""
    for members, (examples, positions), blocks, _, stored in folds:
        inference = None if stored else objective.inference(members)
        width = len(members) * objective.width
        for block in [0] if blocks is None else np.unique(blocks).tolist():
            own = np.arange(len(positions)) if blocks is None else np.flatnonzero(blocks == block)
            for chunk in Rows(examples, positions[own]).chunks(width):
                rows, own = np.split(own, [len(chunk.inputs[0])])
                outputs = inference(chunk.inputs) if inference else []
                outputs += [[select(values, rows) for values in member] for member in stored]
                sums = np.mean([objective.sums(each, chunk.targets) for each in outputs], axis=0)
                if not np.isfinite(sums).all():
                    raise NetcliError(
                        "the net's output is not a finite number for some row. Check the data "
                        "for values far larger than those that the net was trained on."
                    )
                by_head = zip(
                    objective.heads, zip(*outputs, strict=True), chunk.targets, strict=True
                )
                counts = [len(own.values) for own in chunk.targets]
                yield Block(block, sums, counts, list(starmap(_estimates, by_head)))


def _estimates(head: Head, outputs: Sequence[Values], targets: Targets) -> Estimates | None:
    if not len(targets.values):
        return None
    if (present := targets.present) is not None:
        outputs = [select(each, present) for each in outputs]
    return head.estimates(outputs, targets.values, targets.step_weights)


def score(
    objective: Objective,
    folds: Sequence[Fold],
    blocks: Iterable[Block],
    calibrated: Sequence[Sequence[Head]],
) -> tuple[Scores, list[Scorer]]:
    """The blocks take turns to be answered by each list of `calibrated` heads.

    An ensemble's loss is the mean of its blends'. Every other score is of their average.
    """
    scorers = _scorers(objective, folds)
    sums, counts = np.zeros((2, len(scorers))), [0] * len(scorers)
    for block, own, rows, estimates in blocks:
        sums, counts = sums + own, list(map(add, counts, rows))
        for head, scorer, part in zip(
            calibrated[block % len(calibrated)], scorers, estimates, strict=True
        ):
            if part:
                head.score(scorer, part)
    if not sums[1].any():
        raise NetcliError("there is nothing to score: every target is empty, or has no weight.")
    each = [
        {"rows": count, "loss": total / weight} | scorer.scores() if weight else {"rows": count}
        for count, total, weight, scorer in zip(counts, *sums.tolist(), scorers, strict=True)
    ]
    whole = {"rows": count_rows(folds), "loss": objective.value(sums)}
    return whole | named(objective, each) | whole, scorers


def baseline(objective: Objective, training: Rows, folds: Sequence[Fold]) -> Scores:
    """The scores of always giving the answer that is best for the `training` rows."""
    each = []
    for at, (head, scorer) in enumerate(
        zip(objective.heads, _scorers(objective, folds), strict=True)
    ):
        constant, is_scored = scorer.constant_answer(_truths(head, training.targets(at))), False
        for fold in folds:
            for truth, weights in _truths(head, fold.rows.targets(at, head.width)):
                width = max(len(constant), len(scorer.names))
                scorer.add(np.broadcast_to(constant, (len(truth), width)), truth, weights)
                is_scored |= weights is None or bool(weights.any())
        each.append(scorer.scores() if is_scored else {})
    return named(objective, each)


def _truths(head: Head, batches: Iterable[Targets]) -> Iterator[tuple[Array, Array | None]]:
    for targets in batches:
        truth = head.truth(targets.values)
        yield truth, repeated(targets.step_weights, len(truth))


def named(objective: Objective, each: Sequence[Scores]) -> Scores:
    """The reverse of `by_head`."""
    names = [head.name for head in objective.heads]
    return each[0] if names == [None] else {"outputs": dict(zip(names, each, strict=True))}


def count_rows(folds: Sequence[Fold]) -> int:
    return sum(len(fold.rows.positions) for fold in folds)


def thinned(folds: Sequence[Fold], most: int) -> list[Fold]:
    """A seeded sample of one row in so many, which leaves about `most` or fewer."""
    if (stride := -(-count_rows(folds) // most)) <= 1:
        return list(folds)
    counts = (len(fold.rows.positions) for fold in folds)
    samples = (np.random.default_rng(0).choice(n, -(-n // stride), replace=False) for n in counts)
    return [fold.take(np.sort(chosen)) for fold, chosen in zip(folds, samples, strict=True)]


def _scorers(objective: Objective, folds: Sequence[Fold]) -> list[Scorer]:
    stored = (targets.values for targets in folds[0].rows.examples.targets)
    samples = (values[:1] if isinstance(values, LazyArray) else values for values in stored)
    pairs = zip(objective.heads, samples, strict=True)
    return [head.scorer(count_rows(folds), sample) for head, sample in pairs]
