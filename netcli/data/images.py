"""Load, resize and save images, as float32 [channels, height, width] from 0 to 1.

Pillow is imported only when needed.
"""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netcli.errors import MissingExtraError, NetcliError, listed, printable, quoted

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

Color = Literal["rgb", "gray"]
Fit = Literal["stretch", "pad", "crop"]
Resampling = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Pixels = NDArray[np.float32]
Size = tuple[int, int]  # Height, width.

MAX_PIXELS = 128_000_000
# Pillow keeps a pointer for each row, and in resizing some weights for each row and column.
MAX_SIDE = 1_000_000
_FORMATS = {
    ".avif": "AVIF",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".jfif": "JPEG",
    ".jpeg": "JPEG",
    ".jpg": "JPEG",
    ".pgm": "PPM",
    ".png": "PNG",
    ".ppm": "PPM",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
}
IMAGE_SUFFIXES = tuple(_FORMATS)
HEIC_SUFFIXES = (".heic", ".heif")  # They are only read, and only with pillow-heif.

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow.
# A JPEG may be decoded at a smaller scale while it stays this many times the size asked for.
_DRAFT_MARGIN = 3
_MAX_SCALED_PIXELS = 16_000_000
# Decoding takes up to 12 bytes a pixel, so larger images are decoded one at a time.
_LARGE_PIXELS, _decoding_large = 25_000_000, threading.Lock()
_COLOR_STEPS = (229, 91, 157)  # Odd, so that no two of 256 levels share a colour.
ORIENTATION_TAG = 0x0112
_BITS_TAG = 0x0102
_PHOTOMETRIC_TAG = 0x0106  # 0 where a TIFF's zero is white.
_MAGIC = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}|....ftypavi[fs]",
    re.DOTALL,
)
_HEIC_MAGIC = re.compile(rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)

# Pillow warns of odd metadata, and of sizes that MAX_PIXELS already limits. A filter around each
# call would not be thread-safe.
warnings.filterwarnings("ignore", module=r"PIL\.")


class Framing(NamedTuple):
    """The options of the image encoder that say how an image is resized, padded or cropped."""

    fit: Fit = "stretch"
    crop_share: float | None = None
    resampling: Resampling = "bilinear"
    resize: int | Sequence[int] | None = None

    @property
    def is_exact(self) -> bool:
        """Whether it states a pretrained net's preprocessing, which is followed to the pixel."""
        return bool(self.crop_share or self.resize)


STRETCHED = Framing()


def is_image_file(start: bytes) -> bool:
    """Tell whether a file that begins with these bytes is an image."""
    return bool(_MAGIC.match(start) or _HEIC_MAGIC.match(start))


def load_image(
    file: Path | bytes,
    color: Color,
    *,
    size: Size | None = None,
    framing: Framing = STRETCHED,
    on_further_frames: Callable[[], None] = lambda: None,
) -> Pixels:
    """Load an image's first frame, upright, composited on white and resized to any `size`."""
    with _opened(file) as image:
        pixels = _decode(image, size, framing)
        # A camera's JPEG (MPO) keeps previews and depth maps as frames.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            on_further_frames()
    return np.ascontiguousarray(to_color(pixels, color))


def load_mask(file: Path | bytes) -> NDArray[Any]:
    """Load a segmentation mask upright, as [height, width] of gray levels or palette indices."""
    with _opened(file) as image:
        if image.format in ("JPEG", "MPO"):
            raise ValueError("JPEG blurs the labels of a mask, which PNG keeps")
        image.load()
        levels = np.asarray(upright(image, image.getexif().get(ORIENTATION_TAG, 1)))
        if levels.ndim == 2:
            return levels.astype(np.uint8) if levels.dtype == bool else levels
        has_alpha = image.mode.endswith("A")
        colors, alpha = (levels[..., :-1], levels[..., -1]) if has_alpha else (levels, np.zeros(1))
        if np.ptp(colors, axis=-1).any() or np.ptp(alpha):
            raise ValueError("a mask needs gray levels or a palette, not colours or transparency")
        return colors[..., 0]


