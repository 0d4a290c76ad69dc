"""Learned positions, which tell attention where each step is."""

from collections.abc import Mapping

import numpy as np

from netcli.arrays import Array, Sizes
from netcli.errors import ExampleError
from netcli.kernels.frame import Frame
from netcli.kernels.sequences import step_numbers
from netcli.kernels.tables import gather
from netcli.layers.base import Tensor, Trainable
from netcli.layers.initializers import Normal
from netcli.options import Count, option
from netcli.shapes import Site


class Positions(Trainable, type="positions"):
    """Adds row i of weight, [length, features], to step i of each [steps, features] example."""

    spares_output = True

    length: Count = option("The most steps that an example may have. More is an error.")

    def relate(self, site: Site) -> None:
        site.require_steps()
        site.input.equate(site.output)
        if (steps := site.input.known(0) or 0) > self.length:
            message = f"has length: {self.length}, but gets {steps} steps. Raise its length."
            raise site.error(message, "length")

    def infer_from(self, given: Mapping[str, Sizes], site: Site) -> None:
        if len(shape := given.get("weight", ())) == 2:
            site.takes([None, shape[1]])

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        return {"weight": Tensor((self.length, input[1]), Normal())}

    def forward(self, x: Array, frame: Frame) -> Array:
        offsets = frame.step_offsets()
        lengths = np.diff(offsets)
        for example in np.flatnonzero(lengths > self.length)[:1]:
            raise ExampleError(
                f"a sequence has {lengths[example]:,} steps, but the positions layer has "
                f"length: {self.length}. Shorten the sequence, or train with a greater length.",
                self.place("length"),
                int(example),
            )
        numbers = frame.saved["numbers"] = step_numbers(offsets)
        y = frame.buffers.get("y", x.shape)
        gather(frame.tensors["weight"], numbers, y.reshape(-1, x.shape[-1]))
        y += x
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        frame.set_rows("weight", frame.saved["numbers"], gradient.reshape(-1, gradient.shape[-1]))
        return gradient
