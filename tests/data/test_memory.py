import datetime

import numpy as np
import pytest

from netcli.data.memory import from_array, from_columns, from_records
from netcli.errors import NetcliError
from tests.data.reading import batches, dates, labels, numbers, texts


@pytest.mark.parametrize(
    ("shape", "cell_shapes", "result"),
    [
        ((), [()], (1, 1)),
        ((4,), [()], (4, 1)),
        ((4, 2), [(), ()], (4, 2)),
        ((4, 2, 3), [(2, 3)], (4, 6)),
    ],
)
def test_an_arrays_rank_gives_its_columns(shape, cell_shapes, result):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    source = from_array(array)
    assert source.cell_shapes == cell_shapes
    assert numbers(source) == array.reshape(result).tolist()


@pytest.mark.parametrize(
    ("values", "found"),
    [
        (np.array([1, 2]), ["1", "2"]),
        (np.array([1.0, 0.1, np.nan], "f4"), ["1", "0.1", ""]),
        (np.array([True, False]), ["true", "false"]),
        (np.array([" a", "NA"]), ["a", "NA"]),
        (np.array([b"a", b""]), ["a", ""]),
        ([1, 1.0, "1", "01", None, float("nan"), True], ["1", "1", "1", "01", "", "", "true"]),
    ],
)
def test_labels(values, found):
    assert labels(from_columns({"y": values})) == found


def test_cells_of_every_kind():
    source = from_columns(
        {
            "x": [1, None, "2.5"],
            "steps": [[1], np.array([2, 3]), []],
            "day": [datetime.date(2024, 1, 2), None, datetime.datetime(2024, 1, 2, 3)],
            "time": np.array(["2024-01-02", "NaT", "2024-01-03"], "datetime64[ns]"),
        }
    )
    assert source.cell_shapes == [(), (None,), (), ()]
    assert numbers(source, [0]) == [[1], [None], [2.5]]
    assert [cell.tolist() for cell in next(batches(source)).arrays(1)] == [[1], [2, 3], []]
    assert dates(source, 2)[0] == ["2024-01-02T00:00:00", None, "2024-01-02T03:00:00"]
    assert dates(source, 3)[0] == ["2024-01-02T00:00:00", None, "2024-01-03T00:00:00"]


def test_records_structured_arrays_and_unnamed_columns():
    assert texts(from_records([{"a": 1}, {"b": "x", "a": 2}])) == [["1", ""], ["2", "x"]]
    assert from_array(np.zeros(2, [("a", "f4"), ("b", "i2")])).names == ["a", "b"]
    assert from_columns({"a": [1]}, named=False).names is None


def test_places_count_rows_across_batches(small_batches):
    with pytest.raises(NetcliError, match='data: row 101: column "x" holds "oops"'):
        numbers(from_columns({"x": [1] * 100 + ["oops"]}))


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda: from_columns({"a": [1], "b": [1, 2]}), '"b" has 2 rows, but "a" has 1'),
        (lambda: from_columns({"a": "text"}), "single value"),
        (lambda: from_array([[1], [2, 3]]), "differ in length"),
        (lambda: from_records([{"a": 1}, 2]), "row 2"),
        (lambda: labels(from_columns({"a": [[1, 2]]})), "a single value is needed"),
        (lambda: numbers(from_columns({"a": ["1,234"]})), "decimal or groups thousands"),
        (lambda: numbers(from_columns({"a": [{"b": 1}]})), "not a number"),
    ],
)
def test_refusals(read, message):
    with pytest.raises(NetcliError, match=message):
        read()
