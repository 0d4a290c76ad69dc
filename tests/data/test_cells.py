"""Numbers, labels and dates in text tables."""

import time

import numpy as np
import pytest

from netcli.errors import NetcliError
from tests.data.reading import batches, dates, from_pipe, labels, numbers
from tests.shell import posix_only


def column(*cells, delimiter=","):
    rows = "".join(f'"{cell}"{delimiter}{index % 2}\n' for index, cell in enumerate(cells))
    return f"x{delimiter}n\n{rows}"


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", " 2.5 ", "+3", "-4e-2", ".5", "6."], [1, 2.5, 3, -0.04, 0.5, 6]),
        (["NA", "n/a", "NaN", "null", "?", "", " ", "7"], [None] * 7 + [7]),
        (["1,234", "5,678.5"], [1234, 5678.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "5.678,5"], [1234, 5678.5]),
        (["1,5E+03", "NA"], [1500, None]),
        (["1 234,5", "2\u202f000"], [1234.5, 2000]),
        (["1'234.5", "12,34,567.5"], [1234.5, 1234567.5]),
        (["\u22125", "(6.5)", "7-", "\uff18"], [-5, -6.5, -7, 8]),
        (["$1,200.50", "-$3", "($4)"], [1200.5, -3, -4]),
        (["12,50 €", "3 €"], [12.5, 3]),
        (["123456789", "123456790"], [123456789, 123456790]),
    ],
)
@pytest.mark.parametrize("delimiter", ",;")
def test_numbers(table, cells, values, delimiter):
    assert numbers(table(column(*cells, delimiter=delimiter)), [0]) == [[v] for v in values]


@pytest.mark.parametrize(
    ("text", "options", "row"),
    [
        ("a,b\n1.234,2\n", {}, [1.234, 2]),
        ("a\tb\n1.234\t2\n", {}, [1.234, 2]),
        ("a;b\n1.234;2,5\n", {}, [1234, 2.5]),
        ("a;b\n1,234;2,5\n", {}, [1.234, 2.5]),
        ("a;b\n1.234;2.5\n", {}, [1.234, 2.5]),
        ("a;b\n1,5;2.5\n", {}, [1.5, 2.5]),
        ("a;b\n1,234;2\n", {"decimal": ","}, [1.234, 2]),
        ("a;b\n1,234;2\n", {"decimal": "."}, [1234, 2]),
    ],
)
def test_what_settles_a_decimal_mark(table, text, options, row):
    assert numbers(table(text, **options)) == [row]


def test_a_late_cell_settles_the_mark_in_a_file_but_not_in_a_pipe(table, small_batches):
    text = column(*["1,234"] * 500, "2,5", delimiter=";")
    assert numbers(table(text), [0]) == [[1.234]] * 500 + [[2.5]]
    with pytest.raises(NetcliError, match=r":2: .*--decimal"):
        numbers(from_pipe(text), [0])


def test_a_column_never_changes_its_mark(either, small_batches):
    with pytest.raises(NetcliError, match=r':502: .*"2,5".*--decimal'):
        numbers(either(column(*["1.234"] * 500, "2,5")))


def test_a_fraction_may_follow_many_integers(either, small_batches):
    assert numbers(either(column(*["7"] * 500, "2.5")), [0])[-2:] == [[7], [2.5]]


def test_rows_left_out_still_settle_the_column(either):
    batch = next(batches(either('x,day\n"1,234",01/02/2024\n"1,234.5",01/13/2024\n')))
    first = batch.take(np.array([0]))
    assert first.numbers([0]).tolist() == [[1234]]
    assert first.dates(1, None, None).order == "month_first"


def test_labels_are_text(table):
    cells = ["1", "1.0", "01", "02116", "NA", "None", "no", "False", "", " e\u0301 ", "\u00e9"]
    source = table(column(*cells), header=True)
    assert labels(source) == ["1", "1", "01", "02116", "NA", "None", "no", "False", "", "é", "é"]
    assert len(next(batches(source)).labels(0).names) == 9


def test_labels_with_decimal_commas(table):
    assert labels(table(column("1,5", "2,0", delimiter=";"))) == ["1.5", "2"]
    assert labels(table(column("1,5", "2,0"))) == ["1,5", "2,0"]


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2024-03-15", "2024-03-15T00:00:00"),
        ("2024/3/15", "2024-03-15T00:00:00"),
        ("20240315", "2024-03-15T00:00:00"),
        ("2024-03", "2024-03-01T00:00:00"),
        ("2024-03-15 14:30", "2024-03-15T14:30:00"),
        ("2024-03-15T14:30:05.123456789Z", "2024-03-15T14:30:05"),
        ("2024-03-15T01:30:00+02:00", "2024-03-14T23:30:00"),
        ("15/03/2024 1:30:00 -0330", "2024-03-15T05:00:00"),
        ("15.03.2024", "2024-03-15T00:00:00"),
        ("3/15/24 12:05 AM", "2024-03-15T00:05:00"),
        ("15/3/99 2:05 pm", "1999-03-15T14:05:00"),
        ("15-Mar-24", "2024-03-15T00:00:00"),
        ("Friday, March 15th, 2024", "2024-03-15T00:00:00"),
        ("Fri, 15 Mar 2024 10:00:00 GMT", "2024-03-15T10:00:00"),
        ("Sept 2024", "2024-09-01T00:00:00"),
        ("01/01/2024", "2024-01-01T00:00:00"),
    ],
)
def test_dates(table, cell, moment):
    assert dates(table(column(cell, "", "NA"), header=True))[0] == [moment, None, None]


@pytest.mark.parametrize(
    "cell", ["soon", "31/02/2024", "2024-13-01", "45000", "24-01-15", "2024-01-01 25:00", "Mar-24"]
)
def test_what_is_not_a_date(table, cell):
    with pytest.raises(NetcliError, match=r':3: column "x" .* not a date'):
        dates(table(column("2024-01-01", cell), header=True))


def test_an_open_order_is_refused_unless_usual_or_a_format_gives_it(table):
    source = table(column("01/02/2024"))
    with pytest.raises(NetcliError, match=r":2: .* day or the month comes first"):
        dates(source)
    assert dates(source, usual="day_first") == (["2024-02-01T00:00:00"], "day_first")
    assert dates(source, format="%m/%d/%Y") == (["2024-01-02T00:00:00"], None)
    with pytest.raises(NetcliError, match="does not fit the format"):
        dates(source, format="%Y")


def test_a_late_date_settles_the_order_in_a_file_but_not_in_a_pipe(table, small_batches):
    text = column(*["01/02/2024"] * 300, "01/13/2024")
    moments, order = dates(table(text))
    assert (moments[0], order) == ("2024-01-02T00:00:00", "month_first")
    with pytest.raises(NetcliError, match=r":302: .* read day first"):
        dates(from_pipe(text), usual="day_first")


def test_mixed_orders_are_refused(table):
    with pytest.raises(NetcliError, match=r":3: .* read day first"):
        dates(table(column("13/01/2024", "01/13/2024")))


@posix_only
def test_dates_ignore_the_local_zone(table, monkeypatch):
    source = table("a,b\n2024-07-01 12:00,1 Jul 2024 12:00\n")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-9")
        time.tzset()
        found = [dates(source, 0), dates(source, 1), dates(source, 0, "%Y-%m-%d %H:%M")]
    time.tzset()
    assert found == [(["2024-07-01T12:00:00"], None)] * 3
