"""L-BFGS for a convex loss with an elastic net penalty, on several like problems at once.

With an L1 penalty it is orthant-wise (Andrew and Gao 2007): a step never takes a weight across 0.
Each problem has its own curvature estimate, and all share the line search and the calls to NumPy.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from netcli.arrays import Array

_HISTORY, _MAX_HISTORY_VALUES = 12, 2**25
_ARMIJO, _BACKTRACKING, _MAX_BACKTRACKS = 1e-4, 0.3, 16

# From weights [problems, size]: the sum of the problems' losses, and its gradient.
SmoothLoss = Callable[[Array], tuple[float, Array]]


def minimize(
    loss: SmoothLoss,
    weights: Array,
    l1: Array,
    l2: Array,
    preconditioner: Array,
    *,
    tolerance: float,
) -> Iterator[None]:
    """Minimise loss(w) + l1 |w| + l2 w² / 2 over `weights`, in place.

    It yields before each trial step, and ends when a step would gain less than the share
    `tolerance` of the objective. `preconditioner` estimates the inverse of the Hessian's diagonal,
    and a weight for which it is 0 stays as it is.
    """
    has_l1 = bool(l1.any())

    def evaluate(point: Array) -> tuple[float, Array]:
        value, gradient = loss(point)
        gradient += (shrinkage := l2 * point)
        penalty = np.vdot(shrinkage, point) / 2 + (has_l1 and (np.abs(point) @ l1).sum())
        return value + float(penalty), gradient

    objective, gradient = evaluate(weights)
    length = min(max(_MAX_HISTORY_VALUES // weights.size, 3), _HISTORY)
    history = deque[tuple[Array, Array]](maxlen=length)
    while True:
        slope, pairs = gradient, list(history)
        if has_l1:
            # The subgradient of least norm, and the orthant in which it leads downhill.
            at_zero = gradient - np.minimum(np.maximum(gradient, -l1), l1)
            slope = np.where(weights, gradient + np.copysign(l1, weights), at_zero)
            orthant = np.sign(np.where(weights, weights, -slope))
            is_free = np.abs(orthant)
            pairs = [(step * is_free, change * is_free) for step, change in pairs]
        direction = _direction(slope, pairs, preconditioner)
        if -float(np.vdot(slope, direction)) <= tolerance * objective:
            break
        for _ in range(_MAX_BACKTRACKS):
            point = weights + direction
            if has_l1:
                point *= (point * orthant > 0) | (l1 == 0)
            yield
            trial, step = evaluate(point), point - weights
            if trial[0] < objective + _ARMIJO * min(np.vdot(slope, step), 0):
                break
            direction *= _BACKTRACKING
        else:
            break  # What is left to gain is lost in rounding.
        history.append((step, trial[1] - gradient))
        weights[...], (objective, gradient) = point, trial


def _direction(slope: Array, pairs: Sequence[tuple[Array, Array]], preconditioner: Array) -> Array:
    """Compute the quasi-Newton step by the two-loop recursion over steps and gradient changes."""
    direction, terms = -slope, []
    for step, change in reversed(pairs):
        curvature = _dot(step, change)
        inverse = 1 / np.where(curvature > 0, curvature, np.inf)
        share = inverse * _dot(step, direction)
        direction -= share * change
        terms.append((step, change, inverse, share))
    direction *= preconditioner
    for _, change, inverse, _ in terms[:1]:
        ratio = inverse * _dot(change, preconditioner * change)
        direction /= np.where(ratio > 0, ratio, 1)
    for step, change, inverse, share in reversed(terms):
        direction += (share - inverse * _dot(change, direction)) * step
    return direction


def _dot(first: Array, second: Array) -> Array:
    """Take each problem's inner product, as [problems, 1]."""
    products: Array = np.vecdot(first, second)
    return products[:, None]
