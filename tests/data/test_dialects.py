"""Delimiters, titles, headers and empty rows."""

import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netcli.data.source import Expected, ExpectedColumn
from netcli.errors import NetcliError
from tests.data.reading import batches, expecting, from_pipe, notices, numbers, texts
from tests.properties import seeded

CLEAN = "x,y,kind\n1.5,20,cat\n-2.25,30,dog\n3,40,cat\n"
ROWS = [["1.5", "20", "cat"], ["-2.25", "30", "dog"], ["3", "40", "cat"]]
HEADERLESS = CLEAN.split("\n", 1)[1]
TITLES = {
    "title": "Pets\n",
    "title with commas": "Pets, by size, 2024, final, v2\n",
    "title and blank": "Pets\n\n",
    "padded title": "Pets,,\n,,\n",
    "details": "Exported,2024-01-05\nBy,Ann\n\n",
    "details with no blank": "Exported,2024-01-05\nBy,Ann\n",
    "padded details": "Report,,\nExported,2024-01-05,\n",
    "details as wide as the table": "Source,Lab,North\nRun,A,B\n\n",
    "many details": "".join(f"key {i},value\n" for i in range(12)) + "\n",
    "comments": "# made by a script\n# on Monday\n",
    "quoted title": '"Pets" of the year\n',
}
FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "byte-order mark": "\ufeff" + CLEAN,
    "mark and sep line": "\ufeffsep=;\r\n" + CLEAN.replace(",", ";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr crlf": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\n", 1),
    "no last line end": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": CLEAN.replace(",cat", ', "cat" '),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "trailing delimiter on the header": CLEAN.replace("\n", ",\n", 1),
    "trailing delimiter on the rows": "x,y,kind\n" + HEADERLESS.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.split()),
    "blank lines around": "\n\n" + CLEAN + "\n  \n",
    "bare separators below": CLEAN + ",,\n,,\n,\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip members": gzip.compress(CLEAN[:15].encode()) + gzip.compress(CLEAN[15:].encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_as_the_clean_file(either, form):
    with notices() as heard:
        source = either(FORMS[form])
        assert (source.names, texts(source), heard) == (["x", "y", "kind"], ROWS, [])


@pytest.mark.parametrize("names", [(), ("KIND",)])
@pytest.mark.parametrize("title", TITLES)
def test_titles_are_skipped_with_a_notice(table, title, names):
    with notices() as heard:
        source = table(TITLES[title] + CLEAN, expecting(*names))
    assert (source.names, texts(source)) == (["x", "y", "kind"], ROWS)
    assert len(heard) == 1
    assert "skipped line" in heard[0]
    assert next(batches(source)).place(0).line == TITLES[title].count("\n") + 2


@pytest.mark.parametrize("title", ["|1x3 Cross validator\n", "Pets,,\n", "Exported,today\n\n"])
def test_titles_are_skipped_above_a_table_with_no_header(table, title):
    source = table(title + HEADERLESS)
    assert (source.names, texts(source)) == (None, ROWS)


@pytest.mark.parametrize(
    ("text", "expected", "names", "rows"),
    [
        ("1,2,3\n4,5,6\n", expecting(), None, 2),
        ("5.1,3.5,setosa\n", expecting(), None, 1),
        ("NA,2\n3,4\n", expecting(), None, 2),
        ("7,,\n1,2,3\n4,5,6\n", expecting(), None, 3),
        ("1,2,\n3,4,5\n6,7,8\n", expecting(), None, 3),
        ("a,b\n", expecting("a"), ["a", "b"], 0),
        ("a,b\n", expecting(layouts=["nn"]), ["a", "b"], 0),
        ("a,b\n", expecting("c"), ["a", "b"], 0),
        (",a,b\n0,1.5,2\n1,2.5,3\n", expecting(), ["", "a", "b"], 2),
        ("0,1,2\n0.5,0.25,3\n1.5,2.5,4\n", expecting(), ["0", "1", "2"], 2),
        ("0,1,2\n5,3,1\n", expecting("0", "1", "2"), ["0", "1", "2"], 1),
        ("0,1\n5,3\n", expecting("0", "1", "2"), ["0", "1"], 1),
        (",0,1\n0,5,3\n1,7,2\n", expecting(), ["", "0", "1"], 2),
        ("0,1,2,3,4\n9,0,255,3,3\n", expecting(), ["0", "1", "2", "3", "4"], 1),
        ("0,1,y\n5,3,1\n7,2,0\n", expecting(), ["0", "1", "y"], 2),
        ("0,1,cat\n5,3,dog\n7,2,cat\n", expecting(), None, 3),
        ("1,2\n5,3\n", expecting("1", "2"), None, 2),
        ("land,2019,2020\nPeru,4.5,6\nChad,1,2\n", expecting(), ["land", "2019", "2020"], 2),
        ("1.5,y\n2.5,n\n3.5,y\n", expecting("y"), None, 3),
        ("x,y\n2.5,n\n3.5,y\n", expecting("y"), ["x", "y"], 2),
        ("good,pos\nbad,neg\nfine,pos\n", expecting(), None, 3),
        ("text,label\ngood,pos\nbad,neg\n", expecting("Label"), ["text", "label"], 2),
        ("day,note\n2024-01-01,a\n2024-01-02,b\n", expecting(), ["day", "note"], 2),
        ("text\nhello, world\nso, so\n", expecting("text"), ["text"], 2),
        ("x\n1,5\n2,5\n", expecting("x"), ["x"], 2),
        ("Sales\n\nx\n1\n2\n", expecting("x"), ["x"], 2),
        ("Sales\nx\n1\n2\n", expecting("x"), ["x"], 2),
        ("Rows,2\n\nkind,x\ncat,1\ndog,2\n", expecting("kind"), ["kind", "x"], 2),
        ("By,Ann\nOn,Monday\n\nx,y\n1,2\n3,4\n", expecting(), ["x", "y"], 2),
        ("x,y\n\n1,2\n3,4\n", expecting(), ["x", "y"], 2),
        ("x,,\n1,2,3\n4,5,6\n", expecting("x"), ["x", "", ""], 2),
        ("text,label\ngood,pos\n\nbad,neg\n", expecting("label"), ["text", "label"], 2),
        ("text,label\ngood,pos\n\nbad,neg\n", expecting("lable"), ["text", "label"], 2),
        ("tags,y\na|b,1\nc|d,2\n", expecting(), ["tags", "y"], 2),
        ("Mass, kg;Height, m\n1,5;2,5\n", expecting(), ["Mass, kg", "Height, m"], 1),
    ],
)
def test_header_or_data(table, text, expected, names, rows):
    source = table(text, expected)
    assert (source.names, len(texts(source))) == (names, rows)


@pytest.mark.parametrize(
    ("text", "advice"), [("0,1,2\n0.5,1.5,2.5\n", "--no-header"), ("0\n1\n0\n", "--header")]
)
def test_a_row_that_pandas_may_have_written_is_never_taken_in_silence(table, text, advice):
    with notices() as heard:
        table(text)
    assert len(heard) == 1
    assert advice in heard[0]


def test_a_name_that_may_be_a_label_does_not_settle_the_header(table):
    with pytest.raises(NetcliError, match="--header or --no-header"):
        table("text,y\ngood,y\nbad,n\n", expecting("y"))
    with notices() as heard:
        assert table("1.5,y\n2.5,n\n", expecting("y")).names == ["1.5", "y"]
    assert "--no-header" in heard[0]


def test_known_labels_show_that_a_row_is_data(table):
    layout = [ExpectedColumn(kind="text"), ExpectedColumn(kind="label", labels=["neg", "pos"])]
    assert table("good,Pos\nbad,neg\n", Expected(layouts=[layout])).names is None
    assert table("pos\n1\n2\n", Expected(layouts=[layout[1:]])).names is None


@pytest.mark.parametrize(
    "text",
    [
        "good,pos\nbad,neg\n",
        "0,1,2\n3,4,5\n",
        "0,1\n1,0\n1,1\n",
        "0\n0.5\n0.7\n",
        "1,abc,3\n4,5,6\n",
    ],
)
def test_an_unclear_first_row_is_refused_until_an_option_settles_it(table, text):
    with pytest.raises(NetcliError, match=r"t\.csv:1: .*--header or --no-header"):
        table(text)
    rows = text.count("\n")
    assert len(texts(table(text, header=False))) == rows
    assert len(texts(table(text, header=True))) == rows - 1


def test_options_override(table):
    assert texts(table("a b\n1 2\n", delimiter=" ")) == [["1", "2"]]
    assert texts(table("a,b\tc\n1,2\t3\n", delimiter="\\t")) == [["1,2", "3"]]
    assert numbers(table('"junk\n1,2\n3,4\n', skip_rows=2)) == [[3, 4]]
    assert table("größe,y\n1,2\n".encode("cp1252"), encoding="cp1252").names == ["größe", "y"]
    assert texts(table(CLEAN.encode("utf-16"), encoding="utf-16")) == ROWS


def test_trailing_delimiters_add_no_column_unless_a_layout_needs_it(table):
    assert numbers(table("1,2,\n3,4,\n")) == [[1, 2], [3, 4]]
    assert numbers(table("1,2,\n", expecting(layouts=["nnn"]))) == [[1, 2, None]]


def test_empty_rows_between_data_get_one_notice(either, small_batches):
    text = "a,b\n1,2\n\n" + "3,4\n" * 300 + ",\n \n5,6\n" + ",\n" * 400
    with notices() as heard:
        source = either(text, rereadable=True)
        assert len(numbers(source)) == len(numbers(source)) == 302
    assert [note.split(": ")[1] for note in heard] == ["skipped 3 empty rows (lines 3, 304, 305)."]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n", ",\n"])
def test_blank_lines_in_one_column_are_missing_values(either, small_batches, end):
    lines = ["x", "1", *[""] * 700, "2", " ", "3", '""', "", ""]
    found = numbers(either("".join(line + end for line in lines)))
    assert found == [[1], *[[None]] * 700, [2], [None], [3], [None]]


def test_quotes_inside_a_cell_are_text(table):
    source = table('n,item\n1,5" disk\n2,"Hi" she said\n3,"a ""b"", c"\n')
    assert [row[1] for row in texts(source)] == ['5" disk', '"Hi" she said', 'a "b", c']


def test_verbatim_cells_are_as_written(table):
    batch = next(batches(table('id,x\n 007 ,1\n"a ""b""",2\n')))
    assert batch.verbatim(0).to_pylist() == [" 007 ", 'a "b"']


def test_a_row_may_be_longer_than_a_batch(either, small_batches):
    long = "word\n" * 2000 + "end"
    assert texts(either(f'n,text\n1,"{long}"\n2,b\n')) == [["1", long], ["2", "b"]]


@pytest.mark.reference
@seeded(80)
@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(10**7), 10**7).map(lambda n: n / 100),
            st.none() | st.integers(-999, 999),
            st.text("ab1é字 ,;|\t\"'\n", max_size=12).map(str.strip),
        ),
        min_size=1,
        max_size=8,
    ),
    repeats=st.sampled_from([1, 40]),
    delimiter=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    missing=st.sampled_from(["", "NA", "n/a", "NaN", "null", "?"]),
    quirks=st.sets(
        st.sampled_from(
            [
                "comma",
                "groups",
                "mark",
                "title",
                "sep",
                "trailing",
                "gaps",
                "spaces",
                "gzip",
                "bare",
            ]
        )
    ),
)
def test_any_table_in_any_dialect_reads_back(
    small_batches, rows, repeats, delimiter, end, quoting, missing, quirks
):
    rows = [(0.5, 1, "first"), *rows * repeats, (-0.25, 1000, "last")]
    tail, pad = [""] * ("trailing" in quirks), " " * ("spaces" in quirks)
    lines = [["Readings"], []] if "title" in quirks else []
    lines += [] if "bare" in quirks else [[f"{pad}Amount", "count", "note", *tail]]
    for amount, count, note in rows:
        written = f"{amount:,.2f}" if "groups" in quirks else repr(amount)
        if "comma" in quirks:
            written = written.translate(str.maketrans(",.", ".,"))
        lines.append([pad + written, missing if count is None else count, note + pad, *tail])
        lines += [[]] * ("gaps" in quirks)
    text = "\ufeff" * ("mark" in quirks) + f"sep={delimiter}{end}" * ("sep" in quirks)
    for line in lines:
        written = io.StringIO()
        csv.writer(written, delimiter=delimiter, quoting=quoting).writerow(line)
        text += written.getvalue().removesuffix("\r\n") + end
    data = gzip.compress(text.encode()) if "gzip" in quirks else text

    with notices():
        source = from_pipe(data, expecting("amount"), rereadable=True)
        assert source.names == (None if "bare" in quirks else ["Amount", "count", "note"])
        assert numbers(source, [0, 1]) == [[amount, count] for amount, count, _ in rows]
        assert [row[2] for row in texts(source)] == [note for _, _, note in rows]


def test_a_word_that_recurs_among_numbers_is_no_name(table):
    rows = ["more,low", "2,high", "more,high", "4,low", "2,low", "more,mid", "4,mid", "2,mid"]
    assert table("\n".join(rows)).names is None
    joined = ["doors,price", "2,high", "4,low", "3,low"] * 3
    assert table("\n".join(joined)).names == ["doors", "price"]