@contextmanager
def _opened(file: Path | bytes) -> Iterator["PillowImage"]:
    """Open an image, turning any failure inside the block into an error that names the file."""
    from PIL import Image, UnidentifiedImageError

    name = printable(str(file)) if isinstance(file, Path) else None
    try:
        if isinstance(file, Path) and not file.is_file():
            raise NetcliError("there is no such image file. Check the path.", name)
        # Given a path, Pillow maps an uncompressed TIFF, and then scrambles it if it is rotated.
        with (
            file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as stream,
            _identified(stream, name) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if max(image.size) > MAX_SIDE:
                message = f"this image has a side of more than {MAX_SIDE:,} pixels. Scale it down."
                raise NetcliError(message, name)
            yield image
    except Image.DecompressionBombError:
        message = f"this image has more than {MAX_PIXELS:,} pixels. Scale it down."
        raise NetcliError(message, name) from None
    except UnidentifiedImageError:
        raise NetcliError(
            "this is not a BMP, GIF, JPEG, PNG, PPM, TIFF, WebP or AVIF image. Convert it to one.",
            name,
        ) from None
    except (NetcliError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds of error on a damaged file.
        cause = printable(getattr(error, "strerror", None) or str(error))
        raise NetcliError(f"cannot read this image: {cause}. Replace it.", name) from error


def _identified(stream: BinaryIO, name: str | None) -> "PillowImage":
    """Read an image's header, with pillow-heif if it is HEIC."""
    from PIL import Image, UnidentifiedImageError

    is_heic = _HEIC_MAGIC.match(stream.read(12))
    try:  # AVIF may begin as HEIC does.
        return Image.open(stream, formats=sorted(set(_FORMATS.values())))
    except UnidentifiedImageError:
        if not is_heic:
            raise
    try:
        from pillow_heif.as_plugin import HeifImageFile
    except ModuleNotFoundError:
        message = "HEIC images need pillow-heif. Run pip install pillow-heif, or convert to JPEG."
        raise MissingExtraError(message, name) from None
    stream.seek(0)
    image: PillowImage = HeifImageFile(stream)
    return image


def fit_mask(mask: NDArray[Any], size: Size, framing: Framing, padding: int) -> NDArray[Any]:
    """Resize a mask like `load_image`, but with nearest-neighbour interpolation."""
    from PIL import Image

    image = Image.fromarray(mask.astype(np.int32) - padding)
    resized = np.asarray(_resize(image, image.size, size, framing._replace(resampling="nearest")))
    return np.asarray(_pad(resized[None], size)[0] + padding, mask.dtype)


def fit_pixels(pixels: Pixels, size: Size, framing: Framing) -> Pixels:
    """Resize [channels, height, width] as `load_image` does."""
    if pixels.shape[1:] == tuple(size) and not framing.is_exact:
        return pixels
    from PIL import Image

    planes = (Image.fromarray(np.asarray(plane, np.float32)) for plane in pixels)
    resized = [np.asarray(_resize(plane, plane.size, size, framing)) for plane in planes]
    return _pad(np.stack(resized), size)


def to_color(pixels: Pixels, color: Color) -> Pixels:
    """Convert [..., channels, height, width]. The last of 2 or 4 channels is alpha, over white."""
    if pixels.shape[-3] in (2, 4):
        alpha = pixels[..., -1:, :, :]
        pixels = pixels[..., :-1, :, :] * alpha + (1 - alpha)
    if color == "rgb" and pixels.shape[-3] == 1:
        return np.repeat(pixels, 3, axis=-3)
    if color == "gray" and pixels.shape[-3] == 3:
        return np.asarray((pixels * _LUMA[:, None, None]).sum(axis=-3, keepdims=True))
    return pixels


def save_image(stream: BinaryIO, pixels: NDArray[Any], suffix: str) -> None:
    """Write [channels, height, width] with 8 bits a channel, clipping to 0..1.

    Unsigned integers are a segmentation mask, and are written unchanged.
    """
    from PIL import Image

    if pixels.dtype.kind == "u":
        _save_mask(stream, pixels[0], suffix)
        return
    format = _FORMATS.get(suffix.lower())
    if format is None:
        raise NetcliError(f"cannot write a {quoted(suffix)} image. Use one of {listed(_FORMATS)}.")
    opaque = to_color(np.clip(pixels, 0, 1), "gray" if len(pixels) < 3 else "rgb")
    levels = np.rint(opaque * 255).astype(np.uint8)
    image = Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))
    image.save(stream, format, quality=95)


def _save_mask(stream: BinaryIO, mask: NDArray[Any], suffix: str) -> None:
    """Write a segmentation mask as PNG, with a palette if it has 8 bits."""
    from PIL import Image

    if suffix.lower() != ".png":
        raise NetcliError("a mask is written as PNG, which keeps its labels exact. Use .png.")
    image = Image.fromarray(mask)
    if mask.dtype == np.uint8:  # Levels 1 and 2 would look as black as 0, so each gets a colour.
        image.putpalette((np.arange(256)[:, None] * _COLOR_STEPS % 256).astype(np.uint8).tobytes())
    image.save(stream, "PNG")


