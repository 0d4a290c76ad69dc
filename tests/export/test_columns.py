"""Encoders, decoders and ensembles inside the graph."""

import json

import numpy as np
import pytest

import netcli
from netcli.export.encoders import ENCODERS
from netcli.features import Encoder
from netcli.heads import Decoder
from tests.export.running import assert_answers_match, exported, padded, run_rows
from tests.layers.cases.parts import layer
from tests.shell import write, write_table

RANDOM, ROWS = np.random.default_rng(0), 40
TRAINING = {
    "id": 1e9 + RANDOM.normal(size=ROWS),  # float32 could not tell these apart.
    "depth": [*RANDOM.normal(size=ROWS - 3), "", -200, -999.9],
    "color": ["red", "Blue", "été", ""] * (ROWS // 4),
    "grade": ["1", "2"] * (ROWS // 2),
    "text": ["Don\u2019t stop, believing", "", "stop the \ufb01re", "the end"] * (ROWS // 4),
    "day": [f"2021-{1 + row % 12:02}-{1 + row % 27:02}" for row in range(ROWS)],
    "price": 5e8 + 30 * RANDOM.normal(size=ROWS),
    "weight": RANDOM.normal(size=ROWS),
    "kind": RANDOM.choice(["a", "b", "ç"], ROWS),
    "wet": RANDOM.integers(2, size=ROWS),
    "cold": RANDOM.integers(2, size=ROWS),
}
LATER = {
    "id": [1e9 + 0.25, "", 1e9 - 1, 1e9, 1e9 + 40],
    "depth": [-200, 0.5, "", -999.9, 3],
    "color": ["Blue", "green", "", "ÉTÉ", " red"],
    "grade": ["2", "1.0", "01", "", "1"],
    "text": ["STOP the fire", "", "?", "don't believe the end", "zebra"],
    "day": ["2021-03-04", "2022-01-01", "", "2020-12-31", "2021-07-15"],
}
NUMBERS, LABELS, SENTINELS = ["id", "depth"], ["color", "grade"], [-200, -999.9]
POOLED = [layer("embedding", size=3), "mean"]


def trained(cli, input, layers=(4, "tanh", "linear"), output=None, **rest):
    spec = {"input": input, "layers": list(layers), "output": output or {"target": "price"}}
    write("net.yaml", spec | rest)
    cli(f"train net.yaml {write_table('train.csv', **TRAINING)} --epochs 2")
    return exported("net.safetensors")


def assert_matches_run(cli, run, **other_inputs):
    expected = run_rows(cli, f"net.safetensors {write_table('later.csv', **LATER)}")
    found = run(run.feed(LATER) | other_inputs)
    assert_answers_match(found, expected, netcli.load("net.safetensors"))


def numbers(columns=NUMBERS, **options):
    return {"columns": columns, "encoder": layer("number", missing_values=SENTINELS, **options)}


def test_every_encoder_and_decoder_is_known():
    assert set(Encoder.members.values()) <= set(ENCODERS)
    assert set(Decoder.members) == {
        "class",
        "multi_label",
        "number",
        "image",
        "columns",
        "entities",
    }


def test_every_option_for_numbers_is_known():
    """A new one must be written into netcli/export, or exports would silently ignore it."""
    shared = {"mean", "std", "missing_values", "missing_words", "outliers"}
    assert set(Decoder.members["number"].options()) == shared | {"transform", "minimum"}
    assert set(Encoder.members["number"].options()) == shared | {"scale", "missing", "clip"}


INPUTS = {
    "standard": numbers(),
    "robust with flags": numbers(scale="robust", missing="flag"),
    "clipped": numbers(clip=True, missing="flag"),
    "unscaled": numbers("depth", scale="none"),
    "stated": numbers(mean=[1e9, 1], std=2),
    "in a shape": numbers(missing="flag") | {"shape": [2, 2]},
    "one hot": {"columns": LABELS, "encoder": "class"},
    "embedded": {"columns": LABELS, "encoder": "class", "layers": POOLED[:1]},
    "one embedded": {"columns": "color", "encoder": "class", "layers": POOLED[:1]},
    "words": {"columns": "text", "encoder": layer("tokens", ngrams=2, subwords=[3]), "layers": POOLED},
    "characters": {"columns": "text", "encoder": layer("tokens", unit="character", ngrams=2), "layers": POOLED},
    "mixed": [numbers(), {"columns": "text", "encoder": "tokens", "layers": POOLED}, {"columns": "color", "encoder": "class"}],
    "a column twice": [numbers(), numbers("depth", scale="robust")],
}  # fmt: skip


@pytest.mark.parametrize("input", INPUTS.values(), ids=INPUTS)
def test_raw_columns_go_in_by_name(cli, input):
    run = trained(cli, input)
    assert {name.removesuffix("_lengths") for name in run.inputs} <= set(LATER)
    assert_matches_run(cli, run)


ENDINGS = {
    "softmax": (["linear", "softmax"], {"target": "kind"}),
    "logits": (["linear"], {"target": "kind", "decoder": "class"}),
    "one sigmoid unit": ([1, "sigmoid"], {"target": "grade", "decoder": "class"}),
    "one logit": ([1], {"target": "grade", "decoder": "class"}),
    "multi-label": (["linear", "sigmoid"], {"target": ["wet", "cold"]}),
    "number": (["linear"], {"target": "price"}),
    "numbers": (["linear"], {"target": ["price", "weight"]}),
    "no decoder": (["linear", "tanh"], {"target": "weight"}),
}


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize(("layers", "output"), ENDINGS.values(), ids=ENDINGS)
def test_answers_come_out_decoded(cli, layers, output, members):
    assert_matches_run(cli, trained(cli, numbers(), [4, "tanh", *layers], output, ensemble=members))


@pytest.mark.parametrize("parts", [None, ["trend"], ["year", "week"]])
def test_the_file_tells_how_to_encode_dates(cli, parts):
    encoder = {"type": "date", "parts": parts} if parts else "date"
    run = trained(cli, [numbers(), {"columns": "day", "encoder": encoder}])
    port = run.inputs["day"]
    seconds = (np.array(LATER["day"], "M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    angles = 2 * np.pi * seconds[:, None] / port["periods"]
    values = np.c_[np.sin(angles), np.cos(angles)]
    if "mean" in port:
        trend = (seconds.clip(port["low"], port["high"]) - port["mean"]) / port["std"]
        values = np.c_[trend, values]
    assert_matches_run(cli, run, day=np.nan_to_num(values * port["varies"]).astype(np.float32))


def test_a_sentinel_is_known_after_float32(cli):
    run = trained(cli, numbers("depth"))
    answers = run({"depth": np.float32([-999.9, np.nan]).astype(float)})["prediction"]
    assert answers[0] == answers[1]


def test_sequences_of_numbers_are_scaled_and_flagged_in_an_ensemble(cli):
    spec = {
        "input": {
            "name": "x",
            "shape": ["varying", 4],
            "encoder": layer("number", mean=[5, -1], std=3, missing="flag"),
        },
        "layers": [layer("lstm", size=3), layer("linear", size=2, last_axis=True)],
        "output": {"decoder": layer("number", mean=[100, 7], std=[10, 2])},
        "ensemble": 2,
    }
    cli(f"init {write('net.yaml', spec)}")
    sequences = [[[1, 2], [None, 0], [4, 4]], [[9, None]]]
    write("x.jsonl", "".join(json.dumps({"x": each}) + "\n" for each in sequences))
    x, lengths = padded([np.array(each, float) for each in sequences], np.inf, float, 2)
    found = exported("net.safetensors")({"x": x, "x_lengths": lengths})
    expected = run_rows(cli, "net.safetensors x.jsonl")
    assert_answers_match(found, expected, netcli.load("net.safetensors"))


def test_two_ways_of_splitting_one_text_are_padded_separately(cli):
    encoders = ["tokens", layer("tokens", unit="character")]
    run = trained(cli, [{"columns": "text", "encoder": e, "layers": POOLED} for e in encoders])
    assert run.inputs["text"]["shape"] != run.inputs["text_"]["shape"]
    found = run(run.feed(LATER | {"text_": LATER["text"]}))
    expected = run_rows(cli, f"net.safetensors {write_table('later.csv', **LATER)}")
    assert_answers_match(found, expected, netcli.load("net.safetensors"))


def test_columns_whose_names_are_taken_get_other_names(cli):
    labels = layer("class", labels=[1, 2])
    inputs = [{"columns": ["output", "a"]}, {"columns": "a", "encoder": labels}]
    model = netcli.initialize({"input": inputs, "layers": []})
    feed = {"output_": np.array([7.0]), "a": np.array([2.0]), "a_": np.array(["2"], object)}
    assert exported(model)(feed)["output"].tolist() == [[7, 2, 0, 1]]
