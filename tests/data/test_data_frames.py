"""A file, and the data frame that pandas reads from it, give the same answers."""

import datetime
import io
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import csv

import netcli
from netcli.data.objects import open_object
from netcli.data.source import Expected
from netcli.notices import listening
from netcli.options import plain
from tests.data.reading import dates, labels, numbers
from tests.shell import write_table

LABELS = {
    "alley": ["NA", "Paved", "Gravel"],
    "veneer": ["None", "Brick"],
    "rooms": ["1", "2", "3", ""],
    "zip": ["02116", "10001", "00501"],
    "size": ["1.10", "2.50", "3", "N/A"],
    "is_new": ["True", "False"],
    "is_sold": ["TRUE", "FALSE", ""],
}
OTHERS = {"area": ["1.5", "20", "NA", "", " "], "day": ["20240131", "20230601", ""]}
SPEC = {
    "input": [
        {"columns": list(LABELS), "encoder": "class"},
        {"columns": "area", "encoder": {"type": "number", "missing": "flag"}},
        {"columns": "day", "encoder": "date"},
    ],
    "layers": [2],
}


def answers(model, table, notices=None):
    with listening([].append if notices is None else notices.append):
        return netcli.predict(model, table)["output"]


@pytest.mark.parametrize("trained_on", [str, pd.read_csv])
def test_both_give_the_same_answers(cli, trained_on):
    draw = random.Random(0)
    file = write_table("t.csv", **{k: draw.choices(v, k=60) for k, v in (LABELS | OTHERS).items()})
    netcli.save(netcli.initialize(SPEC, trained_on(file)), "model")
    model, frame = netcli.load("model"), pd.read_csv(file)
    expected = answers(model, file)
    tables = [frame, frame.astype(object), frame.convert_dtypes(), frame.astype("category")]
    for table in (*tables, frame.to_dict("records")):
        np.testing.assert_allclose(answers(model, table), expected, atol=1e-5)
    rows = [answers(model, frame.iloc[[at]]) for at in range(10)]
    np.testing.assert_allclose(np.concatenate(rows), expected[:10], atol=1e-5)


@pytest.mark.parametrize("read", [pl.read_csv, csv.read_csv, lambda file: dict(pd.read_csv(file))])
def test_a_label_that_any_frame_held_as_a_number_is_found_in_the_file(cli, read):
    file = write_table("t.csv", x=["02116", "10001", "00501"])
    spec = {"input": {"columns": "x", "encoder": "class"}, "layers": [2]}
    model = netcli.initialize(spec, read(file))
    np.testing.assert_array_equal(answers(model, file), answers(model, read(file)))


def labels_model(cells):
    spec = {"input": {"columns": "x", "encoder": "class"}, "layers": [2]}
    return netcli.initialize(spec, {"x": cells})


def test_only_what_was_parsed_is_restored():
    model = labels_model(["NA", "01", "b"])
    unknown, namibia, padded = answers(model, {"x": ["?", "NA", "01"]})
    found = answers(model, {"x": [None, "", "1", np.nan, 1]})
    np.testing.assert_array_equal(found, [unknown, unknown, unknown, namibia, padded])
    np.testing.assert_array_equal(answers(model, pa.table({"x": [None, "1"]})), [unknown] * 2)
    from_array = labels_model(np.array([1, 2]))
    np.testing.assert_array_equal(*answers(from_array, {"x": ["01", "?"]}))


@pytest.mark.parametrize(
    ("cells", "meant", "notice"),
    [
        (["None", "None", "NA", "b"], "None", '1 cell read as "None", which pandas parses as it does "NA"'),
        (["", "", "NA", "b"], "", "1 missing value read as unknown"),
    ],
)  # fmt: skip
def test_the_commonest_spelling_is_taken_with_a_notice(cells, meant, notice):
    model, notices = labels_model(cells), []
    found = answers(model, pd.DataFrame({"x": [np.nan]}), notices)
    np.testing.assert_array_equal(found, answers(model, {"x": [meant]}))
    assert notice in notices[-1]


