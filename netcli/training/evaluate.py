"""Scoring a model on examples whose targets are known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netcli.arrays import select
from netcli.engine.inference import Inference
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError
from netcli.heads.scores import Scorer, Scores
from netcli.model.columns import match_examples
from netcli.model.model import Model
from netcli.model.signature import Signature
from netcli.training.dataset import Data, survey
from netcli.training.examples import Rows
from netcli.training.objective import Objective


class Fold(NamedTuple):
    """Rows, and the members whose averaged answers are scored on them."""

    members: Sequence[Tensors]
    rows: Rows


class Evaluation(NamedTuple):
    """A model's scores, with what a report needs to say more."""

    model: Model
    objective: Objective
    folds: Sequence[Fold]
    scores: Scores
    scorers: Sequence[Scorer]  # One for each head.
    # Whether the rows are those of the run that `model.training` records.
    is_from_training: bool = False


def evaluate_model(model: Model, signature: Signature, data: Data) -> Evaluation:
    """Nothing is fitted. A net with no labels of its own takes positions from 0 as its labels."""
    match = match_examples(signature, data.source, data.targets)
    dataset = survey(match, [False] * len(model.heads))
    signature = dataset.match.signature
    rows = dataset.encode(signature).every_row()
    features = [  # With names for the columns, which a report shows.
        feature if feature.columns or source.is_array else replace(feature, columns=own.names)
        for feature, own in zip(signature.features, match.inputs, strict=True)
        for source in [own.source]
    ]
    model = replace(model, signature=replace(signature, features=features))
    objective, folds = Objective(model.heads, rows), [Fold(model.members, rows)]
    return Evaluation(model, objective, folds, *score(model.network, objective, folds))


def score(
    network: Network, objective: Objective, folds: Sequence[Fold]
) -> tuple[Scores, list[Scorer]]:
    """An ensemble's loss is the mean of its members'. Every other score is of their average."""
    heads, body, scorers = objective.heads, objective.body(network), _scorers(objective, folds)
    sums, counts = np.zeros((2, len(heads))), [0] * len(heads)
    for members, rows in folds:
        nets = [Inference(body, tensors) for tensors in members]
        for chunk, outputs, own in objective.passes(nets, rows.chunks(len(nets) * objective.width)):
            sums += own
            if not np.isfinite(sums).all():
                raise NetcliError(
                    "the net's output is not a finite number for some row. Check the data for "
                    "values far larger than those that the net was trained on."
                )
            for at, (head, targets) in enumerate(zip(heads, chunk.targets, strict=True)):
                if not len(targets.values):
                    continue
                present, counts[at] = targets.present, counts[at] + len(targets.values)
                raw = [y[at] if present is None else select(y[at], present) for y in outputs]
                scorers[at].add(head.estimates(raw), head.truth(targets.values))
    if not sums[1].any():
        raise NetcliError("there is nothing to score: every target is empty, or has no weight.")
    each = [
        {"rows": count, "loss": total / weight} | scorer.scores() if weight else {"rows": count}
        for count, total, weight, scorer in zip(counts, *sums.tolist(), scorers, strict=True)
    ]
    whole = {"rows": count_rows(folds), "loss": objective.value(sums)}
    return whole | _named(objective, each) | whole, scorers


def baseline(objective: Objective, training: Rows, folds: Sequence[Fold]) -> Scores:
    """The scores of always giving the answer that is best for the `training` rows."""
    scorers, each = _scorers(objective, folds), []
    for at, (head, scorer) in enumerate(zip(objective.heads, scorers, strict=True)):
        truths = map(head.truth, training.targets(at))
        answer, is_scored = scorer.constant_answer(truths), False
        for fold in folds:
            for truth in map(head.truth, fold.rows.targets(at, head.width)):
                scorer.add(
                    np.broadcast_to(answer, (len(truth), max(len(answer), len(scorer.names)))),
                    truth,
                )
                is_scored = True
        each.append(scorer.scores() if is_scored else {})
    return _named(objective, each)


def _named(objective: Objective, each: Sequence[Scores]) -> Scores:
    """The reverse of `by_head`."""
    names = [head.name for head in objective.heads]
    return each[0] if names == [None] else {"outputs": dict(zip(names, each, strict=True))}


def count_rows(folds: Sequence[Fold]) -> int:
    return sum(len(fold.rows.positions) for fold in folds)


def _scorers(objective: Objective, folds: Sequence[Fold]) -> list[Scorer]:
    pairs = zip(objective.heads, folds[0].rows.examples.targets, strict=True)
    return [head.scorer(count_rows(folds), targets.values) for head, targets in pairs]
