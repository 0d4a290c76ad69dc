"""The interface of post-processors, which turn an ensemble's outputs into its final predictions.

A head lists its post-processors in order. Each is built from the head's `calibration`, the plain
data that a model file keeps, and its `fit` returns the entries that it needs there.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netcli.arrays import Array, Stored

if TYPE_CHECKING:
    from netcli.onnx_graph import Value


class LabelledBatch(NamedTuple):
    """Each member's predictions for some rows, before any post-processing, and the true values."""

    members: Sequence[Array]
    truth: Array
    weights: Array | None = None  # One for each row of `truth`.

    @staticmethod
    def concatenate(batches: "Sequence[LabelledBatch]") -> "LabelledBatch":
        """Join batches. Where folds differ in their number of members, those are repeated."""
        given, truth, weights = zip(*batches, strict=True)
        count = math.lcm(*map(len, given))  # Equal repeats leave each mean as it is.
        members = (list(each) * (count // len(each)) for each in given)
        return LabelledBatch(
            [np.concatenate(parts) for parts in zip(*members, strict=True)],
            np.concatenate(truth),
            None if weights[0] is None else np.concatenate(weights),
        )


class FoldSample(NamedTuple):
    """A sample of one fold's validation rows, all of which have a target and a positive weight."""

    rows: Array  # Their positions in `FitData.inputs`.
    blocks: Array  # Rows of different blocks are independent of each other.
    out_of_fold: Callable[[], LabelledBatch]  # Predicted by the members that did not train on them.
    in_fold: Callable[[], LabelledBatch]  # Predicted by all the other members.


class FitData(NamedTuple):
    """All that one head's post-processors can be fitted to.

    A network runs only when one of these functions is called. It yields nothing where the
    training run has no such rows.
    """

    class_weights: Array | None = None  # Those that the loss gave each class.
    # Out-of-fold predictions, from the epochs that the validation scores use.
    validation: Callable[[], Sequence[LabelledBatch]] = tuple
    # Out-of-fold predictions from the weights that are saved, which may be of another epoch.
    validation_at_saved_epoch: Callable[[], Sequence[LabelledBatch]] = tuple
    # Every member's predictions for the validation rows, where there are several folds.
    validation_by_ensemble: Callable[[], Iterable[LabelledBatch]] = tuple
    # A sample of each fold, given about how many rows are wanted in all.
    fold_samples: Callable[[int], Sequence[FoldSample]] = lambda rows: ()
    inputs: Sequence[Stored] = ()  # Encoded, for all the rows.
    training: Callable[[], Iterable[LabelledBatch]] = tuple
    # After a refit: the validation rows of a split by time, which the net has now trained on.
    newest: Callable[[], Iterable[LabelledBatch]] = tuple


class PostProcessor:
    """One step after the network, such as calibration, a threshold or prediction intervals.

    Those that add to the predictions, as intervals do, leave `apply` as it is and have a method of
    their own for the head to call.
    """

    def fit(self, data: FitData, earlier: "Sequence[PostProcessor]") -> dict[str, Any]:
        """Return the entries to add to the head's `calibration`, given the fitted steps before.

        It is called once more after a refit, when it is already fitted and no row is left for
        validation. Entries that it does not return are kept.
        """
        return {}

    def average(self, members: Sequence[Array] | Array) -> Array:
        """Average the members' predictions. Only a head's first post-processor is asked to."""
        return np.asarray(
            members[0] if len(members) == 1 else np.add.reduce(members) / len(members)
        )

    def average_to_onnx(self, members: "Sequence[Value]") -> "Value":
        """Add the operations of `average` to an ONNX graph."""
        total, count = sum(members[1:], members[0]), len(members)
        return total if count == 1 else total / total.graph.op("CastLike", count, total)

    def apply(self, predictions: Array) -> Array:
        """Correct the averaged predictions, or return them unchanged while it is not fitted."""
        return predictions

    def to_onnx(self, predictions: "Value") -> "Value":
        """Add the operations of `apply` to an ONNX graph."""
        return predictions

    def describe(self) -> str | None:
        """Say in a sentence what it does to the predictions, if a summary should mention that."""
        return None


def combine(steps: Sequence[PostProcessor], members: Sequence[Array] | Array) -> Array:
    """Average the members' predictions, and apply the post-processors in order."""
    predictions = (steps[0] if steps else PostProcessor()).average(members)
    for step in steps:
        predictions = step.apply(predictions)
    return predictions


def combine_to_onnx(steps: Sequence[PostProcessor], members: "Sequence[Value]") -> "Value":
    """Add the operations of `combine` to an ONNX graph."""
    predictions = (steps[0] if steps else PostProcessor()).average_to_onnx(members)
    for step in steps:
        predictions = step.to_onnx(predictions)
    return predictions


def describe(steps: Sequence[PostProcessor]) -> list[str]:
    """Collect the sentences in which these post-processors describe themselves."""
    return [sentence for step in steps if (sentence := step.describe())]
