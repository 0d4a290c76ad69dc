"""A whole model: encoders, members, their mean, and the description that travels with it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from netcli.arrays import Array
from netcli.engine.backbone import Backbone
from netcli.errors import NetcliError, quoted
from netcli.export.encoders import encoded
from netcli.export.layers import convert_network
from netcli.heads import Head
from netcli.model.model import Model
from netcli.model.plan import Plan, weighted_sum
from netcli.model.signature import Signature
from netcli.onnx_graph import Flow, Graph, Port
from netcli.system.machine import format_bytes

# A protobuf message holds under 2 GiB. The rest is room for labels and vocabularies.
MOST_BYTES = 2 * 10**9


def to_onnx(model: Model) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The graph, and the description of its inputs and outputs that its metadata holds."""
    model.signature.require_labels()
    plan = Plan(model.members)
    copies = [*plan.backbone.networks, *(member.network for member in plan.members)]
    if (size := 4 * sum(slot.size for net in copies for slot in net.slots.values())) > MOST_BYTES:
        raise NetcliError(
            f"the model's tensors take {format_bytes(size)}, but one ONNX file holds "
            f"{format_bytes(MOST_BYTES)}. Make the net or the ensemble smaller."
        )
    graph = Graph([_port_name(name, head) for head in model.heads for name in head.port_names()])
    inputs = model.signature.implementation("onnx_inputs", _row_inputs)(graph, model.signature)
    features = _backbone_outputs(plan.backbone, inputs, plan.members[0].tensors)
    flows = [convert_network(member.network, features, member.tensors) for member in plan.members]
    graph.scope = "decoder"
    for head, outputs in zip(model.heads, zip(*flows, strict=True), strict=True):
        finite = [each.masked().finite("the output is not a finite number") for each in outputs]
        linked = list(map(head.export_link, plan.blended(finite, weighted_sum)))
        answers = outputs[0]._replace(x=head.export_answers(linked))
        for port, value in head.export_fields(answers, inputs):
            name = _port_name(port.name, head)
            if any(name == earlier.name for earlier in graph.outputs):
                message = f"two answers would be named {quoted(name)}. Give an output another name."
                raise NetcliError(message)
            graph.output(port._replace(name=name), value)
    description = {"inputs": _described(graph.inputs), "outputs": _described(graph.outputs)}
    proto = graph.finished()
    onnx.helper.set_model_props(proto, {"netcli": json.dumps(description)})
    return proto, description


def _row_inputs(graph: Graph, signature: Signature) -> list[Flow]:
    """Declare the graph's inputs for a table's columns, and encode them."""
    return [encoded(graph, feature) for feature in signature.features]


def _port_name(name: str, head: Head) -> str:
    """The head's name follows the first word, as in the columns of CSV."""
    first, *rest = name.split("_", 1)
    return name if head.name is None else "_".join([first, head.name, *rest])


def _backbone_outputs(
    backbone: Backbone, inputs: Sequence[Flow], tensors: Mapping[str, Array]
) -> list[Flow]:
    """The inputs of the rest of the net."""
    stems = ((stem, inputs[span]) for span, stem in backbone.stems)
    return [(convert_network(stem, own, tensors) if stem else own)[0] for stem, own in stems]


def _described(ports: list[Port]) -> list[dict[str, Any]]:
    keys = ("name", "type", "shape", "meaning")
    return [{key: getattr(port, key) for key in keys} | port.facts for port in ports]
