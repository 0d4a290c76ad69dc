"""The layers that rearrange or pool axes, and those that are made of layers."""

import functools
import math

import numpy as np

from netcli.arrays import is_image
from netcli.export.converters import LOWEST, Call, convert, converts
from netcli.layers.activations import Softmax
from netcli.layers.base import Layer
from netcli.layers.containers import Parallel, Residual
from netcli.layers.normalization import GroupNorm, Normalize
from netcli.layers.pooling import Reduction
from netcli.layers.reshaping import Transpose
from netcli.onnx_graph import Flow, Value


@converts("flatten", "reshape")
def reshape(layer: Layer, call: Call) -> Value:
    return call.input.x.shaped(call.node.output)


@converts("transpose")
def transpose(layer: Transpose, call: Call) -> Value:
    return call.input.x.transpose(0, *(axis + 1 for axis in layer.order(len(call.input.sizes))))


@converts("softmax")
def softmax(layer: Softmax, call: Call) -> Value:
    axis = layer.axis % len(call.input.sizes)
    return (call.input.x if axis else call.input.masked(LOWEST)).op("Softmax", axis=axis + 1)


@converts("normalize")
def normalize(layer: Normalize, call: Call) -> Value:
    x = call.input.masked()
    lengths = x.op("ReduceL2", [layer.axis % len(call.input.sizes) + 1])
    return x / lengths.op("Max", float(layer.eps))


@converts("group_norm")
def group_norm(layer: GroupNorm, call: Call) -> Value:
    flow, weight, bias = call.input, call.tensor("weight"), call.tensor("bias")
    x, sizes, size = flow.x, flow.sizes, len(weight) // layer.groups
    if is_image(sizes):
        weight, bias = weight[:, None, None], bias[:, None, None]
        grouped = Flow(x.shaped((layer.groups, math.prod(sizes) // layer.groups)), sizes)
    else:
        grouped = flow.shaped((sizes[0] if len(sizes) == 2 else 1, layer.groups, size))

    def means(values: Value) -> Value:
        if not is_image(sizes):
            values = pooled(grouped._replace(x=values), "Mean").unsqueeze(1)
        return values.op("ReduceMean", [-1])

    centred = grouped.x - means(grouped.x)
    deviations = (means(centred * centred) + float(layer.eps)).op("Sqrt")
    return (centred / deviations).shaped(sizes) * weight + bias


@converts("sum", "mean", "max")
def reduction(layer: Reduction, call: Call) -> Value:
    return pooled(call.input, layer.type.capitalize(), layer.axis % len(call.input.sizes))


@converts("global_avg_pool", "global_max_pool")
def global_pool(layer: Layer, call: Call) -> Value:
    kind = "Max" if layer.type == "global_max_pool" else "Mean"
    return (
        call.input.x.reduce(kind, 2, 3) if len(call.input.sizes) == 3 else pooled(call.input, kind)
    )


def pooled(flow: Flow, kind: str, axis: int = 0) -> Value:
    if axis or flow.lengths is None:
        return flow.x.reduce(kind, axis + 1)
    lengths = flow.per_example(flow.lengths)
    if kind == "Max":
        return lengths.op("Greater", 0).op("Where", flow.masked(LOWEST).reduce(kind, 1), 0.0)
    total = flow.masked().reduce("Sum", 1)
    return total if kind == "Sum" else total / lengths.op("Max", 1).cast(np.float32)


@converts("chain")
def chain(layer: Layer, call: Call) -> Flow:
    flow = call.input
    for child in call.node.children:
        flow = convert(child, flow, call.tensors)
    return flow


@converts("residual")
def residual(layer: Residual, call: Call) -> Flow:
    terms, lengths = aligned(_branches(call) + ([call.input] if layer.shortcut is None else []))
    return call.giving(terms[0] + terms[1], lengths)


@converts("parallel")
def parallel(layer: Parallel, call: Call) -> Flow:
    parts, lengths = aligned(_branches(call))
    if layer.join == "concat":
        assert layer.axis is not None
        y = call.input.x.graph.join(parts, layer.axis % len(call.node.output) + 1)
    else:
        y = combined(layer.join, parts)
    return call.giving(y, lengths)


def combined(join: str, parts: list[Value]) -> Value:
    """Their sum or their product."""
    return functools.reduce(Value.__add__ if join == "sum" else Value.__mul__, parts)


def _branches(call: Call) -> list[Flow]:
    return [convert(child, call.input, call.tensors) for child in call.node.children]


def aligned(flows: list[Flow]) -> tuple[list[Value], Value | None]:
    """The branches' results with equal padding, and the lengths that they must share."""
    lengths, *others = dict.fromkeys(flow.lengths for flow in flows)
    if lengths is None or not others:
        return [flow.x for flow in flows], lengths
    for other in others:
        lengths = lengths.requiring(lengths.op("Equal", other), "the branches' lengths differ", 0)
    steps = lengths.graph.op("Min", *(flow.steps() for flow in flows)).unsqueeze(0)
    return [flow.x.op("Slice", [0], steps, [1]) for flow in flows], lengths
