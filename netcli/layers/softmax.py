"""Softmax."""

import numpy as np

from netcli.arrays import Array
from netcli.kernels.frame import Frame
from netcli.kernels.sequences import Axis, axis_of
from netcli.layers.base import Layer
from netcli.options import option
from netcli.shapes import Site

# NumPy reduces a short last axis row by row, which costs more than transposing.
_SHORT_ROW = 32


def softmax_rows(logits: Array) -> Array:
    """The softmax of each row of a matrix."""
    result = logits.copy(order="F" if logits.shape[1] <= _SHORT_ROW else "C")
    result -= result.max(axis=1, keepdims=True)
    np.exp(result, result)
    result /= result.sum(axis=1, keepdims=True)
    return np.ascontiguousarray(result)


def softmax_along(axis: Axis, logits: Array, out: Array | None = None) -> Array:
    result: Array = np.subtract(logits, axis.spread(axis.reduce(np.maximum, logits)), out)
    np.exp(result, result)
    result /= axis.spread(axis.reduce(np.add, result))
    return result


class Softmax(Layer, type="softmax"):
    """exp(x), scaled to sum to 1 along an axis."""

    axis: int = option("Counts one example's dimensions from 0; it may be varying.", default=-1)

    def relate(self, site: Site) -> None:
        site.input.equate(site.output)
        sizes = site.input.partial
        if sizes is not None and sizes[site.axis(self.axis, sizes)] == 1:
            raise site.error(
                "works on an axis of length 1, so it would always give 1. "
                "Use sigmoid for one unit, or give it a unit for each label."
            )

    def forward(self, x: Array, frame: Frame) -> Array:
        if x.ndim == 2 and len(frame.input_sizes) == 1:
            return softmax_rows(x)
        axis = axis_of(self.axis, frame.input_sizes, frame.offsets)
        return softmax_along(axis, x, frame.output_like(x))

    def backward(self, gradient: Array, frame: Frame) -> Array:
        axis = axis_of(self.axis, frame.input_sizes, frame.offsets)
        gradient -= axis.spread(axis.reduce(np.add, gradient * frame.y))
        gradient *= frame.y
        return gradient
