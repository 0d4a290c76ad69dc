"""Splitting a network into its backbone (the first layers, which can run once) and the rest."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, TypeVar, cast

import numpy as np

from netcli.arrays import (
    Array,
    Packed,
    Stored,
    Values,
    concatenate,
    is_varying,
    select,
    value_count,
)
from netcli.engine.inference import Inference
from netcli.engine.network import Network, Node
from netcli.errors import ExampleError
from netcli.options import plain

T = TypeVar("T")
# Takes a stem, its inputs, and the positions of the examples to run, or None for all.
RunStem = Callable[[Network, Sequence[Stored], Array | None], Values]
_VALUES_HASHED_AT_ONCE = 2**20


class Backbone:
    """The first `depths[i]` layers of each input of a network.

    Given a `main_depth`, it is instead all the inputs' layers and that many of the main chain.
    Its `stems` each give one input of the remaining layers. A stem is a slice of the inputs, and
    the network that reads them, or None if a single input passes through unchanged.
    """

    def __init__(
        self, network: Network, depths: Sequence[int], main_depth: int | None = None
    ) -> None:
        self.depths, self._main_depth = depths, main_depth
        if main_depth is None:
            entries = enumerate(network.cut_inputs(depths)[0])
            self.stems = [(slice(index, index + 1), entry) for index, entry in entries]
        else:
            self.stems = [(slice(0, len(depths)), network.cut(main_depth)[0])]
        self.networks = [stem for _, stem in self.stems if stem]
        # The positions of the stems, grouped with those that have the same layers and tensors.
        twins: dict[object, list[int]] = {}
        for index, (_, stem) in enumerate(self.stems):
            chain = network.inputs[index]
            key = (chain.owner or chain.name, depths[index], *stem.slots) if stem else index
            twins.setdefault(key, []).append(index)
        self._twins = list(twins.values())

    def rest_of(self, network: Network) -> Network:
        """Return the layers after the backbone, of any network that starts with it."""
        if self._main_depth is not None:
            return network.cut(self._main_depth)[1]
        return network.cut_inputs(self.depths)[1] if self.networks else network

    def features(self, inputs: Sequence[T], run: Callable[[Network, Sequence[T]], T]) -> list[T]:
        """Turn a network's inputs into those of its remaining layers, with `run` for each stem."""
        return [run(stem, inputs[span]) if stem else inputs[span][0] for span, stem in self.stems]

    def distinct_features(self, inputs: Sequence[Stored], run: RunStem) -> list[Stored]:
        """Compute `features`, just once for equal examples of inputs that share their layers."""
        features: dict[int, Stored] = {}
        for twins in self._twins:
            span, stem = self.stems[twins[0]]
            if stem is None:
                features[twins[0]] = inputs[span][0]
            elif len(twins) > 1 and len(inputs[0]):
                outputs = _run_distinct(stem, [inputs[index] for index in twins], run)
                features.update(zip(twins, outputs, strict=True))
            else:
                for index in twins:
                    features[index] = run(stem, inputs[self.stems[index][0]], None)
        return [features[index] for index in range(len(self.stems))]

    def inference(
        self, tensors: Mapping[str, Array], batch_size: int | None = None
    ) -> Callable[[Sequence[Values]], list[Values]]:
        """Make a function that computes the backbone's `features` with these tensors."""
        nets = {stem: Inference(stem, tensors, batch_size=batch_size) for stem in self.networks}

        def run(stem: Network, inputs: Sequence[Any], rows: Array | None) -> Values:
            if rows is None:
                return nets[stem](inputs)[0]
            try:
                return nets[stem]([select(values, rows) for values in inputs])[0]
            except ExampleError as error:
                error.example = int(rows[error.example])
                raise

        return lambda inputs: cast(list[Values], self.distinct_features(inputs, run))

    def value_count(self, inputs: Sequence[Stored]) -> int:
        """Count the values that it gives for these examples, if sequences keep their length."""
        return sum(
            value_count(sizes)
            * len(first.steps if isinstance(first, Packed) and is_varying(sizes) else first)
            for span, network in self.stems
            if network
            for first, sizes in [(inputs[span.start], network.main.output)]
        )


def _run_distinct(stem: Network, inputs: Sequence[Stored], run: RunStem) -> list[Values]:
    """Return a stem's outputs for each of several inputs, running each distinct example once."""
    seen: dict[bytes, int] = {}  # Each distinct example's position among those computed.
    parts, positions, width = [], [], value_count(stem.inputs[0].input)
    for values in inputs:
        known = len(seen)
        positions.append(np.array([seen.setdefault(x, len(seen)) for x in _digests(values, width)]))
        distinct, firsts = np.unique(positions[-1], return_index=True)
        if len(new := firsts[distinct >= known]):
            parts.append(run(stem, [values], new))
    computed = concatenate(parts)
    return [select(computed, rows) for rows in positions]


def _digests(values: Stored, width: int) -> Iterator[bytes]:
    """Yield a digest of each example, which has `width` values or steps of that many."""
    size = max(_VALUES_HASHED_AT_ONCE // width, 1)
    for start in range(0, len(values), size):
        batch = select(values, slice(start, start + size))
        for example in batch.unpacked() if isinstance(batch, Packed) else batch:
            yield hashlib.sha256(example.tobytes()).digest()


def common_backbone(
    networks: Sequence[Network], belongs: Callable[[Node], bool], *, inputs_only: bool = False
) -> Backbone:
    """Find the first layers that all the networks have in common, and that pass `belongs`.

    If those are all the inputs' layers, it goes on into the main chain, unless `inputs_only`, or
    unless inputs share their layers, which then run once for each distinct example.
    """

    def is_common(steps: Sequence[Node]) -> bool:
        step, *others = steps
        are_same = all((x.name, plain(x.layer)) == (step.name, plain(step.layer)) for x in others)
        return are_same and belongs(step)

    def common_steps(chains: Sequence[Node]) -> list[Node]:
        aligned = zip(*map(Node.steps, chains), strict=False)
        return [steps[0] for steps in takewhile(is_common, aligned)]

    first = networks[0]
    common = list(map(common_steps, zip(*(network.inputs for network in networks), strict=True)))
    depths = list(map(len, common))
    inputs_only |= any(chain.owner for chain in first.inputs)
    if not inputs_only and all(
        (network.join, network.read) == (first.join, first.read)
        and [len(chain.steps()) for chain in network.inputs] == depths
        for network in networks
    ):
        backbone = Backbone(first, depths, len(common_steps([net.main for net in networks])))
        if backbone.networks[0].slots:
            return backbone
    # Layers without tensors do too little work to be worth splitting off.
    have_tensors = (any(node.tensors() for x in steps for node in x.walk()) for steps in common)
    return Backbone(first, [depth * keep for depth, keep in zip(depths, have_tensors, strict=True)])
