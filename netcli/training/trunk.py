"""Computing the frozen start of a net once, and not in every epoch."""

import numpy as np

from netcli import machine
from netcli.arrays import is_varying, steps_of, value_count
from netcli.engine.inference import Inference
from netcli.engine.network import Network, Node
from netcli.progress import Observer
from netcli.spill import GrowingValues
from netcli.training.examples import Examples, Rows
from netcli.training.loop import Job

_SHARE_OF_MEMORY = 4


def past_frozen_trunk(job: Job, observer: Observer) -> Job:
    """The same job on the trunk's outputs, where there is a trunk and they fit in memory."""
    network = job.network
    if not all(_is_fixed(chain, network) for chain in network.inputs):
        return job
    steps = network.main.steps()
    length = next(at for at, step in enumerate(steps) if not _is_fixed(step, network))
    trunk, head = network.cut(length)
    first, *others = job.members
    is_shared = all(np.array_equal(first[n], other[n]) for other in others for n in trunk.slots)
    if not trunk.slots or not is_shared or _size(trunk, job) > machine.memory() // _SHARE_OF_MEMORY:
        return job
    inference = Inference(trunk, first)

    def features(examples: Examples) -> Examples:
        store, count, done = GrowingValues(), len(examples.targets), 0
        for chunk in Rows(examples, np.arange(count)).chunks(value_count(trunk.main.output)):
            observer.reading("Running the frozen layers", done / count)
            store.append(inference(chunk.inputs)[0])
            done += len(chunk.targets)
        return Examples([store.finish()], examples.targets)

    validation = job.validation and features(job.validation)
    return job._replace(network=head, examples=features(job.examples), validation=validation)


def _is_fixed(root: Node, network: Network) -> bool:
    return not any(
        node.layer.is_random or any(slot.is_trained for slot in network.slots_of(node))
        for node in root.walk()
    )


def _size(trunk: Network, job: Job) -> int:
    """The bytes of the trunk's outputs. A sequence is taken to keep its length."""
    sizes, inputs = trunk.main.output, job.examples.inputs[0]
    return 4 * value_count(sizes) * len(steps_of(inputs) if is_varying(sizes) else inputs)
