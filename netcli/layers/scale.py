"""A learned factor for each value."""

import numpy as np

from netcli.arrays import Array, Sizes, is_varying
from netcli.kernels.frame import NO_GRADIENT, Frame
from netcli.layers.base import Tensor, Trainable


class Scale(Trainable, type="scale"):
    """Multiplies each value by a weight of its own, which starts at 1. Ahead of the first linear
    layer, it learns which inputs matter. The steps of a sequence share their weights.
    """

    spares_output = True

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        return {"weight": Tensor(input[1:] if is_varying(input) else input, 1.0)}

    def forward(self, x: Array, frame: Frame) -> Array:
        y: Array = np.multiply(x, frame.tensors["weight"], frame.buffers.get("y", x.shape))
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        weight = frame.tensors["weight"]
        if "weight" in frame.gradients:
            products = np.multiply(gradient, frame.x, frame.scratch.get("values", gradient.shape))
            frame.sum_rows(products.reshape(-1, weight.size), frame.gradients["weight"].reshape(-1))
        if not frame.needs_input_gradient:
            return NO_GRADIENT
        gradient *= weight
        return gradient
