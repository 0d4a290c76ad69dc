"""Layers that make an image larger or a sequence longer: by padding, stretching or filters."""

from typing import Literal

import numpy as np

from netcli.arrays import Array, describe, is_varying, runs
from netcli.kernels.context import Context
from netcli.layers.spatial import (
    Counts,
    LengthMap,
    Naturals,
    Resizing,
    for_axis,
    from_channels_last,
    to_channels_last,
)
from netcli.options import option
from netcli.shapes import Site


class Pad(Resizing, type="pad"):
    """Adds a border to [channels, height, width], or steps at the ends of [steps, features]."""

    padding: Naturals = option("Added at both ends: n, or [rows, columns].", default=0)
    before: Naturals | None = option("Added at the start instead: n, or [top, left].", default=None)
    after: Naturals | None = option(
        "Added at the end instead: n, or [bottom, right].", default=None
    )
    mode: Literal["zeros", "replicate", "reflect"] = option(
        "Zeros, copies of the edge, or a mirror image. A varying length takes only zeros.",
        default="zeros",
    )

    def by_axis(self) -> dict[str, object]:
        return {"padding": self.padding, "before": self.before, "after": self.after}

    def border(self, axis: int) -> tuple[int, int]:
        before, after = (self.padding if end is None else end for end in (self.before, self.after))
        return for_axis(axis, before), for_axis(axis, after)

    def length_map(self, axis: int) -> LengthMap:
        return LengthMap(1, sum(self.border(axis)))

    def constrain_shapes(self, site: Site) -> None:
        super().constrain_shapes(site)
        if self.mode != "zeros":
            site.require_fixed("Use mode: zeros.")
        sizes = site.input.partial or []
        for axis, length in enumerate(sizes[1:] if len(sizes) == 3 else sizes[:1]):
            if self.mode == "reflect" and length and max(self.border(axis)) >= length:
                message = f"cannot mirror more of {describe(sizes)} than there is. Pad it less."
                raise site.error(message, "mode")

    def _borders(self, ctx: Context) -> list[tuple[int, int]]:
        return [self.border(axis) for axis in range(len(ctx.input_sizes) - 1)]

    def _kept(self, ctx: Context) -> Array:
        """Where the steps of packed sequences lie in the output."""
        return runs(ctx.output_offsets[:-1] + self.border(0)[0], ctx.offsets)

    def forward(self, x: Array, ctx: Context) -> Array:
        if is_varying(ctx.input_sizes):
            self._set_offsets(ctx)
            y = np.zeros((ctx.output_offsets[-1], x.shape[1]), ctx.buffers.dtype)
            y[self._kept(ctx)] = x
            return y
        x = to_channels_last(x, ctx).astype(ctx.buffers.dtype, copy=False)
        return from_channels_last(
            np.pad(x, [(0, 0), *self._borders(ctx), (0, 0)], self.numpy_mode), ctx
        )

    @property
    def numpy_mode(self) -> Literal["constant", "edge", "reflect"]:
        """As NumPy and ONNX name it."""
        if self.mode == "reflect":
            return self.mode
        return "constant" if self.mode == "zeros" else "edge"

    def backward(self, gradient: Array, ctx: Context) -> Array:
        if is_varying(ctx.input_sizes):
            return gradient.take(self._kept(ctx), axis=0)
        gradient = to_channels_last(gradient, ctx)
        for axis, border in enumerate(self._borders(ctx), start=1):
            gradient = folded(gradient, axis, border, self.numpy_mode)
        return from_channels_last(np.ascontiguousarray(gradient), ctx)


class Upsample(Resizing, type="upsample"):
    """Enlarges [channels, height, width], or lengthens [steps, features], by a whole factor."""

    scale: Counts = option("The factor: n, or [down, across].", default=2)
    mode: Literal["nearest", "bilinear"] = option(
        "Repeat each value, or interpolate as PyTorch does with align_corners=False.",
        default="nearest",
    )

    def by_axis(self) -> dict[str, object]:
        return {"scale": self.scale}

    def length_map(self, axis: int) -> LengthMap:
        return LengthMap(for_axis(axis, self.scale), 0)

    def _passes(self, ctx: Context) -> list[tuple[int, int, bool, Array | None]]:
        """The arguments of `stretched` for each axis."""
        is_linear, sizes = self.mode == "bilinear", ctx.input_sizes
        if is_varying(sizes):
            return [(0, for_axis(0, self.scale), is_linear, ctx.offsets)]
        return [(at + 1, for_axis(at, self.scale), is_linear, None) for at in range(len(sizes) - 1)]

    def forward(self, x: Array, ctx: Context) -> Array:
        self._set_offsets(ctx)
        y = to_channels_last(x, ctx).astype(ctx.buffers.dtype, copy=False)
        for arguments in reversed(self._passes(ctx)):
            y = stretched(y, *arguments)
        return from_channels_last(y, ctx)

    def backward(self, gradient: Array, ctx: Context) -> Array:
        gradient = to_channels_last(gradient, ctx)
        for arguments in self._passes(ctx):
            gradient = stretched_gradient(gradient, *arguments)
        return from_channels_last(gradient, ctx)


def stretched(x: Array, axis: int, scale: int, is_linear: bool, offsets: Array | None) -> Array:
    """`scale` values for each along `axis`, on which `offsets` may mark off sequences."""
    y = x.repeat(scale, axis)
    if is_linear:
        slopes = _within(np.diff(x, axis=axis).swapaxes(0, axis), offsets)
        for part, distance in _phases(y.swapaxes(0, axis), scale):
            part += distance * slopes
    return y


def stretched_gradient(
    gradient: Array, axis: int, scale: int, is_linear: bool, offsets: Array | None
) -> Array:
    gradient = gradient.swapaxes(0, axis)
    result = gradient[::scale].copy(order="K")
    for phase in range(1, scale):
        result += gradient[phase::scale]
    if is_linear:
        of_slopes = np.zeros_like(result[1:])
        for part, distance in _phases(gradient, scale):
            of_slopes += distance * part
        result[1:] += _within(of_slopes, offsets)
        result[:-1] -= of_slopes
    return result.swapaxes(0, axis)


def _phases(fine: Array, scale: int) -> list[tuple[Array, float]]:
    """The new values that lie at each distance from an old one, towards a neighbour."""
    distances = [(phase + 0.5) / scale - 0.5 for phase in range(scale)]
    return [
        (fine[phase::scale][1:] if distance < 0 else fine[phase::scale][:-1], distance)
        for phase, distance in enumerate(distances)
    ]


def _within(slopes: Array, offsets: Array | None) -> Array:
    """Zero, in place, the slopes that lead from one sequence to the next."""
    if offsets is not None:
        slopes[offsets[(offsets > 0) & (offsets < offsets[-1])] - 1] = 0
    return slopes


def folded(
    gradient: Array,
    axis: int,
    border: tuple[int, int],
    mode: Literal["constant", "edge", "reflect"],
) -> Array:
    """The gradient of `np.pad` along one axis, as a view of `gradient`, which it overwrites."""
    gradient = gradient.swapaxes(0, axis)
    start, stop = border[0], len(gradient) - border[1]
    if mode != "constant":
        sources = np.pad(np.arange(start, stop), border, mode)
        for copy in (*range(start), *range(stop, len(gradient))):
            gradient[sources[copy]] += gradient[copy]
    return gradient[start:stop].swapaxes(0, axis)
