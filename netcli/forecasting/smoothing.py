"""The level, trend and season model: exponential smoothing in its state space form.

Nothing is trained. Each window is forecast by a fixed family of structural models, on its values
and on their logarithms, and these are averaged by how likely they make that window. So the speed of
smoothing, the damping and a multiplicative season follow the evidence of each series.
"""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from netcli.arrays import Array

if TYPE_CHECKING:
    from netcli.onnx_graph import Value

# Saved models' forecasts depend on these. The variances of noise and of the level's steps sum to 1.
_NOISES = (0.0, 0.6, 0.95)
# A slope's variance and damping: none, a passing one, a steady one, and one that is all. The last
# number is a penalty on the log likelihood, as in AIC: a wrong trend costs more at every step.
_TRENDS = ((0.0, 0.0, 0), (0.3, 0.8, 2), (0.3, 0.999, 2), (30.0, 0.998, 4))
# The variances of a season's separate values, of its steps as a closed random walk, and of change.
_SEASONS = (
    (0.0, 0.0, 0.0),
    (0.5, 0.3, 0.01),
    (10.0, 10.0, 0.05),
    (5.0, 5.0, 0.7),
    (200.0, 200.0, 0.05),
)
_MAX_LOG_GROWTH = 5.0
_TINY = np.float64(1e-300)


def steps_to_smooth(season: int) -> int:
    """Choose how many past steps are read: about ten seasons, at a cost that is their square."""
    return int(np.clip(10 * season, 60, 120))


class Smoothing:
    """Forecasts `horizon` steps from `steps` past ones.

    A model's changes from step to step are stationary, so its likelihood is the same backwards in
    time. With the newest change first, a short series just lacks the last innovations.
    """

    def __init__(self, steps: int, horizon: int, season: int) -> None:
        lags, ages = np.abs(np.arange(-1.0, steps + horizon)), np.arange(steps - 1)
        seasons, phases = _SEASONS if 1 < season < steps else _SEASONS[:1], lags % season
        autocovariances, models = [], list(product(_NOISES, _TRENDS, seasons))
        self._penalties = np.array([trend[-1] for _, trend, _ in models], float)
        for noise, (slope, damping, _), (sharp, smooth, change) in models:
            levels = noise * (lags == 0) - (1 - noise) * lags / 2
            levels += (phases == 0) * (sharp - change * lags / season / 2)
            levels -= smooth * phases * (1 - phases / season) / 2
            autocovariances.append(slope * damping ** lags[1:-1] - np.diff(levels, 2))
        table = np.array(autocovariances)
        factors = np.linalg.cholesky(table[:, np.abs(ages[:, None] - ages)])
        whitening = np.linalg.inv(factors)  # [models, innovations, changes]
        self._whitening = whitening.reshape(-1, len(ages)).T
        self._log_deviations = np.log(np.diagonal(factors, axis1=1, axis2=2)).T
        ahead = table[:, ages[:, None] + np.arange(1, horizon + 1)].cumsum(axis=2)
        self._gains = (whitening @ ahead).reshape(-1, horizon)  # Of each model's innovations.

    def forecast(self, values: Array, is_used: Array) -> Array:
        """Forecast [windows, horizon] from [windows, steps] with no missing values.

        `is_used` is 1 from a window's first true value on, and 0 for the padding before it.
        """
        used = is_used[:, -2::-1]
        is_positive = (values > 0).all(axis=1, keepdims=True)
        logs = np.log(np.where(is_positive, values, 1))
        (plain, errors), (logged, log_errors) = (self._fit(x, used) for x in (values, logs))
        jacobian = (logs[:, :0:-1] * used).sum(axis=1, keepdims=True)
        both = np.hstack([plain, np.where(is_positive, logged - jacobian, -np.inf)])
        weights = np.exp(both - both.max(axis=1, keepdims=True))
        weights, log_weights = np.hsplit(weights / weights.sum(axis=1, keepdims=True), 2)
        share = log_weights.sum(axis=1, keepdims=True)
        growth = self._rise(log_errors, log_weights) / share.clip(_TINY)
        growth = np.exp(np.minimum(growth, _MAX_LOG_GROWTH)) - 1
        return np.asarray(values[:, -1:] * (1 + share * growth) + self._rise(errors, weights))

    def _fit(self, values: Array, used: Array) -> tuple[Array, Array]:
        """Compute each model's penalised log likelihood at its best scale, and its innovations."""
        errors = np.diff(values)[:, ::-1] @ self._whitening
        errors = errors.reshape(len(values), -1, used.shape[1])
        errors *= used[:, None]
        squares, counts = np.einsum("wmi,wmi->wm", errors, errors), used.sum(axis=1, keepdims=True)
        misfit = -counts / 2 * np.log(squares.clip(_TINY))
        return misfit - used @ self._log_deviations - self._penalties, errors

    def _rise(self, errors: Array, weights: Array) -> Array:
        """Sum the models' forecast changes since the last value, with these weights."""
        errors *= weights[..., None]
        return np.asarray(errors.reshape(len(errors), -1) @ self._gains)

    def to_onnx(self, values: "Value", is_used: "Value") -> "Value":
        """Add the operations of `forecast` to an ONNX graph."""
        (count, models), one = self._log_deviations.shape, np.float64(1)
        newest_first = np.arange(count)[::-1]
        # In single precision, which halves the file.
        whitening, gains = (
            values.graph.op("Identity", matrix.astype(np.float32)).cast(np.float64)
            for matrix in (self._whitening, self._gains)
        )

        def total(x: "Value") -> "Value":
            return x.reduce("Sum", 1).unsqueeze(1)

        def fit(x: "Value") -> "tuple[Value, Value]":
            later, earlier = (x.op("Gather", newest_first + lead, axis=1) for lead in (1, 0))
            changes = later - earlier
            errors = changes.op("MatMul", whitening).shaped((models, count)) * used.unsqueeze(1)
            squares = (errors * errors).reduce("Sum", 2).op("Max", _TINY)
            misfit = squares.op("Log") * total(used) / np.float64(-2)
            return misfit - used.op("MatMul", self._log_deviations) - self._penalties, errors

        def rise(errors: "Value", weights: "Value") -> "Value":
            return (errors * weights.unsqueeze(2)).op("Flatten").op("MatMul", gains)

        used = is_used.op("Gather", newest_first, axis=1)
        is_positive = values.reduce("Min", 1).unsqueeze(1).op("Greater", np.float64(0))
        logs = is_positive.op("Where", values, one).op("Log")
        (plain, errors), (logged, log_errors) = fit(values), fit(logs)
        logged -= total(logs.op("Gather", newest_first + 1, axis=1) * used)
        both = values.graph.join([plain, is_positive.op("Where", logged, np.float64(-1e30))], 1)
        both = both.op("Softmax", axis=1)
        weights, log_weights = (both.op("Slice", [i], [i + models], [1]) for i in (0, models))
        growth = rise(log_errors, log_weights) / total(log_weights).op("Max", _TINY)
        growth = growth.op("Min", np.float64(_MAX_LOG_GROWTH)).op("Exp") - one
        last = values.op("Gather", [count], axis=1)
        return last * (total(log_weights) * growth + one) + rise(errors, weights)
