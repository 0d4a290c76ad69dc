"""Layers that make an image larger or a sequence longer: by padding, stretching or filters."""

from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from netcli.arrays import VARYING, Array, Sizes, describe, is_image, is_varying, offsets_of, runs
from netcli.kernels.convolution import as_filters, convolve, filters_gradient, input_gradient
from netcli.kernels.frame import NO_GRADIENT, Frame
from netcli.kernels.resampling import folded, stretched, stretched_gradient
from netcli.kernels.windows import PackedGrid, Slide, WindowGrid
from netcli.layers.convolution import Filters
from netcli.layers.windows import Counts, Naturals, Spatial, along, channels_at
from netcli.options import option
from netcli.shapes import Site


class Growth(NamedTuple):
    """Along one axis, a length becomes length * factor + extra."""

    factor: int
    extra: int


class Resizing(Spatial):
    """An empty sequence stays empty."""

    def growth(self, axis: int) -> Growth:
        """Along the steps or the height for 0, and the width for 1."""
        raise NotImplementedError

    def lengths_after(self, lengths: Array, input: Sizes) -> Array:
        factor, extra = self.growth(0)
        return np.where(lengths > 0, lengths * factor + extra, 0)

    def relate(self, site: Site) -> None:
        if (sizes := self.relate_rank(site)) is not None:
            self.relate_lengths(site)
            site.input.equate(site.output, channels_at(len(sizes)))

    def relate_lengths(self, site: Site) -> None:
        input, output = site.input.partial or [], site.output.partial or []
        for position, axis in enumerate(range(len(input) - 2, 2 * len(input) - 3)):
            (factor, extra), length, grown = self.growth(position), input[axis], output[axis]
            if length is None and grown is not None:
                length = VARYING if grown == VARYING else max((grown - extra) // factor, 1)
            if length is None:
                continue
            if abs(length) * factor + extra < 1:  # A sequence may have a single step.
                message = f"would leave nothing of {describe(input)}. Use less padding."
                raise site.error(message, "padding")
            input[axis] = length
            output[axis] = VARYING if length == VARYING else length * factor + extra
        site.takes(input)
        site.gives(output)

    def _set_offsets(self, frame: Frame) -> None:
        if is_varying(frame.input_sizes):
            lengths = self.lengths_after(np.diff(frame.offsets), frame.input_sizes)
            frame.output_offsets = offsets_of(lengths)


def _channels_last(batch: Array, frame: Frame) -> Array:
    return batch.transpose(0, 2, 3, 1) if is_image(frame.input_sizes) else batch


def _as_batch(values: Array, frame: Frame) -> Array:
    return values.transpose(0, 3, 1, 2) if is_image(frame.input_sizes) else values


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
        return along(axis, before), along(axis, after)

    def growth(self, axis: int) -> Growth:
        return Growth(1, sum(self.border(axis)))

    def relate(self, site: Site) -> None:
        super().relate(site)
        if self.mode != "zeros":
            site.require_fixed("Use mode: zeros.")
        sizes = site.input.partial or []
        for axis, length in enumerate(sizes[1:] if len(sizes) == 3 else sizes[:1]):
            if self.mode == "reflect" and length and max(self.border(axis)) >= length:
                message = f"cannot mirror more of {describe(sizes)} than there is. Pad it less."
                raise site.error(message, "mode")

    def _borders(self, frame: Frame) -> list[tuple[int, int]]:
        return [self.border(axis) for axis in range(len(frame.input_sizes) - 1)]

    def _kept(self, frame: Frame) -> Array:
        """Where the steps of packed sequences lie in the output."""
        return runs(frame.output_offsets[:-1] + self.border(0)[0], frame.offsets)

    def forward(self, x: Array, frame: Frame) -> Array:
        if is_varying(frame.input_sizes):
            self._set_offsets(frame)
            y = np.zeros((frame.output_offsets[-1], x.shape[1]), frame.buffers.dtype)
            y[self._kept(frame)] = x
            return y
        x = _channels_last(x, frame).astype(frame.buffers.dtype, copy=False)
        return _as_batch(np.pad(x, [(0, 0), *self._borders(frame), (0, 0)], self.usual_mode), frame)

    @property
    def usual_mode(self) -> Literal["constant", "edge", "reflect"]:
        """As NumPy and ONNX name it."""
        if self.mode == "reflect":
            return self.mode
        return "constant" if self.mode == "zeros" else "edge"

    def backward(self, gradient: Array, frame: Frame) -> Array:
        if is_varying(frame.input_sizes):
            return gradient.take(self._kept(frame), axis=0)
        gradient = _channels_last(gradient, frame)
        for axis, border in enumerate(self._borders(frame), start=1):
            gradient = folded(gradient, axis, border, self.usual_mode)
        return _as_batch(np.ascontiguousarray(gradient), frame)


class Upsample(Resizing, type="upsample"):
    """Enlarges [channels, height, width], or lengthens [steps, features], by a whole factor."""

    scale: Counts = option("The factor: n, or [down, across].", default=2)
    mode: Literal["nearest", "bilinear"] = option(
        "Repeat each value, or interpolate as PyTorch does with align_corners=False.",
        default="nearest",
    )

    def by_axis(self) -> dict[str, object]:
        return {"scale": self.scale}

    def growth(self, axis: int) -> Growth:
        return Growth(along(axis, self.scale), 0)

    def _passes(self, frame: Frame) -> list[tuple[int, int, bool, Array | None]]:
        """The arguments of `stretched` for each axis."""
        is_linear, sizes = self.mode == "bilinear", frame.input_sizes
        if is_varying(sizes):
            return [(0, along(0, self.scale), is_linear, frame.offsets)]
        return [(at + 1, along(at, self.scale), is_linear, None) for at in range(len(sizes) - 1)]

    def forward(self, x: Array, frame: Frame) -> Array:
        self._set_offsets(frame)
        y = _channels_last(x, frame).astype(frame.buffers.dtype, copy=False)
        for arguments in reversed(self._passes(frame)):
            y = stretched(y, *arguments)
        return _as_batch(y, frame)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        gradient = _channels_last(gradient, frame)
        for arguments in self._passes(frame):
            gradient = stretched_gradient(gradient, *arguments)
        return _as_batch(gradient, frame)


class ConvTranspose(Filters, Resizing, type="conv_transpose"):
    """The transpose of a conv, which enlarges by its stride.
    weight is [input channels, channels / groups, *kernel].
    """

    is_transposed: ClassVar[bool] = True

    stride: Counts = option("The factor of enlargement: n, or [down, across].", default=1)
    padding: Naturals = option("Cut from both ends: n, or [rows, columns].", default=0)
    output_padding: Naturals = option(
        "Added to the far end: n, or [rows, columns]. Less than the stride.", default=0
    )

    def by_axis(self) -> dict[str, object]:
        keys = ("kernel", "stride", "dilation", "padding", "output_padding")
        return {key: getattr(self, key) for key in keys}

    def _slide(self, axis: int) -> Slide:
        """That of the conv which leads from this layer's output back to its input."""
        options = (self.kernel or 1, self.stride, self.dilation, self.padding, self.padding)
        return Slide(*(along(axis, each) for each in options))

    def slides(self, input: Sequence[int | None]) -> list[Slide]:
        return [self._slide(axis) for axis in range(len(input) - 1)]

    def growth(self, axis: int) -> Growth:
        slide, extra = self._slide(axis), along(axis, self.output_padding)
        return Growth(slide.stride, slide.span - slide.padded(slide.stride) + extra)

    def relate(self, site: Site) -> None:
        super().relate(site)
        axes = range(len(site.input.partial or []) - 1)
        if any(along(axis, self.output_padding) >= along(axis, self.stride) for axis in axes):
            raise site.error("needs an output_padding that is below its stride.", "output_padding")

    def _grid(self, frame: Frame) -> WindowGrid:
        """The windows of that conv."""
        sizes, mirror = frame.output_sizes, Frame(self, frame.output_sizes, (), frame.context)
        mirror.buffers, mirror.offsets = frame.buffers, frame.output_offsets
        mirror.needs_backward = True  # Its gradient is this layer's output, which must last.
        if is_varying(sizes):
            return PackedGrid(self.slides(sizes), mirror)
        mirror.x = np.broadcast_to(0.0, (len(frame.x), *sizes))
        return WindowGrid(self.slides(sizes), mirror)

    def forward(self, x: Array, frame: Frame) -> Array:
        self._set_offsets(frame)
        grid, filters = self._grid(frame), as_filters(frame.tensors["weight"], self.groups)
        y = input_gradient(grid, grid.from_output(x), filters)
        if self.bias:
            _channels_last(y, frame)[...] += frame.tensors["bias"]
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        grid, weight = self._grid(frame), frame.tensors["weight"]
        frame.set_sum("bias", _channels_last(gradient, frame).reshape(-1, grid.channels))
        windows = grid.windows(grid.pad(gradient))
        if "weight" in frame.gradients:
            result = as_filters(frame.gradients["weight"], self.groups)
            filters_gradient(grid, windows, grid.from_output(frame.x), result)
        if not frame.needs_input_gradient:
            return NO_GRADIENT
        result = frame.buffers.get("input gradient", (*grid.shape, len(weight)))
        convolve(grid, windows, as_filters(weight, self.groups), result)
        return grid.as_batch(result)
