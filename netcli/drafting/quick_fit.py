"""Quick closed-form regressions, which measure how much of the target the inputs explain."""

from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array, sample_rows
from netcli.drafting.column import ColumnSample
from netcli.drafting.roles import Role
from netcli.drafting.strings import SetColumn
from netcli.system import machine

_ROWS_FITTED = 700
_LABELS_FITTED = 32
_COLUMNS_FITTED = 200
_PENALTIES = (0.003, 0.03, 0.3, 3)
# With fewer values the numeric embedding has an edge at each, and with more they seldom repeat.
_CATEGORY_LIKE_VALUES = range(50, 500)


def explained_variance(roles: Sequence[Role], targets: Array) -> float:
    """Estimate the share of the targets' variance that the inputs explain, from 0 to 1.

    The fit is kernel ridge regression, whose leave-one-out errors have a closed form. The Laplacian
    kernel follows steps as well as slopes.
    """
    rows = sample_rows(len(targets), _ROWS_FITTED)
    targets = targets[rows] - targets[rows].mean(axis=0)
    with machine.one_blas_thread():
        distances = _distances(roles, rows)
        if not 0 < distances.mean() < np.inf or not 0 < targets.var() < np.inf:
            return 0.0
        eigenvalues, basis = np.linalg.eigh(np.exp(-distances / distances.mean()))
        errors = []
        for penalty in _PENALTIES:
            scaled = basis / (eigenvalues + penalty)
            left_out = scaled @ (basis.T @ targets) / (scaled * basis).sum(axis=1, keepdims=True)
            errors.append(np.square(left_out).mean())
    return max(float(1 - min(errors) / targets.var()), 0.0)


def _distances(roles: Sequence[Role], rows: Array) -> Array:
    """Compute the Manhattan distance between each two of these rows, on scaled inputs."""
    numbers, distances = list[Array](), np.zeros((len(rows), len(rows)), np.float32)
    for index in sample_rows(len(roles), _COLUMNS_FITTED):
        role = roles[index]
        column = role.column.take(rows)
        if role.kind == "class":
            distances += np.float32(2) * (column.codes[:, None] != column.codes)
        elif role.kind == "set":
            sets = SetColumn(column, role.options.get("separator"))
            numbers += list(sets.multi_hot(_LABELS_FITTED).T)
        elif role.kind in ("number", "date") and column.present.any():
            deviations = column.cells - np.nanmedian(column.cells)
            scores = np.nan_to_num(deviations / np.nanstd(column.cells))
            numbers.append(scores / np.hypot(1, scores / 3))
    differences = np.empty_like(distances)
    for values in np.array(numbers, np.float32):
        distances += np.abs(np.subtract(values[:, None], values, differences), differences)
    return distances.astype(float)


def linear_residuals(
    targets: Array, inputs: Sequence[Role], max_labels: float = _LABELS_FITTED
) -> Array:
    """Return the residuals [rows, values] of a ridge regression of the targets on the inputs."""
    terms = [np.ones(len(targets))]
    for role in inputs:
        cells = role.column.cells
        if role.kind in ("number", "date"):
            terms.append(np.nan_to_num((cells - np.nanmean(cells)) / np.nanstd(cells), posinf=0))
        elif role.kind == "class" and len(role.column.distinct) < max_labels:
            terms += [role.column.codes == code for code in range(1, len(role.column.distinct))]
        if len(terms) >= min(_COLUMNS_FITTED, len(targets) / 10):
            break
    table = np.stack(terms, axis=1).clip(-5, 5)
    with machine.one_blas_thread():
        coefficients = np.linalg.solve(table.T @ table + np.eye(len(terms)), table.T @ targets)
        return np.asarray(targets - table @ coefficients)


def acts_as_category(column: ColumnSample, targets: Array) -> bool:
    """Tell whether the mean target jumps between adjacent values, as it does between categories."""
    values, indices, counts = column.distinct, column.inverse, column.counts
    common = counts >= 5
    if len(values) not in _CATEGORY_LIKE_VALUES or common.sum() < 8:
        return False
    targets = targets[column.present]
    means = np.stack([np.bincount(indices, target) / counts for target in targets.T], axis=1)
    noise = np.square(targets - means[indices]).sum() / (len(targets) - len(values))
    means, spreads = means[common], noise / counts[common]
    curvature = np.square(np.diff(means, 2, axis=0)).sum(axis=1)
    by_chance = spreads[:-2] + 4 * spreads[1:-1] + spreads[2:]
    # Require 5 times what chance gives. The floor stops a noiseless smooth curve from passing.
    return bool(np.mean(curvature / (by_chance + 0.01 * targets.var(axis=0).sum())) > 5)
