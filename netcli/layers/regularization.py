"""Dropout."""

from typing import Literal

import numpy as np

from netcli.arrays import Array, describe, is_image
from netcli.errors import NetcliError
from netcli.kernels.buffers import ordered_like
from netcli.kernels.context import Context
from netcli.kernels.randomness import LEVELS
from netcli.layers.base import Layer
from netcli.options import Fraction, NonNegative, option
from netcli.shapes import Site


class Dropout(Layer, type="dropout"):
    """In training, zeroes each value with probability `rate` and scales up the rest."""

    is_random = True

    rate: Fraction = option("The share of values to drop.", default=0.5)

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

    def constrain_shapes(self, site: Site) -> None:
        site.input.equate(site.output)
        sizes = site.input.partial
        if sizes is not None and not is_image(sizes):
            raise site.error(
                f"needs [channels, height, width], but gets {describe(sizes)}. "
                "Make it the first layer after the image encoder."
            )
        site.takes([None] * 3)

    def forward(self, x: Array, ctx: Context) -> Array:
        if not ctx.shared.training:
            return x
        draws = (ctx.shared.random.bits(7 * len(x)).reshape(-1, 7) + 0.5) / LEVELS
        if self.moves_pixels:
            down, across = self.flip in ("vertical", "both"), self.flip not in (False, "vertical")
            sides, crop = np.array(x.shape[2:]), _USUAL_CROP if self.crop is True else self.crop
            border = np.ceil(np.minimum(crop * sides if crop < 1 else crop, sides))
            ctx.saved["flips"] = (draws[:, :2] < 0.5) & [down, across]
            ctx.saved["shifts"] = (np.floor(draws[:, 2:4] * (2 * border + 1)) - border) / sides
            x = self.move(x, ctx, slice(None))
        if self.color:
            reach = _USUAL_COLOR if self.color is True else self.color
            factors = (1 + reach * (2 * draws[:, 4:] - 1)).astype(ctx.buffers.dtype)
            ctx.saved["factors"] = factors.T[..., None, None, None]
            x = _recolored(x, *ctx.saved["factors"])
        return x

    def move(self, images: Array, ctx: Context, examples: Array | slice) -> Array:
        """Flip and crop `images` as these examples of the last batch were."""
        return flip_and_shift(images, ctx.saved["flips"][examples], ctx.saved["shifts"][examples])

    def backward(self, gradient: Array, ctx: Context) -> Array:
        if ctx.shared.training and self.color:  # The map is linear, and its own transpose.
            gradient = _recolored(gradient, *ctx.saved["factors"])
        if ctx.shared.training and self.moves_pixels:
            gradient = flip_and_shift_backward(gradient, ctx.saved["flips"], ctx.saved["shifts"])
        return gradient


def _recolored(x: Array, brightness: Array, contrast: Array, saturation: Array) -> Array:
    gray = x.mean(axis=1, keepdims=True)
    mean = gray.mean(axis=(2, 3), keepdims=True)
    # brightness * (mean + contrast * (gray + saturation * (x - gray) - mean))
    result: Array = x * (brightness * contrast * saturation)
    result += brightness * (contrast * (1 - saturation) * gray + (1 - contrast) * mean)
    return result


def flip_and_shift(images: Array, flips: Array, shifts: Array) -> Array:
    """[examples, channels, height, width], each flipped and shifted, with mirrored edges.

    `flips` and `shifts` are [examples, 2], down and across. A shift is a share of the side, so
    images of any size move alike.
    """
    sources = _sources(images, flips, shifts)
    return np.asarray(images.transpose(0, 2, 3, 1)[sources].transpose(0, 3, 1, 2))


def flip_and_shift_backward(gradient: Array, flips: Array, shifts: Array) -> Array:
    result, sources = np.zeros_like(gradient), _sources(gradient, flips, shifts)
    np.add.at(result.transpose(0, 2, 3, 1), sources, gradient.transpose(0, 2, 3, 1))
    return result


def _sources(images: Array, flips: Array, shifts: Array) -> tuple[Array, Array, Array]:
    """The example, row and column that each pixel is taken from."""
    lines = []
    for axis, side in enumerate(images.shape[2:]):
        at = (np.arange(side) + np.rint(shifts[:, [axis]] * side).astype(np.intp)) % (2 * side)
        at = np.minimum(at, 2 * side - 1 - at)
        lines.append(np.where(flips[:, [axis]], side - 1 - at, at))
    return np.arange(len(images))[:, None, None], lines[0][:, :, None], lines[1][:, None]
