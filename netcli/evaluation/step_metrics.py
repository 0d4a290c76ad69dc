"""Scores over the steps of sequences or the pixels of images. Only counts are kept."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import starmap

import numpy as np

from netcli.arrays import Array, Sizes, is_image, is_varying, value_count
from netcli.evaluation.metrics import (
    LARGEST_CONFUSION_MATRIX,
    Chart,
    Confusion,
    LabelScores,
    Scorer,
    Scores,
    log_loss,
    or_ones,
    per_label,
)


class OverlapScorer(Scorer):
    """Weighs, for each label, the steps that have it, those that were given it, and both."""

    def __init__(self, names: Sequence[str], rows: int) -> None:
        super().__init__(names, rows)
        self._by_label = np.zeros((3, len(names)))  # Hits, guesses and support.
        self._steps = np.zeros(len(names), np.int64)  # How many have each label.
        self._weight = self._right = self._loss = 0.0

    def _add_answers(self, is_right: Array, given_to_truth: Array, weights: Array) -> None:
        """The first two have a row for each weight."""
        if weight := float(weights.sum()):
            self._weight += weight
            self._right += float(np.mean(weights @ is_right))
            self._loss += log_loss(given_to_truth, weights) * weight

    def scores(self) -> Scores:
        hits, guesses, support = self._by_label
        classes = per_label(self.names, hits, guesses, support, self._steps)
        unions = guesses + support - hits
        overlaps = hits / np.where(unions, unions, 1)
        for own, overlap in zip(classes.values(), overlaps.tolist(), strict=True):
            own["iou"] = overlap
        return {
            "accuracy": self._right / (self._weight or 1),
            # Over the labels that occur, in the truth or in the answers.
            "mean_iou": float(overlaps.sum() / max(np.count_nonzero(unions), 1)),
            "log_loss": self._loss / (self._weight or 1),
            "classes": classes,
        }

    def charts(self) -> list[Chart]:
        return [LabelScores(self.scores())]


class StepScorer(OverlapScorer):
    """One label a step. Its truth is the labels' positions, negative for a step with none."""

    def __init__(self, names: Sequence[str], rows: int) -> None:
        super().__init__(names, rows)
        self._pairs = Counter[tuple[int, int]]()  # By the actual and the predicted label.

    def add(self, answers: Array, truth: Array, weights: Array | None = None) -> None:
        steps, count = np.flatnonzero(truth >= 0), len(self.names)
        actual, predicted = truth[steps].astype(np.intp), answers.argmax(axis=1)[steps]
        is_right, weights = predicted == actual, or_ones(weights, truth)[steps]
        self._add_answers(is_right, answers[steps, actual], weights)
        hits = self._summed(actual, weights * is_right)
        self._by_label += hits, self._summed(predicted, weights), self._summed(actual, weights)
        self._steps += np.bincount(actual, minlength=count)
        pairs, times = np.unique(actual * count + predicted, return_counts=True)
        for pair, own in zip(pairs.tolist(), times.tolist(), strict=True):
            self._pairs[divmod(pair, count)] += own

    def _summed(self, truth: Array, weights: Array) -> Array:
        return np.bincount(truth, weights, len(self.names))

    def constant_answer(self, batches: Iterable[tuple[Array, Array | None]]) -> Array:
        return super().constant_answer(
            (truth.clip(0), or_ones(weights, truth) * (truth >= 0)) for truth, weights in batches
        )

    def scores(self) -> Scores:
        if len(self.names) > LARGEST_CONFUSION_MATRIX:
            return super().scores()
        matrix = [[0] * len(self.names) for _ in self.names]
        for (actual, predicted), count in self._pairs.items():
            matrix[actual][predicted] = count
        return super().scores() | {"confusion_matrix": matrix}

    def charts(self) -> list[Chart]:
        mistakes = Counter({pair: n for pair, n in self._pairs.items() if pair[0] != pair[1]})
        return [Confusion(self.names, self.scores(), mistakes), *super().charts()]


class BinaryStepScorer(StepScorer):
    """Rows of `width` probabilities, each of which answers between the labels 0 and 1."""

    def __init__(self, width: int, rows: int) -> None:
        super().__init__(["0", "1"], rows)
        self._width = width

    def add(self, answers: Array, truth: Array, weights: Array | None = None) -> None:
        ones = answers[:, : self._width].ravel()  # A baseline has a column for each label or more.
        super().add(np.stack([1 - ones, ones], 1), *self._by_step(truth, weights))

    def _by_step(self, truth: Array, weights: Array | None) -> tuple[Array, Array]:
        return (truth.ravel() > 0.5).view(np.int8), or_ones(weights, truth).repeat(self._width)

    def constant_answer(self, batches: Iterable[tuple[Array, Array | None]]) -> Array:
        return super().constant_answer(starmap(self._by_step, batches))[-1:].repeat(self._width)


class ChannelScorer(OverlapScorer):
    """A yes or no at each step for each of several channels, which come first in a row."""

    def add(self, answers: Array, truth: Array, weights: Array | None = None) -> None:
        predicted, truth, weights = answers > 0.5, truth > 0.5, or_ones(weights, truth)
        given_to_truth = np.where(truth, answers, 1 - answers.astype(float))
        self._add_answers(predicted == truth, given_to_truth, weights)
        shape = len(truth), len(self.names), truth.shape[1] // len(self.names)
        counts = [each.reshape(shape).sum(axis=2) for each in (predicted & truth, predicted, truth)]
        self._by_label += weights @ np.array(counts)
        self._steps += counts[-1].sum(axis=0)


def binary_step_scorer(sizes: Sizes, rows: int) -> Scorer:
    """For a sigmoid over an image or a sequence, whose outputs have shape `sizes`."""
    width = value_count(sizes)
    channels = sizes[0] if is_image(sizes) else width if is_varying(sizes) else 1
    if channels > 1:
        return ChannelScorer([str(channel) for channel in range(channels)], rows)
    return BinaryStepScorer(width, rows)
