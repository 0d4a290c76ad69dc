"""Computing the frozen start of a net once, and not in every epoch."""

import numpy as np

from netcli import machine, progress
from netcli.arrays import is_varying, steps_of, value_count
from netcli.engine.inference import Inference
from netcli.engine.network import Network, Node
from netcli.spill import GrowingValues
from netcli.training.examples import Examples
from netcli.training.prepare import Prepared

_SHARE_OF_MEMORY = 4


def past_frozen_trunk(prepared: Prepared) -> Prepared:
    """The same run on the trunk's outputs, where there is a trunk and they fit in memory."""
    network = prepared.network
    if not all(_is_fixed(chain, network) for chain in network.inputs):
        return prepared
    steps = network.main.steps()
    length = next((at for at, step in enumerate(steps) if not _is_fixed(step, network)), len(steps))
    trunk, head = network.cut(length)
    first, *others = prepared.model.members
    is_shared = all(np.array_equal(first[n], other[n]) for other in others for n in trunk.slots)
    if (
        not trunk.slots
        or not is_shared
        or _size(trunk, prepared) > machine.memory() // _SHARE_OF_MEMORY
    ):
        return prepared
    inference = Inference(trunk, first)

    def features(examples: Examples) -> Examples:
        store, count, done = GrowingValues(), len(examples.inputs[0]), 0
        for chunk in examples.every_row().chunks(value_count(trunk.main.output)):
            progress.observer().reading("Running the frozen layers", done / count)
            store.append(inference(chunk.inputs)[0])
            done += len(chunk.inputs[0])
        return Examples([store.finish()], examples.targets)

    validation = prepared.validation and features(prepared.validation)
    return prepared._replace(
        network=head, examples=features(prepared.examples), validation=validation
    )


def _is_fixed(root: Node, network: Network) -> bool:
    return not any(
        node.layer.is_random or any(slot.is_trained for slot in network.slots_of(node))
        for node in root.walk()
    )


def _size(trunk: Network, prepared: Prepared) -> int:
    """The bytes of the trunk's outputs. A sequence is taken to keep its length."""
    sizes, inputs = trunk.main.output, prepared.examples.inputs[0]
    return 4 * value_count(sizes) * len(steps_of(inputs) if is_varying(sizes) else inputs)
