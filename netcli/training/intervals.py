"""Gathering the errors on held-out rows, from which number heads learn their intervals."""

from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array
from netcli.evaluation.intervals import HeldOutErrors, covariate
from netcli.heads import Head
from netcli.model.members import by_fold
from netcli.system import machine
from netcli.training.evaluate import Fold, answer, thinned
from netcli.training.examples import Examples
from netcli.training.objective import Objective

_MOST_ROWS, _MOST_VALUES = 20_000, 100_000
_COMPARED_ROWS = 2000
_MOST_AVERAGED_AWAY = 0.5


def with_intervals(
    heads: Sequence[Head],
    objective: Objective,
    folds: Sequence[Fold],
    encoded: Examples,
) -> list[Head]:
    """`encoded` has the folds' inputs as they were before any frozen backbone."""
    result = list(heads)
    for at, head in enumerate(heads):
        if (covariates := head.covariates) is None:
            continue
        sample = _sample(folds, at, min(_MOST_ROWS, _MOST_VALUES // head.width))
        if not sample:
            continue
        positions = np.concatenate([fold.rows.positions for fold in sample])
        tables = [_answers(objective, fold, head, at) for fold in sample]
        answers, truth = (np.concatenate([each[part] for each in tables]) for part in (0, 1))
        columns = [covariate(encoded.inputs, each)[positions] for each in covariates.values()]
        blocks = np.concatenate([fold.blocks for fold in sample if fold.blocks is not None])
        share = _averaged_away(objective, folds, head, at)
        errors = HeldOutErrors(
            answers, truth, np.reshape(columns, (-1, len(positions))).T, blocks, share
        )
        with machine.one_blas_thread():
            result[at] = head.knowing_errors(errors)
    return result


def _sample(folds: Sequence[Fold], head: int, rows: int) -> list[Fold]:
    """About this many of the rows that have a target and a weight."""
    targets, usable = folds[0].rows.examples.targets[head], []
    for fold in folds:
        own = fold.rows.positions if targets.rows is None else targets.rows[fold.rows.positions]
        chosen = np.flatnonzero(own >= 0)
        if targets.weights is not None:
            chosen = chosen[targets.weights[own[chosen]] > 0]
        if len(chosen):
            usable.append(fold.take(chosen))
    return thinned(usable, rows)


def _answers(objective: Objective, fold: Fold, head: Head, at: int) -> tuple[Array, Array, Array]:
    """[rows, values] each: the answers, the truth, and the variance among the members."""
    parts = []
    for block in answer(objective, [fold._replace(blocks=None)]):
        own = block.estimates[at]
        assert own
        members = [head.table(head.corrected(each)) for each in own.members or [own.answers]]
        answers = head.table(head.corrected(own.answers))
        parts.append((answers, head.truth(own.targets), np.var(members, axis=0)))
    answers, truth, variances = map(np.concatenate, zip(*parts, strict=True))
    return answers, truth, variances


def _averaged_away(objective: Objective, folds: Sequence[Fold], head: Head, at: int) -> Array:
    """A fold's squared error is the whole ensemble's, plus the variance among the folds' answers.

    The other folds trained on these rows, so they agree more than on new ones. That errs on the
    side of wider intervals.
    """
    variance, squared = np.zeros((2, head.width))
    for fold in _sample(folds, at, _COMPARED_ROWS) if len(folds) > 2 else ():
        others = [m for each in folds if each.members is not fold.members for m in each.members]
        answers, truth, _ = _answers(objective, fold, head, at)
        among = _answers(objective, Fold(others, fold.rows), head, at)[2]
        variance += among.sum(axis=0) / len(by_fold(fold.members))
        squared += np.square(answers - truth).sum(axis=0)
    return np.minimum(variance / np.where(squared > 0, squared, np.inf), _MOST_AVERAGED_AWAY)
