"""Elementwise layers."""

import math

import numpy as np

from netcli.arrays import Array
from netcli.kernels.frame import Frame
from netcli.kernels.recurrence import fast_sigmoid, tanh_slope
from netcli.kernels.threads import in_blocks
from netcli.layers.base import Layer
from netcli.options import NonNegative, Positive, option


def sigmoid(x: Array, out: Array) -> Array:
    """1 / (1 + exp(-x)). The exponential may overflow, which rightly gives 0."""
    np.exp(np.negative(x, out), out)
    out += 1
    np.reciprocal(out, out)
    return out


class Relu(Layer, type="relu"):
    """max(x, 0)."""

    def forward(self, x: Array, frame: Frame) -> Array:
        y = frame.output_like(x)
        zeros = frame.saved["zeros"] = frame.context.zeros.like("zeros", x)
        in_blocks(_rectify, x, zeros, y)
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        in_blocks(_keep_where_above, gradient, frame.y, frame.saved["zeros"])
        return gradient


def _rectify(x: Array, zeros: Array, y: Array) -> None:
    np.maximum(x, zeros, out=y)


def _keep_where_above(gradient: Array, y: Array, zeros: Array) -> None:
    gradient *= y > zeros


class LeakyRelu(Layer, type="leaky_relu"):
    """x above 0, and slope * x below."""

    slope: NonNegative = option("The slope below 0.", default=0.01)

    def forward(self, x: Array, frame: Frame) -> Array:
        slopes = frame.saved["slopes"] = np.greater(x, 0, frame.buffers.like("slopes", x))
        slopes *= 1 - self.slope
        slopes += self.slope
        y: Array = np.multiply(x, slopes, frame.output_like(x))
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        gradient *= frame.saved["slopes"]
        return gradient


class Elu(Layer, type="elu"):
    """x above 0, and alpha * (exp(x) - 1) below."""

    alpha: Positive = option("The limit far below 0 is -alpha.", default=1.0)

    def forward(self, x: Array, frame: Frame) -> Array:
        below = np.minimum(x, 0, out=frame.scratch.like("values", x))
        np.expm1(below, below)
        below *= self.alpha
        y: Array = np.maximum(x, 0, out=frame.output_like(x))
        y += below
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        gradient *= np.where(frame.y > 0, 1, frame.y + self.alpha)
        return gradient


class Sigmoid(Layer, type="sigmoid"):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Array, frame: Frame) -> Array:
        return sigmoid(x, frame.output_like(x))

    def backward(self, gradient: Array, frame: Frame) -> Array:
        gradient *= frame.y
        gradient *= np.subtract(1, frame.y, frame.scratch.like("values", frame.y))
        return gradient


class Tanh(Layer, type="tanh"):
    """The hyperbolic tangent."""

    def forward(self, x: Array, frame: Frame) -> Array:
        y: Array = np.tanh(x, frame.output_like(x))
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        gradient *= tanh_slope(frame.y, frame.scratch.like("values", frame.y))
        return gradient


class Softplus(Layer, type="softplus"):
    """log(1 + exp(x)), which is always above 0."""

    def forward(self, x: Array, frame: Frame) -> Array:
        excess = np.log1p(np.exp(-np.abs(x)))  # In this form nothing overflows.
        y: Array = np.maximum(x, 0, out=frame.output_like(x))
        y += excess
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        gradient *= -np.expm1(-frame.y)
        return gradient


class Silu(Layer, type="silu"):
    """x * sigmoid(x)."""

    def forward(self, x: Array, frame: Frame) -> Array:
        gate = frame.saved["gate"] = fast_sigmoid(x, frame.buffers.like("gate", x))
        y: Array = np.multiply(x, gate, frame.output_like(x))
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        gate = frame.saved["gate"]
        slopes = np.subtract(1, gate, frame.scratch.like("values", gate))
        slopes *= frame.y
        slopes += gate  # gate + y * (1 - gate)
        gradient *= slopes
        return gradient


class Gelu(Layer, type="gelu"):
    """x times the normal distribution function of x (not the tanh approximation)."""

    def forward(self, x: Array, frame: Frame) -> Array:
        # NumPy has no erf. The upper tail is density * polynomial(t) to within 7.5e-8
        # (Abramowitz and Stegun, 26.2.17).
        density = frame.saved["density"] = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
        t = 1 / (1 + 0.2316419 * np.abs(x))
        tail = 1.330274429 * t
        for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
            tail += coefficient
            tail *= t
        tail *= density
        gate = frame.saved["gate"] = np.where(x < 0, tail, 1 - tail)
        y: Array = np.multiply(x, gate, frame.buffers.like("y", x))
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        gradient *= frame.saved["gate"] + frame.x * frame.saved["density"]
        return gradient
