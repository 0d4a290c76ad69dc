"""What training minimises: the sum of the heads' mean losses, each times its weight."""

from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array, Packed, Values, runs, select, steps_of
from netcli.engine.network import Network
from netcli.heads import Head
from netcli.kernels.buffers import Buffers
from netcli.training.examples import Rows, Targets


class Objective:
    def __init__(self, heads: Sequence[Head], rows: Rows) -> None:
        """Class weights follow the labels as they occur in `rows`."""
        self.heads = [
            head.weighed(own.values for own in rows.targets(at)) for at, head in enumerate(heads)
        ]
        self.width = sum(head.width for head in heads)

    def body(self, network: Network) -> Network:
        """The part of a net that the losses read."""
        return network.without_last([head.is_fused for head in self.heads])

    def divisors(self, targets: Sequence[Targets]) -> list[float]:
        """What each head's summed loss is divided by in a step.

        Row weights are left out, so that a batch with heavy rows counts for more.
        """
        pairs = zip(self.heads, targets, strict=True)
        return [head.weight(own.values) if len(own.values) else 0 for head, own in pairs]

    def measure(
        self,
        outputs: Sequence[Values],
        targets: Sequence[Targets],
        divisors: Sequence[float],
        buffers: Sequence[Buffers],
    ) -> tuple[list[float], list[Array]]:
        """Each head's summed loss, and the gradient of the objective by its outputs."""
        totals, gradients = [], []
        for at, head in enumerate(self.heads):
            own, scale = targets[at], head.loss_weight / divisors[at] if divisors[at] else 0.0
            if own.rows is None and own.weights is None:
                total, gradient = head.measure(outputs[at], own.values, scale, buffers[at], None)
            else:
                total, gradient = _measure_some(head, outputs[at], own, scale, buffers[at])
            totals.append(total)
            gradients.append(gradient)
        return totals, gradients

    def sums(self, outputs: Sequence[Values], targets: Sequence[Targets]) -> Array:
        """[2, heads]: the summed losses, and the summed weights to divide them by."""
        with np.errstate(all="ignore"):
            totals, _ = self.measure(outputs, targets, [0] * len(targets), self.buffers())
        weights = (own.step_weights for own in targets)
        shares = [1 if each is None or not len(each) else each.mean() for each in weights]
        return np.array([totals, np.multiply(self.divisors(targets), shares)])

    def value(self, sums: Array | Sequence[Sequence[float]]) -> float:
        """The objective, from the `sums` of some rows."""
        terms = zip(self.heads, *sums, strict=True)
        return float(sum(head.loss_weight * total / (weight or 1) for head, total, weight in terms))

    def buffers(self) -> list[Buffers]:
        return [Buffers(np.float32) for _ in self.heads]


def _measure_some(
    head: Head, outputs: Values, targets: Targets, scale: float, buffers: Buffers
) -> tuple[float, Array]:
    """As `Head.measure`, where examples have weights, or only some have targets."""
    if (present := targets.present) is None:
        return head.measure(outputs, targets.values, scale, buffers, targets.step_weights)
    total, gradient = 0.0, np.zeros_like(steps_of(outputs))
    if len(present):
        some = select(outputs, present)
        if isinstance(outputs, Packed) and isinstance(some, Packed):
            present = runs(outputs.offsets[present], some.offsets)
        measured = head.measure(some, targets.values, scale, buffers, targets.step_weights)
        total, gradient[present] = measured
    return total, gradient
