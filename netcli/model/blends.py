"""Members that have nets and weights of their own.

Members that held out the same rows form a blend, whose output is the weighted mean of theirs. To a
head, a blend is one member of an ensemble. In an ordinary ensemble every blend has just one net.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

from netcli.arrays import Values, steps_of, with_steps
from netcli.engine.backbone import (
    Backbone,
    BackboneInference,
    Ensemble,
    backbone_of_inputs,
    depth_of,
    is_alike,
)
from netcli.engine.network import Network, Node
from netcli.engine.parameters import Tensors
from netcli.options import plain


class WeightedNet(NamedTuple):
    """One member. The weights in a blend sum to 1."""

    network: Network
    tensors: Tensors
    weight: float = 1.0


Blend = Sequence[WeightedNet]
Outputs = Sequence[Values]  # One for each head.
# Gives a blend's outputs, from its members' and their weights.
Mix = Callable[[Sequence[Outputs], Sequence[float]], Outputs]


def unblended(network: Network, members: Sequence[Tensors]) -> list[Blend]:
    """An ordinary ensemble."""
    return [[WeightedNet(network, tensors)] for tensors in members]


def members_in(blends: Sequence[Blend]) -> list[WeightedNet]:
    return list(chain.from_iterable(blends))


def with_networks(blends: Sequence[Blend], change: Callable[[Network], Network]) -> list[Blend]:
    """Members that shared a net still do."""
    changed = cache(change)
    return [[each._replace(network=changed(each.network)) for each in blend] for blend in blends]


def by_network(members: Sequence[WeightedNet]) -> dict[Network, list[Tensors]]:
    groups: dict[Network, list[Tensors]] = {}
    for network, tensors, _ in members:
        groups.setdefault(network, []).append(tensors)
    return groups


def common_depths(members: Sequence[WeightedNet], *, fixed: bool = False) -> list[int]:
    """For each input, how many first layers are the same in every member, and `fixed` if asked."""
    networks, tensors = list(by_network(members)), [each.tensors for each in members]

    def is_common(steps: Sequence[Node]) -> bool:
        first, *others = steps
        return (
            all((x.name, plain(x.layer)) == (first.name, plain(first.layer)) for x in others)
            and (not fixed or all(map(Network.is_fixed, networks, steps)))
            and is_alike(first, networks[0], tensors)
        )

    def depth(chains: Sequence[Node]) -> int:
        rows = {own[0].name: own for own in zip(*map(Node.steps, chains), strict=False)}
        return depth_of(chains[0], lambda step: step.name in rows and is_common(rows[step.name]))

    return list(map(depth, zip(*(each.inputs for each in networks), strict=True)))


def split_backbone(blends: Sequence[Blend], depths: Sequence[int]) -> tuple[Backbone, list[Blend]]:
    """So many first layers of each input, and the members without them."""
    rest = with_networks(blends, lambda network: backbone_of_inputs(network, depths).rest)
    return backbone_of_inputs(blends[0][0].network, depths), rest


def backbone_of_nets(blends: Sequence[Blend]) -> tuple[Backbone, list[Blend]]:
    """Split off the first layers that several nets share. One net's are left to `Ensemble`."""
    members = members_in(blends)
    is_one_net = len(by_network(members)) == 1
    inputs = len(members[0].network.inputs)
    return split_backbone(blends, [0] * inputs if is_one_net else common_depths(members))


def weighted_sum(values: Sequence[Any], weights: Sequence[float]) -> Any:
    """Of arrays, or of values in an ONNX graph."""
    first, *others = (each * weight for each, weight in zip(values, weights, strict=True))
    return sum(others, first)


def mix_outputs(members: Sequence[Outputs], weights: Sequence[float]) -> Outputs:
    return [
        with_steps(head[0], weighted_sum(list(map(steps_of, head)), weights))
        for head in zip(*members, strict=True)
    ]


def mixed(
    blends: Sequence[Blend], members: Sequence[Any], mix: Callable[..., Any] = mix_outputs
) -> list[Any]:
    """Each blend's outputs, from those of `members_in(blends)`."""
    waiting: Iterator[Any] = iter(members)
    return [
        next(waiting)
        if len(blend) == 1
        else mix(list(islice(waiting, len(blend))), [each.weight for each in blend])
        for blend in blends
    ]


class Blender:
    """Runs the members, with one `Ensemble` for each net. Several threads may call it at once."""

    def __init__(
        self, blends: Sequence[Blend], batch_size: int | None = None, mix: Mix = mix_outputs
    ) -> None:
        backbone, self._blends = backbone_of_nets(blends)
        self._members, self._mix = members_in(self._blends), mix
        self._start = BackboneInference(backbone, self._members[0].tensors, batch_size)
        self._ensembles = {
            network: Ensemble(network, members, batch_size)
            for network, members in by_network(self._members).items()
        }

    def __call__(self, inputs: Sequence[Values]) -> list[Outputs]:
        """Each blend's outputs."""
        return mixed(self._blends, self.unmixed(inputs), self._mix)

    def unmixed(self, inputs: Sequence[Values]) -> list[Outputs]:
        """Each member's outputs."""
        inputs = self._start(inputs)
        outputs = {network: iter(run(inputs)) for network, run in self._ensembles.items()}
        return [next(outputs[each.network]) for each in self._members]
