"""A model's embedding of a row, and the record of which model gave the embeddings in a file."""

import json
from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array, Packed, Values, is_varying, value_count
from netcli.data.source import Source
from netcli.engine.network import Network
from netcli.errors import NetcliError
from netcli.heads.base import Head
from netcli.kernels.neighbors import normalized
from netcli.kernels.sequences import VaryingAxis
from netcli.model.file import KEY, document_of
from netcli.model.model import Model
from netcli.model.predict import Predictor
from netcli.model.tensor_files import checksum
from netcli.notices import notify


def provenance(model: Model, layer: str | None) -> dict[str, str]:
    """Make the metadata that tells which model, and which of its layers, gave a file's outputs."""
    return {KEY: json.dumps({"model": checksum(document_of(model), model.tensors), "layer": layer})}


def recorded_layer(source: Source, model: Model) -> list[str | None]:
    """List the layer that a file's embeddings are of, if it tells, and refuse another model's."""
    try:
        record = json.loads(source.metadata[KEY.encode()])
        layer = None if record["layer"] is None else str(record["layer"])
    except (LookupError, TypeError, ValueError):
        notify(f"{source.name} does not record its model. Its embeddings are taken as this one's.")
        return []
    if record != json.loads(provenance(model, layer)[KEY]):
        raise NetcliError(
            "these embeddings are from another model, or from this one before it changed. Write "
            "them again with netcli run, or give the model that wrote them.",
            source.name,
        )
    return [layer]


def embedder(model: Model, layer: str | None, *, is_output: bool = False) -> Predictor:
    """Make the predictor of a layer's activations, of the output, or of the default embedding."""
    (first, *others), member = model.heads, model.members[0]
    predicts = model.training or others or first.decoder or first.targets or first.reconstructs
    if layer is not None:
        predictor = model.new_predictor(layer)
    elif is_output or not (predicts or first.width == 1):
        predictor = model.predictor
    else:  # The members' hidden units are unrelated, so they cannot be averaged.
        hidden = member.network.cut(embedding_depth(member.network, model.heads))[0]
        predictor = Predictor(model.signature, [member._replace(network=hidden)])
        predictor.heads = [Head(sizes=hidden.main.output)]
    if predictor.heads[0].width < 2:
        raise NetcliError(
            "this embedding is a single number, whose cosines are all 1 or -1. Name a wider layer "
            "with --layer; netcli info lists them."
        )
    return predictor


def embedding_depth(network: Network, heads: Sequence[Head]) -> int:
    """Count the main layers up to an autoencoder's bottleneck, or to the last hidden layer."""
    steps = network.main.steps()
    last = network.last_weights()[0]
    depth = max(
        (
            at
            for at, step in enumerate(steps)
            if any(slot is last for node in step.walk() for slot in network.slots_of(node))
        ),
        default=len(steps) - bool(steps and steps[-1].layer.type in ("softmax", "sigmoid")),
    )
    if depth and all(head.reconstructs for head in heads):
        widths = [(is_varying(x.output), value_count(x.output)) for x in steps[:depth]]
        return depth - widths[::-1].index(min(widths))  # After the bottleneck's activation.
    return depth


def unit_vectors(values: Values) -> Array:
    """Flatten each example, or average a sequence's steps, and scale that to length 1."""
    if isinstance(values, Packed):  # The sum has the direction of the mean.
        values = VaryingAxis(values.offsets).reduce(np.add, values.steps)
    return normalized(values.reshape(len(values), -1))
