"""Folders, globs and zips of tables."""

import gzip
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from netcli.data.formats.listing import files_read, would_read
from netcli.data.opening import open_source
from netcli.errors import NetcliError
from tests.data.reading import dates, labels, notices, numbers, workbook
from tests.shell import posix_only


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def folder(files):
    for name, content in files.items():
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d", name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path("d")


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_parts_are_read_in_order_of_name_and_matched_by_name():
    files = {
        "c.xlsx": workbook([["a", "b"], [5, 6]]),
        "b.csv.gz": gzip.compress(b"B;A\n4;3\n"),
        "a.csv": "a,b\n1,2\n",
        "d.csv": "a,b\n",
        "e.csv": "",
        "README.md": "Notes",
        "~$c.xlsx": "lock",
    }
    with notices() as heard:
        source = open_source(folder(files))
    assert (source.names, numbers(source)) == (["a", "b"], [[1, 2], [3, 4], [5, 6]])
    assert heard == ['d: skipped 1 other file: "README.md".']
    assert source.fraction_read() > 0.9
    assert numbers(open_source(Path("d/[bc].*")), [1]) == [[3], [5]]


def test_a_partitioned_parquet_data_set():
    table = pa.table({"x": [1, 2, 3], "year": [2023, 2024, None], "town": ["a/b", "c", "c"]})
    parquet.write_to_dataset(table, "d", partition_cols=["year", "town"])
    folder({"_SUCCESS": "", "._SUCCESS.crc": "?", "_common_metadata": "PAR1"})
    for data in ("d", "d/**/*.parquet", "d/year=*"):
        with notices() as heard:
            source = open_source(Path(data))
        assert (source.names, heard) == (["x", "year", "town"], [])
        assert numbers(source, [0, 1]) == [[1, 2023], [2, 2024], [3, None]]
        assert labels(source, 2) == ["a/b", "c", "c"]


def test_lists_that_vary_between_parts():
    source = open_source(folder({"a.jsonl": '{"x": [1]}', "b.jsonl": '{"x": [2, 3]}'}))
    assert source.cell_shapes == [(None,)]
    assert [cell.tolist() for batch in source.batches([0]) for cell in batch.arrays(0)] == [
        [1],
        [2, 3],
    ]


def test_parts_under_one_title_and_header():
    parts = {
        f"{at}.csv": f"Sales report\n\nx;y\n{at};1\n{at},5;{y}\n" for at, y in enumerate("22?z")
    }
    source = open_source(folder(parts))
    assert numbers(source, [0]) == [[at / 2] for at in range(8)]
    with pytest.raises(NetcliError, match=r'3\.csv:5: column "y" holds "z"'):
        numbers(source)


def test_arrays_as_parts():
    np.save("a.npy", np.ones((1, 2, 2)))
    np.save("b.npy", np.zeros((2, 2, 2)))
    source = open_source(Path("*.npy"))
    assert (source.is_array, numbers(source)) == (True, [[1] * 4, [0] * 4, [0] * 4])


def test_a_later_part_settles_marks_and_dates_for_all():
    source = open_source(
        folder({"a.csv": "x;day\n1.234;01/02/2024\n", "b.csv": "day;x\n13/02/2024;2,5\n"})
    )
    assert (numbers(source, [0]), source.parse_format(0).stored_decimal) == ([[1234], [2.5]], ",")
    assert dates(source, 1)[0] == ["2024-02-01T00:00:00", "2024-02-13T00:00:00"]


def test_a_presumed_mark_reaches_every_part():
    source = open_source(folder({"a.tsv": "x\ty\n1.234\t1\n", "b.tsv": "y\tx\n1\t5.100\n"}))
    source.formats.start_inference({0: ","})
    assert numbers(source, [0]) == [[1234], [5100]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a.csv": "x,y\n1,2\n", "b.csv": "y,x\n1,2\n3,oops\n"},
            r'd.b\.csv:3: column "x" holds "oops"',
        ),
        ({"a.csv": "x,y\n1,2\n", "b.csv": "x,z\n1,2\n"}, r'd.b\.csv: this lacks "y" of d.a\.csv'),
        ({"a.csv": "x,y\n1,2\n", "b.csv": "x,y,z\n1,2,3\n"}, r'this has "z", which d.a\.csv lacks'),
        ({"a.csv": "x,y\n1,2\n", "b.csv": "3,4\n5,6\n"}, "2 columns and no header"),
        ({"a.csv": "x\n1\n", "a.jsonl": '{"x": 1}'}, "saved twice"),
        ({"k=1/a.csv": "x\n1\n", "z.csv": "x\n1\n"}, "key=value folders differ"),
        (
            {"train/a.csv": "x\n1\n", "test/a.csv": "x\n1\n"},
            r"sub-folders.*['\"]d/\*\*/\*\.csv['\"]",
        ),
        ({"a.csv": "x\n1\n", "_delta_log/0.json": "{}"}, "Delta table"),
    ],
)
def test_refusals(files, message):
    with pytest.raises(NetcliError, match=message):
        numbers(open_source(folder(files)))


def test_a_file_is_never_taken_for_a_glob():
    folder({"a[1].csv": "x\n1\n", "a1.csv": "x\n2\n"})
    assert numbers(open_source(Path("d/a[1].csv"))) == [[1]]
    with pytest.raises(NetcliError, match="no such file"):
        open_source(Path("d/b*.csv"))


