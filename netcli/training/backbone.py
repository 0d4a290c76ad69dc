"""Caching the features of a frozen backbone, so that it runs once and not in every epoch."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from netcli import progress
from netcli.arrays import (
    Array,
    LazyArray,
    Stored,
    Values,
    is_image,
    is_varying,
    select,
    value_count,
)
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

_SHARE_OF_MEMORY = 4  # The features may take a quarter of it.
_ROWS_BETWEEN_REPORTS, _MAX_REPORTS = 64, 100

# The features computed so far, by a checksum of the layers, tensors and inputs that gave them.
FeatureCache = dict[str, Values]


def is_worth_caching(backbone: Backbone, examples: Examples) -> bool:
    """Whether a backbone has layers, and its features for these examples would fit in memory."""
    overlaps = isinstance(first := examples.inputs[0], LazyArray) and first.overlaps
    size = 4 * backbone.value_count(examples.inputs)
    return bool(backbone.networks) and not overlaps and size <= machine.memory() // _SHARE_OF_MEMORY


def with_backbone_features(
    examples: Examples, backbone: Backbone, model: Model, cache: FeatureCache
) -> Examples:
    """Replace the examples' inputs with the features that the model's backbone gives for them."""
    inputs = backbone.distinct_features(examples.inputs, partial(_features, model, cache))
    return examples._replace(inputs=inputs)


def image_embeddings(
    model: Model, network: Network, examples: Examples, cache: FeatureCache
) -> dict[int, Values]:
    """Embed the images of each input that has a frozen pretrained backbone, by input index."""
    members = with_networks(model.networks[model.network], lambda _: network)
    backbone = shared_backbone(members, frozen=True)
    stems = {
        span.start: stem
        for span, stem in backbone.stems
        if stem and len(stem.main.output) == 1 and not is_varying(stem.main.output)
        if len(features := model.features[span]) == 1 and is_image(features[0].sizes)
        if (pretrained := model.spec.owners[span.start].pretrained_net) and pretrained.frozen
    }

    def run(stem: Network, inputs: Sequence[Stored], rows: Array | None) -> Values:
        if stem in stems.values():
            return _features(model, cache, stem, inputs, rows)
        return np.empty((len(inputs[0] if rows is None else rows), 0))  # Not wanted yet.

    embeddings = backbone.distinct_features(examples.inputs, run) if stems else []
    return {index: select(embeddings[index], slice(None)) for index in stems}


def _features(
    model: Model, cache: FeatureCache, stem: Network, inputs: Sequence[Stored], rows: Array | None
) -> Values:
    """Look up the outputs of one stem of a backbone, computing them the first time."""
    tensors = {name: model.members[0].tensors[name] for name in stem.slots}
    layers = {"layers": [node.name for node in stem.nodes() if not node.children]}
    rows = np.arange(len(inputs[0])) if rows is None else rows
    arrays = Examples(inputs, []).arrays() | tensors | {"rows": rows}
    if (key := checksum(layers, arrays)) not in cache:
        cache[key] = _run(stem, tensors, inputs, rows)
    return cache[key]


def _run(network: Network, tensors: Tensors, inputs: Sequence[Stored], rows: Array) -> Values:
    """Run a network on these examples, a batch at a time, and report the progress."""
    inference, store, count, done = Inference(network, tensors), GrowingValues(), len(rows), 0
    parts = min(math.ceil(count / _ROWS_BETWEEN_REPORTS), _MAX_REPORTS)
    for positions in np.array_split(rows, parts):
        for chunk in Rows(Examples(inputs, []), positions).chunks(value_count(network.main.output)):
            progress.observer().reading("Running the frozen layers", done / count)
            store.append(inference(chunk.inputs)[0])
            done += len(chunk.inputs[0])
    return store.finish()
