"""Scores for labels and for numbers, as scikit-learn defines them, and the data for charts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.optimization.losses import Deviance, Loss, Quantile

Scores = dict[str, Any]

LARGEST_CONFUSION_MATRIX = 1000
_MOST_RANKED = 2**23
_PLOTTED_ROWS, _PLOTTED_VALUES = 5000, 2**22
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")
_TINY = np.finfo(np.float64).eps


class Confusion(NamedTuple):
    labels: Sequence[str]
    scores: Scores
    mistakes: Counter[tuple[int, int]]  # By the positions of the actual and the predicted label.


class Reliability(NamedTuple):
    """Probabilities that the net gave, and whether each came true."""

    given: Array
    came_true: Array
    subject: str
    is_label: bool = False  # The subject is a label, and not a description.


class PrecisionRecall(NamedTuple):
    """For the second of two labels, at each threshold from the highest down."""

    label: str
    precision: Array
    recall: Array
    scores: Scores


class LabelScores(NamedTuple):
    scores: Scores


class Scatter(NamedTuple):
    """[rows, targets] each, for a sample of `total` rows."""

    names: Sequence[str]
    predicted: Array
    actual: Array
    total: int
    scores: Scores


Chart = Confusion | PrecisionRecall | Reliability | LabelScores | Scatter


class Scorer:
    """Takes `rows` answers and their truth in batches, with a column for each label or target."""

    def __init__(self, names: Sequence[str], rows: int) -> None:
        self.names = names
        self._batches: list[tuple[Array, ...]] = []

    def add(self, answers: Array, truth: Array, weights: Array | None = None) -> None:
        self._batches.append((answers, truth, or_ones(weights, truth)))

    def scores(self) -> Scores:
        raise NotImplementedError

    def charts(self) -> list[Chart]:
        """The most telling comes first."""
        raise NotImplementedError

    def constant_answer(self, batches: Iterable[tuple[Array, Array | None]]) -> Array:
        """The best answer that ignores the input: the mean truth, or each label's share."""
        total, weight = np.zeros(1), 0.0
        for truth, weights in batches:
            weights = or_ones(weights, truth)
            total, weight = total + self._summed(truth, weights), weight + weights.sum()
        return total / (weight or 1)

    def _summed(self, truth: Array, weights: Array) -> Array:
        return np.asarray(weights @ truth)

    def _everything(self) -> list[Array]:
        return [np.concatenate(parts) for parts in zip(*self._batches, strict=True)]


class ClassScorer(Scorer):
    """One label a row. Its truth is a vector of the labels' positions."""

    def __init__(self, names: Sequence[str], rows: int) -> None:
        super().__init__(names, rows)
        # Only AUC needs whole rows of probabilities. Past a limit it gets a seeded sample of them.
        self._share = _MOST_RANKED / (rows * len(names))
        self._random = np.random.default_rng(0)

    def add(
        self,
        answers: Array,
        truth: Array,
        weights: Array | None = None,
        predicted: Array | None = None,
    ) -> None:
        kept = self._random.random(len(truth)) < self._share
        given, weights = answers[np.arange(len(truth)), truth], or_ones(weights, truth)
        predicted = answers.argmax(axis=1) if predicted is None else predicted
        self._batches.append((truth, predicted, given, weights, kept, answers[kept]))

    def _summed(self, truth: Array, weights: Array) -> Array:
        return np.bincount(truth, weights, len(self.names))

    def scores(self) -> Scores:
        truth, predicted, given_to_truth, weights, kept, table = self._everything()
        count, rows = len(self.names), np.bincount(truth, minlength=len(self.names))
        hits = self._summed(truth, weights * (predicted == truth))
        guesses, support = self._summed(predicted, weights), self._summed(truth, weights)
        ranked = [1] if count == 2 else np.flatnonzero(support).tolist()
        sampled, sampled_weights = truth[kept], weights[kept]
        scores: Scores = {
            "accuracy": float(hits.sum() / support.sum()),
            "balanced_accuracy": float(np.mean(hits[support > 0] / support[support > 0])),
            "log_loss": log_loss(given_to_truth, weights),
            "auc": _mean([_auc(table[:, at], sampled == at, sampled_weights) for at in ranked]),
        }
        if count == 2:
            scores["average_precision"] = _average_precision(table[:, 1], sampled, sampled_weights)
        scores["classes"] = per_label(self.names, hits, guesses, support, rows)
        if count <= LARGEST_CONFUSION_MATRIX:  # Of rows, with a line for each true label.
            cells = np.bincount(truth * count + predicted, minlength=count * count)
            scores["confusion_matrix"] = cells.reshape(count, count).tolist()
        return scores

    def charts(self) -> list[Chart]:
        (truth, predicted, _, weights, kept, table), scores = self._everything(), self.scores()
        table_truth = truth[kept]
        wrong = predicted != truth
        mistakes = Counter(zip(truth[wrong].tolist(), predicted[wrong].tolist(), strict=True))
        curves = []
        if scores.get("average_precision") is not None:
            curve = _precision_recall(table[:, 1], table_truth, weights[kept])
            curves.append(PrecisionRecall(self.names[1], *curve, scores))
        if len(self.names) == 2:
            reliability = Reliability(table[:, 1], table_truth == 1, self.names[1], is_label=True)
        else:
            is_right = table.argmax(axis=1) == table_truth
            reliability = Reliability(table.max(axis=1), is_right, "the predicted label")
        return [Confusion(self.names, scores, mistakes), *curves, reliability, LabelScores(scores)]


