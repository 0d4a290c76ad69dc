"""The plan for running a model's members, which prediction, evaluation and the export all follow.

The backbone that all members share runs once. The rest of each member runs on its outputs, stacked
with others of the same network where that is small. The members of a fold are then blended into
their weighted mean. Averaging the folds is left to each head, which knows what its outputs mean.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from netcli.arrays import Packed, Values, concatenate, select, steps_of, with_steps
from netcli.engine.backbone import Backbone, common_backbone
from netcli.engine.inference import members_inference
from netcli.engine.network import Node
from netcli.errors import ExampleError
from netcli.model.members import Member, are_equal, by_network, with_networks

T = TypeVar("T")
Outputs = Sequence[Values]  # One for each head.
Mean = Callable[[Sequence[T], Sequence[float]], T]  # Takes some members' outputs, and weights.

_BACKBONE_VALUES_AT_ONCE = 2**23


def shared_backbone(
    members: Sequence[Member], *, frozen: bool = False, inputs_only: bool = False
) -> Backbone:
    """Find the first layers whose options and tensors are equal in all the members.

    A `frozen` backbone also gives the same features all through training, so they can be cached.
    """
    networks, (first, *others) = list(by_network(members)), members

    def is_shared(step: Node) -> bool:
        if frozen and not all(network.is_fixed(step) for network in networks):
            return False
        names = (slot.name for node in step.walk() for slot in first.network.slots_of(node))
        return all(
            are_equal(first.tensors[name], other.tensors[name])
            for name in names
            for other in others
        )

    return common_backbone(networks, is_shared, inputs_only=inputs_only)


def weighted_sum(values: Sequence[Any], weights: Sequence[float]) -> Any:
    """Sum arrays, or values of an ONNX graph, each times its weight."""
    first, *others = (value * weight for value, weight in zip(values, weights, strict=True))
    return sum(others, first)


def weighted_mean(members: Sequence[Outputs], weights: Sequence[float]) -> Outputs:
    """Average the members' outputs for each head, by weights that sum to 1."""
    return [
        with_steps(head[0], weighted_sum(list(map(steps_of, head)), weights))
        for head in zip(*members, strict=True)
    ]


def split_backbone(members: Sequence[Member]) -> tuple[Backbone, list[Member]]:
    """Return the members' shared backbone, and the members with only the layers after it."""
    network = members[0].network
    # Splitting a single member saves work only where its inputs share their layers.
    backbone = (
        shared_backbone(members)
        if len(members) > 1 or any(chain.owner for chain in network.inputs)
        else Backbone(network, [0] * len(network.inputs))
    )
    return backbone, with_networks(members, backbone.rest_of)


def blended(members: Sequence[Member], outputs: Sequence[T], mean: Mean[T]) -> list[T]:
    """Turn the outputs of each member into those of each fold, by their weighted `mean`."""
    folds: dict[int, list[tuple[T, float]]] = {}
    for member, output in zip(members, outputs, strict=True):
        folds.setdefault(member.fold, []).append((output, member.weight))
    return [
        mean(*zip(*fold, strict=True)) if len(fold) > 1 else fold[0][0] for fold in folds.values()
    ]


class PlanInference:
    """Runs the shared backbone once, and then each member. Several threads may call it at once."""

    def __init__(
        self,
        members: Sequence[Member],
        batch_size: int | None = None,
        mean: Mean[Outputs] = weighted_mean,
    ) -> None:
        self._backbone, self._members = split_backbone(members)
        self._features, self._mean = self._backbone.inference(members[0].tensors, batch_size), mean
        self._networks = {
            network: members_inference(network, [member.tensors for member in group], batch_size)
            for network, group in by_network(self._members).items()
        }
        self._weights = [group[0].weight for group in by_network(self._members).values()]

    def __call__(self, inputs: Sequence[Values]) -> list[Outputs]:
        """Return the outputs of each fold."""
        outputs = self.member_outputs(inputs)
        if len(self._weights) == 1 or any(isinstance(values, Packed) for values in outputs[0]):
            return blended(self._members, outputs, self._mean)
        # All the folds are blended in one call, as if they were more rows.
        count, folds = len(self._weights), len(outputs) // len(self._weights)
        heads = [np.array(head) for head in zip(*outputs, strict=True)]  # [members, rows, ...]
        as_rows = (y.reshape(count, folds * y.shape[1], *y.shape[2:]) for y in heads)
        means = self._mean(list(zip(*as_rows, strict=True)), self._weights)
        pairs = zip(map(steps_of, means), heads, strict=True)
        return list(zip(*(mean.reshape(folds, *y.shape[1:]) for mean, y in pairs), strict=True))

    def member_outputs(self, inputs: Sequence[Values]) -> list[Outputs]:
        """Return the outputs of each member, in batches that bound the backbone's features."""
        count, values = len(inputs[0]), self._backbone.value_count(inputs)
        if values <= _BACKBONE_VALUES_AT_ONCE:
            return self._run(inputs)
        size, batches = max(count * _BACKBONE_VALUES_AT_ONCE // values, 1), []
        for start in range(0, count, size):
            batch = [select(x, slice(start, start + size)) for x in inputs]
            try:
                batches.append(self._run(batch))
            except ExampleError as error:
                error.example += start
                raise
        members = zip(*batches, strict=True)
        return [[concatenate(head) for head in zip(*member, strict=True)] for member in members]

    def _run(self, inputs: Sequence[Values]) -> list[Outputs]:
        features = self._features(inputs)
        outputs = {network: iter(run(features)) for network, run in self._networks.items()}
        return [next(outputs[member.network]) for member in self._members]
