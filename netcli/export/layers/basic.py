"""The layers that treat every step or pixel alike."""

import math

import numpy as np

from netcli.arrays import Array, is_image
from netcli.export.converters import Call, converts
from netcli.layers.activations import Elu, LeakyRelu
from netcli.layers.base import Layer
from netcli.layers.linear import Linear
from netcli.layers.normalization import BatchNorm, LayerNorm
from netcli.layers.numeric_embedding import NumericEmbedding
from netcli.onnx_graph import Value


@converts("relu", "sigmoid", "tanh", "softplus")
def activation(layer: Layer, call: Call) -> Value:
    return call.input.x.op(layer.type.capitalize())


@converts("leaky_relu")
def leaky_relu(layer: LeakyRelu, call: Call) -> Value:
    return call.input.x.op("LeakyRelu", alpha=float(layer.slope))


@converts("elu")
def elu(layer: Elu, call: Call) -> Value:
    return call.input.x.op("Elu", alpha=float(layer.alpha))


@converts("silu")
def silu(layer: Layer, call: Call) -> Value:
    return call.input.x * call.input.x.op("Sigmoid")


@converts("gelu")
def gelu(layer: Layer, call: Call) -> Value:
    return call.input.x * ((call.input.x / math.sqrt(2)).op("Erf") + 1.0) * 0.5


@converts("dropout", "augment")
def only_in_training(layer: Layer, call: Call) -> Value:
    return call.input.x


@converts("scale")
def scale(layer: Layer, call: Call) -> Value:
    return call.input.x * call.tensor("weight")


def affine(x: Value, weight: Array, bias: Array | None) -> Value:
    """On the last axis."""
    product = x.op("MatMul", weight.T)
    return product if bias is None else product + bias


@converts("linear")
def linear(layer: Linear, call: Call) -> Value:
    x, weight = call.input.x, call.tensor("weight")
    rows = x if layer.last_axis else x.shaped(weight.shape[1:])
    return affine(rows, weight, call.optional("bias")).shaped(call.node.output)


@converts("embedding")
def embedding(layer: Layer, call: Call) -> Value:
    indices = call.input.masked(0)
    # Gather would count a negative index from the end.
    indices = indices.requiring(indices.op("GreaterOrEqual", 0), "an index is negative", 0)
    return indices.graph.op("Gather", call.tensor("weight"), indices)


@converts("batch_norm")
def batch_norm(layer: BatchNorm, call: Call) -> Value:
    x, sizes = call.input.x, call.input.sizes
    tensors = [call.tensor(name) for name in ("weight", "bias", "running_mean", "running_var")]
    if is_image(sizes):  # The form that runtimes fuse with a Conv.
        return x.op("BatchNormalization", *tensors, epsilon=float(layer.eps))
    weight, bias, mean, variance = tensors
    return (x - mean) * (weight / np.sqrt(variance + layer.eps)) + bias


@converts("layer_norm")
def layer_norm(layer: LayerNorm, call: Call) -> Value:
    tensors = call.tensor("weight"), call.tensor("bias")
    return call.input.x.op("LayerNormalization", *tensors, epsilon=float(layer.eps))


@converts("numeric_embedding")
def numeric_embedding(layer: NumericEmbedding, call: Call) -> Value:
    edges, features = call.tensor("edges"), call.input.sizes[-1]
    x = call.input.x.op("Reshape", [-1, features, 1]).transpose(1, 0, 2)  # [features, rows, 1]
    widths = np.diff(edges)
    slopes = np.divide(1, widths, np.zeros_like(widths), where=widths > 0)
    ramps = (x * slopes[:, None] + (slopes * -edges[:, :-1])[:, None]).op("Clip", 0.0, 1.0)
    learned = ramps.op("MatMul", call.tensor("bin_weight").mT)
    if layer.waves:
        waves = (x * call.tensor("frequency")[:, None] + call.tensor("phase")[:, None]).op("Cos")
        learned += waves.op("MatMul", call.tensor("wave_weight").mT)
    shape = call.input.x.op("Shape").op("Concat", [layer.size], axis=0)
    return x.op("Concat", learned, axis=2).transpose(1, 0, 2).op("Reshape", shape, allowzero=1)
