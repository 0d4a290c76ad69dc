"""How far the inputs explain the targets, which tells a noisy table from a sharp one."""

from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array
from netcli.drafting.roles import Role
from netcli.drafting.sets import SetColumn
from netcli.drafting.thinning import evenly
from netcli.system import machine

_ROWS_FITTED = 700
_LABELS_FITTED = 32
_COLUMNS_FITTED = 200
_PENALTIES = (0.003, 0.03, 0.3, 3)


def explained_variance(roles: Sequence[Role], targets: Array) -> float:
    """How much of the targets' variance a quick fit to a few rows explains, from 0 to 1.

    The fit is kernel ridge regression, whose leave-one-out errors have a closed form. Laplace's
    kernel follows steps as well as slopes.
    """
    count = min(len(targets), _ROWS_FITTED)
    rows = np.random.default_rng(0).choice(len(targets), count, replace=False)
    targets = targets[rows] - targets[rows].mean(axis=0)
    with machine.one_blas_thread():
        distances = _distances(roles, rows)
        if not 0 < distances.mean() < np.inf or not 0 < targets.var() < np.inf:
            return 0.0
        strengths, basis = np.linalg.eigh(np.exp(-distances / distances.mean()))
        errors = []
        for penalty in _PENALTIES:
            scaled = basis / (strengths + penalty)
            left_out = scaled @ (basis.T @ targets) / (scaled * basis).sum(axis=1, keepdims=True)
            errors.append(np.square(left_out).mean())
    return max(float(1 - min(errors) / targets.var()), 0.0)


def _distances(roles: Sequence[Role], rows: Array) -> Array:
    """Between each two rows, the sum of their columns' differences."""
    numbers, distances = list[Array](), np.zeros((len(rows), len(rows)), np.float32)
    for role in roles[evenly(roles, _COLUMNS_FITTED)]:
        cells = role.column.cells[rows]
        if role.kind == "class":
            codes = np.unique(cells, return_inverse=True)[1]
            distances += np.float32(2) * (codes[:, None] != codes)
        elif role.kind == "set":
            sets = SetColumn(role.column.take(rows), role.options.get("separator"))
            numbers += list(sets.flags(_LABELS_FITTED).T)
        elif role.kind in ("number", "date") and len(present := cells[~np.isnan(cells)]):
            scores = np.nan_to_num((cells - np.median(present)) / present.std())
            numbers.append(scores / np.hypot(1, scores / 3))
    differences = np.empty_like(distances)
    for column in np.array(numbers, np.float32):
        distances += np.abs(np.subtract(column[:, None], column, differences), differences)
    return distances.astype(float)
