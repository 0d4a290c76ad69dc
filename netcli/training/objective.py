"""What training minimises: the sum of the heads' mean losses, each times its weight."""

from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array, Packed, Values, concat_ranges, select, steps_of, with_steps
from netcli.engine.network import Network
from netcli.heads import Head
from netcli.heads.base import log_odds
from netcli.kernels.buffers import Buffers
from netcli.model.members import Member, with_networks
from netcli.model.plan import Outputs, PlanInference, weighted_mean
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

    def inference(self, members: Sequence[Member]) -> PlanInference:
        """Gives what the losses read of each fold."""
        return PlanInference(with_networks(members, self.body), mean=self.mix)

    def mix(self, members: Sequence[Outputs], weights: Sequence[float]) -> Outputs:
        """As `weighted_mean`, for the outputs of a `body`."""
        return self.of_body(weighted_mean(list(map(self.of_whole_net, members)), weights))

    def of_whole_net(self, outputs: Outputs) -> Outputs:
        """The outputs of a `body`, after the last layers that it leaves out."""
        pairs = zip(self.heads, outputs, strict=True)
        return [with_steps(y, head.finished(y)) if head.is_fused else y for head, y in pairs]

    def of_body(self, outputs: Outputs) -> Outputs:
        """The reverse of `of_whole_net`."""
        pairs = zip(self.heads, outputs, strict=True)
        return [with_steps(y, _logits(head, steps_of(y))) for head, y in pairs]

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
        buffers: Sequence[Buffers],
        divisors: Sequence[float] = (),
    ) -> tuple[list[float], list[float], list[Array]]:
        """For each head: its summed loss, its divisor, and the objective's gradient by its outputs.

        The `divisors` are given where these targets are only a share of a batch.
        """
        totals, used, gradients = [], [], []
        for at, head in enumerate(self.heads):
            values, rows, weights = own = targets[at]
            divisor = divisors[at] if divisors else len(values) and head.weight(values)
            scale = head.loss_weight / divisor if divisor else 0.0
            if rows is None and weights is None:
                total, gradient = head.measure(outputs[at], values, scale, buffers[at], None)
            else:
                total, gradient = _measure_some(head, outputs[at], own, scale, buffers[at])
            totals.append(total)
            used.append(divisor)
            gradients.append(gradient)
        return totals, used, gradients

    def sums(self, outputs: Sequence[Values], targets: Sequence[Targets]) -> Array:
        """[2, heads]: the summed losses, and the summed weights to divide them by."""
        with np.errstate(all="ignore"):
            totals, divisors, _ = self.measure(outputs, targets, self.buffers())
        for at, (head, own) in enumerate(zip(self.heads, targets, strict=True)):
            if own.weights is not None and len(own.values):
                divisors[at] = head.weight(own.values, own.step_weights)
        return np.array([totals, divisors], float)

    def value(self, sums: Array | Sequence[Sequence[float]]) -> float:
        """The objective, from the `sums` of some rows."""
        terms = zip(self.heads, *sums, strict=True)
        return float(sum(head.loss_weight * total / (weight or 1) for head, total, weight in terms))

    def buffers(self) -> list[Buffers]:
        return [Buffers(np.float32) for _ in self.heads]


def _logits(head: Head, outputs: Array) -> Array:
    if not head.is_fused:
        return outputs
    if head.ending == "sigmoid":
        return log_odds(outputs).astype(np.float32)
    return np.asarray(np.log(np.maximum(outputs, np.finfo(np.float32).tiny)))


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
            present = concat_ranges(outputs.offsets[present], some.offsets)
        measured = head.measure(some, targets.values, scale, buffers, targets.step_weights)
        total, gradient[present] = measured
    return total, gradient
