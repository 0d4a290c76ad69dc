"""A model's loss, fitted to its last layer and to the form of its targets."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array, Packed, Values, steps_of, value_count
from netcli.engine.network import Network
from netcli.errors import NetcliError
from netcli.features.base import Cells
from netcli.features.decoders import ClassDecoder, NumberDecoder
from netcli.features.plain import refuse_first
from netcli.kernels.buffers import Buffers
from netcli.kernels.frame import NO_OFFSETS
from netcli.kernels.sequences import FixedAxis, VaryingAxis, axis_of
from netcli.layers.softmax import Softmax
from netcli.model.model import Model
from netcli.optimization.losses import (
    BinaryCrossEntropy,
    ClassLoss,
    CrossEntropy,
    Loss,
    MeanSquaredError,
)
from netcli.training.examples import Rows


def default_loss(model: Model) -> Loss:
    last, is_class = model.last_layer, isinstance(model.decoder, ClassDecoder)
    if last == "sigmoid" or (is_class and math.prod(model.network.main.output) == 1):
        return BinaryCrossEntropy()
    return CrossEntropy() if last == "softmax" or is_class else MeanSquaredError()


class Objective:
    def __init__(self, model: Model) -> None:
        self.loss = copy.copy(model.spec.training.loss or default_loss(model))
        decoder, self._sizes = model.decoder, model.network.main.output
        self.outputs = value_count(self._sizes)
        self.labels: Sequence[str] = (
            decoder.labels or () if isinstance(decoder, ClassDecoder) else ()
        )
        self._is_fused = self.loss.includes is not None and self.loss.includes == model.last_layer
        last = model.network.main.steps()[-1].layer if self._is_fused else None
        self._softmax_axis = last.axis if isinstance(last, Softmax) else -1
        is_cross_entropy = isinstance(self.loss, CrossEntropy)
        # Cross-entropy takes a label's position as it is. Any other loss needs it spelled out.
        self._spells_out_labels = bool(self.labels) and not is_cross_entropy
        self._takes_distributions = is_cross_entropy and not self.labels
        if self.loss.includes and isinstance(decoder, NumberDecoder):
            raise self._refusal("does not suit a number decoder. Use mse, mae or huber.")
        if is_cross_entropy and self.outputs == 1:
            raise self._refusal("needs an output for each label. Use binary_cross_entropy.")

    def _refusal(self, reason: str) -> NetcliError:
        return NetcliError(f"the loss {self.loss.type} {reason}", self.loss.place())

    def cut(self, network: Network) -> tuple[Network, Network]:
        """The part of a net that the loss reads, and any last layer that it stands in for."""
        return network.cut(len(network.main.steps()) - self._is_fused)

    def weigh(self, rows: Rows) -> None:
        """Settle the class weights, for the labels as they occur in `rows`."""
        if not isinstance(self.loss, ClassLoss) or self.loss.class_weights is None:
            return
        if not self.labels or (self._spells_out_labels and self.outputs > 1):
            raise self._refusal("takes class_weights only where each row has one label.")
        counts = (
            np.bincount(steps_of(each), minlength=len(self.labels)) for each in rows.targets()
        )
        self.loss.weigh(self.labels, np.sum(list(counts), axis=0))

    def check(self, cells: Cells, targets: Values) -> None:
        """Refuse targets that the loss would make nonsense of."""
        if self.labels or not self.loss.includes:
            return
        steps = steps_of(targets)
        message = f"gives the target {{}}, but {self.loss.type} needs 0..1. Set training.loss: mse."
        refuse_first(cells, targets, (steps < 0) | (steps > 1), message)
        if self._takes_distributions:
            axis = self._axis(targets)
            wrong = axis.spread(np.abs(axis.reduce(np.add, steps) - 1) > 0.01)
            message = (
                "does not sum to 1, as a target of softmax must. "
                "For several labels in a row, end the net with sigmoid."
            )
            refuse_first(cells, targets, np.broadcast_to(wrong, steps.shape), message)

    def _axis(self, values: Values) -> FixedAxis | VaryingAxis:
        offsets = values.offsets if isinstance(values, Packed) else NO_OFFSETS
        return axis_of(self._softmax_axis, self._sizes, offsets)

    def weight(self, targets: Values) -> float:
        """What the summed loss of these targets is divided by."""
        if self._takes_distributions:
            return self._axis(targets).reduce(np.add, steps_of(targets)).size
        return self.loss.weight(self._wanted(targets))

    def _wanted(self, targets: Values) -> Array:
        steps = steps_of(targets)
        if not self._spells_out_labels:
            return steps
        if self.outputs == 1:
            return steps.astype(np.float32).reshape(-1, *self._sizes)
        one_hot: Array = steps[:, None] == np.arange(len(self.labels))
        return one_hot.astype(np.float32)

    def measure(
        self, outputs: Values, targets: Values, scale: float, buffers: Buffers
    ) -> tuple[float, Array]:
        """The summed loss, and `scale` times its gradient."""
        if isinstance(outputs, Packed):
            assert isinstance(targets, Packed)
            if not np.array_equal(outputs.offsets, targets.offsets):
                raise NetcliError(
                    "each target sequence must be as long as the net's output for it."
                )
        values, wanted = steps_of(outputs), self._wanted(targets)
        if not self.labels:
            wanted = wanted.astype(values.dtype, copy=False).reshape(values.shape)
        if self._takes_distributions:
            assert isinstance(self.loss, CrossEntropy)
            return self.loss.against(values, wanted, scale, self._axis(outputs))
        return self.loss.measure(values, wanted, scale, buffers)
