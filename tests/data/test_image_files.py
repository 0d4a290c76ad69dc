"""Images as scanners, other systems and data sets store them."""

import io
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from pyarrow import parquet

from netcli.data.images import load_image
from tests.shell import write, write_table

SHADE = {
    "input": {"columns": "image", "encoder": {"type": "image", "size": [1, 1], "color": "gray"}},
    "layers": ["flatten"],
}


def png(level):
    file = io.BytesIO()
    Image.new("L", (8, 8), level).save(file, "PNG")
    return file.getvalue()


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def shades(rows):
    return [round(255 * float(list(row.values())[-1])) for row in rows]


def gray_tiff(width, bits, photometric, data):
    """One row of pixels."""
    tags = {
        256: width,
        257: 1,
        258: bits,
        259: 1,
        262: photometric,
        273: 110,
        278: 1,
        279: len(data),
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data


@pytest.mark.parametrize(
    ("tiff", "expected"),
    [
        (gray_tiff(2, 12, 1, bytes.fromhex("fff555")), [1, 1 / 3]),
        (gray_tiff(2, 16, 0, struct.pack("<2H", 0, 0x5555)), [1, 2 / 3]),
        (gray_tiff(2, 8, 0, bytes([0, 0x55])), [1, 2 / 3]),
    ],
    ids=["12 bits", "16 bits from white", "8 bits from white"],
)
def test_the_white_of_a_tiff(tiff, expected):
    assert_allclose(load_image(tiff, "gray").ravel(), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("orientation", "turn"),
    [
        (5, np.transpose),
        (6, lambda a: np.rot90(a, -1)),
        (7, lambda a: a[::-1, ::-1].T),
        (8, np.rot90),
    ],
)
def test_a_turned_gray_tiff(tmp_path, dtype, orientation, turn):
    levels = np.arange(15, dtype=dtype).reshape(3, 5)
    Image.fromarray(levels).save(tmp_path / "a.tif", tiffinfo={274: orientation})
    pixels = load_image(tmp_path / "a.tif", "gray")[0]
    assert_allclose(pixels * np.iinfo(dtype).max, turn(levels), atol=1e-3)


def test_further_frames_get_a_notice(cli):
    Image.new("L", (2, 2), 51).save("a.tif", save_all=True, append_images=[Image.new("L", (2, 2))])
    assert (
        "1 image with frames past the first" in cli(["run", write("s.yaml", SHADE), "a.tif"]).stderr
    )
    assert shades(cli.rows("run s.yaml a.tif")) == [51]


def test_paths_with_backslashes(cli):
    for level in range(6):
        put(f"img/{level}.png", png(level))
    write_table("d.csv", image=[f".\\img\\{level}.png" for level in range(6)], y="ababab")
    assert shades(cli.rows(["run", write("s.yaml", SHADE), "d.csv"])) == list(range(6))
    assert "type: image" in cli("new d.csv --target y").stdout


def test_damaged_images_are_listed_together(cli, small_batches):
    for at in range(12):
        put(f"d/{'ab'[at % 2]}/{at}.png", png(at)[: 40 if at in (0, 5, 9) else None])
    cli("new d -o s.yaml")
    lines = cli.error("train s.yaml d").splitlines()
    assert [Path(line.split(".png")[0][-3:]).as_posix() for line in lines] == ["a/0", "b/5", "b/9"]


@pytest.mark.parametrize(
    "wrap", [lambda data: {"bytes": data, "path": None}, bytes], ids=["struct", "bytes"]
)
def test_images_inside_parquet(cli, wrap):
    levels = [*range(20), *range(230, 250)]
    table = pa.table(
        {"image": [wrap(png(level)) for level in levels], "y": ["dark"] * 20 + ["light"] * 20}
    )
    parquet.write_table(table, "d.parquet")
    assert shades(cli.rows(["run", write("shade.yaml", SHADE), "d.parquet"])) == levels
    cli("new d.parquet --target y -o s.yaml")
    assert "type: image" in Path("s.yaml").read_text()
    cli("train s.yaml d.parquet --epochs 1")
    assert len(cli.rows("run s.safetensors d.parquet")) == 40


def test_a_parquet_image_may_be_only_a_path(cli):
    put("d/a.png", png(7))
    cells = [{"bytes": None, "path": "a.png"}, {"bytes": png(9), "path": "gone.png"}]
    parquet.write_table(pa.table({"image": cells}), "d/t.parquet")
    rows = cli.rows(["run", write("s.yaml", SHADE), "d/t.parquet", "--keep", "image"])
    assert (shades(rows), [row["image"] for row in rows]) == ([7, 9], ["a.png", "gone.png"])
