"""Dropout."""

import numpy as np

from netcli.arrays import Array
from netcli.kernels.frame import Frame
from netcli.layers.base import Layer
from netcli.options import Fraction, option

_LEVELS = 2**16  # Each value gets 16 random bits.


class Dropout(Layer, type="dropout"):
    """In training, zeroes each value with probability `rate` and scales up the rest."""

    is_random = True

    rate: Fraction = option("The share of values to drop.", default=0.5)

    def forward(self, x: Array, frame: Frame) -> Array:
        if not frame.context.training:
            return x
        threshold = min(round(self.rate * _LEVELS), _LEVELS - 1)
        mask = frame.saved["mask"] = frame.buffers.like("mask", x)
        np.greater_equal(frame.context.random_bits(x.size), threshold, mask.ravel(order="K"))
        mask *= _LEVELS / (_LEVELS - threshold)
        y: Array = np.multiply(x, mask, frame.output_like(x))
        return y

    def backward(self, gradient: Array, frame: Frame) -> Array:
        if frame.context.training:
            gradient *= frame.saved["mask"]
        return gradient
