"""Pooling each channel over windows, or over a whole image or sequence."""

import math
from typing import ClassVar, Self

import numpy as np

from netcli.arrays import Array, Sizes, describe, is_varying
from netcli.kernels.context import Context
from netcli.kernels.sequences import FixedAxis, VaryingAxis, axis_of
from netcli.kernels.threads import ELEMENTWISE_COST
from netcli.kernels.windows import Chunk, by_offset, copied, shaped
from netcli.layers.base import Layer
from netcli.layers.spatial import Counts, Naturals, Windowed, channels_at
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

    def constrain_shapes(self, site: Site) -> None:
        if (sizes := self.relate_rank(site)) is None:
            return
        if any(2 * slide.before > slide.kernel for slide in self.axis_windows(sizes)):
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

    def forward(self, x: Array, ctx: Context) -> Array:
        grid = self.grid(ctx)
        windows = grid.windows(grid.pad(x, -math.inf))
        y = ctx.buffers.get("y", (*grid.shape, grid.channels))
        if ctx.needs_backward:
            ctx.saved["winners"] = ctx.buffers.like("winners", y, np.min_scalar_type(grid.area))

        def pool(chunk: Chunk, room: Array) -> None:
            flat = copied(windows[chunk].transpose(3, 4, 0, 1, 2, 5), room)  # For fast loops.
            candidates = flat.reshape(grid.area, *y[chunk].shape)
            candidates.max(axis=0, out=y[chunk])
            if ctx.needs_backward:
                _first_match(candidates, y[chunk], ctx.saved["winners"][chunk])

        grid.each_chunk(pool, 2 * ELEMENTWISE_COST, grid.area * grid.channels)
        return grid.as_batch(y)

    def backward(self, gradient: Array, ctx: Context) -> Array:
        # Of equal values the first takes the gradient, as in PyTorch.
        grid, winners = self.grid(ctx), ctx.saved["winners"]
        gradient, padded = grid.from_output(gradient), grid.padded_zeros()
        windows = grid.windows(padded)
        places = np.arange(grid.area, dtype=winners.dtype).reshape(*grid.kernel, 1, 1, 1, 1)

        def route(chunk: Chunk, room: Array) -> None:
            terms = shaped(room, *grid.kernel, *gradient[chunk].shape)
            np.multiply(gradient[chunk], winners[chunk] == places, terms)
            grid.fold(terms, windows[chunk])

        grid.each_chunk(route, 2 * ELEMENTWISE_COST, grid.area * grid.channels, overlaps=True)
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

    def forward(self, x: Array, ctx: Context) -> Array:
        grid = self.grid(ctx)
        windows = grid.windows(grid.pad(x))
        y = ctx.buffers.get("y", (*grid.shape, grid.channels))

        def pool(chunk: Chunk, room: Array) -> None:
            np.mean(windows[chunk], axis=(3, 4), out=y[chunk])

        grid.each_chunk(pool, ELEMENTWISE_COST)
        return grid.as_batch(y)

    def backward(self, gradient: Array, ctx: Context) -> Array:
        grid = self.grid(ctx)
        gradient, padded = grid.from_output(gradient), grid.padded_zeros()
        gradient /= grid.area
        windows = grid.windows(padded)

        def spread(chunk: Chunk, room: Array) -> None:
            for target in by_offset(windows[chunk]):
                target += gradient[chunk]

        grid.each_chunk(spread, ELEMENTWISE_COST, overlaps=True)
        return grid.unpad(padded)


class GlobalPool(Layer):
    """Works on an image as on a sequence of pixels."""

    def constrain_shapes(self, site: Site) -> None:
        site.gives([None])
        if (sizes := site.require_image_or_steps()) is None:
            return
        axis = channels_at(len(sizes))
        site.gives([sizes[axis]])
        site.takes([site.output.known(0) if at == axis else None for at in range(len(sizes))])

    def _steps(self, ctx: Context) -> tuple[Array, FixedAxis | VaryingAxis]:
        x, sizes = ctx.x, ctx.input_sizes
        if len(sizes) == 3:
            pixels = (sizes[1] * sizes[2], sizes[0])
            return x.transpose(0, 2, 3, 1).reshape(-1, *pixels), FixedAxis(1, pixels[0])
        return x, axis_of(0, sizes, ctx.offsets)

    def _as_input(self, steps: Array, ctx: Context) -> Array:
        return steps.mT.reshape(ctx.x.shape) if len(ctx.input_sizes) == 3 else steps


class GlobalAveragePool(GlobalPool, type="global_avg_pool"):
    """Each channel's mean over [channels, height, width], or each feature's over the steps."""

    def forward(self, x: Array, ctx: Context) -> Array:
        steps, axis = self._steps(ctx)
        return axis.divide_by_length(axis.reduce(np.add, steps))

    def backward(self, gradient: Array, ctx: Context) -> Array:
        steps, axis = self._steps(ctx)
        result = ctx.buffers.get("gradient", steps.shape)
        result[...] = axis.spread(axis.divide_by_length(gradient))
        return self._as_input(result, ctx)


