"""Pooling each channel over windows, or over a whole image or sequence."""

import math
from typing import Self

import numpy as np

from netcli.arrays import Array, Sizes
from netcli.kernels.frame import Frame
from netcli.kernels.sequences import FixedAxis, VaryingAxis, axis_of
from netcli.kernels.threads import PASS
from netcli.kernels.windows import Chunk, by_offset, copied, shaped
from netcli.layers.base import Layer
from netcli.layers.windows import Counts, Naturals, Windowed, channels_at
from netcli.options import option
from netcli.shapes import Site


class Pool(Windowed):
    kernel: Counts = option("The window's size: n, or [height, width].", default=2)
    stride: Counts | None = option(
        "How far the window moves: n, or [down, across]. Left out, the kernel.", default=None
    )
    padding: Naturals = option(
        "Added at both ends: n, or [rows, columns]. At most half the kernel.", default=0
    )

    def window(self) -> tuple[Counts, Counts, Counts, Naturals | str]:
        return self.kernel, self.stride or self.kernel, 1, self.padding

    def relate(self, site: Site) -> None:
        if (sizes := self.relate_rank(site)) is None:
            return
        if any(2 * slide.before > slide.kernel for slide in self.slides(sizes)):
            raise site.error(
                f"has padding: {self.padding}, so some windows would hold only padding. "
                f"Use at most half of its kernel, {self.kernel}.",
                "padding",
            )
        self.relate_lengths(site)
        site.input.equate(site.output, channels_at(len(sizes)))

    def resolve(self, input: Sizes, output: Sizes) -> Self:
        return self.replace(stride=self.stride or self.kernel)


class MaxPool(Pool, type="max_pool"):
    """The largest value in each window of [channels, height, width] or of [steps, features]."""

    def forward(self, x: Array, frame: Frame) -> Array:
        grid = self.grid(frame)
        windows = grid.windows(grid.pad(x, -math.inf))
        y = frame.buffers.get("y", (*grid.shape, grid.channels))
        if frame.needs_backward:
            frame.saved["winners"] = frame.buffers.like("winners", y, np.min_scalar_type(grid.area))

        def pool(chunk: Chunk, room: Array) -> None:
            flat = copied(windows[chunk].transpose(3, 4, 0, 1, 2, 5), room)  # For fast loops.
            candidates = flat.reshape(grid.area, *y[chunk].shape)
            candidates.max(axis=0, out=y[chunk])
            if frame.needs_backward:
                _first_match(candidates, y[chunk], frame.saved["winners"][chunk])

        grid.each_chunk(pool, 2 * PASS, grid.area * grid.channels)
        return grid.as_batch(y)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        # Of equal values the first takes the gradient, as in PyTorch.
        grid, winners = self.grid(frame), frame.saved["winners"]
        gradient, padded = grid.from_output(gradient), grid.padded_zeros()
        windows = grid.windows(padded)
        places = np.arange(grid.area, dtype=winners.dtype).reshape(*grid.kernel, 1, 1, 1, 1)

        def route(chunk: Chunk, room: Array) -> None:
            terms = shaped(room, *grid.kernel, *gradient[chunk].shape)
            np.multiply(gradient[chunk], winners[chunk] == places, terms)
            grid.fold(terms, windows[chunk])

        grid.each_chunk(route, 2 * PASS, grid.area * grid.channels, overlaps=True)
        return grid.unpad(padded)


def _first_match(candidates: Array, largest: Array, out: Array) -> None:
    """`candidates.argmax(axis=0)`, several times faster."""
    out.fill(0)
    is_later = np.ones(out.shape, bool)
    for candidate in candidates[:-1]:
        is_later &= candidate != largest
        out += is_later.view(np.uint8)


class AveragePool(Pool, type="avg_pool"):
    """The mean of each window of [channels, height, width] or of [steps, features].
    Padding counts as zeros.
    """

    def forward(self, x: Array, frame: Frame) -> Array:
        grid = self.grid(frame)
        windows = grid.windows(grid.pad(x))
        y = frame.buffers.get("y", (*grid.shape, grid.channels))

        def pool(chunk: Chunk, room: Array) -> None:
            np.mean(windows[chunk], axis=(3, 4), out=y[chunk])

        grid.each_chunk(pool, PASS)
        return grid.as_batch(y)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        grid = self.grid(frame)
        gradient, padded = grid.from_output(gradient), grid.padded_zeros()
        gradient /= grid.area
        windows = grid.windows(padded)

        def spread(chunk: Chunk, room: Array) -> None:
            for target in by_offset(windows[chunk]):
                target += gradient[chunk]

        grid.each_chunk(spread, PASS, overlaps=True)
        return grid.unpad(padded)


class GlobalPool(Layer):
    """Works on an image as on a sequence of pixels."""

    def relate(self, site: Site) -> None:
        site.gives([None])
        if (sizes := site.require_image_or_steps()) is None:
            return
        axis = channels_at(len(sizes))
        site.gives([sizes[axis]])
        site.takes([site.output.known(0) if at == axis else None for at in range(len(sizes))])

    def _steps(self, frame: Frame) -> tuple[Array, FixedAxis | VaryingAxis]:
        x, sizes = frame.x, frame.input_sizes
        if len(sizes) == 3:
            pixels = (sizes[1] * sizes[2], sizes[0])
            return x.transpose(0, 2, 3, 1).reshape(-1, *pixels), FixedAxis(1, pixels[0])
        return x, axis_of(0, sizes, frame.offsets)

    def _as_input(self, steps: Array, frame: Frame) -> Array:
        return steps.mT.reshape(frame.x.shape) if len(frame.input_sizes) == 3 else steps


class GlobalAveragePool(GlobalPool, type="global_avg_pool"):
    """Each channel's mean over [channels, height, width], or each feature's over the steps."""

    def forward(self, x: Array, frame: Frame) -> Array:
        steps, axis = self._steps(frame)
        return axis.divide_by_length(axis.reduce(np.add, steps))

    def backward(self, gradient: Array, frame: Frame) -> Array:
        steps, axis = self._steps(frame)
        result = frame.buffers.get("gradient", steps.shape)
        result[...] = axis.spread(axis.divide_by_length(gradient))
        return self._as_input(result, frame)


class GlobalMaxPool(GlobalPool, type="global_max_pool"):
    """Each channel's largest value in [channels, height, width], or each feature's in the steps."""

    def forward(self, x: Array, frame: Frame) -> Array:
        steps, axis = self._steps(frame)
        return axis.reduce(np.maximum, steps)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        # Of equal values the first takes the gradient, as in PyTorch's adaptive max pooling.
        steps, axis = self._steps(frame)
        positions = np.arange(steps.shape[-2])[:, None]
        matches = np.where(steps == axis.spread(frame.y), positions, len(positions))
        is_first = positions == axis.spread(axis.reduce(np.minimum, matches))
        return self._as_input(is_first * axis.spread(gradient), frame)
