"""The interface of post-processors, which turn an ensemble's outputs into its final predictions.

A head lists its post-processors in order. Each is built from the head's `calibration`, the plain
data that a model file keeps, and its `fit` returns the entries that it needs there.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, cast

import numpy as np

from netcli.arrays import Array, Stored

if TYPE_CHECKING:
    from netcli.onnx_graph import GraphBatch, Value

Tensor = TypeVar("Tensor")  # A NumPy array, or a value in an ONNX graph.


class Predictions(NamedTuple, Generic[Tensor]):
    """One head's predictions for a batch, on their way through its post-processors."""

    values: Tensor  # The ensemble's probabilities or numbers.
    members: Sequence[Tensor] = ()  # Each member's own, while `values` are being corrected.
    inputs: Sequence[Any] = ()  # The encoded inputs, once `values` are final.
    labels: Tensor | None = None  # Class indices, where a threshold chose them.
    bounds: tuple[Tensor, Tensor] | None = None  # The lower and upper ends of an interval.


class LabelledBatch(NamedTuple):
    """Each member's predictions for some rows, before any post-processing, and the true values."""

    members: Sequence[Array]
    truth: Array
    weights: Array | None = None  # One for each row of `truth`.

    @staticmethod
    def concatenate(batches: "Sequence[LabelledBatch]") -> "LabelledBatch":
        """Join batches that have the same number of members."""
        members, truth, weights = zip(*batches, strict=True)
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
    """One step after the network, such as calibration, a threshold or prediction intervals."""

    # The field of `Predictions` that it sets. Those that set `values` run first, for every use.
    sets: ClassVar[Literal["values", "labels", "bounds"]] = "values"
    # Whether it comes first and computes `values` from `members` itself, in place of their mean.
    averages: ClassVar[bool] = False

    def fit(self, data: FitData, earlier: "Sequence[PostProcessor]") -> dict[str, Any]:
        """Return the entries to add to the head's `calibration`, given the fitted steps before.

        It is called once more after a refit, when it is already fitted and no row is left for
        validation. Entries that it does not return are kept.
        """
        return {}

    def apply(self, predictions: Predictions[Array]) -> Predictions[Array]:
        """Return the predictions after this step, or unchanged while it is not fitted."""
        raise NotImplementedError

    def to_onnx(self, predictions: "Predictions[Value]") -> "Predictions[Value]":
        """Add the operations of `apply` to an ONNX graph."""
        raise NotImplementedError

    def describe(self) -> str | None:
        """Say in a sentence what it does to the predictions, if a summary should mention that."""
        return None


def average(members: Sequence[Array] | Array) -> Array:
    """Average the members' predictions."""
    return np.asarray(members[0] if len(members) == 1 else np.add.reduce(members) / len(members))


def average_to_onnx(members: "Sequence[Value]") -> "Value":
    """Add the operations of `average` to an ONNX graph."""
    total = sum(members[1:], members[0])
    return total if len(members) == 1 else total / total.graph.op("CastLike", len(members), total)


def combine(steps: Sequence[PostProcessor], members: Sequence[Array] | Array) -> Array:
    """Average the members' predictions, and apply the post-processors that correct the values."""
    values = members[0] if steps and steps[0].averages else average(members)
    predictions = Predictions(values, cast("Sequence[Array]", members))
    for step in steps:
        if step.sets == "values":
            predictions = step.apply(predictions)
    return predictions.values


def combine_to_onnx(steps: Sequence[PostProcessor], members: "Sequence[Value]") -> "Value":
    """Add the operations of `combine` to an ONNX graph."""
    values = members[0] if steps and steps[0].averages else average_to_onnx(members)
    predictions = Predictions(values, members)
    for step in steps:
        if step.sets == "values":
            predictions = step.to_onnx(predictions)
    return predictions.values


def annotate(
    steps: Sequence[PostProcessor], values: Array, inputs: Sequence[Any] = ()
) -> Predictions[Array]:
    """Apply the post-processors that add labels or intervals to the result of `combine`."""
    predictions = Predictions(values, (), inputs)
    for step in steps:
        if step.sets != "values":
            predictions = step.apply(predictions)
    return predictions


def annotate_to_onnx(
    steps: Sequence[PostProcessor], values: "Value", inputs: "Sequence[GraphBatch]" = ()
) -> "Predictions[Value]":
    """Add the operations of `annotate` to an ONNX graph."""
    predictions = Predictions(values, (), inputs)
    for step in steps:
        if step.sets != "values":
            predictions = step.to_onnx(predictions)
    return predictions


def describe(steps: Sequence[PostProcessor]) -> list[str]:
    """Collect the sentences in which these post-processors describe themselves."""
    return [sentence for step in steps if (sentence := step.describe())]
