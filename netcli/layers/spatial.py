"""What the layers that work along pixels or steps share: options, and shape rules."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from netcli.arrays import VARYING, Array, Sizes, describe, is_image, is_varying, offsets_of
from netcli.kernels.context import Context
from netcli.kernels.windows import AxisWindow, PackedGrid, WindowGrid
from netcli.layers.base import Layer
from netcli.options import Count, Natural, Schema
from netcli.shapes import Site

_LARGEST = 100_000  # Far past any use, and small enough that no stride in bytes overflows.
_Count = Annotated[Count, Schema(maximum=_LARGEST)]
_Natural = Annotated[Natural, Schema(maximum=_LARGEST)]
# One number for every axis that the window slides along, or one for each.
Counts = _Count | Annotated[list[_Count], Schema(minItems=1, maxItems=2)]
Naturals = _Natural | Annotated[list[_Natural], Schema(minItems=1, maxItems=2)]


class Spatial(Layer):
    """Works along the height and width of [channels, height, width], or along [steps, features]."""

    allows_inplace = True

    def by_axis(self) -> dict[str, object]:
        """Its options that may be a list, with a number for each of those axes."""
        raise NotImplementedError

    def relate_rank(self, site: Site) -> list[int | None] | None:
        """The input's sizes as far as they are known, or None while its rank is not."""
        site.input.equate(site.output, "rank")
        if (sizes := site.require_image_or_steps()) is None:
            return None
        for key, value in self.by_axis().items():
            if isinstance(value, list) and len(value) != len(sizes) - 1:
                axes = "its height and width" if len(sizes) == 3 else "its steps alone"
                fix = "one number or a pair" if len(sizes) == 3 else "one number"
                message = f"has {key}: {value}, but on {describe(sizes)} it works along {axes}."
                raise site.error(f"{message} Give {fix}.", key)
        return sizes

    def relate_lengths(self, site: Site) -> None:
        raise NotImplementedError


class Windowed(Spatial):
    """Slides a window along those axes."""

    def window(self) -> tuple[Counts, Counts, Counts, Naturals | str]:
        """Its kernel, stride, dilation and padding."""
        raise NotImplementedError

    def by_axis(self) -> dict[str, object]:
        return dict(zip(("kernel", "stride", "dilation", "padding"), self.window(), strict=True))

    def output_lengths(self, lengths: Array, input: Sizes) -> Array:
        return np.maximum(self.axis_windows(input)[0].stops(lengths), 0) * (lengths > 0)

    def axis_windows(self, input: Sequence[int | None]) -> list[AxisWindow]:
        """The window's movement along the steps, or down and across."""
        (kernel, stride, dilation, padding), slides = self.window(), []
        for axis in range(len(input) - 1):
            slide = AxisWindow(*(for_axis(axis, each) for each in (kernel, stride, dilation)))
            # `same` puts an odd zero last, as PyTorch does.
            total = slide.span - 1 if isinstance(padding, str) else 2 * for_axis(axis, padding)
            slides.append(slide._replace(before=total // 2, after=total - total // 2))
        return slides

    def grid(self, ctx: Context) -> WindowGrid:
        sizes = ctx.input_sizes
        return (PackedGrid if sizes[0] == VARYING else WindowGrid)(self.axis_windows(sizes), ctx)

    def relate_lengths(self, site: Site) -> None:
        """Lengths follow forward, and also backward where no stride has lost a remainder."""
        input, output = site.input.partial or [], site.output.partial or []
        for axis, slide in enumerate(self.axis_windows(input), start=len(input) - 2):
            length, stops = input[axis], output[axis]
            if VARYING in (length, stops):
                input[axis] = output[axis] = VARYING
            elif length is not None and slide.stops(length) < 1:
                raise site.error(
                    f"has a window {slide.span} long, but its input {describe(input)} is only "
                    f"{slide.padded(length)} long with padding. "
                    "Use a smaller kernel, more padding, or less stride and pooling before it.",
                    "kernel",
                )
            elif length is not None:
                output[axis] = slide.stops(length)
            elif stops is not None and slide.stride == 1:
                input[axis] = max(stops + slide.span - 1 - slide.padded(0), 1)
        site.takes(input)
        site.gives(output)


def for_axis(axis: int, value: int | list[int]) -> int:
    return value if isinstance(value, int) else value[axis]


def channels_at(rank: int) -> int:
    """The axis of channels in [channels, height, width], or of features in [steps, features]."""
    return 0 if rank == 3 else 1


class LengthMap(NamedTuple):
    """Along one axis, a length becomes length * factor + extra."""

    factor: int
    extra: int


class Resizing(Spatial):
    """An empty sequence stays empty."""

    def length_map(self, axis: int) -> LengthMap:
        """Along the steps or the height for 0, and the width for 1."""
        raise NotImplementedError

    def output_lengths(self, lengths: Array, input: Sizes) -> Array:
        factor, extra = self.length_map(0)
        return np.where(lengths > 0, lengths * factor + extra, 0)

    def constrain_shapes(self, site: Site) -> None:
        if (sizes := self.relate_rank(site)) is not None:
            self.relate_lengths(site)
            site.input.equate(site.output, channels_at(len(sizes)))

    def relate_lengths(self, site: Site) -> None:
        input, output = site.input.partial or [], site.output.partial or []
        for position, axis in enumerate(range(len(input) - 2, 2 * len(input) - 3)):
            (factor, extra), length, grown = self.length_map(position), input[axis], output[axis]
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

    def _set_offsets(self, ctx: Context) -> None:
        if is_varying(ctx.input_sizes):
            lengths = self.output_lengths(np.diff(ctx.offsets), ctx.input_sizes)
            ctx.output_offsets = offsets_of(lengths)


def to_channels_last(batch: Array, ctx: Context) -> Array:
    return batch.transpose(0, 2, 3, 1) if is_image(ctx.input_sizes) else batch


def from_channels_last(values: Array, ctx: Context) -> Array:
    return values.transpose(0, 3, 1, 2) if is_image(ctx.input_sizes) else values
