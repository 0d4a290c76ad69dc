"""Post-processors that correct predicted numbers: for the bias of a log scale, and to a minimum."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from netcli.arrays import Array
from netcli.evaluation.metrics import or_ones
from netcli.evaluation.postprocessing import FitData, PostProcessor, combine

if TYPE_CHECKING:
    from netcli.onnx_graph import Value


@dataclass(frozen=True, eq=False)
class BiasCorrection(PostProcessor):
    """Scales predictions made on a log scale so that they add up to the targets' total.

    The exponential of a mean of logarithms lies below the mean, the more so on new rows. Even a
    deviance needs correcting, since Adam damps the rare, large gradients of a heavy tail.
    """

    factors: Array | None  # In the shape of one output, once fitted.
    has_deviance_loss: bool
    has_mean_loss: bool  # A median or a quantile is not meant to add up.

    def fit(self, data: FitData, earlier: Sequence[PostProcessor]) -> dict[str, Any]:
        if not self.has_mean_loss:
            return {}
        if self.has_deviance_loss:
            batches = data.training()
        elif self.factors is None:
            batches = data.validation() or data.training()
        else:  # A drift that the factors made up for would count twice, now that the net has it.
            batches = data.newest()
        totals = []
        for members, truth, weights in batches:
            weights, predicted = or_ones(weights, truth), combine(earlier, members)
            totals.append([weights @ truth, weights @ predicted.reshape(truth.shape)])
        if not totals:
            return {}
        actual, predicted = np.sum(totals, axis=0)
        factors = np.divide(actual, predicted, np.ones(len(actual)), where=actual * predicted > 0)
        return {"factors": factors.tolist()}

    def apply(self, predictions: Array) -> Array:
        return predictions if self.factors is None else predictions * self.factors

    def to_onnx(self, predictions: "Value") -> "Value":
        return predictions if self.factors is None else predictions * self.factors


@dataclass(frozen=True, eq=False)
class Minimum(PostProcessor):
    """Clips predictions from below."""

    minimum: float

    def apply(self, predictions: Array) -> Array:
        return np.maximum(predictions, self.minimum)

    def to_onnx(self, predictions: "Value") -> "Value":
        return predictions.op("Max", np.float64(self.minimum))