class MultiLabelScorer(Scorer):
    """A yes or no for each label. A row is accurate when all of them are right."""

    def scores(self) -> Scores:
        probabilities, truth, weights = self._everything()
        predicted, truth = probabilities > 0.5, truth > 0.5
        hits, guesses, support = (weights @ each for each in (predicted & truth, predicted, truth))
        given_to_truth = np.where(truth, probabilities, 1 - probabilities.astype(float))
        columns = zip(probabilities.T, truth.T, strict=True)
        return {
            "accuracy": float(np.average((predicted == truth).all(axis=1), weights=weights)),
            "log_loss": log_loss(given_to_truth, weights),
            "auc": _mean([_auc(*column, weights) for column in columns]),
            "classes": per_label(self.names, hits, guesses, support, truth.sum(axis=0)),
        }

    def charts(self) -> list[Chart]:
        probabilities, truth, _ = self._everything()
        reliability = Reliability(probabilities.ravel(), truth.ravel() > 0.5, "every label")
        return [LabelScores(self.scores()), reliability]


class NumberScorer(Scorer):
    """Keeps sums, and a sample to plot.

    Several targets' scores are averaged. Values in one unit, such as pixels, are `is_pooled`.
    A `loss` that is a deviance or a quantile's is a score too.
    """

    def __init__(
        self, names: Sequence[str], rows: int, loss: Loss | None = None, *, is_pooled: bool = False
    ) -> None:
        super().__init__(names, rows)
        self._loss, self._is_pooled = loss, is_pooled
        self._own_keys = list(self._own_terms(np.ones(1), np.ones(1)))
        self._rows, self._weight, self._sums = 0, 0.0, np.zeros((4 + len(self._own_keys), 1))
        self._reference: Array | None = None  # Near the mean, so that no large squares cancel.
        self._random = np.random.default_rng(0)

    def add(self, answers: Array, truth: Array, weights: Array | None = None) -> None:
        if not len(truth):
            return
        truth = truth.astype(np.float64)
        if self._reference is None:
            self._reference = truth[0]
        errors, centred = answers - truth, truth - self._reference
        terms = [errors**2, np.abs(errors), centred, centred**2]
        terms += list(self._own_terms(answers.astype(np.float64), truth).values())
        weights = or_ones(weights, truth)
        self._sums = self._sums + [weights @ term for term in terms]
        self._rows, self._weight = self._rows + len(truth), self._weight + weights.sum()
        # The rows with the lowest of these random keys are an even sample of all so far.
        self._batches.append((self._random.random(len(truth)), answers, truth))
        keys, *columns = self._everything()
        count = max(min(_PLOTTED_ROWS, _PLOTTED_VALUES // truth.shape[1]), 1)
        kept = np.argpartition(keys, min(count, len(keys)) - 1)[:count]
        self._batches = [tuple(column[kept] for column in (keys, *columns))]

    def _own_terms(self, answers: Array, truth: Array) -> dict[str, Array]:
        if isinstance(self._loss, Deviance):
            # In units of each answer, since the loss is made for numbers near 1.
            answers = np.maximum(answers, _TINY**2)
            halves = self._loss.terms(np.zeros_like(truth), truth / answers)[0]
            return {"deviance": 2 * halves * answers ** (2 - self._loss.variance_power)}
        if isinstance(self._loss, Quantile):
            losses = self._loss.terms(answers, truth)[0]
            return {"pinball_loss": losses, "share_below": truth <= answers}
        return {}

    def constant_answer(self, batches: Iterable[tuple[Array, Array | None]]) -> Array:
        if not isinstance(self._loss, Quantile):
            return super().constant_answer(batches)
        parts, values = [], 0
        for truth, weights in batches:
            # Ever fewer rows are kept, and they stand for the rest.
            values += truth.size
            stride = 1 + values // _PLOTTED_VALUES
            parts.append((truth[::stride], or_ones(weights, truth)[::stride] * stride))
        if not parts:
            return np.zeros(1)
        truth, weights = map(np.concatenate, zip(*parts, strict=True))
        level, weights = self._loss.level, np.maximum(weights, _TINY)
        return np.asarray(np.quantile(truth, level, 0, method="inverted_cdf", weights=weights))

    def scores(self) -> Scores:
        squared, absolute, mean, square, *own = self._sums / (self._weight or 1)
        variance = square - mean**2
        if self._is_pooled:
            squared, variance = squared.mean(keepdims=True), variance.mean(keepdims=True)
        explained = np.where(
            variance > 0, 1 - squared / np.where(variance > 0, variance, 1), squared == 0
        )
        columns = dict(zip(self._own_keys, own, strict=True))
        columns |= {"rmse": np.sqrt(squared), "mae": absolute, "r2": explained}
        scores: Scores = {key: float(values.mean()) for key, values in columns.items()}
        if 1 < len(self.names) == len(squared):
            scores["targets"] = {
                name: {key: float(values[at]) for key, values in columns.items()}
                for at, name in enumerate(self.names)
            }
        return scores

    def charts(self) -> list[Chart]:
        if not self._rows:
            return []
        _, predicted, actual = self._everything()
        return [Scatter(self.names, predicted, actual, self._rows, self.scores())]


def or_ones(weights: Array | None, rows: Array) -> Array:
    return np.ones(len(rows)) if weights is None else weights.astype(float)


def log_loss(given_to_truth: Array, weights: Array) -> float:
    losses = -np.log(np.maximum(given_to_truth.astype(np.float64), _TINY))
    return float(np.mean(weights @ losses / weights.sum())) + 0.0


def _auc(scores: Array, positive: Array, weights: Array) -> float | None:
    """The chance that a positive row outranks a negative one, a tie counting half."""
    order = np.argsort(scores[~positive])
    negatives, below = scores[~positive][order], np.append(0, weights[~positive][order].cumsum())
    if not below[-1] or not weights[positive].any():
        return None
    ranks = [below[negatives.searchsorted(scores[positive], side)] for side in _SIDES]
    return float(np.average(ranks[0] + ranks[1], weights=weights[positive]) / (2 * below[-1]))


def totals_by_threshold(chances: Array, amounts: Sequence[Array]) -> tuple[Array, list[Array]]:
    """Each distinct chance from the highest down, and the `amounts` of the rows that reach it."""
    levels, ranks = np.unique(-chances, return_inverse=True)
    return -levels, [np.bincount(ranks, each).cumsum() for each in amounts]


def _precision_recall(chances: Array, truth: Array, weights: Array) -> tuple[Array, Array]:
    _, (flagged, found) = totals_by_threshold(chances, [weights, weights * truth])
    flagged, found = flagged[flagged > 0], found[flagged > 0]
    return found / flagged, found / found[-1]


def _average_precision(chances: Array, truth: Array, weights: Array) -> float | None:
    if not weights @ truth:
        return None
    precision, recall = _precision_recall(chances, truth, weights)
    return float(precision @ np.diff(recall, prepend=0))


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None


def per_label(
    names: Sequence[str], hits: Array, guesses: Array, actual: Array, rows: Array
) -> Scores:
    """From each label's summed weights, and its number of rows."""
    return {
        name: {
            "precision": hit / (guessed or 1),
            "recall": hit / (true or 1),
            "f1": 2 * hit / (guessed + true or 1),
            "support": support,
        }
        for name, hit, guessed, true, support in zip(
            names, hits.tolist(), guesses.tolist(), actual.tolist(), rows.tolist(), strict=True
        )
    }


def by_head(scores: Scores) -> dict[str | None, Scores]:
    """Each head's own scores, under None for a spec whose `output` is not a list."""
    return dict(scores["outputs"]) if "outputs" in scores else {None: scores}
