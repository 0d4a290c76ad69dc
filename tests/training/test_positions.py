"""No answer uses a position that training never reached."""

import json

import numpy as np
import onnxruntime
import pytest

from tests.shell import write, write_table

START = (
    "input: {encoder: tokens}\nlayers: [{type: embedding, size: 4}, {type: positions, length: 8}"
)


def texts(*lengths):
    words = np.random.default_rng(0).choice(["a", "b", "c"], (len(lengths), max(lengths)))
    return [" ".join(row[:length]) for row, length in zip(words, lengths, strict=True)]


@pytest.fixture
def answer(cli):
    """From a model whose longest text, of five words, is one row in sixty."""
    write_table("x.csv", text=texts(5, *[3] * 59), y=["p", "q"] * 30)
    write("net.yaml", f"{START}, tanh, mean, linear, softmax]\nensemble: 2")
    cli("train net.yaml x.csv --target y --epochs 1")
    return lambda text: cli(["run", "net.safetensors", "--value", text])


def test_a_longer_text_is_cut_with_a_notice(cli, answer):
    whole, longer = answer("a b c a b"), answer("a b c a b c c")
    assert (longer.stdout, whole.stderr) == (whole.stdout, "")
    assert "1 sequence cut to the 5 steps" in longer.stderr
    assert whole.stdout != answer("a b c a").stdout
    assert "has 9 steps" in cli.error(["run", "net.safetensors", "--value", "a " * 9])


def test_the_export_cuts_it_too(cli, answer):
    cli("export net.safetensors -o net.onnx")
    feed = {"text": np.array([[0, 1, 2, 0, 1, 2, 2]] * 2), "text_lengths": np.array([5, 7])}
    (table,) = onnxruntime.InferenceSession("net.onnx").run(["probabilities"], feed)
    assert table[0] == pytest.approx(table[1])


def test_training_on_longer_texts_lifts_the_limit(cli, answer):
    write_table("long.csv", text=texts(7, 7), y=["p", "q"])
    cli("train net.safetensors long.csv --epochs 1")
    assert answer("a b c a b c c").stderr == ""


def test_an_answer_for_each_step_is_refused(cli):
    rows = [{"text": text, "y": [[1], [0], [1]]} for text in ["a b c", "b c a", "c a b"]]
    write("x.jsonl", "\n".join(map(json.dumps, rows)))
    write("net.yaml", f"{START}, {{type: linear, last_axis: true}}]")
    cli("train net.yaml x.jsonl --target y --epochs 1")
    assert "has 4 steps" in cli.error(["run", "net.safetensors", "--value", "a b c a"])
