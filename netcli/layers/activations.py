"""Elementwise layers."""

import math

import numpy as np

from netcli.arrays import Array
from netcli.kernels.frame import Frame, Operation
from netcli.kernels.recurrence import tanh_slope
from netcli.kernels.threads import in_blocks
from netcli.layers.base import Layer
from netcli.options import NonNegative, Positive, option

# NumPy has no erf, and its exp is slow. P(Z > x) is polynomial(x) ** -16 to within 1.5e-7
# (Abramowitz and Stegun, 26.2.19, with its factor of a half brought inside).
_TAIL = [
    np.array(2 ** (1 / 16) * each, np.float32)  # NumPy takes these faster than Python's numbers.
    for each in (5.383e-6, 4.88906e-5, 3.80036e-5, 0.0032776263, 0.0211410061, 0.049867347, 1)
]
_GELU_BLOCK = 40_000  # It makes twenty passes, so it pays to stay in the nearer cache.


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

    def operations(self, frame: Frame) -> list[Operation]:
        """`forward`, to fold into a convolution."""
        return [(np.maximum, frame.context.zeros.get("zeros", frame.input_sizes[:1]))]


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
        gate = frame.saved["gate"] = sigmoid(x, frame.buffers.like("gate", x))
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
        y = frame.buffers.like("y", x) if frame.needs_backward else frame.output_like(x)
        in_blocks(_gelu, x, frame.context.zeros.like("zeros", x), y, size=_GELU_BLOCK)
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        in_blocks(_times_gelu_slope, gradient, frame.x)
        return gradient


def _one_over_tail(x: Array) -> Array:
    """1 / P(Z > x), for x >= 0. It may overflow, which rightly makes that probability 0."""
    result = _TAIL[0] * x
    for coefficient in _TAIL[1:-1]:
        result += coefficient
        result *= x
    result += _TAIL[-1]
    for _ in range(4):
        np.square(result, result)
    return result


def _gelu(x: Array, zeros: Array, y: Array) -> None:
    """max(x, 0) - |x| * P(Z > |x|)."""
    excess = _one_over_tail(size := np.abs(x))
    np.divide(size, excess, excess)
    np.maximum(x, zeros, out=y)
    y -= excess


def _times_gelu_slope(gradient: Array, x: Array) -> None:
    below = 0.5 + np.copysign(0.5 - 1 / _one_over_tail(np.abs(x)), x)
    gradient *= below + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