def test_a_saved_index_is_no_input():
    frame = pd.read_csv(io.StringIO(",a,y\n0,1,2\n1,3,4\n"))
    model = netcli.train({"layers": [1]}, frame, target="y", epochs=1)
    assert model.signature.input_names == ["a"]
    asked = {"input": {"columns": "Unnamed: 0"}, "layers": [1]}
    assert netcli.train(asked, frame, target="y", epochs=1).signature.input_names == ["Unnamed: 0"]


@pytest.mark.parametrize("right", [True, False])
@pytest.mark.parametrize("target", ["y", "band"])
def test_bands_are_labels_in_a_frame_and_in_its_file(cli, right, target):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(60, 2)), columns=["x", "y"])
    frame["band"] = pd.cut(random.uniform(1, 80, 60), [0, 18, 40, np.inf], right=right)
    frame.to_csv("bands.csv", index=False)
    spec = netcli.draft("bands.csv", target=target)
    assert plain(spec) == plain(netcli.draft(frame, target=target))
    model = netcli.train(spec.replace(ensemble=1), "bands.csv", epochs=1)
    learned = model.heads[0].labels if target == "band" else model.features[1].encoder.labels
    assert set(learned) == set(map(str, frame["band"]))


def test_columns_keep_their_types():
    noon = datetime.datetime(2024, 3, 5, 12)
    columns = {
        "id": pd.array([2**60 + 1, None], "Int64"),
        "flag": pd.array([True, None], "boolean"),
        "band": pd.cut([1, 9], [0, 5, 10]),
        "month": pd.period_range("2024-01", periods=2, freq="M"),
        "mixed": pd.Categorical(["a", 1]),
        "share": pd.array([0.5, None], "Float64"),
        "sparse": pd.arrays.SparseArray([0.0, 2.0]),
        "took": pd.to_timedelta(["1min", None]),
        "when": pd.Series([noon, None]).dt.tz_localize("Etc/GMT-2"),
    }
    source = open_object(pd.DataFrame(columns), Expected(), "data")
    assert [labels(source, at) for at in range(5)] == [
        [str(2**60 + 1), ""],
        ["true", ""],
        ["(0, 5]", "(5, 10]"],
        ["2024-01", "2024-02"],
        ["a", "1"],
    ]
    assert numbers(source, [5, 6, 7]) == [[0.5, 0, 60], [None, 2, None]]
    assert dates(source, 8)[0] == ["2024-03-05T10:00:00", None]
    of_series = open_object({"id": pl.Series([2**60 + 1, None])}, Expected(), "data")
    assert labels(of_series) == [str(2**60 + 1), ""]


def test_options_for_cells_hold_in_memory_too():
    spec = {"input": {"columns": "x"}, "layers": [{"type": "linear", "weight": [[1]], "bias": [0]}]}
    found = netcli.predict(spec, {"x": ["1,234"]}, read=netcli.ReadOptions(decimal=","))
    assert found["output"] == pytest.approx(1.234)


def test_rows_that_share_no_keys_are_refused_before_they_fill_memory():
    with pytest.raises(netcli.NetcliError, match="5,000 keys, and share few"):
        open_object([{f"k{at}": 1} for at in range(5000)], Expected(), "data")


@pytest.mark.reference
def test_ames(cli, public_data):
    """Only the 8 rows with `NA` where others have `None` cannot be told apart."""
    file = public_data / "tables" / "ames.csv"
    frame, cells = pd.read_csv(file), pd.read_csv(file, keep_default_na=False)
    for trained_on, differing in ((file, cells["MasVnrType"] == "NA"), (frame, False)):
        model = netcli.train(netcli.draft(trained_on, target="SalePrice"), trained_on, epochs=1)
        ours, theirs = (netcli.predict(model, each)["prediction"] for each in (file, frame))
        assert (~np.isclose(ours, theirs, rtol=1e-6) == differing).all()


@pytest.mark.parametrize("format", ["%d/%m/%Y", "%Y-%d-%m"])
@pytest.mark.parametrize("day", [datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2)])
@pytest.mark.parametrize("dtype", [None, object, "category"])
def test_a_format_leaves_a_frames_typed_dates_alone(format, day, dtype):
    source = open_object(pd.DataFrame({"day": [day]}, dtype=dtype), Expected(), "data")
    assert dates(source, 0, format)[0] == ["2024-01-02T00:00:00"]
