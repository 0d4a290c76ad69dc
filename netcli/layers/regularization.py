"""Dropout and image augmentation are random in training, and the identity otherwise."""

from typing import Literal

import numpy as np

from netcli.arrays import Array, describe, is_image
from netcli.errors import NetcliError
from netcli.kernels.buffers import ordered_like
from netcli.kernels.context import Context
from netcli.kernels.randomness import RANDOM_LEVELS
from netcli.layers.base import Layer
from netcli.options import Fraction, NonNegative, option
from netcli.shapes import LayerShapes

_DEFAULT_CROP, _DEFAULT_JITTER = 0.125, 0.2


class Dropout(Layer, type="dropout"):
    """In training, zeroes each value with probability `rate`, and scales the rest by 1 / (1 -
    rate).
    """

    is_random = True

    rate: Fraction = option("The probability of zeroing a value.", default=0.5)

    def forward(self, x: Array, ctx: Context) -> Array:
        if not ctx.shared.training:
            return x
        values = ctx.shared.random.mask(self.rate, x.size)
        mask = ctx.saved["mask"] = ordered_like(x, values)
        y: Array = np.multiply(x, mask, ctx.output_like(x))
        return y

    def backward(self, gradient: Array, ctx: Context) -> Array:
        if ctx.shared.training:
            gradient *= ctx.saved["mask"]
        return gradient


class Augment(Layer, type="augment"):
    """Data augmentation: in training, transforms each image at random. A target that is an image or
    a mask gets the same flip and crop.
    """

    is_random = True

    flip: bool | Literal["horizontal", "vertical", "both"] = option(
        "Flips each image with probability 0.5. true is horizontal.", default=False
    )
    crop: bool | NonNegative = option(
        "Pads the image by reflection, and takes a random crop of the original size. The padding "
        f"is in pixels or, below 1, a fraction of each side. true is {_DEFAULT_CROP}.",
        default=False,
    )
    color: bool | Fraction = option(
        "Colour jitter: scales brightness, contrast and saturation, each by up to this fraction. "
        f"true is {_DEFAULT_JITTER}.",
        default=False,
    )

    def check(self) -> None:
        super().check()
        if self.written() in ([], ["name"]):
            message = "this augment would change nothing. Give it `flip`, `crop` or `color`."
            raise NetcliError(message, self.place())

    @property
    def moves_pixels(self) -> bool:
        return bool(self.flip or self.crop)

    def constrain_shapes(self, shapes: LayerShapes) -> None:
        shapes.input.equate(shapes.output)
        sizes = shapes.input.partial
        if sizes is not None and not is_image(sizes):
            raise shapes.error(
                f"needs [channels, height, width], but gets {describe(sizes)}. "
                "Make it the first layer after the image encoder."
            )
        shapes.set_input([None] * 3)

    def forward(self, x: Array, ctx: Context) -> Array:
        if not ctx.shared.training:
            return x
        draws = (ctx.shared.random.bits(7 * len(x)).reshape(-1, 7) + 0.5) / RANDOM_LEVELS
        if self.moves_pixels:
            down, across = self.flip in ("vertical", "both"), self.flip not in (False, "vertical")
            sides, crop = np.array(x.shape[2:]), _DEFAULT_CROP if self.crop is True else self.crop
            border = np.ceil(np.minimum(crop * sides if crop < 1 else crop, sides))
            ctx.saved["flips"] = (draws[:, :2] < 0.5) & [down, across]
            ctx.saved["shifts"] = (np.floor(draws[:, 2:4] * (2 * border + 1)) - border) / sides
            x = self.flip_and_crop(x, ctx, slice(None))
        if self.color:
            jitter = _DEFAULT_JITTER if self.color is True else self.color
            factors = (1 + jitter * (2 * draws[:, 4:] - 1)).astype(ctx.buffers.dtype)
            ctx.saved["factors"] = factors.T[..., None, None, None]
            x = _color_jitter(x, *ctx.saved["factors"])
        return x

    def flip_and_crop(self, images: Array, ctx: Context, examples: Array | slice) -> Array:
        """Apply to `images` the flips and crops that these examples of the last batch received."""
        return flip_and_shift(images, ctx.saved["flips"][examples], ctx.saved["shifts"][examples])

    def backward(self, gradient: Array, ctx: Context) -> Array:
        if ctx.shared.training and self.color:  # The map is linear, and its own transpose.
            gradient = _color_jitter(gradient, *ctx.saved["factors"])
        if ctx.shared.training and self.moves_pixels:
            sources = _source_pixels(gradient, ctx.saved["flips"], ctx.saved["shifts"])
            pixels, gradient = gradient.transpose(0, 2, 3, 1), np.zeros_like(gradient)
            np.add.at(gradient.transpose(0, 2, 3, 1), sources, pixels)
        return gradient


def _color_jitter(x: Array, brightness: Array, contrast: Array, saturation: Array) -> Array:
    """Scale each image's brightness, contrast and saturation by its own factors."""
    gray = x.mean(axis=1, keepdims=True)
    mean = gray.mean(axis=(2, 3), keepdims=True)
    # brightness * (mean + contrast * (gray + saturation * (x - gray) - mean))
    result: Array = x * (brightness * contrast * saturation)
    result += brightness * (contrast * (1 - saturation) * gray + (1 - contrast) * mean)
    return result


def flip_and_shift(images: Array, flips: Array, shifts: Array) -> Array:
    """Flip and translate images of shape [examples, channels, height, width], reflecting edges.

    `flips` and `shifts` are [examples, 2], vertical then horizontal. A shift is a fraction of the
    side, so images of any size move alike.
    """
    sources = _source_pixels(images, flips, shifts)
    return np.asarray(images.transpose(0, 2, 3, 1)[sources].transpose(0, 3, 1, 2))


def _source_pixels(images: Array, flips: Array, shifts: Array) -> tuple[Array, Array, Array]:
    """Return the example, row and column from which each output pixel is taken."""
    indices = []
    for axis, side in enumerate(images.shape[2:]):
        index = (np.arange(side) + np.rint(shifts[:, [axis]] * side).astype(np.intp)) % (2 * side)
        index = np.minimum(index, 2 * side - 1 - index)
        indices.append(np.where(flips[:, [axis]], side - 1 - index, index))
    return np.arange(len(images))[:, None, None], indices[0][:, :, None], indices[1][:, None]
