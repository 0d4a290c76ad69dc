"""The layers that care about the order of the steps."""

import numpy as np

from netcli.arrays import VARYING, Array
from netcli.export.converters import LOWEST, Call, converts
from netcli.export.layers.basic import affine
from netcli.kernels.recurrence import TENSOR_NAMES
from netcli.layers.attention import Attention, Positions
from netcli.layers.autoregression import Autoregression
from netcli.layers.base import Layer
from netcli.layers.recurrent import Recurrent
from netcli.onnx_graph import Value

# PyTorch's gates in ONNX's order: input, output, forget, candidate; and update, reset, candidate.
_GATE_ORDERS = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}


@converts("autoregression")
def autoregression(layer: Autoregression, call: Call) -> Value:
    x, weight = call.input.x, call.tensor("weight")
    (horizon, history), targets = weight.shape, call.node.output[1]
    effects = x.op("MatMul", call.tensor("effects").T)
    before, after = (
        effects.op("Slice", [start], [stop], [1])
        for start, stop in ((0, history), (history, history + horizon))
    )
    usual = before.reduce("Mean", 1).unsqueeze(1)
    rest = x.op("Slice", [0, 0], [history, targets], [1, 2]) - before + usual
    y = rest.transpose(0, 2, 1).op("MatMul", weight.T).transpose(0, 2, 1) + after - usual
    if not layer.recent:
        return y
    recent = x.op("Slice", [history - layer.recent], [history], [1]).op("Flatten")
    return y + recent.op("MatMul", call.tensor("recent_weight").T).shaped(call.node.output)


@converts("lstm", "gru")
def recurrent(layer: Recurrent, call: Call) -> Value:
    flow = call.input
    for ends in layer.tensor_suffixes:
        flow = call.giving(_level(layer, call._replace(input=flow), ends))
    return flow.x


def _level(layer: Recurrent, call: Call, ends: list[str]) -> Value:
    flow, order = call.input, _GATE_ORDERS[layer.type]

    def stacked(name: str) -> Array:
        tensors = [call.tensor(name + end) for end in ends]
        gates = [np.split(tensor, len(order)) for tensor in tensors]
        return np.stack([np.concatenate([each[at] for at in order]) for each in gates])

    weight_ih, weight_hh, *biases = map(stacked, TENSOR_NAMES)
    # ONNX Runtime's recurrent kernels would crash the whole process.
    x = flow.masked().requiring(flow.x.op("Size").op("Greater", 0), "the batch is empty")
    states = x.transpose(1, 0, 2).op(
        layer.type.upper(),
        weight_ih,
        weight_hh,
        np.concatenate(biases, axis=1),
        flow.lengths and flow.lengths.op("Max", 1).cast(np.int32),  # ONNX leaves 0 undefined.
        hidden_size=layer.size,
        direction="bidirectional" if layer.bidirectional else "forward",
        linear_before_reset=1 if layer.type == "gru" else None,
    )  # [steps, directions, batch, size]
    return states.transpose(2, 0, 1, 3).shaped(call.node.output)


@converts("first")
def first(layer: Layer, call: Call) -> Value:
    return call.input.masked().op("Gather", 0, axis=1)


@converts("last")
def last(layer: Layer, call: Call) -> Value:
    flow = call.input
    if flow.lengths is None:
        return flow.x.op("Gather", -1, axis=1)
    ends = (flow.lengths - 1).op("Max", 0).unsqueeze(1)
    return flow.masked().op("GatherND", ends, batch_dims=1)


@converts("positions")
def positions(layer: Positions, call: Call) -> Value:
    flow, weight = call.input, call.tensor("weight")
    if flow.lengths is None:
        return flow.x + weight[: flow.sizes[0]]
    # Padding may run past the table, but a sequence may not.
    fits = flow.lengths.op("LessOrEqual", layer.length)
    numbers = flow.step_numbers().op("Min", layer.length - 1)
    numbers = numbers.requiring(fits, f"a sequence has more than {layer.length} steps", 0)
    return flow.x + flow.x.graph.op("Gather", weight, numbers)


@converts("attention")
def attention(layer: Attention, call: Call) -> Value:
    flow, features = call.input, call.input.sizes[1]
    x, width = flow.masked(), features // layer.heads
    weights, biases = (np.split(call.tensor(f"in_proj_{name}"), 3) for name in ("weight", "bias"))
    queries, keys, values = (
        affine(x, weight, bias).shaped((VARYING, layer.heads, width)).transpose(0, 2, 1, 3)
        for weight, bias in zip(weights, biases, strict=True)
    )
    # [batch, heads, queries, keys]
    scores = (queries * width**-0.5).op("MatMul", keys.transpose(0, 1, 3, 2))
    if layer.causal:  # That hides the padding too, since it comes last.
        numbers = flow.step_numbers()
        scores = numbers.op("LessOrEqual", numbers.unsqueeze(1)).op("Where", scores, LOWEST)
    elif flow.lengths is not None:
        scores = flow.is_step().unsqueeze(1, 2).op("Where", scores, LOWEST)
    mixed = scores.op("Softmax").op("MatMul", values).transpose(0, 2, 1, 3).shaped(flow.sizes)
    return affine(mixed, call.tensor("out_proj.weight"), call.tensor("out_proj.bias"))
