"""Random changes to images, in training."""

from typing import Literal

import numpy as np

from netcli.arrays import Array, describe, is_image
from netcli.errors import NetcliError
from netcli.kernels.frame import Frame
from netcli.kernels.randomness import LEVELS
from netcli.kernels.resampling import moved, moved_gradient
from netcli.layers.base import Layer
from netcli.options import Fraction, NonNegative, option
from netcli.shapes import Site

_USUAL_CROP, _USUAL_COLOR = 0.125, 0.2


class Augment(Layer, type="augment"):
    """In training, changes each image at random. A target that is an image or a mask gets the
    same flip and crop.
    """

    is_random = True

    flip: bool | Literal["horizontal", "vertical", "both"] = option(
        "Mirrors half of the images. true is horizontal.", default=False
    )
    crop: bool | NonNegative = option(
        "Mirrors a border onto the image, and cuts its size out anywhere. The border is in "
        f"pixels or, below 1, a share of each side. true is {_USUAL_CROP}.",
        default=False,
    )
    color: bool | Fraction = option(
        "Scales brightness, contrast and saturation, each by up to this share. "
        f"true is {_USUAL_COLOR}.",
        default=False,
    )

    def check(self) -> None:
        super().check()
        if not self.written() or self.written() == ["name"]:
            message = "this augment would change nothing. Give it `flip`, `crop` or `color`."
            raise NetcliError(message, self.place())

    @property
    def moves_pixels(self) -> bool:
        return bool(self.flip or self.crop)

    def relate(self, site: Site) -> None:
        site.input.equate(site.output)
        sizes = site.input.partial
        if sizes is not None and not is_image(sizes):
            raise site.error(
                f"needs [channels, height, width], but gets {describe(sizes)}. "
                "Make it the first layer after the image encoder."
            )
        site.takes([None] * 3)

    def forward(self, x: Array, frame: Frame) -> Array:
        if not frame.context.training:
            return x
        draws = (frame.context.random.bits(7 * len(x)).reshape(-1, 7) + 0.5) / LEVELS
        if self.moves_pixels:
            down, across = self.flip in ("vertical", "both"), self.flip not in (False, "vertical")
            sides, crop = np.array(x.shape[2:]), _USUAL_CROP if self.crop is True else self.crop
            border = np.ceil(np.minimum(crop * sides if crop < 1 else crop, sides))
            frame.saved["flips"] = (draws[:, :2] < 0.5) & [down, across]
            frame.saved["shifts"] = (np.floor(draws[:, 2:4] * (2 * border + 1)) - border) / sides
            x = self.move(x, frame, slice(None))
        if self.color:
            reach = _USUAL_COLOR if self.color is True else self.color
            factors = (1 + reach * (2 * draws[:, 4:] - 1)).astype(frame.buffers.dtype)
            frame.saved["factors"] = factors.T[..., None, None, None]
            x = _recolored(x, *frame.saved["factors"])
        return x

    def move(self, images: Array, frame: Frame, examples: Array | slice) -> Array:
        """Flip and crop `images` as these examples of the last batch were."""
        return moved(images, frame.saved["flips"][examples], frame.saved["shifts"][examples])

    def backward(self, gradient: Array, frame: Frame) -> Array:
        if frame.context.training and self.color:  # The map is linear, and its own transpose.
            gradient = _recolored(gradient, *frame.saved["factors"])
        if frame.context.training and self.moves_pixels:
            gradient = moved_gradient(gradient, frame.saved["flips"], frame.saved["shifts"])
        return gradient


def _recolored(x: Array, brightness: Array, contrast: Array, saturation: Array) -> Array:
    gray = x.mean(axis=1, keepdims=True)
    mean = gray.mean(axis=(2, 3), keepdims=True)
    # brightness * (mean + contrast * (gray + saturation * (x - gray) - mean))
    result: Array = x * (brightness * contrast * saturation)
    result += brightness * (contrast * (1 - saturation) * gray + (1 - contrast) * mean)
    return result
