"""Layers that keep one step of a sequence."""

from typing import ClassVar

import numpy as np

from netcli.arrays import Array, describe, is_varying
from netcli.kernels.frame import Frame
from netcli.layers.base import Layer
from netcli.shapes import Site


class End(Layer):
    """The step at one end of a sequence."""

    spares_output = True
    index: ClassVar[int]  # 0 or -1.

    def relate(self, site: Site) -> None:
        if (sizes := site.input.partial) is not None:
            if not sizes:
                raise site.error("needs an input with steps, but gets one number. Remove it.")
            site.gives(sizes[1:])
        if (sizes := site.output.partial) is not None:
            if is_varying(sizes):
                raise site.error(f"gives one step, so it cannot give {describe(sizes)}. Remove it.")
            site.takes([None, *sizes])

    def _ends(self, frame: Frame) -> tuple[Array, Array]:
        """The examples that have a step, and the row of each one's end."""
        offsets = frame.step_offsets()
        filled = np.flatnonzero(np.diff(offsets))
        return filled, offsets[filled - self.index] + self.index

    def forward(self, x: Array, frame: Frame) -> Array:
        filled, ends = self._ends(frame)
        y = frame.buffers.get("y", (len(frame.step_offsets()) - 1, *frame.output_sizes))
        y.fill(0)
        y[filled] = frame.as_output(x)[ends]
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        filled, ends = self._ends(frame)
        result = frame.buffers.get("gradient", frame.x.shape)
        result.fill(0)
        frame.as_output(result)[ends] = gradient[filled]
        return result


class First(End, type="first"):
    """The first step: [steps, ...] becomes [...]. An empty sequence gives zeros."""

    index = 0


class Last(End, type="last"):
    """The last step: [steps, ...] becomes [...]. An empty sequence gives zeros."""

    index = -1