def test_many_parts_hold_few_files_open(monkeypatch):
    monkeypatch.setattr("netcli.data.parts._KEPT_OPEN", 2)
    files = folder({f"{at:02}.jsonl": f'{{"x": {at}}}' for at in range(30)})
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    source = open_source(files)
    assert numbers(source) == numbers(source) == [[at] for at in range(30)]
    assert len(os.listdir("/dev/fd")) <= before + 2  # noqa: PTH208
    folder({"20.jsonl": '{"x": 2000}'})
    with pytest.raises(NetcliError, match=r"20\.jsonl: this file changed"):
        numbers(source)


@pytest.mark.parametrize(
    ("data", "output", "is_read"),
    [
        ("d", "d/a.csv", True),
        ("d", "d/../d/answers.csv", True),
        ("d", "d/model.safetensors", False),
        ("d", "d/images/answers.csv", False),
        ("d", "answers.csv", False),
        ("d/*.csv", "d/answers.csv", True),
        ("d/*.csv", "d/answers.jsonl", False),
        ("d/**/*.csv", "d/images/answers.csv", True),
        ("d/images", "d/images/answers.csv", False),
        ("d/images", "d/images/new.png", True),
    ],
)
def test_whether_an_output_would_be_read_as_data(data, output, is_read):
    folder({"a.csv": "", "b.csv": "", "images/a.png": ""})
    assert would_read(Path(data), Path(output)) == is_read
    assert files_read(Path("d")) == [Path("d/a.csv"), Path("d/b.csv")]


@pytest.mark.parametrize("data", ["d", "d/*.csv"])
@posix_only
def test_no_output_replaces_or_joins_the_parts(cli, data):
    folder({"a.csv": "x\n1\n"})
    Path("elsewhere.csv").write_text("x\n2\n")
    Path("d/b.csv").symlink_to("../elsewhere.csv")
    Path("s.yaml").write_text("{input: {columns: x, shape: [1]}, layers: [relu]}")
    for output in ("d/a.csv", "elsewhere.csv", "d/answers.csv"):
        assert "reads that file" in cli.error(["run", "s.yaml", data, "-o", output, "--force"])
    assert numbers(open_source(Path(data))) == [[1], [2]]


@pytest.mark.parametrize(
    "files",
    [
        {
            "export/sales.csv": "x,y\n1,2\n",
            "__MACOSX/export/._sales.csv": "\0",
            "export/.DS_Store": "\0",
        },
        {"sales.data": "x,y\n1,2\n", "sales.names": "About", "README.txt": "Hello"},
        {"sales.xlsx": workbook([["x", "y"], [1, 2]])},
        {"sales.jsonl.gz": gzip.compress(b'{"x": 1, "y": 2}')},
    ],
    ids=["from a Mac", "with notes", "a workbook", "gzipped"],
)
def test_a_zip_of_one_table(either, files):
    source = either(zipped(files))
    assert (source.names, numbers(source)) == (["x", "y"], [[1, 2]])


def test_other_zips(table):
    with pytest.raises(NetcliError, match=r'"a\.csv", "b\.csv", and not one table'):
        table(zipped({"a.csv": "x\n1\n", "b.csv": "x\n2\n"}))
    with pytest.raises(NetcliError, match=r"t\.zip/a\.csv:3: "):
        numbers(table(zipped({"a.csv": "x\n1\noops\n"}), name="t.zip", header=True))


@pytest.mark.parametrize("held_out", ["val", "test"])
def test_folders_that_split_a_data_set_are_no_classes(cli, held_out):
    folder(
        {f"{part}/{kind}/1.png": "" for part in ("train", held_out) for kind in ("ants", "bees")}
    )
    assert f"Give d/train, with --validation d/{held_out}." in cli.error("new d")


def test_a_train_may_be_a_class():
    assert labels(open_source(folder({"bus/1.png": "", "train/old/1.png": ""})), 1) == [
        "bus",
        "train",
    ]


@pytest.mark.parametrize("rereadable", [False, True])
def test_small_parts_are_converted_as_one_and_keep_their_places(rereadable):
    files = {"a.csv": "x,t\n1,p\n\n2,q\n", "b.csv": 'x,t\n3,"r,s"\nx,t\noops,u\n'}
    files["c.csv"] = 'x,t\n5,"say ""v"""\n'
    joined, quoting = open_source(folder(files), rereadable=rereadable).batches([0, 1])
    assert joined.texts(1) + quoting.texts(1) == ["p", "q", "r,s", "u", 'say "v"']
    assert joined.take(np.arange(3)).numbers([0]).tolist() == [[1], [2], [3]]
    assert str(joined.place(1)).endswith("a.csv:4")
    with pytest.raises(NetcliError, match=r"b\.csv:4.*oops"):
        joined.numbers([0])


def test_cached_parts_give_a_column_that_the_first_pass_left_out():
    source = open_source(
        folder({"a.csv": "x;y\n1;1.500\n", "b.csv": "y;x\n2,5;2\n"}), rereadable=True
    )
    assert [batch.numbers([0]).item() for batch in source.batches([0])] == [1, 2]
    assert [batch.numbers([1]).item() for batch in source.batches([1])] == [1500, 2.5]


def test_a_zip_with_a_password_is_refused(table):
    data = bytearray(zipped({"t.csv": "a,b\n1,2\n"}))
    for signature, flags_offset in ((b"PK\3\4", 6), (b"PK\1\2", 8)):
        data[data.index(signature) + flags_offset] |= 1
    with pytest.raises(NetcliError, match="it has a password"):
        table(bytes(data), name="t.zip")