def _decode(image: "PillowImage", size: Size | None, framing: Framing) -> Pixels:
    """Decode an open image to upright pixels, resized to any `size`."""
    is_exact = framing.is_exact
    draft = image.draft(None, (_DRAFT_MARGIN * max(size),) * 2) if size and not is_exact else None
    with _decoding_large if image.width * image.height > _LARGE_PIXELS else nullcontext():
        image.load()  # This turns a TIFF upright and drops its orientation.
        orientation = image.getexif().get(ORIENTATION_TAG, 1)
        image = _opaque(image)
        if is_exact:
            image, orientation = upright(image, orientation), 1
        if size:  # Resizing first makes the rotation cheap.
            extent = draft[1][2:] if draft else image.size
            stored_size = size[::-1] if orientation in range(5, 9) else size
            image = _resize(image, extent, stored_size, framing)
    image = upright(image, orientation)
    pixels = np.atleast_3d(np.array(image, np.float32)).transpose(2, 0, 1)
    if image.mode != "F":
        pixels /= 255
    return _pad(pixels, size) if size else pixels


def upright(image: "PillowImage", orientation: Any) -> "PillowImage":
    """Transpose an image according to an EXIF orientation."""
    if orientation == 1:
        return image
    from PIL import ImageOps

    bare = image.copy()
    bare.info.clear()  # Pillow would write the other tags out again, and fails on odd ones.
    bare.getexif()[ORIENTATION_TAG] = orientation
    return ImageOps.exif_transpose(bare)


def _opaque(image: "PillowImage") -> "PillowImage":
    """Composite an image on white, in mode L or RGB or, beyond 8 bits, in F from 0 to 1."""
    from PIL import Image

    if image.mode.startswith(("I", "F")):
        # Past 8 bits, Pillow leaves a TIFF's levels as they are stored.
        levels, tags = np.asarray(image), getattr(image, "tag_v2", {})
        white = 1 if image.mode == "F" else 4095 if tags.get(_BITS_TAG) == (12,) else 65535
        if not 0 <= levels.min() <= levels.max() <= white:
            raise ValueError(f"its values lie outside 0 to {white}")
        if tags.get(_PHOTOMETRIC_TAG) == 0:
            levels = white - levels
        if image.has_transparency_data:
            levels = np.where(levels == image.info["transparency"], white, levels)
        return Image.fromarray(levels.astype(np.float32) / white)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        page, ink = Image.new(mode, image.size, "white"), image.convert("RGBA")
        page.paste(ink, mask=ink)
        return page
    return image if image.mode == mode else image.convert(mode)


def _resize(
    image: "PillowImage", extent: tuple[float, float], size: Size, framing: Framing
) -> "PillowImage":
    """Resize an image whose width and height are `extent`, which a JPEG draft makes fractional."""
    from PIL import Image

    (width, height), target, fit = extent, size[::-1], framing.fit
    resampling = Image.Resampling[framing.resampling.upper()]
    if framing.is_exact:
        return _scale_then_crop(image, size, framing, resampling)
    scales = (target[0] / width, target[1] / height)
    left = top = 0.0
    if fit == "pad":
        target = (max(1, round(width * min(scales))), max(1, round(height * min(scales))))
    elif fit == "crop":
        left = max(0, width - target[0] / max(scales)) / 2
        top = max(0, height - target[1] / max(scales)) / 2
    return image.resize(target, resampling, (left, top, width - left, height - top))


def _scale_then_crop(
    image: "PillowImage", size: Size, framing: Framing, resampling: int
) -> "PillowImage":
    """Scale to whole pixels, then centre-crop, like torchvision or like transformers."""
    extent, target = np.array(image.size), np.array(size[::-1])
    if isinstance(framing.resize, Sequence):
        scaled = np.array(framing.resize[::-1])
    else:
        covered = np.broadcast_to(framing.resize or target / (framing.crop_share or 1), 2)
        tight = (covered.astype(int) / extent).argmax()
        scaled = np.maximum(extent * int(covered[tight]) // extent[tight], target)
    # transformers rounds half a pixel down, and torchvision to the even one.
    corner = (np.floor if framing.resize else np.rint)((scaled - target) / 2)
    box = np.concatenate([corner, corner + target])
    if scaled.prod() > _MAX_SCALED_PIXELS:  # A very narrow image: scale only what is kept.
        return image.resize(size[::-1], resampling, tuple(box * np.tile(extent / scaled, 2)))
    return image.resize(tuple(scaled.tolist()), resampling).crop(tuple(box))


def _pad(pixels: Pixels, size: Size) -> Pixels:
    """Centre the pixels on black."""
    spare = [outer - inner for outer, inner in zip(size, pixels.shape[1:], strict=True)]
    if not any(spare):
        return pixels
    return np.pad(pixels, [(0, 0), *((margin // 2, margin - margin // 2) for margin in spare)])
