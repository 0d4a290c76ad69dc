"""A small model of how large a net's errors are, given its answer and its inputs.

The log of the mean absolute error is a sum of curves, one for each column that tells of it. A curve
is made of straight pieces, and is level beyond its ends.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array

_ANSWER_KNOTS = (0.005, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.995)
_INPUT_KNOTS = (0.01, 0.2, 0.4, 0.6, 0.8, 0.99)
_MOST_INPUTS = 12
_SIGNIFICANT = 3.0  # Standard deviations.
_PENALTIES = (1.0, 10.0, 100.0, 1e9)
_FOLDS = 5
_STEPS = 8
_LEAST_ERROR = 0.03  # Of the mean error. Exact answers would pull the log to minus infinity.
_LARGEST_PULL = 8.0
_DIGITS = 5


class Curve(NamedTuple):
    column: int
    knots: Sequence[float]
    heights: Sequence[float]


def error_sizes(curves: Sequence[Curve], columns: Sequence[Array]) -> Array:
    """Relative ones: the scores that go with them set the unit."""
    parts = (np.interp(columns[at], knots, heights) for at, knots, heights in curves)
    return np.exp(sum(parts, np.zeros(len(columns[0]))))


def fit_error_sizes(
    errors: Array, columns: Sequence[Array], blocks: Array
) -> tuple[list[Curve], Array]:
    """The curves, and each row's size by curves that were fitted without its block.

    The first of `columns` holds the answers.
    """
    sizes = errors / (errors.mean() or 1) + _LEAST_ERROR
    knots = [_knots(x, _INPUT_KNOTS if at else _ANSWER_KNOTS) for at, x in enumerate(columns)]
    folds = blocks % _FOLDS
    if len(np.unique(folds)) < 2:
        folds = np.arange(len(errors)) % _FOLDS

    def design(chosen: Sequence[int]) -> Array:
        return np.column_stack([_ramps(columns[at], knots[at]) for at in chosen])

    pulls = _pulls(sizes, _fitted(design([0]), sizes, folds)[1])
    evidence = {at: _evidence(design([at]), pulls) for at in range(1, len(columns))}
    likely = sorted(evidence, key=evidence.__getitem__, reverse=True)[:_MOST_INPUTS]
    chosen = [0, *(at for at in likely if evidence[at] > _SIGNIFICANT)]
    (offset, *rises), logs = _fitted(design(chosen), sizes, folds)
    curves = []
    for at in chosen:
        count = len(knots[at]) - 1
        heights, rises = np.cumsum([offset * (at == 0), *rises[:count]]), rises[count:]
        curves.append(Curve(at, knots[at].tolist(), heights.round(_DIGITS).tolist()))
    return curves, np.exp(logs)


def _knots(values: Array, levels: Sequence[float]) -> Array:
    knots = np.quantile(values.astype(float), levels)
    # A column that is nearly always one value gets a single piece, and near twins become one knot.
    knots = knots if knots[0] < knots[-1] else np.array([values.min(), values.max()], float)
    return np.asarray(knots[np.diff(knots, prepend=-np.inf) > 1e-4 * np.ptp(knots)])


def _ramps(values: Array, knots: Array) -> Array:
    """[rows, pieces]: each rises from 0 to 1 between two knots."""
    return np.asarray(np.clip((values[:, None] - knots[:-1]) / np.diff(knots), 0, 1))


def _pulls(sizes: Array, logs: Array) -> Array:
    """The gradient of the Laplace log-likelihood, bounded so that no one error rules the fit."""
    return np.asarray(np.minimum(sizes * np.exp(-logs), _LARGEST_PULL) - 1)


def _evidence(ramps: Array, pulls: Array) -> float:
    """How much more of the pulls the ramps explain than chance would, in standard deviations."""
    if not (count := ramps.shape[1]) or not pulls.var():
        return 0.0
    ramps = ramps - ramps.mean(axis=0)
    along = ramps.T @ pulls
    explained = along @ np.linalg.solve(ramps.T @ ramps + 10 * np.eye(count), along) / pulls.var()
    # By Wilson and Hilferty, the cube root of a chi-square is nearly normal.
    variance = 2 / (9 * count)
    return float((np.cbrt(explained / count) - 1 + variance) / np.sqrt(variance))


def _fitted(ramps: Array, sizes: Array, folds: Array) -> tuple[list[float], Array]:
    """The offset and each ramp's rise, under the best penalty, and the cross-validated logs."""
    design = np.column_stack([np.ones(len(sizes)), ramps])
    # One model for each penalty and each fold that is left out, and last one that leaves out none.
    is_used = folds != np.arange(_FOLDS + 1)[:, None]
    grams = np.stack([design[rows].T @ design[rows] for rows in is_used])
    penalties = np.multiply.outer(_PENALTIES, [1e-6, *[1] * ramps.shape[1]])[:, None]
    inverses = np.linalg.inv(grams + penalties[..., None] * np.eye(design.shape[1]))
    weights = np.zeros(inverses.shape[:-1])
    for _ in range(_STEPS):  # Fisher scoring, whose matrix here does not change.
        gradients = (_pulls(sizes, weights @ design.T) * is_used) @ design - penalties * weights
        steps = (inverses @ gradients[..., None])[..., 0]
        weights += steps / np.maximum(np.abs(steps @ design.T).max(axis=-1, keepdims=True), 1)
    logs = (weights @ design.T)[:, folds, np.arange(len(sizes))]
    ratios = sizes * np.exp(-logs)
    bounded = np.minimum(ratios, _LARGEST_PULL)
    best = int((logs + bounded * (1 + np.log(ratios / bounded))).sum(axis=1).argmin())
    return weights[best, -1].tolist(), logs[best]
