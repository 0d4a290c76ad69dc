import csv
import datetime
import decimal
import io
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netcli.data.source import Categories
from netcli.data.writers import formatting, json_text, open_writer, write_matrix
from netcli.errors import NetcliError
from netcli.notices import listening
from tests.properties import seeded

TEXTS = st.lists(st.text("=+-@ \t\r\n\"',\\1.eé\x1b\x9b\u202e\u2028", max_size=5), min_size=1)


def written(format, *batches, stream=None, most_in_python=float("inf"), **options):
    stream = stream or io.BytesIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(formatting, "_FEW_CELLS", most_in_python)
        writer = open_writer(stream, format, **options)
        for fields in batches:
            writer.write(fields)
        writer.finish()
    return stream.getvalue()


def written_by_arrow(*arguments, **options):
    return written(*arguments, most_in_python=0, **options)


@pytest.fixture(params=[written, written_by_arrow])
def text(request):
    return lambda *arguments, **options: request.param(*arguments, **options).decode()


def test_csv_has_one_header_and_flattens_arrays(text):
    fields = {
        "id": pa.array(["007", "a,b"]),
        "prediction": Categories(np.array([1, 0]), ['say "no"', "yes"]),
        "output": np.float32([[[0.03, -1.2], [1, 1e-7]], [[0, 1e10], [np.nan, 5]]]),
    }
    rows = '007,yes,0.03,-1.2,1,1e-7\n"a,b","say ""no""",0,1e+10,,5\n'
    header = "id,prediction,output_0,output_1,output_2,output_3\n"
    assert text("csv", fields, fields) == header + rows + rows


def test_no_rows_give_a_header_alone(text):
    fields = {"id": pa.array([], pa.string()), "output": np.empty((0, 2), np.float32)}
    assert text("csv", fields) == "id,output_0,output_1\n"
    assert text("jsonl", fields) == ""


@pytest.mark.parametrize("column", [["", None], pa.array(["", None]), np.array([np.nan] * 2)])
def test_an_empty_cell_alone_keeps_its_row(text, column):
    assert text("csv", {"a": column}) == 'a\n""\n""\n'


def test_json_lines_nest_arrays_and_mappings(text):
    fields = {
        "probabilities": {"é": np.float32([0.03]), "b": np.array([np.inf])},
        "fixed": np.arange(4).reshape(1, 2, 2),
        "varying": [np.float32([[0.1], [0.2]])],
        "empty": [np.empty((0, 3))],
    }
    assert text("jsonl", fields) == (
        '{"probabilities": {"é": 0.03, "b": null}, "fixed": [[0, 1], [2, 3]], '
        '"varying": [[0.1], [0.2]], "empty": []}\n'
    )


@pytest.mark.parametrize(
    ("column", "as_csv", "as_json"),
    [
        (pa.array([0, 2**60 + 1, None])[1:], [str(2**60 + 1), ""], [2**60 + 1, None]),
        (pa.array([0.03, float("nan")], pa.float32()), ["0.03", ""], [0.03, None]),
        (pa.array(np.float16([0.5, np.inf])), ["0.5", ""], [0.5, None]),
        (pa.array([True, None]), ["true", ""], [True, None]),
        (pa.array([decimal.Decimal("1.10")]), ["1.10"], [1.1]),
        (pa.array([datetime.date(2024, 1, 2)]), ["2024-01-02"], ["2024-01-02"]),
        (pa.array(["x", None]).dictionary_encode(), ["x", ""], ["x", None]),
        (pa.array([None, "a,b", "c"]), ["", "a,b", "c"], [None, "a,b", "c"]),
        (pa.array([[1, 2], None]), ["[1, 2]", ""], [[1, 2], None]),
        (pa.array([b"a\xff"]), ["a\\xff"], ["a\\xff"]),
        (np.array([0.1, 3], ">f4"), ["0.1", "3"], [0.1, 3]),
        (np.array([0.1], np.float16), ["0.1"], [0.1]),
        (np.array([True]), ["true"], [True]),
        (np.array(["01"]), ["01"], ["01"]),
        (np.array(["2024-01-02"], "datetime64[D]"), ["2024-01-02"], ["2024-01-02"]),
        ([{"a": [1.5]}, "\udcff"], ['{"a": [1.5]}', "\\udcff"], [{"a": [1.5]}, "\udcff"]),
    ],
)
def test_kept_cells_of_any_type(text, column, as_csv, as_json):
    fields = {"kept": column, "n": np.arange(len(column))}
    assert [row["kept"] for row in csv.DictReader(io.StringIO(text("csv", fields)))] == as_csv
    assert [json.loads(line)["kept"] for line in text("jsonl", fields).splitlines()] == as_json


