"""What the layers that work along pixels or steps share: options, and shape rules."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from netcli.arrays import VARYING, Array, Sizes, describe
from netcli.kernels.frame import Frame
from netcli.kernels.windows import PackedGrid, Slide, WindowGrid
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

    spares_output = True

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

    def lengths_after(self, lengths: Array, input: Sizes) -> Array:
        return np.maximum(self.slides(input)[0].stops(lengths), 0) * (lengths > 0)

    def slides(self, input: Sequence[int | None]) -> list[Slide]:
        """The window's movement along the steps, or down and across."""
        (kernel, stride, dilation, padding), slides = self.window(), []
        for axis in range(len(input) - 1):
            slide = Slide(*(along(axis, each) for each in (kernel, stride, dilation)))
            # `same` puts an odd zero last, as PyTorch does.
            total = slide.span - 1 if isinstance(padding, str) else 2 * along(axis, padding)
            slides.append(slide._replace(before=total // 2, after=total - total // 2))
        return slides

    def grid(self, frame: Frame) -> WindowGrid:
        sizes = frame.input_sizes
        return (PackedGrid if sizes[0] == VARYING else WindowGrid)(self.slides(sizes), frame)

    def relate_lengths(self, site: Site) -> None:
        """Lengths follow forward, and also backward where no stride has lost a remainder."""
        input, output = site.input.partial or [], site.output.partial or []
        for axis, slide in enumerate(self.slides(input), start=len(input) - 2):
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


def along(axis: int, value: int | list[int]) -> int:
    return value if isinstance(value, int) else value[axis]


def channels_at(rank: int) -> int:
    """The axis of channels in [channels, height, width], or of features in [steps, features]."""
    return 0 if rank == 3 else 1
