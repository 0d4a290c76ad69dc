"""Where an autoregression layer starts: the linear forecast that fits the training windows best.

The weights are a ridge regression. They are shrunk towards those of a structural model (a level, a
trend and seasons, as in exponential smoothing), which has so few parameters that a short series
can tell them. Cross-validation over stretches of time says how far.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netcli import progress
from netcli.arrays import Array
from netcli.series.windows import Windows, fill

_FOLDS = 4
_ROUNDS = 2
_MOST_VALUES, _VALUES_AT_ONCE = 2**28, 2**21
_FEWEST_WINDOWS, _MOST_WINDOWS = 2000, 200_000
_SHRINKAGES = (30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.02)
_AS_GOOD = 1.01  # The weights of all shrinkages whose errors are this close are averaged.
_PENALTIES = (1e9, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-5)
# Of the choices whose errors are this close to the least, the most cautious is taken. The recent
# steps have so many weights that they can seem to help a little by chance.
_NEAR_BEST, _NEAR_BEST_RECENT = 1.001, 1.05
_STRUCTURE_ROUNDS = 500


class Part(NamedTuple):
    """Some windows of one fold."""

    fold: int
    inputs: Array  # [windows, steps, channels]
    values: Array  # [windows, targets, steps], in the units of the loss, with blanks filled.
    weights: Array  # [windows, targets, 1]: what turns the net's outputs into those units.
    is_given: Array  # [windows, targets, horizon]


def fit_autoregression(windows: Windows, rows: Array, recent: int) -> dict[str, Array]:
    """The layer's tensors. The effects and the weights are fitted in turn, each given the other."""
    channels, encoder = windows.channels, windows.channels.encoder
    history, horizon, targets = encoder.history, channels.grid.horizon, windows.units.shape[1]
    ahead, folds = slice(channels.width - channels.ahead.shape[1] - 1, None), _folds(windows, rows)
    periods = {*encoder.step.periods, encoder.season} - {1}
    periods -= {round(period) for period in periods if period % 1}
    weight, effects = np.zeros((horizon, history), np.float32), np.zeros((targets, channels.width))

    def remainders(part: Part) -> Array:
        """[windows, targets, steps]: the values, less the effects."""
        own = (part.inputs[..., ahead] @ effects[:, ahead].T.astype(np.float32)).mT
        own -= own[..., :history].mean(axis=-1, keepdims=True)
        return np.asarray(part.values - part.weights * own)

    def errors(values: Array, part: Part) -> Array:
        answers = values[..., :history].reshape(-1, history) @ weight.T
        return (
            np.asarray(values[..., history:] - answers.reshape(part.is_given.shape)) * part.is_given
        )

    for _ in range(_ROUNDS):
        ridges = [_Ridge() for _ in range(targets)]
        for part in _parts(windows, folds):
            known = part.inputs[..., ahead] - part.inputs[:, :history, ahead].mean(1, keepdims=True)
            design, wanted = (
                known[:, history:] - weight @ known[:, :history],
                errors(part.values, part),
            )
            for at, ridge in enumerate(ridges):
                own = design * (part.weights * part.is_given)[:, at, :, None]
                ridge.add(part.fold, own.reshape(-1, own.shape[-1]), wanted[:, at].reshape(-1, 1))
        for at, ridge in enumerate(ridges):
            effects[at, ahead] = ridge.solve(_NEAR_BEST)[:, 0]
        moments, counts = np.zeros((_FOLDS, *[history + horizon] * 2)), np.zeros(_FOLDS)
        for part in _parts(windows, folds):
            table = remainders(part).reshape(-1, history + horizon)
            moments[part.fold] += table.T.astype(float) @ table
            counts[part.fold] += len(table)
        weight = _weights(moments, counts, history, sorted(periods)).astype(np.float32)
    tensors = {"weight": weight, "effects": effects}
    if recent:
        past, ridges = len(channels.past), [_Ridge() for _ in range(targets)]
        for part in _parts(windows, folds):
            design = part.inputs[:, history - recent : history, :past].reshape(len(part.inputs), -1)
            wanted = errors(remainders(part), part)
            for at, ridge in enumerate(ridges):
                ridge.add(part.fold, design * part.weights[:, at], wanted[:, at])
        leads = np.zeros((horizon, targets, recent, channels.width))
        for at, ridge in enumerate(ridges):
            leads[:, at, :, :past] = ridge.solve(_NEAR_BEST_RECENT).T.reshape(horizon, recent, past)
        tensors["recent_weight"] = leads.reshape(horizon * targets, -1)
    return tensors


