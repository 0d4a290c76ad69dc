"""The fully connected layer."""

import math
from collections.abc import Mapping
from typing import Literal, Self

from netcli.arrays import Array, Sizes, as_sizes, describe, is_varying
from netcli.initializers import Xavier
from netcli.kernels.frame import NO_GRADIENT, Frame
from netcli.kernels.threads import workers
from netcli.layers.base import Tensor, Trainable
from netcli.options import Count, Name, Numbers, option
from netcli.shapes import Site


class Linear(Trainable, type="linear"):
    """weight @ x + bias, on the whole input flattened. weight is [outputs, inputs]."""

    spares_output = True

    size: Count | list[Count] | None = option(
        "The output's shape: n, [n1, n2, ...], or [] for one number. Leave it out to infer it.",
        default=None,
    )
    last_axis: bool = option("Map only the last axis, as a varying input needs.", default=False)
    weight: Numbers | Name | None = option(
        "The weight itself, or the path of a .npy or .csv file.", default=None
    )
    bias: bool | Numbers | Name = option(
        "false for no bias; or the bias itself, or the path of a .npy or .csv file.", default=True
    )
    layout: Literal["out_in", "in_out"] | None = option(
        "in_out says that a given or imported weight is [inputs, outputs], as in y = xW + b.",
        default=None,
    )

    def relate(self, site: Site) -> None:
        if self.last_axis:
            self._relate_last_axis(site)
            return
        site.require_fixed(
            "Pool the sequence first, with mean for example, or set last_axis: true."
        )
        if self.size is not None:
            site.gives(as_sizes(self.size), "size")
        elif is_varying(site.output.partial or []):
            raise site.error("cannot give a varying length. Set last_axis: true.")

    def _relate_last_axis(self, site: Site) -> None:
        site.require_features()
        tail: tuple[int | None, ...] = (None,) if self.size is None else as_sizes(self.size)
        input, output = site.input.partial, site.output.partial
        if input is not None:
            site.gives([*input[:-1], *tail], "size")
        if output is not None and len(output) >= len(tail):
            site.takes([*output[: len(output) - len(tail)], None])

    def infer_from(self, given: Mapping[str, Sizes], site: Site) -> None:
        if "weight" not in given:
            return
        if len(given["weight"]) != 2:
            found = describe(given["weight"])
            raise site.error(f"needs a weight of shape [outputs, inputs], not {found}.", "weight")
        outputs, inputs = given["weight"]
        if not self.last_axis:
            site.takes_count(inputs, "weight")
            site.gives_count(outputs, "weight")
        elif sizes := site.input.partial:
            site.takes([*sizes[:-1], inputs], "weight")
            if self.size is None:
                site.gives([*sizes[:-1], outputs], "weight")

    def resolve(self, input: Sizes, output: Sizes) -> Self:
        size = self.size
        if size is None:
            sizes = output[-1:] if self.last_axis else output
            size = sizes[0] if len(sizes) == 1 else list(sizes)
        return self.replace(size=size, weight=None, bias=self.bias is not False, layout=None)

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        kept = len(input) - 1 if self.last_axis else 0
        inputs, outputs = math.prod(input[kept:]), math.prod(output[kept:])
        weight = Tensor((outputs, inputs), Xavier(), memory_order=(1, 0), factorable=True)
        return {"weight": weight} | ({} if self.bias is False else {"bias": Tensor((outputs,))})

    def literals(self) -> dict[str, object]:
        given = {"weight": self.weight, "bias": self.bias}
        return {name: value for name, value in given.items() if isinstance(value, list | str)}

    def oriented(self, name: str, given: Array) -> Array:
        if name == "weight":
            return given.T if self.layout == "in_out" else given
        return given.ravel() if given.size in given.shape else given  # A CSV has two axes.

    def forward(self, x: Array, frame: Frame) -> Array:
        weight = frame.tensors["weight"]
        outputs, inputs = weight.shape
        rows = frame.saved["rows"] = x if frame.maps_vectors else x.reshape(-1, inputs)
        y = workers.matmul(rows, weight.T, frame.buffers.get("y", (len(rows), outputs)))
        if self.bias is not False:
            y += frame.tensors["bias"]
        return y if frame.maps_vectors else frame.as_output(y)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        weight, rows, wanted = frame.tensors["weight"], frame.saved["rows"], frame.gradients
        if not frame.maps_vectors:
            gradient = gradient.reshape(-1, len(weight))  # [rows, outputs]
        if "bias" in wanted:
            frame.sum_rows(gradient, wanted["bias"])
        if not frame.needs_input_gradient:
            if "weight" in wanted:
                workers.matmul(rows.T, gradient, wanted["weight"].T)
            elif "weight" in frame.factored_gradients:
                frame.factored_gradients["weight"].set(rows.T, gradient)
            return NO_GRADIENT
        result = frame.buffers.get("gradient", rows.shape)
        if "weight" in wanted:
            workers.matmuls((gradient, weight, result), (rows.T, gradient, wanted["weight"].T))
        else:
            workers.matmul(gradient, weight, result)
        return result if frame.maps_vectors else result.reshape(frame.x.shape)
