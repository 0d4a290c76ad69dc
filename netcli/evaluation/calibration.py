"""Correcting labels' probabilities, and choosing a threshold, from held-out rows."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.evaluation.metrics import log_loss, rows_above
from netcli.layers.activations import softmax_rows

if TYPE_CHECKING:
    from netcli.onnx_graph import Value

RARE = 0.1  # A label's share of the rows.
# Before any row is seen, the scale and each bias are expected about this close to no change.
_SCALE_SPREAD, _BIAS_SPREAD = 0.3, 0.6
_TRUSTED_ROWS = 1000
_SCALES = 0.05, 10.0
_MOST_BIASES = 100
_MOST_STEPS = 50
_NEGLIGIBLE = 1e-3  # Of the summed log-loss.
# One member that is sure and wrong spoils a geometric mean. In a half, it costs log 2 at most.
_MOST_SHARPENING = 0.5
_MOST_FLAGGED = 0.25  # Of the rows, with a rare label.


class Outcomes(NamedTuple):
    """Some held-out rows: their probabilities, their true labels' positions and their weights."""

    members: Sequence[Array]  # [rows, labels] from each member that did not train on them.
    truth: Array
    weights: Array


class Calibration(NamedTuple):
    """Each member's probabilities p become softmax(scale * log(p + floor) + bias).

    The answer is a blend of their mean and, for the share `sharpening`, their geometric mean.
    """

    scale: float
    bias: Sequence[float]
    floor: float
    sharpening: float = 0.0

    @property
    def _offsets(self) -> Array:
        return np.array(self.bias, np.float32)

    def _logits(self, tables: Array) -> Array:
        return np.asarray(np.log(tables + self.floor) * self.scale + self._offsets)

    def corrected(self, table: Array) -> Array:
        return softmax_rows(self._logits(table))

    def averaged(self, members: Sequence[Array]) -> Array:
        logits, count = self._logits(np.array(members)), len(members)
        if is_blend := count > 1 and self.sharpening:
            logits = np.concatenate([logits, np.add.reduce(logits, keepdims=True) / count])
        tables = softmax_rows(logits.reshape(-1, logits.shape[-1])).reshape(logits.shape)
        mean = np.add.reduce(tables[:count]) / count
        return np.asarray(mean + (tables[count] - mean) * self.sharpening if is_blend else mean)

    def export(self, members: "Sequence[Value]") -> "Value":
        """As `averaged`."""
        logits = [(table + self.floor).op("Log") * self.scale + self._offsets for table in members]
        mean = logits[0].graph.op("Mean", *(each.op("Softmax") for each in logits))
        if len(members) == 1 or not self.sharpening:
            return mean
        geometric = mean.graph.op("Mean", *logits).op("Softmax")
        return mean + (geometric - mean) * self.sharpening


class Threshold(NamedTuple):
    """A probability of the second label, and the share of held-out rows that reached it."""

    level: float
    share: float

    def within_reach(self, chances: Array) -> "Threshold":
        """Moved so that these rows get each label at least half as often as held-out rows did.

        One bold member can set a threshold that the average of all never reaches.
        """
        low, high = np.quantile(chances, [(1 - self.share) / 2, 1 - self.share / 2])
        return self._replace(level=float(np.clip(self.level, low, high)))


def undoing(label_weights: Array, floor: float) -> Calibration:
    """Training with a weight on a label multiplies its odds by that weight."""
    return Calibration(
        1.0, (-np.log(np.where(label_weights > 0, label_weights, 1))).tolist(), floor
    )


def fitted(start: Calibration, parts: Sequence[Outcomes]) -> Calibration:
    """The likeliest calibration for these rows, held near `start` by a prior."""
    if not parts:
        return start
    # The weights are to sum to the number of equal rows that would tell as much.
    each = np.concatenate([part.weights for part in parts])
    unit = each @ each / each.sum()
    table, truth, weights = _joined(
        (table, part.truth, part.weights / (unit * len(part.members)))
        for part in parts
        for table in part.members
    )
    posterior = _Posterior(start, table, truth, weights)
    calibration = posterior.calibration(posterior.best_changes())
    loss = log_loss(calibration.corrected(table)[np.arange(len(truth)), truth], weights)
    baseline = log_loss(posterior.counts[truth] / weights.sum(), weights)
    # Where labels are mostly noise, the mean is right, and it alone keeps a rare label's total.
    # Where they follow from the inputs, it is the members that err, and their mean is too unsure.
    explained = 1 - loss / baseline if loss < baseline else 0.0
    return calibration._replace(sharpening=_MOST_SHARPENING * explained**2)