def test_formulas_are_guarded_and_counted(text):
    formulas = ["=1+1", "@a", "-2+3", "+cmd", " =a", "\t=a"]
    harmless = ["-", "+", "-1.5", "+1e-3", "-1,5", "-5%", "a=b"]
    cells = formulas + harmless
    labels = Categories(np.zeros(len(cells), int), ["=label", "=unused"])
    fields = {"=name": pa.array(cells), "label": labels}
    notices = []
    with listening(notices.append):
        guarded = list(csv.reader(io.StringIO(text("csv", fields))))
        unchanged = list(csv.reader(io.StringIO(text("csv", fields, verbatim=True))))
    assert [row[0] for row in guarded] == ["'=name", *("'" + cell for cell in formulas), *harmless]
    assert guarded[1][1] == "'=label"
    assert [row[0] for row in unchanged] == ["=name", *cells]
    (notice,) = notices
    assert "20 cells" in notice and "--verbatim" in notice


def test_controls_never_reach_a_terminal(text):
    nasty = "\x1b\x7f\x9b\u202e"
    fields = {nasty: pa.array([nasty])}
    assert text("csv", fields, terminal=True) == "\\x1b\\x7f\\x9b\\u202e\n" * 2
    escaped = '"\\u001b\\u007f\\u009b\\u202e"'
    assert text("jsonl", fields, terminal=True) == f"{{{escaped}: {escaped}}}\n"
    assert json_text(nasty) == escaped


@seeded(60)
@given(TEXTS, st.booleans())
def test_any_text_reads_back_and_is_the_same_by_either_route(texts, terminal):
    in_python, in_arrow = {"a": texts}, {"a": pa.array(["=sliced off", *texts])[1:]}
    for format in ("csv", "jsonl"):
        expected = written(format, in_python, terminal=terminal)
        assert written_by_arrow(format, in_arrow, terminal=terminal) == expected
    table = io.StringIO(written("csv", in_python, verbatim=True).decode(), newline="")
    assert [row["a"] for row in csv.DictReader(table)] == texts
    lines = written("jsonl", in_python, terminal=terminal).splitlines()
    assert [json.loads(line)["a"] for line in lines] == texts


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_read_back_and_are_the_same_by_either_route(dtype):
    any_bits = np.frombuffer(np.random.default_rng(0).bytes(32_000), dtype)
    powers = np.concatenate([10.0 ** np.arange(-12, 24), 2.0 ** np.arange(-149, 127)]).astype(dtype)
    edges = [powers, np.nextafter(powers, dtype(0)), np.nextafter(powers, dtype(np.inf))]
    values = np.concatenate([any_bits[np.isfinite(any_bits)], *edges])
    result = written("csv", {"x": values})
    assert result == written_by_arrow("csv", {"x": values})
    assert np.array_equal(np.array(result.split()[1:], dtype), values)


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("stream", [io.BytesIO, Pipe])
@pytest.mark.parametrize("rows", [0, 1234])
def test_npy_is_what_numpy_saves(stream, rows):
    values = np.arange(rows * 6, dtype=np.float32).reshape(rows, 2, 3)
    batches = [{"output": np.asfortranarray(part)} for part in np.array_split(values, 3)]
    np.save(expected := io.BytesIO(), values)
    assert written("npy", *batches, stream=stream()) == expected.getvalue()


def test_npy_refuses_a_stream_that_only_appends(tmp_path):
    with (tmp_path / "out.npy").open("ab") as stream, pytest.raises(NetcliError, match=">>"):
        written("npy", {"output": np.ones(2)}, stream=stream)


def test_json_text_and_matrices():
    weight = np.float32([[0.1, -0.4], [0.2, 1]])
    assert json_text({"w": weight, "b": np.array(0.3, np.float32)}) == (
        '{"w": [[0.1, -0.4], [0.2, 1]], "b": 0.3}'
    )
    large = np.arange(30_000).reshape(10, 30, 100)
    assert json_text(large) == json.dumps(large.tolist())
    for array, expected in [(weight, b"0.1,-0.4\n0.2,1\n"), (weight[0], b"0.1\n-0.4\n")]:
        write_matrix(stream := io.BytesIO(), array)
        assert stream.getvalue() == expected


def test_few_cells_need_no_arrow_and_many_need_no_pandas():
    script = """
import io, sys
import numpy as np
from netcli.data.source import Categories
from netcli.data.writers import open_writer

def write(rows, **kept):
    labels = Categories(np.zeros(rows, int), ["a"])
    for format in ("csv", "jsonl"):
        fields = {**kept, "label": labels, "output": np.full((rows, 5), np.nan)}
        open_writer(io.BytesIO(), format).write(fields)

write(1000)
assert "pyarrow" not in sys.modules
import pyarrow.csv
table = pyarrow.csv.read_csv(io.BytesIO(b"a,b,c" + b"\\n=x,1.5,2024-01-02 03:04:05" * 9000))
write(9000, **dict(zip("abc", table.to_batches()[0].columns)))
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
