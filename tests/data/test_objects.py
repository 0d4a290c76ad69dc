"""Tables from Python."""

import datetime
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import netcli
from netcli.data.objects import open_object
from netcli.data.source import Expected
from tests.data.reading import dates, labels, numbers

Row = namedtuple("Row", "b a")
DIFFERENCE = {
    "input": {"columns": ["a", "b"]},
    "layers": [{"type": "linear", "weight": [[1, -1]], "bias": [0]}],
}


def opened(table):
    return open_object(table, Expected(), "data")


@pytest.mark.parametrize(
    "table",
    [
        pd.Series({"b": 1, "a": 5}),
        [pd.Series({"b": 1, "a": 5})],
        pd.DataFrame({"b": [1], "note": ["x"], "a": [5]}).iloc[0],
        pd.DataFrame({"b": [1], "a": [5]}).itertuples(),
        Row(1, 5),
        [Row(1, 5)],
        pl.DataFrame({"b": [1], "a": [5]}),
        pa.table({"b": [1], "a": [5]}),
        pa.record_batch({"b": [1], "a": [5]}),
        pa.table({"b": [1], "a": [5]}).to_reader(),
        np.array([(1, 5)], [("b", "i4"), ("a", "i4")]),
    ],
    ids=lambda table: type(table).__name__,
)
def test_what_has_names_is_read_by_name(table):
    assert netcli.predict(DIFFERENCE, table)["output"].tolist() == [[4]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.Series({"c": 1, "d": 5}), 'no column "a", "b"'),
        (pd.DataFrame([[1, 2, 3]], columns=["a", "b", "a"]), '"a" is duplicated'),
        (pl.LazyFrame({"b": [1], "a": [5]}), "collect"),
    ],
    ids=["series", "duplicated", "lazy"],
)
def test_refusals(table, message):
    with pytest.raises(netcli.NetcliError, match=message):
        netcli.predict(DIFFERENCE, table)


def test_a_series_indexed_by_ids_is_a_column():
    frame = pd.DataFrame(
        {"a": [1, 2, 3, 4], "b": [0, 1, 0, 1], "y": list("pqpq")}, index=list("wxyz")
    )
    model = netcli.train({"layers": ["linear", "softmax"]}, frame[["a", "b"]], frame["y"], epochs=1)
    assert list(netcli.predict(model, frame)["probabilities"]) == ["p", "q"]
    assert (opened(pl.Series("y", ["p"])).names, labels(opened(pa.array(["p", None])))) == (
        ["y"],
        ["p", ""],
    )


def test_polars_types(small_batches):
    day = datetime.date(2024, 3, 5)
    frame = pl.DataFrame(
        {
            "id": [2**60 + 1, None, 3],
            "kind": pl.Series(["a", None, "b"], dtype=pl.Categorical),
            "word": ["c", None, "NA"],
            "took": [datetime.timedelta(minutes=1), None, datetime.timedelta(0)],
            "pair": [[1, 2], [3, 4], None],
            "none": [None] * 3,
            "day": [day, None, day],
        }
    )
    source = opened(pl.concat([frame[:1], frame[1:]], rechunk=False))
    assert [labels(source, at) for at in range(3)] == [
        [str(2**60 + 1), "", "3"],
        ["a", "", "b"],
        ["c", "", "NA"],
    ]
    assert numbers(source, [3, 4, 5]) == [
        [60, 1, 2, None],
        [None, 3, 4, None],
        [0, None, None, None],
    ]
    assert dates(source, 6)[0] == ["2024-03-05T00:00:00", None, "2024-03-05T00:00:00"]


@pytest.mark.parametrize("dtype", [int, "f4", str])
def test_a_mask_is_blanks(dtype):
    masked = np.ma.masked_equal([[1, -9], [3, 4]], -9).astype(dtype)
    fields = np.ma.array(
        np.array([(1, -9), (3, 4)], [("a", "i4"), ("b", "f4")]), mask=[(0, 1), (0, 0)]
    )
    for table in (
        masked,
        list(masked),
        {"a": masked[:, 0], "b": masked[:, 1]},
        {"a": list(masked)},
        fields,
    ):
        assert numbers(opened(table)) == [[1, None], [3, 4]]


@pytest.mark.parametrize("table", [lambda one: one, lambda one: [one], lambda one: {"x": [one]}])
def test_a_pillow_image_is_read_as_an_image_and_as_numbers_only_if_they_are_light(table):
    from PIL import Image

    encoder = {"type": "image", "size": [2, 2], "range": 255}
    net = {"input": {"encoder": encoder}, "layers": ["global_avg_pool"]}
    image = Image.new("RGB", (2, 2), (255, 0, 51))
    np.testing.assert_allclose(netcli.predict(net, table(image))["output"], [[1, 0, 0.2]])
    for mode in ("P", "CMYK"):
        other = table(image.convert(mode))
        np.testing.assert_allclose(netcli.predict(net, other)["output"], [[1, 0, 0.2]])
        with pytest.raises(netcli.NetcliError, match=f'mode "{mode}"'):
            numbers(opened(other))
