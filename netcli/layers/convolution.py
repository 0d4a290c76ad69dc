"""Convolution."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np

from netcli.arrays import Array, Sizes, describe
from netcli.errors import NetcliError
from netcli.kernels.convolution import as_filters, convolution, convolution_gradients, product_order
from netcli.kernels.frame import Frame
from netcli.kernels.products import sum_rows
from netcli.kernels.threads import by_channel
from netcli.layers.base import Tensor, Trainable
from netcli.layers.initializers import Kaiming
from netcli.layers.windows import Counts, Naturals, Spatial, Windowed, along, channels_at
from netcli.options import Count, option
from netcli.shapes import Site


class Filters(Spatial, Trainable):
    """What a convolution and its transpose share."""

    # Its weight has the input channels first.
    is_transposed: ClassVar[bool] = False

    channels: Count | None = option(
        "The number of filters. Leave it out to infer it.", default=None
    )
    kernel: Counts | None = option(
        "The filters' size: n, or [height, width]. Imported weights tell it.", default=None
    )
    dilation: Counts = option("The spacing of a filter's taps: n, or [down, across].", default=1)
    groups: Count = option("Splits the channels into groups that do not mix.", default=1)
    bias: bool = option("false for no bias, as before a batch_norm.", default=True)

    def relate(self, site: Site) -> None:
        if (sizes := self.relate_rank(site)) is None:
            return
        if self.kernel is not None:
            self.relate_lengths(site)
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
            first = "inputs, channels" if self.is_transposed else "channels, inputs"
            raise site.error(f"needs a weight of shape [{first}, *kernel], not {describe(shape)}.")
        outputs, inputs, kernel = shape[0], shape[1] * self.groups, list(shape[2:])
        if self.is_transposed:
            outputs, inputs = inputs, outputs
        site.inferred.update(channels=self.channels or outputs, kernel=self.kernel or kernel)
        sizes: list[int | None] = [None] * (len(shape) - 1)
        sizes[channels_at(len(sizes))] = inputs
        site.takes(sizes)

    def unknown_option(self) -> str | None:
        return next((key for key in ("kernel", "channels") if getattr(self, key) is None), None)

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        axis = channels_at(len(input))
        first, second = (input, output) if self.is_transposed else (output, input)
        kernel = [along(each, self.kernel or 1) for each in range(len(input) - 1)]
        shape = (first[axis], second[axis] // self.groups, *kernel)
        weight = Tensor(shape, Kaiming(), memory_order=product_order(len(shape)))
        return {"weight": weight} | ({"bias": Tensor((output[axis],))} if self.bias else {})


class Conv(Filters, Windowed, type="conv"):
    """Slides filters over [channels, height, width], or along the steps of [steps, features].
    weight is [channels, input channels / groups, *kernel].
    """

    stride: Counts = option("How far the filters move: n, or [down, across].", default=1)
    padding: Naturals | Literal["same"] = option(
        "Zeros added at both ends: n, [rows, columns], or `same` to keep the size.", default=0
    )

    def check(self) -> None:
        super().check()
        if self.padding == "same" and np.any(np.not_equal(self.stride, 1)):
            message = "padding: same needs a stride of 1. Give a number, such as half the kernel."
            raise NetcliError(message, self.place("padding"))

    def window(self) -> tuple[Counts, Counts, Counts, Naturals | str]:
        return self.kernel or 1, self.stride, self.dilation, self.padding

    def forward(self, x: Array, frame: Frame) -> Array:
        filters = as_filters(frame.tensors["weight"], self.groups)
        bias = [(np.add, frame.tensors["bias"])] if self.bias else []
        return convolution(self.grid(frame), x, filters, [*bias, *frame.folded_operations()])

    def backward(self, gradient: Array, frame: Frame) -> Array:
        grid, filters = self.grid(frame), as_filters(frame.tensors["weight"], self.groups)
        gradient = grid.from_output(gradient)
        if "bias" in frame.gradients:
            pixels = gradient.reshape(-1, gradient.shape[-1])
            frame.set_gradient("bias", by_channel(sum_rows, [pixels]))
        wanted = frame.gradients.get("weight")
        of_filters = None if wanted is None else as_filters(wanted, self.groups)
        return convolution_gradients(grid, gradient, filters, of_filters)
