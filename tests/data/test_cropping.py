"""`crop_share` and `resize`: scaling to whole pixels and then cropping, as published nets expect."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from netcli.data.images import Framing, fit_mask, fit_pixels, load_image

FRAMING = Framing("crop", 0.8, "bicubic")


def loaded(path):
    return load_image(path, "rgb", size=(8, 8), framing=FRAMING).transpose(1, 2, 0) * 255


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_is_decoded_whole_then_scaled_then_cropped(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    noise = np.random.default_rng(0).integers(256, size=(20, 31, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((310, 200)).save(tmp_path / "a.jpg", exif=exif)
    image, size, box = Image.open(tmp_path / "a.jpg"), (15, 10), (4, 1, 12, 9)
    if orientation == 6:
        image, size, box = image.rotate(-90, expand=True), (10, 15), (1, 4, 9, 12)
    expected = image.resize(size, Image.Resampling.BICUBIC).crop(box)
    assert_allclose(loaded(tmp_path / "a.jpg"), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("resize", "size", "box"), [(10, (15, 10), (3, 1, 11, 9)), ([11, 8], (8, 11), (0, 1, 8, 9))]
)
def test_resize_gives_a_shorter_side_or_a_shape_and_rounds_down(tmp_path, resize, size, box):
    noise = np.random.default_rng(0).integers(256, size=(200, 310, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.jpg")
    framing = Framing(resampling="lanczos", resize=resize)
    found = load_image(tmp_path / "a.jpg", "rgb", size=(8, 8), framing=framing)
    expected = Image.open(tmp_path / "a.jpg").resize(size, Image.Resampling.LANCZOS).crop(box)
    assert_allclose(found.transpose(1, 2, 0) * 255, expected, atol=1e-4)


def test_a_sliver_is_not_scaled_whole(tmp_path):
    levels = np.zeros((1, 1_000_000), np.uint8)
    levels[:, 499_990:500_010] = 200
    Image.fromarray(levels).save(tmp_path / "a.png")
    assert_allclose(loaded(tmp_path / "a.png"), 200, atol=1e-4)


def test_masks_and_arrays_are_cropped_alike():
    levels = np.arange(100).reshape(10, 10)
    assert_array_equal(fit_mask(levels, (8, 8), FRAMING, -1), levels[1:9, 1:9])
    assert_array_equal(fit_pixels(levels[None], (8, 8), FRAMING)[0], levels[1:9, 1:9])
