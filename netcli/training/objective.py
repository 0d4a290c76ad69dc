"""What training minimises: the sum of the heads' mean losses, each times its weight."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from netcli.arrays import Array, Packed, Values, runs, select, steps_of
from netcli.engine.inference import Inference
from netcli.engine.network import Network
from netcli.heads import Head
from netcli.kernels.buffers import Buffers
from netcli.training.examples import Examples, Rows, Targets


class Objective:
    def __init__(self, heads: Sequence[Head], rows: Rows) -> None:
        """Class weights follow the labels as they occur in `rows`."""
        self.heads = [head.weighed(rows.targets(at)) for at, head in enumerate(heads)]
        self.width = sum(head.width for head in heads)

    def body(self, network: Network) -> Network:
        """The part of a net that the losses read."""
        return network.without_last([head.is_fused for head in self.heads])

    def weights(self, targets: Sequence[Targets]) -> list[float]:
        """What each head's summed loss is divided by."""
        pairs = zip(self.heads, targets, strict=True)
        return [head.weight(own.values) if len(own.values) else 0 for head, own in pairs]

    def measure(
        self,
        outputs: Sequence[Values],
        targets: Sequence[Targets],
        weights: Sequence[float],
        buffers: Sequence[Buffers],
    ) -> tuple[list[float], list[Array]]:
        """Each head's summed loss, and the gradient of the objective by its outputs."""
        totals, gradients = [], []
        for head, output, own, weight, room in zip(
            self.heads, outputs, targets, weights, buffers, strict=True
        ):
            scale = head.loss_weight / weight if weight else 0.0
            if (present := own.present) is None:
                total, gradient = head.measure(output, own.values, scale, room)
            else:
                total, gradient = _measure_some(head, output, own.values, present, scale, room)
            totals.append(total)
            gradients.append(gradient)
        return totals, gradients

    def passes(
        self, nets: Sequence[Inference], chunks: Iterable[Examples]
    ) -> Iterator[tuple[Examples, list[list[Values]], Array]]:
        """Each chunk, with the outputs of each of `nets`, and its part of `sums`."""
        buffers, no_gradient = self.buffers(), [0.0] * len(self.heads)
        for chunk in chunks:
            outputs = [net(chunk.inputs) for net in nets]
            with np.errstate(all="ignore"):
                totals = [self.measure(y, chunk.targets, no_gradient, buffers)[0] for y in outputs]
            yield chunk, outputs, np.array([np.mean(totals, axis=0), self.weights(chunk.targets)])

    def sums(self, nets: Sequence[Inference], chunks: Iterable[Examples]) -> Array:
        """[2, heads]: the summed losses, averaged over `nets`, and what to divide them by."""
        parts = (sums for _, _, sums in self.passes(nets, chunks))
        return sum(parts, np.zeros((2, len(self.heads))))

    def value(self, sums: Array | Sequence[Sequence[float]]) -> float:
        """The objective, from the `sums` of some rows."""
        terms = zip(self.heads, *sums, strict=True)
        return float(sum(head.loss_weight * total / (weight or 1) for head, total, weight in terms))

    def buffers(self) -> list[Buffers]:
        return [Buffers(np.float32) for _ in self.heads]


def _measure_some(
    head: Head, outputs: Values, targets: Values, present: Array, scale: float, buffers: Buffers
) -> tuple[float, Array]:
    """As `Head.measure`, where only the `present` examples have targets."""
    total, gradient = 0.0, np.zeros_like(steps_of(outputs))
    if len(present):
        some = select(outputs, present)
        if isinstance(outputs, Packed) and isinstance(some, Packed):
            present = runs(outputs.offsets[present], some.offsets)
        total, gradient[present] = head.measure(some, targets, scale, buffers)
    return total, gradient
