"""Each refusal names its cause and its place."""

import gzip
import random

import numpy as np
import pytest

from netcli.errors import NetcliError
from tests.data.reading import batches, expecting, notices, numbers, texts

FILLER = "5,6\n" * 400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,about 4\n", ':3: column "b" holds "about 4", which is not a number'),
        ("1,2\n3,x\n5,6\n7,8\n", ':2: column 2 holds "x"'),
        ("a,b\n1,2\n3,-inf\n", ':3: column "b" holds "-inf", which is infinite'),
        ("a,b\n1,2\n3,1e999\n", ":3: .* too large"),
        ("a,b\n1,2\n3,12%\n", ':3: .* "12%", but other cells are plain numbers'),
        ("a,b\n1,$2\n3,€4\n", ":3: .* one currency"),
        ('a,b\n1,"1,234"\n', ':2: column "b" holds "1,234", .*--decimal'),
        ("a;b\n1;1.234\n", ':2: column "b" holds "1.234", .*--decimal'),
        ("a;b\n1;1,5\n2;2.5\n", ':3: .* "2.5", but .* "," as its decimal mark'),
        ("a,b\nkg,m\n1,2\n3,4\n", ":2: .* row of units"),
        ("a,b\n1,2\n3\n4,5\n", ":3: this row has 1 cell, but the header has 2"),
        ("a,b\n1,2\n3,4\n```\n", ":4: this is a Markdown code fence"),
        ("a,b\n1,2\n3,4,5\n6,7\n", ":3: this row has 3 cells"),
        ("a,b,c\n1,2\n", ":2: this row has 2 cells, but the header has 3"),
        ("a,b\n1,2,3\n4,5,6\n", ":2: this row has 3 cells, but the header has 2"),
        ("1,2\n3,4,5\n6,7,8\n", ":2: this row has 3 cells, but the first rows have 2"),
        ('a,b\n1,"2\n3,4\n5,6\n', ":2: a quote opens"),
        ('a,b\n1,"2\n3,"4"\n5,6\n', ":2: a quote opens"),
        ('a,"b\n1,2\n', ":1: a quote opens"),
        ("a,b\n" + FILLER + '1,"2\n' + FILLER, ":402: a quote opens"),
        ("1,2,\n" * 400 + "1,2,3\n", ":401: cell 3 holds a value"),
        (b"a,b\n" + FILLER.encode() + b"\xe9,2\n", ":402: .*--encoding"),
        ("a,b\n1,2\n".encode("utf-16"), ":1: .*--encoding"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding"),
        (gzip.compress(FILLER.encode(), mtime=0)[:-9], "gzip file is damaged"),
        ("", "no rows"),
        ("\n,,\n", "no rows"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals(either, small_batches, text, message):
    with pytest.raises(NetcliError, match=message):
        numbers(either(text))


@pytest.mark.parametrize(
    "options", [{"delimiter": "ab"}, {"decimal": ";"}, {"encoding": "nope"}, {"encoding": "hex"}]
)
def test_bad_options_are_named(table, options):
    with pytest.raises(NetcliError, match=f"--{next(iter(options))}"):
        table("a,b\n1,2\n", **options)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("space", ["", " "])
def test_lines_count_titles_blanks_and_quoted_breaks(either, small_batches, end, space):
    text = "Title\n\nn,note\n" + f'1,{space}"two\nlines"\n\n' * 200 + "2,fine\nbad,x\n3,y\n"
    with notices(), pytest.raises(NetcliError, match=':605: column "n" holds "bad"'):
        numbers(either(text.replace("\n", end)), [0])


@pytest.mark.parametrize("rereadable", [False, True])
def test_taken_rows_stand_alone_and_keep_their_places(table, rereadable):
    source = table("x,kind\n1,a\noops,b\n3,c\n4,a\n", rereadable=rereadable)
    batch = next(batches(source))
    taken = batch.take(np.array([3, 2, 1])).take(np.array([0, 1]))
    codes, names = taken.labels(1)
    assert taken.numbers([0]).tolist() == [[4], [3]]
    assert ([names[code] for code in codes], sorted(names)) == (["a", "c"], ["a", "c"])
    assert (taken.place(1).line, taken.verbatim(0).to_pylist()) == (4, ["4", "3"])
    assert batch.take(np.arange(0)).numbers([0]).shape == (0, 1)
    with pytest.raises(NetcliError, match=":3: "):
        batch.take(np.array([2, 1])).numbers([0])


@pytest.mark.parametrize(
    "text",
    [
        "k,a,b\nx,1,2\ny,3,4\nTotal,4,6\n",
        "k,a,b\nx,1,2\ny,3,4\nz,5,7\n,9,13\n",
        "k;a;b\nx;1,5;2\ny;3;4\nz;5;7\nall;9,5;13\n",
        "k,a,b\n" + "x,1,2\n" * 900 + ",900,1800\n,,\n",
    ],
    ids=["caption", "sums", "decimal commas", "many batches"],
)
def test_a_totals_row_is_refused_though_its_numbers_parse(table, small_batches, text):
    line = text.rstrip(",\n").count("\n") + 1
    with pytest.raises(NetcliError, match=f":{line}: this row holds totals"):
        numbers(table(text), [1, 2])


@pytest.mark.parametrize(
    "text",
    [
        "a\n1\n2\n3\n",
        "a,b\n1,2\n2,4\n3,6\n",
        "a,b\n0,0\n0,1\n1,0\n1,1\n",
        "a,b\n0,0\n0,0\n0,0\n0,0\n",
        "k,a\nsum,1\nmean,2\nsum,7\n",
    ],
)
def test_ordinary_last_rows_are_not_totals(table, text):
    assert len(texts(table(text))) == text.count("\n") - 1


@pytest.mark.reference
def test_limits(table):
    with pytest.raises(NetcliError, match="100,001 columns, and the limit is 100,000"):
        table("1," * 100_000 + "1\n")
    with pytest.raises(NetcliError, match=":1: this row is over the limit of 16 MB"):
        table("1," * (9 << 20))
    with pytest.raises(NetcliError, match=":402: this row is over the limit of 16 MB"):
        texts(table("a,b\n" + FILLER + "x" * (20 << 20)))


def test_damaged_text_gives_rows_or_a_clean_error(table):
    generator, outcomes = random.Random(0), set()
    for _ in range(300):
        data = bytearray(b'Title\n\nx,y,day\n1.5,"a,b",13/01/2024\n2,c,01/02/2024\n\n3,d,\n')
        for _ in range(generator.randint(1, 6)):
            start = generator.randrange(len(data))
            piece = generator.choice([b"", b'"', b",", b";", b"\n", b"\r", b" ", b"\0", b"9", b"."])
            data[start : start + generator.choice([0, 1, 9])] = piece
        try:
            with notices():
                source = table(bytes(data), expecting(*generator.choice([(), ("x",)])))
                for batch in batches(source):
                    assert len(batch.labels(0).codes) == len(batch.numbers([0])) == batch.rows
                    batch.dates(source.width - 1, None, None)
            outcomes.add("read")
        except NetcliError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
