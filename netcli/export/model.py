"""Exporting a whole model: its encoders, its members by their plan, and its heads."""

import json
from typing import Any

import onnx

from netcli.errors import NetcliError, quoted
from netcli.evaluation.postprocessing import combine_to_onnx
from netcli.export.encoders import encoded
from netcli.export.layers import convert_network
from netcli.heads import Head
from netcli.model.model import Model
from netcli.model.plan import blended, split_backbone, weighted_sum
from netcli.model.signature import Signature
from netcli.onnx_graph import MAX_BYTES, Graph, GraphBatch, Port
from netcli.system.machine import format_bytes


def to_onnx(model: Model) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """Build the graph, and the description of its inputs and outputs that its metadata holds."""
    model.signature.require_labels()
    backbone, members = split_backbone(model.members)
    stored = {name: slot for stem in backbone.networks for name, slot in stem.slots.items()}
    slots = [*stored.values(), *(x for member in members for x in member.network.slots.values())]
    if (size := sum(x.size * (1 if x.tensor.serialized else 4) for x in slots)) > MAX_BYTES:
        raise NetcliError(
            f"the model's tensors take {format_bytes(size)}, but one ONNX file holds "
            f"{format_bytes(MAX_BYTES)}. Make the net or the ensemble smaller."
        )
    graph = Graph([_port_name(name, head) for head in model.heads for name in head.port_names()])
    inputs = model.signature.implementation("onnx_inputs", _row_inputs)(graph, model.signature)
    features = backbone.features(
        inputs, lambda stem, x: convert_network(stem, x, members[0].tensors)[0]
    )
    batches = [convert_network(member.network, features, member.tensors) for member in members]
    graph.scope = "decoder"
    for head, outputs in zip(model.heads, zip(*batches, strict=True), strict=True):
        finite = [batch.masked().finite("the output is not a finite number") for batch in outputs]
        linked = list(map(head.link_to_onnx, blended(members, finite, weighted_sum)))
        predictions = outputs[0]._replace(x=combine_to_onnx(head.postprocessors, linked))
        for port, value in head.fields_to_onnx(predictions, inputs):
            name = _port_name(port.name, head)
            if any(name == earlier.name for earlier in graph.outputs):
                message = f"two outputs would be named {quoted(name)}. Give an output another name."
                raise NetcliError(message)
            graph.output(port._replace(name=name), value)
    description = {"inputs": _described(graph.inputs), "outputs": _described(graph.outputs)}
    proto = graph.finished()
    onnx.helper.set_model_props(proto, {"netcli": json.dumps(description)})
    return proto, description


def _row_inputs(graph: Graph, signature: Signature) -> list[GraphBatch]:
    """Declare the graph's inputs for a table's columns, and encode them."""
    return [encoded(graph, feature) for feature in signature.features]


def _port_name(name: str, head: Head) -> str:
    """Name an output as CSV names its column, with the head's name after the first word."""
    first, *rest = name.split("_", 1)
    return name if head.name is None else "_".join([first, head.name, *rest])


def _described(ports: list[Port]) -> list[dict[str, Any]]:
    """Describe the graph's inputs or outputs as JSON data."""
    keys = ("name", "type", "shape", "meaning")
    return [{key: getattr(port, key) for key in keys} | port.facts for port in ports]
