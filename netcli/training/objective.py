"""What training minimises: the sum of the heads' mean losses, each times its weight."""

from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array, Packed, Values, concat_ranges, select, steps_of, with_steps
from netcli.engine.network import Network
from netcli.heads import Head
from netcli.heads.criteria import Criterion
from netcli.kernels.buffers import Buffers
from netcli.model.members import Member, with_networks
from netcli.model.plan import Outputs, PlanInference, weighted_mean
from netcli.training.examples import Rows, Targets


class Objective:
    """The weighted sum of the heads' losses, computed from a net's outputs.

    A last softmax or sigmoid is fused into its loss, and that head's outputs are then logits.
    """

    def __init__(self, heads: Sequence[Head], rows: Rows) -> None:
        """Bind each head's criterion, with class weights from the labels in `rows`."""
        self.heads = heads
        self.criteria = [
            head.criterion.fit(chunk.values for chunk in rows.targets(index))
            for index, head in enumerate(heads)
        ]
        self.width = sum(head.width for head in heads)

    def without_fused(self, network: Network) -> Network:
        """Return the net without the last layers that are fused into its losses."""
        return network.without_last([criterion.is_fused for criterion in self.criteria])

    def inference(self, members: Sequence[Member]) -> PlanInference:
        """Make the function that computes the losses' inputs, for each fold of these members."""
        return PlanInference(with_networks(members, self.without_fused), mean=self.blend)

    def blend(self, members: Sequence[Outputs], weights: Sequence[float]) -> Outputs:
        """Take the weighted mean of members' outputs, as probabilities where they are logits."""
        return self.logits(weighted_mean(list(map(self.activate, members)), weights))

    def activate(self, outputs: Outputs) -> Outputs:
        """Apply the fused last layers to the outputs that are logits."""
        pairs = zip(self.criteria, outputs, strict=True)
        return [with_steps(y, c.activate(y)) if c.is_fused else y for c, y in pairs]

    def logits(self, outputs: Outputs) -> Outputs:
        """Undo `activate`."""
        pairs = zip(self.criteria, outputs, strict=True)
        return [with_steps(y, c.logits(steps_of(y))) if c.is_fused else y for c, y in pairs]

    def normalisers(self, targets: Sequence[Targets]) -> list[float]:
        """Return each head's loss normaliser for a training batch.

        Row weights are left out, so that a batch with heavy rows counts for more.
        """
        pairs = zip(self.criteria, targets, strict=True)
        return [c.normaliser(batch.values) if len(batch.values) else 0 for c, batch in pairs]

    def losses_and_gradients(
        self,
        outputs: Sequence[Values],
        targets: Sequence[Targets],
        buffers: Sequence[Buffers],
        normalisers: Sequence[float] = (),
    ) -> tuple[list[float], list[float], list[Array]]:
        """Return each head's summed loss, its normaliser, and the gradient by its outputs.

        The `normalisers` are given where these targets are only a share of a batch.
        """
        totals, used, gradients = [], [], []
        for index, criterion in enumerate(self.criteria):
            values = targets[index].values
            normaliser = (
                normalisers[index] if normalisers else len(values) and criterion.normaliser(values)
            )
            scale = self.heads[index].loss_weight / normaliser if normaliser else 0.0
            total, gradient = _loss_and_gradient(
                criterion, outputs[index], targets[index], scale, buffers[index]
            )
            totals.append(total)
            used.append(normaliser)
            gradients.append(gradient)
        return totals, used, gradients

    def sums(self, outputs: Sequence[Values], targets: Sequence[Targets]) -> Array:
        """Return [2, heads]: the summed losses, and their normalisers with row weights."""
        with np.errstate(all="ignore"):
            totals, normalisers, _ = self.losses_and_gradients(outputs, targets, self.buffers())
        for index, (criterion, batch) in enumerate(zip(self.criteria, targets, strict=True)):
            if batch.weights is not None and len(batch.values):
                normalisers[index] = criterion.normaliser(batch.values, batch.step_weights)
        return np.array([totals, normalisers], float)

    def value(self, sums: Array | Sequence[Sequence[float]]) -> float:
        """Compute the objective from the `sums` of some rows."""
        terms = zip(self.heads, *sums, strict=True)
        return float(sum(head.loss_weight * total / (weight or 1) for head, total, weight in terms))

    def buffers(self) -> list[Buffers]:
        """Allocate scratch space for each head's loss."""
        return [Buffers(np.float32) for _ in self.heads]


def _loss_and_gradient(
    criterion: Criterion, outputs: Values, targets: Targets, scale: float, buffers: Buffers
) -> tuple[float, Array]:
    """Compute one head's loss and gradient, which is 0 for the rows with no target."""
    if (present := targets.present) is None:
        return criterion.loss_and_gradient(
            outputs, targets.values, scale, buffers, targets.step_weights
        )
    total, gradient = 0.0, np.zeros_like(steps_of(outputs))
    if len(present):
        selected = select(outputs, present)
        if isinstance(outputs, Packed) and isinstance(selected, Packed):
            present = concat_ranges(outputs.offsets[present], selected.offsets)
        result = criterion.loss_and_gradient(
            selected, targets.values, scale, buffers, targets.step_weights
        )
        total, gradient[present] = result
    return total, gradient
