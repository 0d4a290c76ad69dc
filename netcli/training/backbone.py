"""Computing the frozen start of a net once, and not in every epoch."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from netcli import progress
from netcli.arrays import LazyArray, Stored, Values, is_image, is_varying, value_count
from netcli.engine.backbone import Backbone
from netcli.engine.inference import Inference
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors
from netcli.model.members import with_networks
from netcli.model.model import Model
from netcli.model.plan import shared_backbone
from netcli.model.tensor_files import checksum
from netcli.system import machine
from netcli.system.spill import GrowingValues
from netcli.training.examples import Examples, Rows

if TYPE_CHECKING:
    from netcli.training.prepare import Prepared

_SHARE_OF_MEMORY = 4
_FEWEST_ROWS, _MOST_REPORTS = 64, 100  # Between reports of progress, and of them.


def past_frozen_backbone(prepared: "Prepared", known: dict[str, Values]) -> "Prepared":
    """As `past_backbone`, for the first layers that are frozen, and alike in every member."""
    return past_backbone(prepared, _frozen_backbone(prepared.network, prepared.model), known)


def _frozen_backbone(network: Network, model: Model) -> Backbone:
    return shared_backbone(with_networks(model.members, lambda _: network), frozen=True)


def image_embeddings(
    model: Model, network: Network, examples: Examples, known: dict[str, Values]
) -> dict[int, Values]:
    """Run each frozen pretrained backbone that turns an image into a vector, by input.

    The outputs are kept in `known`, so that training does not compute them again.
    """
    return {
        span.start: _outputs(stem, model, examples.inputs[span], known)
        for span, stem in _frozen_backbone(network, model).stems
        if stem and len(stem.main.output) == 1 and not is_varying(stem.main.output)
        if len(own := model.features[span]) == 1 and is_image(own[0].sizes)
        if (net := model.spec.inputs[span.start].pretrained_net) and net.frozen
    }


def past_backbone(prepared: "Prepared", backbone: Backbone, known: dict[str, Values]) -> "Prepared":
    """The same run on the backbone's outputs, where there is a backbone and they fit in memory.

    They are kept in `known`, by a checksum of what they come from, for another run on the net.
    """
    size = 4 * backbone.value_count(prepared.examples.inputs)
    overlaps = isinstance(first := prepared.examples.inputs[0], LazyArray) and first.overlaps
    if not backbone.networks or overlaps or size > machine.memory() // _SHARE_OF_MEMORY:
        return prepared

    known |= prepared.backbone_features

    def past(examples: Examples) -> Examples:
        stems = ((stem, examples.inputs[span]) for span, stem in backbone.stems)
        inputs = [_outputs(stem, prepared.model, x, known) if stem else x[0] for stem, x in stems]
        return examples._replace(inputs=inputs)

    examples, validation = past(prepared.examples), prepared.validation
    return prepared._replace(
        network=backbone.rest_of(prepared.network),
        examples=examples,
        validation=validation and past(validation),
    )


def _outputs(
    stem: Network, model: Model, inputs: Sequence[Stored], known: dict[str, Values]
) -> Values:
    tensors = {name: model.members[0].tensors[name] for name in stem.slots}
    layers = {"layers": [node.name for node in stem.nodes() if not node.children]}
    if (key := checksum(layers, Examples(inputs, []).arrays() | tensors)) not in known:
        known[key] = _run(stem, tensors, inputs)
    return known[key]


def _run(network: Network, tensors: Tensors, inputs: Sequence[Stored]) -> Values:
    inference, store, count, done = Inference(network, tensors), GrowingValues(), len(inputs[0]), 0
    parts = min(math.ceil(count / _FEWEST_ROWS), _MOST_REPORTS)
    for positions in np.array_split(np.arange(count), parts):
        for chunk in Rows(Examples(inputs, []), positions).chunks(value_count(network.main.output)):
            progress.observer().reading("Running the frozen layers", done / count)
            store.append(inference(chunk.inputs)[0])
            done += len(chunk.inputs[0])
    return store.finish()