def recentred(calibration: Calibration, parts: Sequence[Outcomes]) -> Calibration:
    """With the biases that give each label about its total in these rows."""
    *members, truth, weights = _joined((*members, *rest) for members, *rest in parts)
    weights = weights * (weights.sum() / (weights @ weights))
    actual, prior = np.bincount(truth, weights, len(calibration.bias)), _BIAS_SPREAD**-2
    expected = weights @ calibration.averaged(members) + _NEGLIGIBLE
    # The total of a label that few rows have moves only part of the way.
    wanted = expected * (actual + prior) / (expected + prior)
    wanted *= expected.sum() / wanted.sum()
    for _ in range(_MOST_STEPS):
        if np.abs(changes := np.log(wanted / expected)).max() < _NEGLIGIBLE:
            break
        calibration = calibration._replace(bias=(calibration.bias + changes).tolist())
        expected = weights @ calibration.averaged(members) + _NEGLIGIBLE
    return calibration


class _Posterior:
    """Newton's method on the changes to the scale and to the commonest labels' biases.

    The prior is Student's t with 2 degrees of freedom: it stops noise, and yields to evidence.
    """

    def __init__(self, start: Calibration, table: Array, truth: Array, weights: Array) -> None:
        self._start, self._weights, self._chosen = start, weights, (np.arange(len(truth)), truth)
        self.counts = np.bincount(truth, weights, len(start.bias))
        self._free = np.argsort(-self.counts, kind="stable")[:_MOST_BIASES]
        # A net may heed class weights only in part.
        doubts = np.abs(np.subtract(start.bias, np.mean(start.bias)))[self._free]
        # A few rows, which also chose the epoch, tell less than their number suggests.
        trust = min(weights.sum() / _TRUSTED_ROWS, 1)
        self._variances = np.append(_SCALE_SPREAD * trust**0.5, _BIAS_SPREAD * trust + doubts) ** 2
        # What a net answers that knows nothing. The scale stretches each answer's distance from it.
        self._centre = np.log(self.counts + 1) - start.bias
        self._logs = np.log(table.astype(float) + start.floor) - self._centre

    def calibration(self, changes: Array) -> Calibration:
        bias = self._start.bias - changes[0] * self._centre
        bias[self._free] += changes[1:]
        return self._start._replace(scale=1 + float(changes[0]), bias=(bias - bias.mean()).tolist())

    def best_changes(self) -> Array:
        changes = np.zeros(1 + len(self._free))
        least, table = self._cost(changes)
        gradient, step = self._newton_step(changes, table)
        for _ in range(_MOST_STEPS):
            if gradient @ step < _NEGLIGIBLE:
                break
            tried = changes - step
            tried[0] = np.clip(1 + tried[0], *_SCALES) - 1
            cost, table = self._cost(tried)
            if cost < least:
                changes, least = tried, cost
                gradient, step = self._newton_step(changes, table)
            else:
                step = step / 4
        return changes

    def _cost(self, changes: Array) -> tuple[float, Array]:
        """The negative log of the posterior, and the corrected probabilities."""
        scale, bias, *_ = self.calibration(changes)
        table = softmax_rows(scale * self._logs + (scale * self._centre + bias))
        loss = log_loss(table[self._chosen], self._weights) * self.counts.sum()
        return loss + 1.5 * np.log1p(changes**2 / (2 * self._variances)).sum(), table

    def _newton_step(self, changes: Array, table: Array) -> tuple[Array, Array]:
        weights, own = self._weights, table[:, self._free]
        surprises = self._logs - (table * self._logs).sum(axis=1, keepdims=True)
        moments, expected = table * surprises, weights @ own
        stiffness = 3 / (2 * self._variances + changes**2)
        gradient = np.append(-weights @ surprises[self._chosen], expected - self.counts[self._free])
        gradient += stiffness * changes
        hessian = np.diag(stiffness + np.append((weights @ (moments * surprises)).sum(), expected))
        hessian[0, 1:] = hessian[1:, 0] = weights @ moments[:, self._free]
        hessian[1:, 1:] -= (own.T * weights) @ own
        return gradient, np.linalg.solve(hessian, gradient)


def f1_threshold(
    calibration: Calibration, parts: Sequence[Outcomes], *, is_corrected: bool
) -> Threshold:
    """For the best F1 of the second of two labels, or of the first if that one is rare.

    `is_corrected` says that it is for calibrated probabilities, and not for the members' mean.
    """
    chances, means, truth, weights = _joined(
        (calibration.averaged(members), np.mean(members, axis=0), *rest) for members, *rest in parts
    )
    shares = np.bincount(truth, weights, 2) / weights.sum()
    label = int(shares[0] > RARE)
    # A row counts half by its label and half by its chance, so that a few lucky rows do not decide.
    hits = weights * ((truth == label) + chances[:, label]) / 2
    given = chances if is_corrected else means
    levels, (flagged, found) = rows_above(given[:, label], [weights, hits])
    f1 = found / (flagged + found[-1])
    # Where the inputs tell nothing, F1 is best when every row is flagged, which helps nobody.
    if shares[label] <= RARE:
        f1[flagged > _MOST_FLAGGED * flagged[-1]] = 0
    best = int(f1.argmax())
    # Midway to the next row, so that rows on either side keep their answer under rounding.
    threshold = float(levels[best : best + 2].mean())
    threshold = threshold if label else 1 - threshold
    return Threshold(threshold, float(np.mean(given[:, 1] >= threshold)))


def _joined(parts: Iterable[Sequence[Array]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