class GlobalMaxPool(GlobalPool, type="global_max_pool"):
    """Each channel's largest value in [channels, height, width], or each feature's in the steps."""

    def forward(self, x: Array, ctx: Context) -> Array:
        steps, axis = self._steps(ctx)
        return axis.reduce(np.maximum, steps)

    def backward(self, gradient: Array, ctx: Context) -> Array:
        # Of equal values the first takes the gradient, as in PyTorch's adaptive max pooling.
        steps, axis = self._steps(ctx)
        positions = np.arange(steps.shape[-2])[:, None]
        matches = np.where(steps == axis.spread(ctx.y), positions, len(positions))
        is_first = positions == axis.spread(axis.reduce(np.minimum, matches))
        return self._as_input(is_first * axis.spread(gradient), ctx)


class Reduction(Layer):
    axis: int = option("The axis to pool, counting one example's dimensions from 0.", default=0)

    def constrain_shapes(self, site: Site) -> None:
        if (sizes := site.input.partial) is not None:
            del sizes[site.axis(self.axis, sizes)]
            site.gives(sizes)
        if (sizes := site.output.partial) is not None:
            sizes.insert(site.axis(self.axis, [*sizes, None]), None)
            site.takes(sizes)

    def _axis(self, ctx: Context) -> FixedAxis | VaryingAxis:
        return axis_of(self.axis, ctx.input_sizes, ctx.offsets)

    def _spread(self, gradient: Array, ctx: Context) -> Array:
        """`gradient` at every position that was pooled, in an array that may be overwritten."""
        spread = self._axis(ctx).spread(gradient)
        if spread.shape == ctx.x.shape:
            return spread
        result = ctx.buffers.like("gradient", ctx.x)
        result[...] = spread
        return result


class Sum(Reduction, type="sum"):
    """The sum along an axis. An empty sequence gives zeros."""

    def forward(self, x: Array, ctx: Context) -> Array:
        return self._axis(ctx).reduce(np.add, x)

    def backward(self, gradient: Array, ctx: Context) -> Array:
        return self._spread(gradient, ctx)


class Mean(Reduction, type="mean"):
    """The mean along an axis. An empty sequence gives zeros."""

    def forward(self, x: Array, ctx: Context) -> Array:
        axis = self._axis(ctx)
        return axis.divide_by_length(axis.reduce(np.add, x))

    def backward(self, gradient: Array, ctx: Context) -> Array:
        return self._spread(self._axis(ctx).divide_by_length(gradient), ctx)


class Max(Reduction, type="max"):
    """The largest value along an axis. An empty sequence gives zeros."""

    def forward(self, x: Array, ctx: Context) -> Array:
        return self._axis(ctx).reduce(np.maximum, x)

    def backward(self, gradient: Array, ctx: Context) -> Array:
        # Ties share the gradient, as in PyTorch's amax.
        axis = self._axis(ctx)
        winners: Array = np.equal(ctx.x, axis.spread(ctx.y), ctx.buffers.like("won", ctx.x))
        gradient /= np.maximum(axis.reduce(np.add, winners), 1)
        winners *= axis.spread(gradient)
        return winners


class End(Layer):
    """The step at one end of a sequence."""

    allows_inplace = True
    index: ClassVar[int]  # 0 or -1.

    def constrain_shapes(self, site: Site) -> None:
        if (sizes := site.input.partial) is not None:
            if not sizes:
                raise site.error("needs an input with steps, but gets one number. Remove it.")
            site.gives(sizes[1:])
        if (sizes := site.output.partial) is not None:
            if is_varying(sizes):
                raise site.error(f"gives one step, so it cannot give {describe(sizes)}. Remove it.")
            site.takes([None, *sizes])

    def _ends(self, ctx: Context) -> tuple[Array, Array]:
        """The examples that have a step, and the row of each one's end."""
        offsets = ctx.step_offsets()
        filled = np.flatnonzero(np.diff(offsets))
        return filled, offsets[filled - self.index] + self.index

    def forward(self, x: Array, ctx: Context) -> Array:
        filled, ends = self._ends(ctx)
        y = ctx.buffers.get("y", (len(ctx.step_offsets()) - 1, *ctx.output_sizes))
        y.fill(0)
        y[filled] = ctx.as_output(x)[ends]
        return y

    def backward(self, gradient: Array, ctx: Context) -> Array:
        filled, ends = self._ends(ctx)
        result = ctx.buffers.get("gradient", ctx.x.shape)
        result.fill(0)
        ctx.as_output(result)[ends] = gradient[filled]
        return result


class First(End, type="first"):
    """The first step: [steps, ...] becomes [...]. An empty sequence gives zeros."""

    index = 0


class Last(End, type="last"):
    """The last step: [steps, ...] becomes [...]. An empty sequence gives zeros."""

    index = -1
