"""Parquet's and NumPy's types mean the same whatever unit or layout they are stored in."""

import datetime
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from netcli.data.memory import from_columns
from netcli.data.objects import open_object
from netcli.data.opening import open_source
from netcli.data.source import Expected
from netcli.errors import NetcliError
from tests.data.reading import dates, labels, numbers, workbook
from tests.shell import posix_only, write

SPANS = [datetime.timedelta(days=2, seconds=5), None, datetime.timedelta(seconds=-3)]
SECONDS = [[172_805], [None], [-3]]
WRITES_VIEWS = pytest.mark.skipif(
    int(pa.__version__.split(".")[0]) < 21, reason="this pyarrow cannot write string views"
)


@pytest.fixture
def stored(tmp_path):
    def store(cells, **options):
        parquet.write_table(pa.table({"x": cells}), tmp_path / "t.parquet", **options)
        return open_source(tmp_path / "t.parquet")

    return store


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_and_times_of_day_are_seconds(stored, unit):
    assert numbers(stored(pa.array(SPANS, pa.duration(unit)))) == SECONDS
    assert numbers(stored(pa.array([SPANS, None], pa.list_(pa.duration(unit)))))[0] == [
        172_805,
        None,
        -3,
    ]
    spans = np.array(SPANS, f"timedelta64[{unit}]")
    for cells in (spans, list(spans), SPANS):
        assert numbers(from_columns({"x": cells})) == SECONDS
    kind = pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
    times = stored(pa.array([datetime.time(4, 41, 40), None], kind))
    assert (numbers(times), labels(times)) == ([[16_900], [None]], ["04:41:40", ""])


def test_int96_reaches_the_last_year(stored):
    source = stored([datetime.datetime(9999, 12, 31)], use_deprecated_int96_timestamps=True)
    assert dates(source)[0] == ["9999-12-31T00:00:00"]


@WRITES_VIEWS
def test_string_views_with_a_blank_target(cli):
    kinds = pa.array(["a", "b", None, "a"] * 5, pa.string_view())
    parquet.write_table(pa.table({"x": np.arange(20.0), "y": kinds}), "d.parquet")
    write("s.yaml", {"layers": ["linear", "softmax"], "output": {"target": "y"}})
    assert "left out 5 rows" in cli("train s.yaml d.parquet --epochs 1").stderr
    kept = [row["y"] for row in cli.rows("run s.safetensors d.parquet --keep y")]
    assert kept == ["a", "b", "", "a"] * 5


@pytest.mark.parametrize(
    ("cell", "kind", "kept"),
    [
        pytest.param(
            0, pa.timestamp("ms", "Asia/Tokyo"), "1970-01-01 09:00:00.000+0900", marks=posix_only
        ),
        (0, pa.timestamp("ms", "Mars/Olympus"), "1970-01-01 00:00:00.000Z"),
        ([1, None], pa.list_(pa.timestamp("ns")), ["1970-01-01 00:00:00.000000001", None]),
        (
            {"at": 2**60},
            pa.struct({"at": pa.timestamp("ns")}),
            {"at": "2006-07-14 23:58:24.606846976"},
        ),
        (1500, pa.duration("ms"), 1.5),
        pytest.param(["a"], pa.list_(pa.string_view()), ["a"], marks=WRITES_VIEWS),
        ([("k", 1)], pa.map_(pa.string(), pa.int8()), [["k", 1]]),
    ],
    ids=str,
)
def test_kept_cells(cli, cell, kind, kept):
    parquet.write_table(pa.table({"x": [1, 2], "k": pa.array([cell, None], kind)}), "d.parquet")
    write("s.yaml", {"input": {"columns": ["x"], "shape": [1]}, "layers": ["relu"]})
    lines = cli("run s.yaml d.parquet --keep k --format jsonl").stdout.splitlines()
    assert [json.loads(line)["k"] for line in lines] == [kept, None]


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize("save", [np.save, np.savez])
@pytest.mark.parametrize(
    "names", [["größe", "温度"], [f"pixel_{at}" for at in range(784)]], ids=len
)
def test_structured_arrays(tmp_path, save, names):
    values = np.arange(2.0 * len(names)).reshape(2, -1)
    save(tmp_path / "x", values.view([(name, "f8") for name in names]).ravel())
    source = open_source(next(tmp_path.iterdir()))
    assert (source.names, numbers(source)) == (names, values.tolist())


@pytest.mark.parametrize("format", ["%d/%m/%Y", "%Y-%d-%m"])
@pytest.mark.parametrize("day", [datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2)])
def test_a_format_applies_only_to_text(table, format, day):
    parquet.write_table(pa.table({"day": [day]}), file := pa.BufferOutputStream())
    objects = [[{"day": day}], {"day": [np.datetime64(day)]}]
    for source in (open_object(each, Expected(), "data") for each in objects):
        assert dates(source, 0, format)[0] == ["2024-01-02T00:00:00"]
    assert dates(table(file.getvalue().to_pybytes()), 0, format)[0] == ["2024-01-02T00:00:00"]
    rows = [["day"], [day], [datetime.date(2024, 3, 4).strftime(format)], [day]]
    days = [moment[:10] for moment in dates(table(workbook(rows)), 0, format)[0]]
    assert days == ["2024-01-02", "2024-03-04", "2024-01-02"]
    with pytest.raises(NetcliError, match=r":5: .*does not fit the format"):
        dates(table(workbook([*rows, ["soon"]]), header=True), 0, format)
