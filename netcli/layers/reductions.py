"""Layers that pool one axis away."""

import numpy as np

from netcli.arrays import Array
from netcli.kernels.frame import Frame
from netcli.kernels.sequences import FixedAxis, VaryingAxis, axis_of
from netcli.layers.base import Layer
from netcli.options import option
from netcli.shapes import Site


class Reduction(Layer):
    axis: int = option("The axis to pool, counting one example's dimensions from 0.", default=0)

    def relate(self, site: Site) -> None:
        if (sizes := site.input.partial) is not None:
            del sizes[site.axis(self.axis, sizes)]
            site.gives(sizes)
        if (sizes := site.output.partial) is not None:
            sizes.insert(site.axis(self.axis, [*sizes, None]), None)
            site.takes(sizes)

    def _axis(self, frame: Frame) -> FixedAxis | VaryingAxis:
        return axis_of(self.axis, frame.input_sizes, frame.offsets)

    def _spread(self, gradient: Array, frame: Frame) -> Array:
        """`gradient` at every position that was pooled, in an array that may be overwritten."""
        spread = self._axis(frame).spread(gradient)
        if spread.shape == frame.x.shape:
            return spread
        result = frame.buffers.like("gradient", frame.x)
        result[...] = spread
        return result


class Sum(Reduction, type="sum"):
    """The sum along an axis. An empty sequence gives zeros."""

    def forward(self, x: Array, frame: Frame) -> Array:
        return self._axis(frame).reduce(np.add, x)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        return self._spread(gradient, frame)


class Mean(Reduction, type="mean"):
    """The mean along an axis. An empty sequence gives zeros."""

    def forward(self, x: Array, frame: Frame) -> Array:
        axis = self._axis(frame)
        return axis.divide_by_length(axis.reduce(np.add, x))

    def backward(self, gradient: Array, frame: Frame) -> Array:
        return self._spread(self._axis(frame).divide_by_length(gradient), frame)


class Max(Reduction, type="max"):
    """The largest value along an axis. An empty sequence gives zeros."""

    def forward(self, x: Array, frame: Frame) -> Array:
        return self._axis(frame).reduce(np.maximum, x)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        # Ties share the gradient, as in PyTorch's amax.
        axis = self._axis(frame)
        winners: Array = np.equal(frame.x, axis.spread(frame.y), frame.buffers.like("won", frame.x))
        gradient /= np.maximum(axis.reduce(np.add, winners), 1)
        winners *= axis.spread(gradient)
        return winners
