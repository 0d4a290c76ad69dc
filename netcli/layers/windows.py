"""The geometry of a sliding window, and the shape rule of the layers that have one."""

from collections.abc import Sequence
from typing import Annotated

from netcli.arrays import VARYING, describe
from netcli.kernels.windows import Slide
from netcli.options import Count, Natural, Schema
from netcli.shapes import Site

_LARGEST = 100_000  # Far past any use, and small enough that no stride in bytes overflows.
_Count = Annotated[Count, Schema(maximum=_LARGEST)]
_Natural = Annotated[Natural, Schema(maximum=_LARGEST)]
# One number for every axis that the window slides along, or one for each.
Counts = _Count | Annotated[list[_Count], Schema(minItems=1, maxItems=2)]
Naturals = _Natural | Annotated[list[_Natural], Schema(minItems=1, maxItems=2)]


def slides_of(
    axes: int, kernel: Counts, stride: Counts, padding: Naturals | str, dilation: Counts = 1
) -> list[Slide]:
    slides = []
    for axis in range(axes):
        slide = Slide(*(_along(axis, each) for each in (kernel, stride, dilation)))
        # `same` puts an odd zero last, as PyTorch does.
        total = slide.span - 1 if isinstance(padding, str) else 2 * _along(axis, padding)
        slides.append(slide._replace(before=total // 2, after=total - total // 2))
    return slides


def _along(axis: int, value: int | list[int]) -> int:
    return value if isinstance(value, int) else value[axis]


def channels_at(rank: int) -> int:
    """The axis of channels in [channels, height, width], or of features in [steps, features]."""
    return 0 if rank == 3 else 1


def require_image_or_steps(site: Site) -> Sequence[int | None] | None:
    """The input's sizes as far as they are known, or None while its rank is not."""
    sizes = site.input.partial
    if sizes is None or len(sizes) == 2 or (len(sizes) == 3 and sizes[0] != VARYING):
        return sizes
    raise site.error(
        f"needs [steps, features] or [channels, height, width], but gets {describe(sizes)}. "
        "Put a reshape before it; text needs an embedding, and pictures the image encoder."
    )


def require_one_per_axis(site: Site, axes: int, **options: object) -> None:
    for key, value in options.items():
        if isinstance(value, list) and len(value) != axes:
            along = "its height and width" if axes == 2 else "its steps alone"
            raise site.error(
                f"has {key}: {value}, but on {describe(site.input.partial or [])} it slides along "
                f"{along}. Give {'one number or a pair' if axes == 2 else 'one number'}.",
                key,
            )


def relate_lengths(site: Site, slides: Sequence[Slide]) -> None:
    """Lengths follow forward, and also backward where no stride has lost a remainder."""
    input, output = site.input.partial or [], site.output.partial or []
    for axis, slide in enumerate(slides, start=len(slides) - 1):
        length, stops = input[axis], output[axis]
        if VARYING in (length, stops):
            input[axis] = output[axis] = VARYING
        elif length is not None:
            output[axis] = _fitting(slide, length, site)
        elif stops is not None and slide.stride == 1:
            input[axis] = max(stops + slide.span - 1 - slide.padded(0), 1)
    site.takes(input)
    site.gives(output)


def _fitting(slide: Slide, length: int, site: Site) -> int:
    if slide.stops(length) < 1:
        raise site.error(
            f"has a window {slide.span} long, but its input {describe(site.input.partial or [])} "
            f"is only {slide.padded(length)} long with padding. "
            "Use a smaller kernel, more padding, or less stride and pooling before it.",
            "kernel",
        )
    return slide.stops(length)
