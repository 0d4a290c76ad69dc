"""Tables as people have them: aligned, unquoted, joined, with extra headers and with totals."""

import io

import numpy as np
import pytest

from netcli.errors import NetcliError
from tests.data.reading import expecting, notices, numbers, texts

ROWS = [["1.5", "20", "cat"], ["-2.25", "30", "big dog"]]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('1.5 20 cat\n-2.25 30 "big dog"', None),
        ('   1.5    20   cat  \r\n\r\n  -2.25   30   "big dog"\r\n', None),
        ('1.5   20\t"cat"\n-2.25  30\t"big dog"\n', None),
        ('     x   y  kind\n   1.5  20   cat\n -2.25  30  "big dog"\n', ["x", "y", "kind"]),
        ('Pets of the year 2024\n\nx y kind\n1.5 20 cat\n-2.25 30 "big dog"\n', ["x", "y", "kind"]),
    ],
)
def test_spaces_part_columns(either, small_batches, text, names):
    with notices():
        source = either(text)
        assert (source.names, texts(source)) == (names, ROWS)


@pytest.mark.parametrize("header", ["", "a b c"])
def test_what_savetxt_writes(either, small_batches, header):
    values = np.random.default_rng(0).normal(size=(300, 3))
    np.savetxt(text := io.StringIO(), values, header=header)
    source = either(text.getvalue(), expecting("a"))
    assert numbers(source) == values.tolist()
    assert source.names == (["#a", "b", "c"] if header else None)


def test_spaces_with_decimal_commas_or_only_words(table):
    assert numbers(table("x y\n1,5 2,5\n", delimiter="spaces")) == [[1.5, 2.5]]
    assert numbers(table("100 200\n300 400\n")) == [[100, 200], [300, 400]]
    assert texts(table("a  b\nred  big\n", expecting("a", "b"))) == [["red", "big"]]
    assert texts(table("red  big\n", header=False, delimiter="spaces")) == [["red", "big"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("text\nroom 101\nroom 102\n", expecting("text")),
        ("unit price\n1 234\n5 678\n", expecting("unit price")),
        ("price\n1 234\n5 678\n", expecting()),
        ("at\n2024-01-01 10:00:00\n2024-01-02 11:00:00\n", expecting()),
        ("wait\n2 days 04:41:43\n1 days 00:00:01\n", expecting()),
        ("vec\n[1 2 3]\n[4 5 6]\n", expecting()),
    ],
)
def test_spaces_within_one_column(table, text, expected):
    assert texts(table(text, expected)) == [[line] for line in text.splitlines()[1:]]


def test_a_lone_text_with_a_number_is_one_cell(table):
    assert table("room 101\n", expecting(layouts=["t", "tt"]), header=False).width == 1


def test_a_short_aligned_row_is_an_error(table):
    with pytest.raises(NetcliError, match=":3: this row has 2 cells"):
        texts(table("1.5  2  3\n4.5  5  6\n7.5     9\n"))


@pytest.mark.parametrize("later", ["plain", 'a "b" c', '"again', '"Hi" she said'])
@pytest.mark.parametrize("filler", [0, 200])
def test_a_lone_quote_among_tabs_is_text(either, small_batches, later, filler):
    rows = [["1", '"open'], *[["2", "fine"]] * filler, ["3", later]]
    assert texts(either("n\ttext\n" + "".join("\t".join(row) + "\n" for row in rows))) == rows


def test_a_lone_quote_may_be_far_from_the_end(table):
    source = table('n\ttext\n1\t"open\n' + f"2\t{'x' * 10_000}\n" * 1800)
    assert numbers(source, [0]) == [[1]] + [[2]] * 1800


def test_two_stray_quotes_never_swallow_rows(table):
    text = 'n\ttext\n1\t"open\n2\tfine\n3\tsize 5"\n'
    with pytest.raises(NetcliError, match=r":2: .*--quote none"):
        texts(table(text))
    assert [row[1] for row in texts(table(text, quote="none"))] == ['"open', "fine", 'size 5"']
    assert len(texts(table(text, quote="double"))) == 1
    assert texts(table('n\ttext\n1\t"two\nlines"\n')) == [["1", "two\nlines"]]


def test_quote_none_keeps_quotes_among_commas(table):
    assert texts(table('n,text\n1,"a\n2,"b"\n', quote="none")) == [["1", '"a'], ["2", '"b"']]


def test_a_later_row_like_the_header_drops_nothing(table):
    source = table("note\nfirst one\nsecond\n\nNote\nlast\n", expecting("note"))
    assert texts(source) == [["first one"], ["second"], [""], ["Note"], ["last"]]


