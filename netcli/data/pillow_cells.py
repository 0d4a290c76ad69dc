"""Pillow images in memory, which are read like their files, or else as arrays of pixels."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netcli.data.cells import CellError, CellShape
from netcli.data.columns import ObjectColumn, common_shape
from netcli.data.images import ORIENTATION_TAG, upright
from netcli.data.parse_format import ParseFormat
from netcli.errors import NetcliError, printable, quoted

_LIGHT_MODES = ("L", "LA", "RGB", "RGBA")  # In others, the numbers are not levels of light.
_PNG_MODES = (*_LIGHT_MODES, "1", "P", "I;16")


def is_pillow(cell: Any) -> bool:
    """Tell whether a cell is a Pillow image, without importing Pillow."""
    return hasattr(type(cell), "getbands")


def pillow_shape(images: Sequence[Any], name: str) -> CellShape:
    """Return the shape of the images' upright arrays, with None for each length that differs."""
    shapes = []
    for row, image in enumerate(images, 1):
        try:
            shapes.append(image and np.broadcast_to(0, _shape(image)))
        except Exception as error:  # Pillow's decoders raise many kinds of error.
            cause = printable(str(error)) or "its file is closed"
            message = f"cannot read this Pillow image: {cause}. Give its file's path."
            raise NetcliError(message, f"{name}: row {row}") from error
    return common_shape(shapes)


def pixels_of(image: Any) -> NDArray[Any]:
    """Convert an image to an upright array of [height, width] or [height, width, channels]."""
    return np.asarray(upright(image, _orientation(image)))


class PillowColumn(ObjectColumn):
    """A column of Pillow images, with None for a missing one."""

    def files(self) -> list[str | bytes]:
        return [_as_file(image) if image else "" for image in self._cells]

    def arrays(self, format: ParseFormat) -> list[NDArray[Any]]:
        for row, image in enumerate(self._cells):
            if image and image.mode not in _LIGHT_MODES:
                problem = f"which has the mode {quoted(image.mode)}. Give its file's path or its"
                fix = 'convert("RGB") or, if it is a mask, np.asarray of it.'
                raise CellError(row, "a Pillow image", f"{problem} {fix}")
        return ObjectColumn(self.python_values(), self.shape).arrays(format)

    def python_values(self) -> Sequence[Any]:
        return [image and pixels_of(image) for image in self._cells]

    def verbatim(self) -> list[Any]:
        return list(self.python_values())

    def embeds_files(self) -> bool:
        return True


def _needs_its_file(image: Any) -> bool:
    """Tell whether an undecoded image must be read from its file to give the same pixels.

    A JPEG is decoded at a smaller scale, and Pillow scrambles a rotated TIFF that it opened by
    name.
    """
    is_special = image.format in ("JPEG", "MPO", "TIFF")
    return is_special and bool(image.tile and image.fp) and not image.tell()


def _orientation(image: Any) -> Any:
    """Return the EXIF orientation, which is 1 for a TIFF since Pillow rotates those itself."""
    if not _needs_its_file(image):
        image.load()
    return 1 if image.format == "TIFF" else image.getexif().get(ORIENTATION_TAG, 1)


def _shape(image: Any) -> tuple[int, ...]:
    is_rotated = _orientation(image) in range(5, 9)
    size, bands = image.size if is_rotated else image.size[::-1], len(image.getbands())
    return (*size, bands) if bands > 1 else size


def _as_file(image: Any) -> bytes:
    """Return the bytes of an undecoded image's file, or else encode the image losslessly."""
    from PIL import Image

    if _needs_its_file(image):
        image.fp.seek(0)
        return bytes(image.fp.read())
    file, exif = io.BytesIO(), Image.Exif()
    if (orientation := _orientation(image)) in range(2, 9):
        exif[ORIENTATION_TAG] = orientation
    if image.mode in _PNG_MODES:
        image.save(file, "PNG", compress_level=0, exif=exif)
    else:
        is_gray = image.mode.startswith(("I", "F"))
        plain = (
            image.copy()
            if is_gray
            else image.convert("RGBA" if image.has_transparency_data else "RGB")
        )
        plain.save(file, "TIFF", compression="raw", exif=exif)
    return file.getvalue()
