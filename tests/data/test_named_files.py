"""Files as competitions ship them: ids beside a folder, folders of texts, and phones' photos."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import netcli
from netcli.data.images import load_image
from netcli.errors import NetcliError
from tests.shell import write, write_table

BRIGHTNESS = {"input": {"columns": "id", "encoder": {"type": "image", "size": [1, 1], "color": "gray"}}, "layers": ["flatten"]}  # fmt: skip


def save(path, level, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (8, 8), level).save(path, **options)


def levels(data, **options):
    found = netcli.predict(netcli.initialize(BRIGHTNESS), data, read=netcli.ReadOptions(**options))
    return np.rint(found["output"].ravel() * 255).tolist()


def competition(name="{}", cell="{}", folder="train"):
    """Even ids are dark. The test set's ids follow the training set's."""
    for number in range(1, 31):
        save(f"data/{folder if number <= 24 else 'test'}/{name.format(number)}.png", 40 + number + 150 * (number % 2))  # fmt: skip
    ids = [cell.format(number) for number in range(1, 31)]
    write_table("data/train.csv", id=ids[:24], stars=[1, 2, 3] * 8, kind=["light", "dark"] * 12)
    write_table("data/test.csv", id=ids[24:], stars=[1, 2, 3] * 2)


@pytest.mark.parametrize(
    ("name", "cell", "folder"),
    [("{}", "{}", "train"), ("{:05}", "{}", "train/train"), ("{:05}", "{:05}", "images"), ("a.{}", "a.{}", "train"), ("{}", "{}.png", "train")],
)  # fmt: skip
def test_new_finds_the_folder_and_its_commands_work(cli, name, cell, folder):
    competition(name, cell, folder)
    printed = cli("new data/train.csv --target kind -o net.yaml").stderr
    train = re.search(r"run: netcli (.*)", printed)[1]
    assert shlex.split(train)[3:] == ([] if folder == "train" else ["--folder", f"data/{folder}"])
    trained = cli(f"{train} --epochs 30").output
    assert len(cli.rows(re.search(r"Next: netcli (.*)", trained)[1])) == 24
    Path("data/test.csv").rename("data/submission.csv")
    refusal = cli.error("run net.safetensors data/submission.csv")
    assert refusal.count("--folder data/test") == 1
    rows = cli.rows("run net.safetensors data/submission.csv --folder data/test")
    assert [row["prediction"] for row in rows] == ["light", "dark"] * 3


@pytest.mark.usefixtures("cli")
def test_each_table_reads_the_folder_of_its_own_name():
    for folder, level in {"train": 1, "test": 2, "small": 3, ".": 4}.items():
        save(f"{folder}/7.png", level)
    train, test = (write_table(f"{name}.csv", id=["7", "7.png"]) for name in ("train", "test"))
    assert (levels(train), levels(test)) == ([1, 4], [2, 4])
    assert levels(test, folder="small") == [3, 3]


def colliding(train, test):
    """The ids of both tables are 1 to 12. Even ones are dark in training, and light in the test."""
    ids = range(1, 13)
    for number in ids:
        save(f"data/{train}/{number}.png", 40 + number + 150 * (number % 2))
        save(f"data/{test}/{number}.png", 190 + number - 150 * (number % 2))
    write_table("data/train.csv", id=ids, kind=["light", "dark"] * 6)
    write_table("data/test.csv", id=ids, kind=["dark", "light"] * 6)


@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize("folder", ["{}", "{}_images", "images/{}", "{0}/{0}"])
def test_the_folder_of_another_table_is_refused(folder):
    train, test = folder.format("train"), folder.format("test")
    colliding(train, test)
    with pytest.raises(NetcliError, match=f"Pass --folder .?data.{test.replace('/', '.')}"):
        levels("data/test.csv", folder=f"data/{train}")
    assert levels("data/test.csv", folder=f"data/{test}")[:2] == [41, 192]
    assert levels("data/train.csv", folder=f"data/{train}")[:2] == [191, 42]


def test_a_second_table_does_not_inherit_a_folder_if_another_fits(cli):
    colliding("old", "new")
    cli("new data/train.csv --target kind --folder data/old -o net.yaml")
    train = "train net.yaml data/train.csv --validation data/test.csv --folder data/old --epochs 30"
    assert re.search("--validation-folder .?data.new.? or --validation-folder", cli.error(train))
    cli(f"{train} --validation-folder data/new")
    rows = cli.rows("run net.safetensors data/test.csv --folder data/new")
    assert [row["prediction"] for row in rows] == ["dark", "light"] * 6

    similar = "similar net.safetensors data/train.csv data/test.csv --top 1 --keep kind"
    similar += " --folder data/old"
    assert re.search("--query-folder .?data.new.? or --query-folder", cli.error(similar))
    rows = cli.rows(f"{similar} --query-folder data/new")
    assert [row["match_kind"] for row in rows] == ["dark", "light"] * 6
    declared = cli.rows(f"{similar} --query-folder data/old")
    assert [row["match_kind"] for row in declared] == ["light", "dark"] * 6
    shutil.rmtree("data/new")
    assert cli.rows(similar) == declared


def test_new_asks_where_two_folders_or_two_columns_fit(cli):
    competition()
    shutil.copytree("data/train", "data/small")
    command = "new data/train.csv --target kind"
    assert "--folder data/small or --folder data/train" in cli.error(command)
    assert "type: image" in cli(f"{command} --folder data/small").stdout
    write_table("data/train.csv", row=range(1, 25), id=range(24, 0, -1), kind=["a", "b"] * 12)
    assert "--type row=image, --type id=image" in cli.error(f"{command} --folder data/small")
    drafted = cli(f"{command} --folder data/small --type id=image").stdout
    assert re.findall(r"columns: (\w+)\n +encoder: .type: image", drafted) == ["id"]


def test_a_missing_file_is_named_and_not_drafted_around(cli):
    competition()
    Path("data/train/7.png").unlink()
    assert re.search(r"train.csv:8: data.train.7: there is no", cli.error("new data/train.csv --target kind"))  # fmt: skip


def test_a_folder_that_no_column_fits_is_refused(cli):
    competition()
    assert "Check --folder" in cli.error("new data/train.csv --target kind --folder data/test")
    assert "image" not in cli("new data/train.csv --target kind --ignore id").stdout.partition("input:")[2]  # fmt: skip


def test_the_folder_applies_to_every_kind_of_table(cli):
    save("photos/007.png", 7)
    save("photos/12.jfif", 12, format="JPEG")
    write("photos/12.xml", "<annotation/>")
    pq.write_table(pa.table({"id": [7, 12]}), "t.parquet")
    book = openpyxl.Workbook()
    for row in (["id", "x"], [7, 1], [12, 1]):
        book.active.append(row)
    book.save("t.xlsx")
    Path("parts").mkdir()
    tables = [
        write_table("t.csv", id=["007", "12"]),
        write("t.jsonl", '{"id": 7}\n{"id": 12}\n'),
        write("t.arff", "@relation t\n@attribute id numeric\n@data\n7\n12\n"),
        Path(write_table("parts/a.csv", id=[7, 12])).parent,
        "t.parquet",
        "t.xlsx",
        {"id": np.array([7.0, 12.0])},
    ]
    assert [levels(table, folder="photos") for table in tables] == [[7, 12]] * len(tables)
    netcli.save(netcli.initialize(BRIGHTNESS), "m.safetensors")
    assert cli.json("run m.safetensors --value 7 --folder photos") == pytest.approx([7 / 255])  # fmt: skip
    assert "a server reads no files" in cli("serve m.safetensors --folder photos", status=2).stderr


@pytest.mark.parametrize("other", ["7.bmp", "007.png"])
def test_two_files_that_fit_one_name_are_refused(cli, other):
    save("7.png", 1)
    save(other, 2)
    with pytest.raises(NetcliError, match=f'"{other}", "7.png" all fit the name "7"'):
        levels({"id": [7]})
    assert levels({"id": ["7.png", other]}) == [1, 2]


def corpus():
    for index in range(24):
        label, words = [("pos", "loved, really loved"), ("neg", "hated, really hated")][index % 2]
        Path("reviews", label).mkdir(parents=True, exist_ok=True)
        write(f"reviews/{label}/{index}.txt", f"I {words} it.\r\n\r\nThis is film number {index}.\n")  # fmt: skip
    write("reviews/urls.txt", "a list\nof addresses\n")


def test_a_folder_of_texts_has_a_row_for_each_file(cli):
    corpus()
    drafted = cli("new reviews -o net.yaml").stderr
    assert "urls.txt" in drafted
    assert "file" not in Path("net.yaml").read_text().partition("input:")[2]  # It has the label.
    cli("train net.yaml reviews")
    assert cli.json("eval net.safetensors reviews --json")["accuracy"] == 1
    Path("new").mkdir()
    write("new/a.txt", "\ufeffI hated it.\nReally, I did.\n")
    Path("new/b.txt").write_bytes("I loved it,\nas a café.".encode("cp1252"))
    assert re.search(r"b\.txt: .*--encoding", cli.error("run net.safetensors new"))
    Path("new/a.txt").write_text("I hated it.\nReally, I did.\n")
    rows = cli.rows("run net.safetensors new --keep file --encoding cp1252")
    assert [(row["file"], row["prediction"]) for row in rows] == [
        ("a.txt", "neg"),
        ("b.txt", "pos"),
    ]


def test_an_input_without_columns_does_not_read_the_paths_of_texts(cli):
    corpus()
    layers = [{"type": "embedding", "size": 2}, "mean", "linear", "softmax"]
    spec = {"input": {"encoder": "tokens"}, "layers": layers, "output": {"target": "label"}}
    assert list(netcli.train(spec, "reviews", epochs=1).features[0].columns) == ["text"]


def test_annotations_beside_images_are_not_a_corpus(cli):
    for name in ("cat/1", "dog/1"):
        save(f"pets/{name}.png", 9)
        write(f"pets/{name}.txt", "0 0.5 0.5 1 1")
    write("pets/cat/classes.txt", "cat")
    assert levels("pets") == [9, 9]


def test_heic_is_read_upright_or_else_names_its_library(cli, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:, :32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # A viewer turns it clockwise, so the white half is on top.
    save("phone/a.png", 0)
    pillow_heif.from_pillow(Image.fromarray(pixels)).save("phone/b.HEIC", exif=exif.tobytes())
    found = load_image(Path("phone/b.HEIC"), "gray")[0]
    assert found.shape == (64, 32)
    assert found[:28].min() > 0.9 > 0.1 > found[36:].max()
    assert levels("phone") == pytest.approx([0, 128], abs=3)
    monkeypatch.setitem(sys.modules, "pillow_heif.as_plugin", None)
    with pytest.raises(NetcliError, match=r"b\.HEIC: .*pip install pillow-heif"):
        levels("phone")
