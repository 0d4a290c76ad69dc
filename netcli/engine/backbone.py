"""The backbone of a net: its first layers, which are equal in every member, and so run once."""

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Values, concatenate, is_varying, select, steps_of, value_count
from netcli.engine.inference import Inference
from netcli.engine.network import Network, Node
from netcli.engine.stacking import Members, members_inference
from netcli.errors import ExampleError

_VALUES_AT_ONCE = 2**23


class Stem(NamedTuple):
    """The part of a backbone that reads these inputs. With no net, one input passes as it is."""

    inputs: slice
    network: Network | None


class Backbone(NamedTuple):
    """A stem for each input of the `rest` of the net."""

    stems: Sequence[Stem]
    rest: Network

    @property
    def networks(self) -> list[Network]:
        return [stem.network for stem in self.stems if stem.network]

    def value_count(self, inputs: Sequence[Values]) -> int:
        """How many values its layers give for these examples, if sequences keep their length."""
        return sum(
            value_count(sizes) * len(steps_of(first) if is_varying(sizes) else first)
            for span, network in self.stems
            if network
            for first, sizes in [(inputs[span.start], network.main.output)]
        )


def is_alike(root: Node, network: Network, members: Members) -> bool:
    """Whether every member has the same tensors in and under this layer."""
    first, *others = members
    names = (slot.name for node in root.walk() for slot in network.slots_of(node))
    return all(
        other[name] is first[name] or np.array_equal(other[name], first[name])
        for name in names
        for other in others
    )


def common_backbone(network: Network, members: Members) -> Backbone:
    """The layers that need to run only once for several members."""
    return backbone_of(network, lambda step: len(members) > 1 and is_alike(step, network, members))


def backbone_of(network: Network, belongs: Callable[[Node], bool]) -> Backbone:
    """Each input's first layers that belong or, if they all do, the main chain's too."""
    if all(belongs(step) for chain in network.inputs for step in chain.steps()):
        ahead, rest = network.cut(len(list(takewhile(belongs, network.main.steps()))))
        if ahead.slots:
            return Backbone([Stem(slice(0, len(network.inputs)), ahead)], rest)
    return backbone_of_inputs(network, [depth_of(chain, belongs) for chain in network.inputs])


def backbone_of_inputs(network: Network, depths: Sequence[int]) -> Backbone:
    entries, rest = network.cut_inputs(depths)
    stems = [Stem(slice(at, at + 1), entry) for at, entry in enumerate(entries)]
    return Backbone(stems, rest if any(depths) else network)


def depth_of(chain: Node, belongs: Callable[[Node], bool]) -> int:
    """How many first layers belong, or 0 if they have no tensors, and so little work to spare."""
    steps = list(takewhile(belongs, chain.steps()))
    return len(steps) * any(node.tensors() for step in steps for node in step.walk())


class BackboneInference:
    """Turns the inputs of a net into those of the rest of it."""

    def __init__(
        self, backbone: Backbone, tensors: Mapping[str, Array], batch_size: int | None = None
    ):
        self._stems = [
            (span, network and Inference(network, tensors, batch_size=batch_size))
            for span, network in backbone.stems
        ]

    def __call__(self, inputs: Sequence[Values]) -> list[Values]:
        return [(net(inputs[span]) if net else inputs[span])[0] for span, net in self._stems]


class Ensemble:
    """Each member's outputs. Several threads may call it at once."""

    def __init__(self, network: Network, members: Members, batch_size: int | None = None) -> None:
        self._backbone = common_backbone(network, members)
        self._start = BackboneInference(self._backbone, members[0], batch_size)
        self._rest = members_inference(self._backbone.rest, members, batch_size)

    def __call__(self, inputs: Sequence[Values]) -> list[list[Values]]:
        if not self._backbone.networks:
            return self._rest(inputs)
        count, values = len(inputs[0]), self._backbone.value_count(inputs)
        if values <= _VALUES_AT_ONCE:
            return self._run(inputs)
        size, parts = max(count * _VALUES_AT_ONCE // values, 1), []
        for start in range(0, count, size):
            try:
                parts.append(self._run([select(x, slice(start, start + size)) for x in inputs]))
            except ExampleError as error:
                error.example += start
                raise
        members = zip(*parts, strict=True)
        return [[concatenate(head) for head in zip(*own, strict=True)] for own in members]

    def _run(self, inputs: Sequence[Values]) -> list[list[Values]]:
        return self._rest(self._start(inputs))
