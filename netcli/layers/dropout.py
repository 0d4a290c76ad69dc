"""Dropout."""

import numpy as np

from netcli.arrays import Array
from netcli.kernels.buffers import ordered_like
from netcli.kernels.frame import Frame
from netcli.layers.base import Layer
from netcli.options import Fraction, option


class Dropout(Layer, type="dropout"):
    """In training, zeroes each value with probability `rate` and scales up the rest."""

    is_random = True

    rate: Fraction = option("The share of values to drop.", default=0.5)

    def forward(self, x: Array, frame: Frame) -> Array:
        if not frame.context.training:
            return x
        values = frame.context.random.mask(self.rate, x.size)
        mask = frame.saved["mask"] = ordered_like(x, values)
        y: Array = np.multiply(x, mask, frame.output_like(x))
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        if frame.context.training:
            gradient *= frame.saved["mask"]
        return gradient
