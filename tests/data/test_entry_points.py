"""What a request declares is heeded, and a text or a table is read alike wherever it comes in."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import netcli
from tests.bodies import FORM, JSON, form, handler, multipart, reply
from tests.data.reading import notices
from tests.shell import write

WORDS = ["loved", "hated", "it", "really", "café", "text", "review", "100", "a", "b"]


def text_model(columns="review", unit="word"):
    """Its output differs for texts that differ in a word."""
    encoder = {"type": "tokens", "unit": unit, "min_count": 1}
    layers = [{"type": "embedding", "size": 3}, "sum"]
    spec = {"input": {"columns": columns, "encoder": encoder, "layers": layers}, "layers": [1]}
    table = {columns: WORDS, "y": list(range(len(WORDS)))}
    return netcli.train(spec, table, target="y", epochs=1, validation=0)


@pytest.fixture(scope="module")
def texts():
    return text_model()


def outputs(model, *examples):
    return pytest.approx(netcli.predict(model, list(examples))["prediction"].tolist(), 1e-5)


def replied(*request):
    return [row["prediction"] for row in np.ravel(json.loads(reply(*request)))]


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        (form({"review": "loved it & café"}), ["loved it & café"]),
        (form({"review": "loved it", "submit": "hated"}), ["loved it"]),
        (form({"text": "loved it"}), ["loved it"]),
        (form([("review", "loved"), ("review", "hated")]), ["loved", "hated"]),
        (("review=loved it", FORM), ["loved it"]),
        (("loved+caf%C3%A9", FORM), ["loved café"]),
        (("loved it 100% a=b", FORM), ["loved it 100% a=b"]),
        (('{"review": "a=b"}', FORM), ["a=b"]),
        (("review=loved", "text/plain"), ["review=loved"]),
        (("café".encode("latin-1"), 'text/plain; charset="ISO-8859-1"'), ["café"]),
        (('"loved it"', JSON), ["loved it"]),
        (({"review": ["loved it", "hated it"]}, JSON), ["loved it", "hated it"]),
        (multipart(("review", "loved café")), ["loved café"]),
        (multipart(("review", "loved\nit", "mine.txt")), ["loved\nit"]),
        (multipart(("file", '["loved", "hated"]', "a.json"), ("go", "")), ["loved", "hated"]),
    ],
    ids=lambda each: ascii(each[0])[:30],
)
def test_a_text_comes_as_its_content_type_says(texts, sent, meant):
    with notices():
        assert replied(texts, *sent) == outputs(texts, *meant)


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (("loved it", JSON), "is not JSON"),
        (("loved it", "application/vnd.api+json"), "is not JSON"),
        (('[{"review": "loved"', FORM), "is not JSON"),
        (('{"review": "\\ud83d"}', JSON), "half of a surrogate pair"),
        (('"\\uD83D"', "text/plain"), "half of a surrogate pair"),
        (("review=caf%E9", FORM), "cannot be read"),
        (("comment=loved", FORM), 'no column "review"'),
        (("review\nloved it\nhated it\n", FORM), "set Content-Type"),
        (("loved", "text/plain; charset=morse"), '"morse"'),
        ((multipart(("review", "loved"))[0][:-12], multipart()[1]), "breaks off"),
        (("loved", "multipart/form-data"), "cannot be read"),
        (multipart(("file", b"%PDF-", "a.pdf")), "is not CSV"),
        (multipart(("file", "review\na\n", "a.csv"), ("review", "b")), "cannot go beside"),
    ],
    ids=lambda each: ascii(each[0])[:30],
)
def test_a_body_that_is_not_what_it_declares_is_refused(texts, sent, message):
    with pytest.raises(netcli.NetcliError, match=message):
        reply(texts, *sent)


@pytest.mark.reference
def test_only_one_example_for_a_small_net_counts_as_quick(texts, penguins):
    def is_quick(model, body, **options):
        return handler(model, **options).is_quick(json.dumps(body).encode(), JSON)

    row = {"review": "loved it"}
    assert is_quick(texts, row) and is_quick(penguins, row)
    assert not is_quick(penguins, row, explain=1)
    for body in ([row], {"review": ["a"]}, {"review": {"0": "a"}}, {"review": "a" * 5000}):
        assert not is_quick(texts, body)
    for input, layers in (
        ({"encoder": {"type": "image", "size": [2, 2]}}, ["flatten"]),
        ({"shape": ["varying", 2]}, [{"type": "gru", "size": 2}]),
        ({"shape": [1000, 200]}, [200]),
    ):
        assert not is_quick(netcli.initialize({"input": input, "layers": layers}), row)


def test_half_a_surrogate_pair_from_python_is_refused(texts):
    with pytest.raises(netcli.NetcliError, match=r"row 2: .*half of a surrogate pair"):
        netcli.predict(texts, ["café", "\ud83d"])


@pytest.mark.parametrize(
    ("lines", "meant"),
    [
        ("loved it\n", ["loved it"]),
        ("loved\n", ["loved"]),
        ("loved it, really\n", ["loved it, really"]),
        ("loved it, really\nhated it\n", ["loved it, really", "hated it"]),
        ("text\nloved\nhated it\n", ["loved", "hated it"]),
        ("review\nloved it, really\nhated it, really\n", ["loved it, really", "hated it, really"]),
    ],
)
def test_lines_of_text_need_no_option(cli, texts, lines, meant):
    netcli.save(texts, "m.safetensors")
    Path("lines.csv").write_text(lines)
    for printed in (cli("run m.safetensors", input=lines), cli("run m.safetensors lines.csv")):
        assert list(map(float, printed.stdout.split()[1:])) == outputs(texts, *meant)


def test_one_word_above_texts_may_be_a_header_and_is_asked_about(cli, texts):
    netcli.save(texts, "m.safetensors")
    assert "--no-header" in cli.error("run m.safetensors", input="comment\nloved it\n")


def test_lists_that_fit_in_a_cell_are_one_example():
    tagged = text_model("tags", "whitespace")
    assert replied(tagged, {"tags": ["a", "b"]}) == outputs(tagged, "a b")
    assert replied(tagged, {"tags": [["a"], ["b"]]}) == outputs(tagged, "a", "b")
    layers = [{"type": "linear", "weight": [[1, -1]], "bias": [0]}]
    vector = netcli.initialize({"input": {"columns": "x", "shape": [2]}, "layers": layers})
    assert reply(vector, {"x": [5, 3]}) == "[2]\n"
    assert reply(vector, {"x": [[5, 3], [1, 2]]}) == "[[2], [-1]]\n"
    assert json.loads(reply(vector, {"x": [[at, 0] for at in range(600)]})) == [
        [at] for at in range(600)
    ]


def difference(columns):
    layers = [{"type": "linear", "weight": [[1, -1]], "bias": [0]}]
    return {"input": {"columns": columns}, "layers": layers}


def test_a_layout_that_can_be_read_both_ways_is_refused(cli):
    square = pd.DataFrame([[5, 3], [1, 2]]).to_json()
    net = write("net.json", difference(["0", "1"]))
    assert 'orient="records"' in cli.error(["run", net, "--value", square])


@pytest.mark.reference
def test_an_object_of_lists_is_drafted_and_trained_on_as_its_csv(cli):
    frame = pd.read_csv("sample_data/iris.csv")
    tables = ["sample_data/iris.csv", write("iris.json", frame.to_dict("list"))]
    spec, other = (netcli.draft(each, target="species") for each in tables)
    assert str(spec) == str(other)
    models = (netcli.train(spec, each, epochs=1) for each in tables)
    first, second = (netcli.predict(each, frame)["probabilities"]["setosa"] for each in models)
    np.testing.assert_allclose(first, second)


def test_integer_column_names_are_matched_by_name_or_refused():
    x = np.random.default_rng(0).normal(size=(40, 3))
    frame, spec = pd.DataFrame(x), {"layers": [1], "output": {"decoder": "number"}}
    named, unnamed = (netcli.train(spec, each, x[:, 0], epochs=1) for each in (frame, x))
    right, moved = netcli.predict(named, frame)["prediction"], frame[[2, 0, 1]]
    np.testing.assert_allclose(netcli.predict(named, moved)["prediction"], right)
    np.testing.assert_allclose(netcli.predict(named, moved.iloc[0])["prediction"], right[:1], 1e-5)
    with pytest.raises(netcli.NetcliError, match="out of order"):
        netcli.predict(unnamed, moved)
    with pytest.raises(netcli.NetcliError, match="out of order"):
        netcli.evaluate(unnamed, moved, x[:, 0])
    netcli.predict(netcli.train(spec, moved, x[:, 0], epochs=1), frame, strict=True)


def test_a_table_whose_columns_are_attributes():
    class Relation:
        """As DuckDB's is."""

        table = pa.table({"items": [5], "collect": [3], "read": [0], "_asdict": [0]})

        def __getattr__(self, name):
            if name not in self.table.column_names:
                raise AttributeError(name)
            return self.table[name]

        def __arrow_c_stream__(self, requested_schema=None):
            return self.table.__arrow_c_stream__(requested_schema)

    assert netcli.predict(difference(["items", "collect"]), Relation())["output"].tolist() == [[2]]


@pytest.mark.parametrize("options", [{}, {"top": 2, "keep": "island"}, {"layer": "hidden"}])
def test_flat_predictions_make_the_frame_that_the_csv_holds(cli, penguins, options):
    data = "sample_data/penguins.csv"
    with notices():
        netcli.predict(penguins, data, output="a.csv", **options)
        frame = pd.DataFrame(netcli.predict(penguins, data, flat=True, **options))
    pd.testing.assert_frame_equal(frame, pd.read_csv("a.csv"), check_dtype=False)
