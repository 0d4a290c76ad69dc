"""A whole model: encoders, members, their mean, and the description that travels with it."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

import netcli.export.layers  # noqa: F401
from netcli.arrays import Array
from netcli.engine.network import Network
from netcli.errors import NetcliError
from netcli.export import outputs
from netcli.export.flow import Flow, convert
from netcli.export.inputs import ENCODERS, Entry
from netcli.machine import in_units
from netcli.model.model import Model
from netcli.onnx_graph import Graph, Port, Value

# A protobuf message holds under 2 GiB. The rest is room for labels and vocabularies.
MOST_BYTES = 2 * 10**9


def to_onnx(model: Model) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The graph, and the description of its inputs and outputs that its metadata holds."""
    model.require_labels()
    if (size := sum(tensor.nbytes for tensor in model.tensors.values())) > MOST_BYTES:
        raise NetcliError(
            f"the model's tensors take {in_units(size)}, but one ONNX file holds "
            f"{in_units(MOST_BYTES)}. Make the net or the ensemble smaller."
        )
    graph, network = Graph(outputs.NAMES), model.network
    entries = zip(model.encoders, model.spec.inputs, network.inputs, strict=True)
    inputs = [
        ENCODERS[type(encoder)](encoder, Entry(graph, input, chain.input))
        for encoder, input, chain in entries
    ]
    results = [_member(network, inputs, tensors) for tensors in model.members]
    graph.scope = "decoder"
    mean = _mean([outputs.answers(model, result) for result in results])
    outputs.give(model, results[0]._replace(x=mean))
    description = {"inputs": _described(graph.inputs), "outputs": _described(graph.outputs)}
    proto = graph.finished()
    onnx.helper.set_model_props(proto, {"netcli": json.dumps(description)})
    return proto, description


def _member(network: Network, inputs: Sequence[Flow], tensors: Mapping[str, Array]) -> Flow:
    flows = [convert(*pair, tensors) for pair in zip(network.inputs, inputs, strict=True)]
    if len(flows) == 1:
        return convert(network.main, flows[0], tensors)
    parts = [flow.x.shaped((math.prod(flow.sizes),)) for flow in flows]
    return convert(network.main, Flow(parts[0].graph.join(parts, 1), network.main.input), tensors)


def _mean(answers: list[Value]) -> Value:
    total = functools.reduce(Value.__add__, answers)
    return total if len(answers) == 1 else total / total.graph.op("CastLike", len(answers), total)


def _described(ports: list[Port]) -> list[dict[str, Any]]:
    keys = ("name", "type", "shape", "meaning")
    return [{key: getattr(port, key) for key in keys} | port.facts for port in ports]