def _folds(windows: Windows, rows: Array) -> list[Array]:
    """Stretches of time, from a sample of the rows if they are many."""
    most = np.clip(_MOST_VALUES * len(windows) // windows.size, _FEWEST_WINDOWS, _MOST_WINDOWS)
    rows = np.random.default_rng(0).choice(rows, min(most, len(rows)), replace=False)
    times = windows.channels.grid.times.values[windows.origins[rows]]
    return np.array_split(rows[times.argsort(kind="stable")], _FOLDS)


def _parts(windows: Windows, folds: Sequence[Array]) -> Iterator[Part]:
    encoder, size = windows.channels.encoder, max(_VALUES_AT_ONCE * len(windows) // windows.size, 1)
    for fold, rows in enumerate(folds):
        for start in range(0, len(rows), size):
            progress.observer().reading("Fitting the linear forecast", None)
            own = rows[start : start + size]
            inputs, outlook = windows[own], windows.outlook(own)
            weights, wanted = (each.mT.astype(np.float32) for each in outlook.in_units())
            before = inputs[:, : encoder.history, : weights.shape[1]].mT * weights
            values = fill(np.concatenate([before, wanted], -1), encoder.state["fill_period"])
            yield Part(fold, inputs, values, weights, ~np.isnan(wanted))


class _Ridge:
    """A ridge regression that is given its rows in parts, and finds its own penalty."""

    def __init__(self) -> None:
        self._sums: dict[int, list[Array]] = {}

    def add(self, fold: int, design: Array, wanted: Array) -> None:
        design = design.astype(float)
        terms = design.T @ design, design.T @ wanted, np.square(wanted, dtype=float).sum()
        self._sums[fold] = list(map(np.add, self._sums.get(fold, [0, 0, 0]), terms))

    def solve(self, tolerance: float) -> Array:
        """[columns of the design, columns wanted]."""
        grams, crosses, squares = map(np.array, zip(*self._sums.values(), strict=True))
        gram, cross = grams.sum(axis=0), crosses.sum(axis=0)
        unit = np.eye(len(gram)) * (np.trace(gram) / len(gram) or 1)

        def error(penalty: float) -> float:
            own = np.linalg.solve(gram - grams + penalty * unit, cross - crosses)
            return float(squares.sum() + np.vdot(own, grams @ own - 2 * crosses))

        errors = np.array(list(map(error, _PENALTIES)))
        penalty = _PENALTIES[np.argmax(errors <= tolerance * errors.min() + 1e-12)]
        return np.linalg.solve(gram + penalty * unit, cross)


def _weights(moments: Array, counts: Array, history: int, periods: Sequence[float]) -> Array:
    """[horizon, history], from each fold's summed products of the steps of its windows.

    It works on the changes from step to step, which are stationary where the values are not.
    """
    changes = np.diff(np.diff(moments, axis=1), axis=2)
    total, past = changes.sum(axis=0), history - 1
    prior = _structure(total / counts.sum(), periods)

    def solved(products: Array, count: float, shrinkage: float) -> Array:
        covariance = products / max(count, 1) + shrinkage * prior
        rises = np.linalg.solve(covariance[:past, :past], covariance[:past, past:]).T.cumsum(axis=0)
        # The last value, plus the rises that follow from the changes before it.
        weight = -np.diff(rises, axis=1, prepend=0, append=0)
        weight[:, -1] += 1
        return weight

    def error(shrinkage: float) -> float:
        errors = []
        for own, products, count in zip(moments, changes, counts, strict=True):
            weight = solved(total - products, counts.sum() - count, shrinkage)
            residual = np.hstack([-weight, np.eye(len(weight))])
            errors.append(np.vdot(residual @ own, residual))
        return float(sum(errors))

    errors = np.array(list(map(error, _SHRINKAGES)))
    good = np.extract(errors <= _AS_GOOD * errors.min() + 1e-12, _SHRINKAGES)
    return np.asarray(np.mean([solved(total, counts.sum(), each) for each in good], axis=0))


def _structure(observed: Array, periods: Sequence[float]) -> Array:
    """The mixture of `_components` under which the `observed` covariance is likeliest.

    The likelihood is Whittle's, which compares a periodogram with the one that is expected.
    """
    size, steps = len(observed), np.arange(len(observed))
    lags, variance = np.abs(steps[:, None] - steps), np.trace(observed) / size or 1.0
    levels = np.array(list(_components(np.abs(np.arange(-1.0, size + 1)), periods)))
    components = -np.diff(levels, 2, axis=1)  # The autocovariances of the changes.

    def periodogram(sums_by_lag: Array) -> Array:
        return np.asarray(np.maximum(np.fft.rfft(sums_by_lag, 2 * size).real / size, 0))

    found = periodogram(np.bincount(lags.ravel(), observed.ravel()))
    spectra = periodogram(components * np.bincount(lags.ravel()))
    shares, floor = np.full(len(components), variance / len(components)), 1e-6 * variance
    for _ in range(_STRUCTURE_ROUNDS):
        # At the maximum, each component's two terms of the likelihood's gradient are equal.
        expected = shares @ spectra + floor
        shares *= spectra @ (found / expected**2) / (spectra @ (1 / expected) + 1e-300)
    return np.asarray((shares @ components + floor * (steps == 0))[lags])


def _components(lags: Array, periods: Sequence[float]) -> Iterator[Array]:
    """Covariances by lag, up to a constant, of the simple processes that a series may sum."""
    yield lags == 0  # Noise.
    yield -lags  # A random walk.
    yield -((lags / lags[-1]) ** 2)  # A steady trend.
    for memory in (2, 8, 32):
        fading = np.exp(-lags / memory)
        yield fading  # Departures that fade.
        yield -(lags / memory + fading)  # A slope that fades.
    for period in (period for period in periods if period < lags[-1]):
        distances = np.sin(np.pi * lags / period) * period / np.pi
        for width in (0.4, period / 8):  # Seasons with sharp features and smooth ones.
            season = np.exp(-0.5 * (distances / width) ** 2)
            yield season
            yield season * np.exp(-lags / (4 * period))  # They may change.
