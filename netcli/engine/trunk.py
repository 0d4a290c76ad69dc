"""A net's trunk: the first layers, which give the same values in every member, and so run once."""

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
    """The part of a trunk that reads these inputs. With no net, one input passes as it is."""

    inputs: slice
    network: Network | None


class Trunk(NamedTuple):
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


def common_trunk(network: Network, members: Members) -> Trunk:
    """The layers that need to run only once for several members."""
    return trunk_of(network, lambda step: len(members) > 1 and is_alike(step, network, members))


def trunk_of(network: Network, belongs: Callable[[Node], bool]) -> Trunk:
    """Each input's first layers that belong or, if they all do, the main chain's too."""
    if all(belongs(step) for chain in network.inputs for step in chain.steps()):
        ahead, rest = network.cut(len(list(takewhile(belongs, network.main.steps()))))
        if ahead.slots:
            return Trunk([Stem(slice(0, len(network.inputs)), ahead)], rest)
    return trunk_of_inputs(network, [depth_of(chain, belongs) for chain in network.inputs])


def trunk_of_inputs(network: Network, depths: Sequence[int]) -> Trunk:
    entries, rest = network.cut_inputs(depths)
    stems = [Stem(slice(at, at + 1), entry) for at, entry in enumerate(entries)]
    return Trunk(stems, rest if any(depths) else network)


def depth_of(chain: Node, belongs: Callable[[Node], bool]) -> int:
    """How many first layers belong, or 0 if they have no tensors, and so little work to spare."""
    steps = list(takewhile(belongs, chain.steps()))
    return len(steps) * any(node.tensors() for step in steps for node in step.walk())


class TrunkInference:
    """Turns the inputs of a net into those of the rest of it."""

    def __init__(self, trunk: Trunk, tensors: Mapping[str, Array], batch_size: int | None = None):
        self._stems = [
            (span, network and Inference(network, tensors, batch_size=batch_size))
            for span, network in trunk.stems
        ]

    def __call__(self, inputs: Sequence[Values]) -> list[Values]:
        return [(net(inputs[span]) if net else inputs[span])[0] for span, net in self._stems]


class Ensemble:
    """Each member's outputs. Several threads may call it at once."""

    def __init__(self, network: Network, members: Members, batch_size: int | None = None) -> None:
        self._trunk = common_trunk(network, members)
        self._start = TrunkInference(self._trunk, members[0], batch_size)
        self._rest = members_inference(self._trunk.rest, members, batch_size)

    def __call__(self, inputs: Sequence[Values]) -> list[list[Values]]:
        if not self._trunk.networks:
            return self._rest(inputs)
        count, values = len(inputs[0]), self._trunk.value_count(inputs)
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
