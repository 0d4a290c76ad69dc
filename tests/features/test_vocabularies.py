"""Which tokens and labels are learned, and which cells count as missing."""

from pathlib import Path

import pytest

import netcli
from netcli.features import tokens
from tests.shell import write, write_table

POOLED = [{"type": "embedding", "size": 2}, "mean"]
TEXTS = ["the red fox", "the red hen", "a blue fox", "a blue hen"]


def spec(encoder, layers=(), decoder="class"):
    return write(
        "net.json",
        {
            "input": {"columns": "x", "encoder": encoder},
            "layers": [*layers, "linear", "softmax"],
            "output": {"target": "y", "decoder": decoder},
            "training": {"validation": 0, "epochs": 2},
        },
    )


def trained(cli, x, *arguments, y=None, **options):
    write_table("data.csv", x=x, y=y or ["ab"[row % 2] for row in range(len(x))])
    notes = cli(["train", spec(*arguments, **options), "data.csv"]).stderr
    return netcli.load("net.safetensors").spec, notes


def test_no_part_of_a_single_text_is_stored_or_exported(cli):
    copies = ["the key is zq7xkwv", "The  KEY is: ZQ7XKWV!", "the key is \uff5aq7xkwv"] * 3
    encoder = {"type": "tokens", "ngrams": 2, "subwords": [3]}
    learned, _ = trained(cli, TEXTS + copies, encoder, POOLED)
    vocabulary = learned.inputs[0].encoder.vocabulary
    words = {token for token in vocabulary if not token.startswith("#")}
    assert words == {"the", "red", "fox", "hen", "a", "blue", "the red", "a blue"}
    cli("export net.safetensors -o net.onnx")
    for name in ("net.safetensors", "net.onnx"):
        stored = Path(name).read_bytes()
        assert b"#red" in stored
        assert not any(part in stored for part in (b"zq7xkwv", b"#zq7", b"#7xk", b"key is"))


@pytest.mark.parametrize(("count", "expected"), [(1, "abcd"), (2, "abc"), (3, "ab"), (4, "a")])
def test_min_count_counts_different_texts(cli, count, expected):
    texts = ["a", "a b", "a b c", "a b c d"] * 2
    learned, _ = trained(cli, texts, {"type": "tokens", "min_count": count}, POOLED)
    assert learned.inputs[0].encoder.vocabulary == list(expected)


def test_counting_forgets_the_rarest_tokens():
    counts = tokens.TokenCounts(min_count=2, limit=20)
    for text in range(500):
        counts.add(["common", f"rare{text}"], text)
        assert len(counts.occurrences) <= 20
    assert counts.shared() == ["common"]


@pytest.mark.parametrize(
    ("encoder", "layers"), [("tokens", POOLED), ({"type": "class", "min_count": 2}, [])]
)
def test_nothing_reaching_the_count_is_explained(cli, encoder, layers):
    write_table("data.csv", x=["one", "two", "three"], y=list("aba"))
    assert "min_count" in cli.error(["train", spec(encoder, layers), "data.csv"])


def test_rare_labels_train_the_row_for_unknown(cli):
    encoder, layers = {"type": "class", "min_count": 2}, POOLED[:1]
    learned, notes = trained(cli, ["p", "p", "q", "q", "secret"], encoder, layers)
    assert learned.inputs[0].encoder.labels == ["p", "q"]
    assert "1 rare or unseen label" in notes
    assert netcli.load("net.safetensors").tensors["0.weight"][-1].any()


def test_spellings_merge_into_the_commonest(cli):
    cells, merging = ["Yes", "yes", "yes", "no", "No.", "NO"], {"merge_spellings": True}
    codec = {"type": "class", "min_count": 3, **merging}
    learned, _ = trained(cli, cells, codec, y=cells, decoder=codec)
    assert learned.inputs[0].encoder.labels == learned.output.decoder.labels == ["NO", "yes"]
    assert cli.json("eval net.safetensors data.csv --json")["rows"] == 6


@pytest.mark.parametrize(
    ("options", "labels", "rows"),
    [
        ({}, ["NA", "no", "odd", "yes"], 7),
        ({"missing_words": ["NA"]}, ["no", "odd", "yes"], 5),
        ({"min_count": 2}, ["NA", "no", "yes"], 6),
    ],
)
def test_targets_that_are_left_out(cli, options, labels, rows):
    y = ["yes", "no", "NA"] * 2 + ["odd", ""]
    learned, _ = trained(cli, range(8), "number", y=y, decoder={"type": "class", **options})
    assert learned.output.decoder.labels == labels
    assert cli.json("eval net.safetensors data.csv --json")["rows"] == rows


@pytest.mark.parametrize("words", [["TBD"], "any"])
@pytest.mark.parametrize(
    ("type", "values"), [("date", ["13/01/2024", "02/03/2024"]), ("number", ["1.5", "7"])]
)
def test_missing_words_are_blanks(cli, type, values, words):
    trained(cli, [*values, "TBD"], {"type": type, "missing_words": words})
    write_table("later.csv", x=["TBD", "", values[1]], y=list("aaa"))
    word, blank, value = cli.rows("run net.safetensors later.csv")
    assert word == blank != value
    result = cli("run net.safetensors -", input="x\noops\n", status=int(words != "any"))
    assert ("1 missing value" if words == "any" else '"oops"') in result.stderr