@pytest.mark.parametrize(
    ("text", "name", "skipped"),
    [
        ("1,2\n3,4\n\nx,y\n5,6\n", "x", 3),
        ("good,pos\n\ntext,label\nfine,pos\nbad,neg\n", "text", 2),
        ("good one\nbad one\n\ntext\nfine\n", "text", 3),
        (
            "".join(f"Line {at} of the title\n" for at in range(55)) + "x,y\n" + "1,2\n" * 300,
            "x",
            55,
        ),
        ("Notes,\n" * 55 + "x,y\n" + "1,2\n" * 9, "x", 55),
        ("Notes\n" * 150 + "x;y\n" + "1;2\n" * 300, None, 150),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_doubtful_titles_take_skip_rows(table, text, name, skipped):
    with pytest.raises(NetcliError, match=f"--skip-rows {skipped}\\b"):
        table(text, expecting(name))
    rows = text.count("\n") - skipped - 1
    assert len(texts(table(text, expecting(name), skip_rows=skipped))) == rows


@pytest.mark.parametrize("again", ["x,kind", "\nx,kind", '\ufeff"X","Kind"', " x , kind"])
@pytest.mark.parametrize("count", [1, 300])
def test_a_repeated_header_is_skipped(either, small_batches, again, count):
    with notices() as heard:
        source = either("x,kind\n" + "1,a\n" * count + f"{again}\n2,kind\n", expecting("x"))
        assert texts(source) == [["1", "a"]] * count + [["2", "kind"]]
    assert "skipped 1 row of repeated header" in heard[0]


def test_a_header_is_repeated_among_texts_or_with_its_units(table):
    with notices():
        assert len(texts(table("text,y\ngood,a\ntext,y\ntext,b\n", expecting("text", "y")))) == 2
        assert numbers(table("a,b\nkg,m\n1,2\n" * 2, header_rows=2)) == [[1, 2]] * 2
        assert numbers(table("a\n1\na\n2\n")) == [[1], [2]]


def test_labels_that_are_also_names_are_examples(table):
    assert len(texts(table("a,b\na,b\nb,a\nb,b\n", header=True))) == 3
    assert len(texts(table("a,b,best\n1,2,b\n4,3,a\n"))) == 2


@pytest.mark.parametrize("again", ["y,x,z", "x,y,w", "w,y,z"])
def test_another_header_is_refused(either, small_batches, again):
    with pytest.raises(NetcliError, match=r":302: .* another header"):
        texts(either("x,y,z\n" + "1,2,3\n" * 300 + f"{again}\n4,5,6\n"))


@pytest.mark.parametrize(
    ("extra", "count"),
    [("kg,m,\n", 2), ("kg,,\n", 2), ('How heavy?,How long?,Kind\n"{""Id"":1}",Q2,Q3\n', 3)],
)
def test_extra_header_rows_take_an_option(either, extra, count):
    text = f"a,b,kind\n{extra}1,2,x\n3,4,y\n5,6,x\n"
    with pytest.raises(NetcliError, match=f":2: .*--header-rows {count} "):
        either(text)
    source = either(text, header_rows=count)
    assert (source.names, numbers(source, [1])) == (["a", "b", "kind"], [[2], [4], [6]])
    assert len(texts(either(text, header_rows=1))) == count + 2


@pytest.mark.parametrize("text", ["k,a\nmean,3\nmax,9\nsum,4\n", "a\n1\n1\n2\n4\n8\n16\n32\n"])
def test_rows_that_only_resemble_totals_are_read(either, text):
    assert len(texts(either(text))) == text.count("\n") - 1


@pytest.mark.parametrize("caption", ["Total", "sum"])
def test_totals_take_an_option(table, either, small_batches, caption):
    text = "k,a\n" + "x,1\n" * 500 + f"{caption},500\n\n"
    with pytest.raises(NetcliError, match=r"--totals .* --no-totals"):
        texts(table(text))
    assert numbers(either(text, totals=True), [1]) == [[1]] * 500
    assert numbers(either(text, totals=False), [1])[-1] == [500]


def test_line_ends_within_quotes_are_kept(table):
    assert texts(table('n,text\r\n1,"a\r\r\nb"\r\n')) == [["1", "a\r\r\nb"]]


def test_a_value_beyond_the_header_is_not_lost_among_trailing_delimiters(table):
    with pytest.raises(NetcliError, match=":3: cell 3 holds a value"):
        texts(table("a,b\n1,2,,\n3,5,4\n6,7,,\n"))
