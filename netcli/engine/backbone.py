"""Splitting a network into its backbone (the first layers, which can run once) and the rest."""

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from netcli.arrays import Array, Packed, Stored, Values, is_varying, value_count
from netcli.engine.inference import Inference
from netcli.engine.network import Network, Node
from netcli.options import plain


class Stem(NamedTuple):
    """The part of a backbone that reads these inputs. Without a network, one input passes on."""

    inputs: slice
    network: Network | None


class Backbone:
    """The first `depths[i]` layers of each input of a network.

    Given a `main_depth`, it is instead all the inputs' layers and that many of the main chain.
    """

    def __init__(
        self, network: Network, depths: Sequence[int], main_depth: int | None = None
    ) -> None:
        self.depths, self._main_depth = depths, main_depth
        if main_depth is None:
            entries = enumerate(network.cut_inputs(depths)[0])
            self.stems = [Stem(slice(index, index + 1), entry) for index, entry in entries]
        else:
            self.stems = [Stem(slice(0, len(depths)), network.cut(main_depth)[0])]
        self.networks = [stem.network for stem in self.stems if stem.network]

    def rest_of(self, network: Network) -> Network:
        """Return the layers after the backbone, of any network that starts with it."""
        if self._main_depth is not None:
            return network.cut(self._main_depth)[1]
        return network.cut_inputs(self.depths)[1] if self.networks else network

    def value_count(self, inputs: Sequence[Stored]) -> int:
        """Count the values that it gives for these examples, if sequences keep their length."""
        return sum(
            value_count(sizes)
            * len(first.steps if isinstance(first, Packed) and is_varying(sizes) else first)
            for span, network in self.stems
            if network
            for first, sizes in [(inputs[span.start], network.main.output)]
        )


def common_backbone(
    networks: Sequence[Network], belongs: Callable[[Node], bool], *, inputs_only: bool = False
) -> Backbone:
    """Find the first layers that all the networks have in common, and that pass `belongs`.

    If those are all the inputs' layers, it goes on into the main chain, unless `inputs_only`.
    """

    def common_steps(chains: Sequence[Node]) -> list[Node]:
        def is_common(steps: Sequence[Node]) -> bool:
            first, *others = steps
            return all(_is_same_layer(first, other) for other in others) and belongs(first)

        aligned = zip(*map(Node.steps, chains), strict=False)
        return [steps[0] for steps in takewhile(is_common, aligned)]

    first = networks[0]
    common = list(map(common_steps, zip(*(network.inputs for network in networks), strict=True)))
    depths = list(map(len, common))
    if not inputs_only and all(
        network.join == first.join and [len(chain.steps()) for chain in network.inputs] == depths
        for network in networks
    ):
        backbone = Backbone(first, depths, len(common_steps([net.main for net in networks])))
        if backbone.networks[0].slots:
            return backbone
    # Layers without tensors do too little work to be worth splitting off.
    return Backbone(first, [len(steps) if _have_tensors(steps) else 0 for steps in common])


def _is_same_layer(first: Node, other: Node) -> bool:
    return (first.name, plain(first.layer)) == (other.name, plain(other.layer))


def _have_tensors(steps: Sequence[Node]) -> bool:
    return any(node.tensors() for step in steps for node in step.walk())


class BackboneInference:
    """Runs a backbone, which turns a network's inputs into those of the rest of it."""

    def __init__(
        self, backbone: Backbone, tensors: Mapping[str, Array], batch_size: int | None = None
    ):
        self._stems = [
            (span, network and Inference(network, tensors, batch_size=batch_size))
            for span, network in backbone.stems
        ]

    def __call__(self, inputs: Sequence[Values]) -> list[Values]:
        return [(net(inputs[span]) if net else inputs[span])[0] for span, net in self._stems]
