"""Percentages, amounts, durations and lists, in the text of any format."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from netcli.data.names import LabelIndex, NameIndex
from netcli.data.numerals import is_number
from netcli.errors import NetcliError
from tests.data.reading import batches, dates, expecting, from_pipe, labels, numbers, texts
from tests.shell import write, write_table


def delimited(cells, delimiter=","):
    text = io.StringIO()
    rows = [["x", "n"], *([cell, at % 2] for at, cell in enumerate(cells))]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


@pytest.fixture(params=["csv", "tsv", "jsonl", "parquet"])
def strings(request, table):
    """Opens these strings as the first column of a file."""

    def opened(cells, **options):
        if request.param == "jsonl":
            data = "".join(json.dumps({"x": cell}) + "\n" for cell in cells)
        elif request.param == "parquet":
            parquet.write_table(pa.table({"x": cells}), file := io.BytesIO())
            data = file.getvalue()
        else:
            data = delimited(cells, "," if request.param == "csv" else "\t")
        return table(data, expecting("x"), name=f"t.{request.param}", **options)

    return opened


def column(source):
    return [value for (value,) in numbers(source, [0])]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12%", "12.3 %", "-0.5%", "(3%)", "0", "NA"], [0.12, 0.123, -0.005, -0.03, 0, None]),
        (["12,5%", "1.000%"], [0.125, 10]),
        (["49.39M", "50M", "3.2k", "12", "1,200.5K"], [49.39e6, 50e6, 3200, 12, 1200500]),
        (["$1.5B", "-$5m", "($2K)", "$3T", "$2 bn"], [1.5e9, -5e6, -2000, 3e12, 2e9]),
        (["950K", "12M"], [950e3, 12e6]),
        (["2 days 04:41:43", "1 day, 0:00:01.5", "NaT"], [189_703, 86_401.5, None]),
        (["04:41:43", "100:00:00", "-0:00:30", "1:23.5"], [16_903, 360_000, -30, 83.5]),
        (["-1 days +23:59:00", "-1 day, 23:00:00", "-2 hours"], [-60, -3600, -7200]),
        (["PT1H", "P1DT2M3.5S", "P2W", "-PT5M"], [3600, 86_523.5, 1_209_600, -300]),
        (["1h 30m", "45m", "2h5s", "90 min", "250ms"], [5400, 2700, 7205, 5400, 0.25]),
        (["1,5", "1.234"], [1.5, 1234]),
    ],
)
def test_quantities(strings, cells, values):
    assert column(strings(cells)) == values


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["12%", "12"], "other cells are percentages"),
        (["90", "0:01:30"], "other cells are plain numbers"),
        (["4K", "8K"], "part of a code"),
        (["12", "12B"], "part of a code"),
        (["2.0T"], "part of a code"),
        (["1.5M", "5m"], "may be a unit"),
        (["4:41"], "hours or minutes"),
        (["P1M"], "not a number|may be a unit"),
        (["[1 2 ... 9]"], "not a number|truncated"),
        (["[1, 2]", "[1, inf]"], "infinite"),
    ],
)
def test_what_could_be_misread_is_refused(strings, cells, message):
    with pytest.raises(NetcliError, match=message):
        numbers(strings(cells), [0])


@pytest.mark.parametrize("text", ["5m", "1.5m", "4K", "12B", "3D", "80s", "P1M", "P", "5 kg", "-"])
def test_codes_and_sizes_are_not_numbers(text):
    assert not is_number(text)


@pytest.mark.parametrize("cells", [["12"] * 300 + ["12%"], ["12%"] * 300 + ["12"] * 300])
def test_a_mix_is_found_across_batches(strings, small_batches, cells):
    with pytest.raises(NetcliError, match=r"30[12]: "):
        column(strings(cells))


@pytest.mark.parametrize(
    ("cells", "lists"),
    [
        (["[0.1, -0.4]", "[1e-3,2]", ""], [[0.1, -0.4], [0.001, 2], None]),
        (["[ 0.5 -1.   2.e+01]", "[nan  1.\n 3.]"], [[0.5, -1, 20], [None, 1, 3]]),
        (["[[1, 2], [3, None]]", "[[5 6]\n [7 8]]"], [[[1, 2], [3, None]], [[5, 6], [7, 8]]]),
        (["[1]", "[]", "[2, 3]"], [[1], [], [2, 3]]),
        (["(1.5, 2)", "{3,4}", "array([5., 6.], dtype=float32)"], [[1.5, 2], [3, 4], [5, 6]]),
        (["[np.float64(0.5), np.int64(2)]"], [[0.5, 2]]),
        (["[1, 2]"] * 250 + ["[3]"], [[1, 2]] * 250 + [[3]]),
    ],
)
def test_lists_in_text_are_as_typed_lists(strings, table, cells, lists):
    written = strings(cells)
    typed = table("".join(json.dumps({"x": each}) + "\n" for each in lists), name="typed.jsonl")
    assert written.cell_shapes[0] == typed.cell_shapes[0]
    np.testing.assert_equal(next(batches(written)).arrays(0), next(batches(typed)).arrays(0))
    if None not in typed.cell_shapes[0]:
        assert numbers(written, [0]) == numbers(typed, [0])
    assert labels(written) == cells


@pytest.mark.parametrize("cell", ["[1] says so", "[a, b]", "(5)", "[1,5 2,5]", "[1], [2]", "[[1]"])
def test_other_brackets_are_text(strings, cell):
    assert strings(["[1]", cell]).cell_shapes[0] == ()


def test_a_dash_may_join_date_and_time(strings):
    assert dates(strings(["2020-09-01-10:00:00"]))[0] == ["2020-09-01T10:00:00"]


def test_text_keeps_its_spaces_in_every_format(strings):
    assert [row[0] for row in texts(strings([" a ", "b"]))] == [" a ", "b"]


def test_a_typed_space_is_a_label(table):
    assert labels(table('{"y": " "}\n{"y": " a"}\n', name="t.jsonl")) == [" ", "a"]


def answered(source, mark):
    source.formats.start_inference({0: mark} if mark else {})
    return column(source)


@pytest.mark.parametrize("rereadable", [False, True])
def test_a_trained_mark_is_used_unless_the_cells_rule_it_out(strings, rereadable):
    trained = strings(["1,5", "2"], rereadable=rereadable)
    column(trained)
    assert trained.parse_format(0).stored_decimal == ","
    assert answered(strings(["1.234", "1,234"], rereadable=rereadable), ",") == [1234, 1.234]
    assert answered(strings(["2.5"], rereadable=rereadable), ",") == [2.5]
    assert answered(strings(["50M", "True"], rereadable=rereadable), ".") == [50e6, 1]


@pytest.mark.parametrize("mark", [".", None])
@pytest.mark.parametrize("cells", [["5.100"] * 300 + ["2,5"], ["2,5"] + ["5.100"] * 300])
def test_other_rows_never_change_an_answer(strings, small_batches, cells, mark):
    assert answered(strings(["5.100"]), mark) == [5.1]
    for source in (strings(cells), from_pipe(delimited(cells))):
        with pytest.raises(NetcliError, match="--decimal"):
            answered(source, mark)
    assert sorted(set(answered(strings(cells, decimal=","), mark))) == [2.5, 5100]


def test_a_trained_point_does_not_make_thousands_among_semicolons(table):
    with pytest.raises(NetcliError, match="--decimal"):
        answered(table(delimited(["1,234"], ";")), ".")
    assert answered(table(delimited(["1,234", "0,5"], ";")), ".") == [1.234, 0.5]


@pytest.mark.parametrize("delimiter", ",\t")
def test_unused_columns_have_no_say(table, delimiter):
    text = f'x{delimiter}sizes\n1.234{delimiter}"8,10"\n'
    assert column(table(text)) == [1.234]
    with pytest.raises(NetcliError, match="--decimal"):
        numbers(table(text))


def test_other_rows_never_change_a_date(strings):
    cells = ["01/02/2024", "01/13/2024"]
    with pytest.raises(NetcliError, match="--month-first"):
        dates(strings(cells), usual="day_first")
    assert dates(strings(cells[1:]), usual="day_first")[0] == ["2024-01-13T00:00:00"]
    assert dates(strings(cells, day_first=False), usual="day_first")[0][0] == "2024-01-02T00:00:00"


def test_true_and_one_are_one_label():
    assert [LabelIndex(["False", "True"]).find(label) for label in ("0", "1", "2")] == [0, 1, None]
    assert [LabelIndex(["0", "1"]).find(label) for label in ("FALSE", "true", "no")] == [0, 1, None]
    assert LabelIndex(["1.5", "2"]).find("1,5") == 0


def test_two_names_never_share_a_column():
    assert NameIndex(["q1_1"]).find_all(["q1_1", "q11"]) == {"q1_1": 0, "q11": None}
    assert NameIndex(["Q1 1"]).find_all(["q1_1", "q11"]) == {"q1_1": None, "q11": None}


def test_lists_in_text_can_be_labels(cli):
    bins = ["[0, 5]", "[5, 9]"] * 20
    write(
        "net.yaml",
        """
input: {columns: x, encoder: class}
layers: [linear, softmax]
output: {target: y, decoder: class}""",
    )
    write_table("t.csv", x=bins, y=bins)
    cli("train net.yaml t.csv --epochs 40 --learning-rate 0.1")
    assert [row["prediction"] for row in cli.rows("run net.safetensors t.csv")] == bins
