"""Computing the frozen start of a net once, and not in every epoch."""

import math
from collections.abc import Sequence

import numpy as np

from netcli import machine, progress
from netcli.arrays import Gathered, Values, value_count
from netcli.engine.inference import Inference
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors
from netcli.engine.trunk import Trunk, is_alike, trunk_of
from netcli.model.tensor_files import checksum
from netcli.spill import GrowingValues
from netcli.training.examples import Examples, Rows
from netcli.training.prepare import Prepared

_SHARE_OF_MEMORY = 4
_FEWEST_ROWS, _MOST_REPORTS = 64, 100  # Between reports of progress, and of them.


def past_frozen_trunk(prepared: Prepared, known: dict[str, Values]) -> Prepared:
    """As `past_trunk`, for the first layers that are frozen, and alike in every member."""
    network, members = prepared.network, prepared.model.members
    trunk = trunk_of(
        network, lambda step: network.is_fixed(step) and is_alike(step, network, members)
    )
    return past_trunk(prepared, trunk, known)


def past_trunk(prepared: Prepared, trunk: Trunk, known: dict[str, Values]) -> Prepared:
    """The same run on the trunk's outputs, where there is a trunk and they fit in memory.

    They are kept in `known`, by a checksum of what they come from, for another run on the net.
    """
    size = 4 * trunk.value_count(prepared.examples.inputs)
    overlaps = isinstance(first := prepared.examples.inputs[0], Gathered) and first.overlaps
    if not trunk.networks or overlaps or size > machine.memory() // _SHARE_OF_MEMORY:
        return prepared

    def outputs(stem: Network, inputs: Sequence[Values]) -> Values:
        tensors = {name: prepared.model.members[0][name] for name in stem.slots}
        if (key := checksum({}, Examples(inputs, []).arrays() | tensors)) not in known:
            known[key] = _run(stem, tensors, inputs)
        return known[key]

    def past(examples: Examples) -> Examples:
        stems = ((stem, examples.inputs[span]) for span, stem in trunk.stems)
        return examples._replace(inputs=[outputs(stem, x) if stem else x[0] for stem, x in stems])

    examples, validation = past(prepared.examples), prepared.validation
    return prepared._replace(
        network=trunk.rest, examples=examples, validation=validation and past(validation)
    )


def _run(network: Network, tensors: Tensors, inputs: Sequence[Values]) -> Values:
    inference, store, count, done = Inference(network, tensors), GrowingValues(), len(inputs[0]), 0
    parts = min(math.ceil(count / _FEWEST_ROWS), _MOST_REPORTS)
    for positions in np.array_split(np.arange(count), parts):
        for chunk in Rows(Examples(inputs, []), positions).chunks(value_count(network.main.output)):
            progress.observer().reading("Running the frozen layers", done / count)
            store.append(inference(chunk.inputs)[0])
            done += len(chunk.inputs[0])
    return store.finish()
