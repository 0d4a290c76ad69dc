"""Convolution, as matrix products of unfolded windows, a chunk at a time."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from netcli.arrays import Array, Sizes, describe
from netcli.errors import NetcliError
from netcli.initializers import Kaiming
from netcli.kernels.frame import NO_GRADIENT, Frame
from netcli.kernels.threads import PASS
from netcli.kernels.windows import Chunk, Grid, Slide, by_offset, grid_of, shaped
from netcli.layers.base import Tensor, Trainable
from netcli.layers.windows import (
    Counts,
    Naturals,
    channels_at,
    relate_lengths,
    require_image_or_steps,
    require_one_per_axis,
    slides_of,
)
from netcli.options import Count, option
from netcli.shapes import Site


class Conv(Trainable, type="conv"):
    """Slides filters over [channels, height, width], or along the steps of [steps, features].
    weight is [channels, input channels / groups, *kernel].
    """

    spares_output = True

    channels: Count | None = option(
        "The number of filters. Leave it out to infer it.", default=None
    )
    kernel: Counts | None = option(
        "The filters' size: n, or [height, width]. Imported weights tell it.", default=None
    )
    stride: Counts = option("How far the filters move: n, or [down, across].", default=1)
    padding: Naturals | Literal["same"] = option(
        "Zeros added at both ends: n, [rows, columns], or `same` to keep the size.", default=0
    )
    dilation: Counts = option("The spacing of a filter's taps: n, or [down, across].", default=1)
    groups: Count = option("Splits the channels into groups that do not mix.", default=1)
    bias: bool = option("false for no bias, as before a batch_norm.", default=True)

    def check(self) -> None:
        super().check()
        if self.padding == "same" and np.any(np.not_equal(self.stride, 1)):
            message = "padding: same needs a stride of 1. Give a number, such as half the kernel."
            raise NetcliError(message, self.place("padding"))

    def slides(self, input: Sizes) -> list[Slide]:
        """The window's movement along the steps, or down and across."""
        return self._slides(len(input) - 1)

    def _slides(self, axes: int) -> list[Slide]:
        return slides_of(axes, self.kernel or 1, self.stride, self.padding, self.dilation)

    def relate(self, site: Site) -> None:
        site.input.equate(site.output, "rank")
        if (sizes := require_image_or_steps(site)) is None:
            return
        keys = ("kernel", "stride", "padding", "dilation")
        require_one_per_axis(site, len(sizes) - 1, **{key: getattr(self, key) for key in keys})
        if self.kernel is not None:
            relate_lengths(site, self._slides(len(sizes) - 1))
        axis, output = channels_at(len(sizes)), site.output.partial or []
        output[axis] = site.inferred["channels"] = self.channels or output[axis]
        site.gives(output, "channels")
        for side, count in (("input", sizes[axis]), ("output", output[axis])):
            if count and count % self.groups:
                raise site.error(
                    f"cannot split its {count} {side} channels into {self.groups} equal groups. "
                    "Set groups to a number that divides both its input and output channels.",
                    "groups",
                )

    def infer_from(self, given: Mapping[str, Sizes], site: Site) -> None:
        if (shape := given.get("weight")) is None:
            return
        if len(shape) not in (3, 4) or not all(shape):
            found = describe(shape)
            raise site.error(f"needs a weight of shape [channels, inputs, *kernel], not {found}.")
        outputs, inputs, *kernel = shape
        site.inferred.update(channels=self.channels or outputs, kernel=self.kernel or kernel)
        sizes: list[int | None] = [None] * (len(shape) - 1)
        sizes[channels_at(len(sizes))] = inputs * self.groups
        site.takes(sizes)

    def unknown_option(self) -> str | None:
        return next((key for key in ("kernel", "channels") if getattr(self, key) is None), None)

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        axis, kernel = channels_at(len(input)), [slide.kernel for slide in self.slides(input)]
        shape = (output[axis], input[axis] // self.groups, *kernel)
        weight = Tensor(shape, Kaiming(), memory_order=_product_order(len(shape)))
        return {"weight": weight} | ({"bias": Tensor(shape[:1])} if self.bias else {})

    def forward(self, x: Array, frame: Frame) -> Array:
        grid, weight = grid_of(self.slides(frame.input_sizes), frame), frame.tensors["weight"]
        windows = frame.saved["windows"] = grid.windows(grid.pad(x))
        filters = self._filters(weight)  # [groups, taps, outputs]
        y = frame.buffers.get("y", (*grid.shape, len(weight)))
        lanes = grid.lanes(filters.shape[2] + PASS)
        room = grid.room("unfolded", lanes, math.prod(windows.shape[3:]))

        def convolve(chunk: Chunk, lane: int) -> None:
            np.matmul(self._unfolded(windows[chunk], room[lane]), filters, self._grouped(y[chunk]))
            if self.bias:
                y[chunk] += frame.tensors["bias"]

        grid.run(convolve, lanes)
        return grid.to_output(y)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        grid = grid_of(self.slides(frame.input_sizes), frame)
        gradient = grid.from_output(gradient)
        if "bias" in frame.gradients:
            frame.sum_rows(gradient.reshape(-1, gradient.shape[-1]), frame.gradients["bias"])
        if "weight" in frame.gradients:
            self._weight_gradient(gradient, grid, frame)
        if not frame.needs_input_gradient:
            return NO_GRADIENT
        return self._input_gradient(gradient, grid, frame)

    def _weight_gradient(self, gradient: Array, grid: Grid, frame: Frame) -> None:
        """unfolded.T @ gradient, summed over the chunks."""
        windows, result = frame.saved["windows"], self._filters(frame.gradients["weight"])
        lanes = grid.lanes(result.shape[2] + PASS)
        room = grid.room("unfolded", lanes, math.prod(windows.shape[3:]))
        sums, terms = frame.scratch.get("sums", (2, len(lanes), *result.shape))
        sums.fill(0)

        def accumulate(chunk: Chunk, lane: int) -> None:
            unfolded = self._unfolded(windows[chunk], room[lane])
            sums[lane] += np.matmul(unfolded.mT, self._grouped(gradient[chunk]), terms[lane])

        grid.run(accumulate, lanes)
        sums.sum(axis=0, out=result)

    def _input_gradient(self, gradient: Array, grid: Grid, frame: Frame) -> Array:
        """gradient @ filters.T, added back to where each window came from."""
        padded = grid.padded_zeros()
        windows, filters = grid.windows(padded), self._filters(frame.tensors["weight"])
        # [offsets, groups, outputs, inputs]
        filters = filters.reshape(self.groups, math.prod(grid.kernel), -1, filters.shape[2])
        filters = np.ascontiguousarray(filters.transpose(1, 0, 3, 2))
        lanes = grid.lanes(filters.shape[2] + PASS, overlapping=True)
        room = grid.room("unfolded", lanes, grid.channels)

        def fold(chunk: Chunk, lane: int) -> None:
            rows = self._grouped(gradient[chunk])
            term = shaped(room[lane], *gradient[chunk].shape[:3], grid.channels)
            for target, taps in zip(by_offset(windows[chunk]), filters, strict=True):
                np.matmul(rows, taps, self._grouped(term))
                target += term

        grid.run(fold, lanes)
        return grid.unpad(padded)

    def _filters(self, weight: Array) -> Array:
        """A view [groups, kernel x inputs, outputs], with a group's channels."""
        return self._grouped(weight.transpose(_product_order(weight.ndim)))

    def _grouped(self, values: Array) -> Array:
        """[..., channels] as a view [groups, rows, a group's channels]."""
        return values.reshape(-1, self.groups, values.shape[-1] // self.groups).swapaxes(0, 1)

    def _unfolded(self, windows: Array, room: Array) -> Array:
        """A copy [groups, pixels, kernel x inputs], with a group's channels."""
        *pixels, height, width, channels = windows.shape
        inputs = channels // self.groups
        source = windows.reshape(*pixels, height, width, self.groups, inputs)
        taps = height * width * inputs
        if inputs == 1:  # A row of pixels makes a longer run to copy than a row of taps.
            source = source.transpose(5, 3, 4, 6, 0, 1, 2)
            shaped(room, *source.shape)[...] = source
            return shaped(room, self.groups, taps, math.prod(pixels)).mT
        source = source.transpose(5, 0, 1, 2, 3, 4, 6)
        shaped(room, *source.shape)[...] = source
        return shaped(room, self.groups, math.prod(pixels), taps)


def _product_order(rank: int) -> tuple[int, ...]:
    """A weight's axes as [*kernel, inputs, outputs]."""
    return (*range(2, rank), 1, 0)
