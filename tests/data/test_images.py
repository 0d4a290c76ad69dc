import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

from netcli.data import images
from netcli.data.images import IMAGE_SUFFIXES, Framing, fit_pixels, load_image, save_image, to_color
from netcli.data.opening import open_source
from netcli.errors import NetcliError
from netcli.notices import listening

LEVEL = 1 / 255
FITS = ["stretch", "pad", "crop"]


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def planes(image):
    return np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1) / 255


@pytest.fixture
def saved(tmp_path):
    def save(image, name="image.png", **options):
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
            tmp_path / name, **options
        )
        return tmp_path / name

    return save


def test_colors_match_pillow(saved):
    image = Image.fromarray(noise(4, 6, 3))
    pixels = load_image(saved(image), "rgb")
    assert pixels.dtype == np.float32
    assert np.array_equal(pixels, planes(image))
    assert_allclose(load_image(saved(image), "gray"), planes(image.convert("L")), atol=LEVEL)


@pytest.mark.parametrize("name", ["image.png", "image.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_turned_upright(saved, orientation, name):
    image = Image.fromarray(noise(12, 20, 3))
    exif = image.getexif()
    exif[0x0112] = orientation
    upright = planes(ImageOps.exif_transpose(image))
    path = saved(image, name, exif=exif)
    assert np.array_equal(load_image(path, "rgb"), upright)
    for fit in FITS:
        fitted = load_image(path, "rgb", size=(5, 8), framing=Framing(fit))
        assert_allclose(fitted, fit_pixels(upright, (5, 8), Framing(fit)), atol=LEVEL)


def palette_image():
    image = Image.new("P", (1, 1))
    image.putpalette([255, 0, 0])
    return image


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (Image.new("RGBA", (1, 1), (255, 0, 0, 51)), {}, [1, 0.8, 0.8]),
        (Image.new("LA", (1, 1), (0, 51)), {}, [0.8] * 3),
        (Image.new("1", (1, 1), 1), {}, [1] * 3),
        (palette_image(), {}, [1, 0, 0]),
        (palette_image(), {"transparency": 0}, [1] * 3),
        (Image.new("CMYK", (1, 1), (255, 0, 0, 0)), {"format": "TIFF"}, [0, 1, 1]),
        (np.uint16([[1000]]), {}, [1000 / 65535] * 3),
        (np.uint16([[1000]]), {"format": "PPM"}, [1000 / 65535] * 3),
        (np.uint16([[1000]]), {"transparency": 1000}, [1] * 3),
        (np.float32([[0.25]]), {"format": "TIFF"}, [0.25] * 3),
    ],
)
def test_modes(saved, image, options, expected):
    assert_allclose(load_image(saved(image, **options), "rgb").ravel(), expected, atol=1e-6)


@pytest.mark.parametrize("color", ["rgb", "gray"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_file_and_its_array_agree(saved, channels, color):
    levels = noise(15, 22, channels)
    loaded = load_image(saved(levels.squeeze()), color, size=(8, 8), framing=Framing("pad"))
    converted = to_color(planes(levels)[None], color)[0]
    assert_allclose(loaded, fit_pixels(converted, (8, 8), Framing("pad")), atol=1.5 * LEVEL)


def test_padding_and_cropping_are_centred():
    row = np.float32([[[0.1, 0.2, 0.3, 0.4]]])
    assert_allclose(fit_pixels(row, (1, 2), Framing("crop")), [[[0.2, 0.3]]])
    assert_allclose(fit_pixels(row, (3, 4), Framing("pad"))[0], [[0] * 4, row[0, 0], [0] * 4])
    # A triangle twice as wide as a source pixel weighs them 3:3:1 at the edge.
    assert_allclose(fit_pixels(row, (1, 2), Framing("stretch")), [[[1.2 / 7, 2.3 / 7]]], rtol=1e-6)


@pytest.mark.parametrize("fit", FITS)
def test_a_large_jpeg_agrees_with_its_full_decoding(saved, fit):
    photo = Image.fromarray(noise(9, 12, 3)).resize((1001, 755), Image.Resampling.NEAREST)
    path = saved(photo, "photo.jpg", subsampling=0)
    expected = fit_pixels(load_image(path, "rgb"), (24, 24), Framing(fit))
    with ThreadPoolExecutor(2) as pool:
        for pixels in pool.map(
            lambda _: load_image(path, "rgb", size=(24, 24), framing=Framing(fit)), range(4)
        ):
            assert_allclose(pixels, expected, atol=4 * LEVEL)


def png_claiming(side, height=None):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, height or side, 8, 0, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such image"),
        (b"", "not a BMP"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not a BMP"),
        (png_claiming(10), "cannot read this image"),
        (png_claiming(12_000), "more than 128,000,000 pixels"),
        (png_claiming(100_000), "more than 128,000,000 pixels"),
        (png_claiming(127_000_000, 1), "a side of more than 1,000,000 pixels"),
        (png_claiming(1, 127_000_000), "a side of more than 1,000,000 pixels"),
    ],
)
def test_bad_files_are_refused(tmp_path, content, message):
    path = tmp_path / "bad.png"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(NetcliError, match=rf"bad\.png: .*{message}"):
        load_image(path, "rgb")


def test_floats_of_unknown_range_are_refused(saved):
    with pytest.raises(NetcliError, match="outside 0 to 1"):
        load_image(saved(np.float32([[200]]), "a.tif"), "gray")


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
def test_saved_images_read_back_clipped(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    with path.open("wb") as stream:
        save_image(stream, np.tile(np.float32([1.5, 0.4, -1])[:, None, None], (2, 3)), suffix)
    assert_allclose(load_image(path, "rgb")[:, 1, 2], [1, 0.4, 0], atol=3 * LEVEL)


def test_an_unknown_suffix_is_refused():
    with pytest.raises(NetcliError, match=r'"\.png"'):
        save_image(io.BytesIO(), np.zeros((1, 2, 2), np.float32), ".eps")


def table(source):
    (batch,) = source.batches(range(source.width))
    return {name: batch.texts(at) for at, name in enumerate(source.names)}


def test_sub_folders_are_labels(tmp_path):
    for name in ["dog/b.PNG", "cat/old/a.jpg", "loose.png", "cat/._a.jpg", ".git/x.png", "a.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "dog/circle").symlink_to(tmp_path)
    notices = []
    with listening(notices.append):
        source = open_source(tmp_path)
    assert source.folder == tmp_path
    assert table(source) == {
        "image": ["cat/old/a.jpg", "dog/b.PNG", "loose.png"],
        "label": ["cat", "dog", ""],
    }
    (notice,) = notices
    assert '1 file not named as an image: "a.txt"' in notice


def test_loose_images_have_no_label(tmp_path):
    with pytest.raises(NetcliError, match="holds no images"):
        open_source(tmp_path)
    (tmp_path / "a.png").touch()
    for source in map(open_source, [tmp_path, tmp_path / "a.png"]):
        assert (source.folder, table(source)) == (tmp_path, {"image": ["a.png"]})


def test_large_images_are_decoded_one_at_a_time(saved, monkeypatch):
    monkeypatch.setattr(images, "_LARGE_PIXELS", 100)
    usual, were_alone = images._opaque, []

    def opaque(image):
        were_alone.append(images._decoding_large.locked())
        return usual(image)

    monkeypatch.setattr(images, "_opaque", opaque)
    for side in (10, 11):
        load_image(saved(Image.new("RGB", (side, side))), "rgb")
    assert were_alone == [False, True]
