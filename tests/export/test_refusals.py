"""What the command says and refuses, and the feeds that an exported graph refuses."""

import sys
from pathlib import Path

import numpy as np
import pytest

import netcli
from netcli.export import model as exporter
from tests.export.running import exported
from tests.layers.cases.images import conv
from tests.layers.cases.parts import layer
from tests.shell import write


def test_the_command_says_what_to_feed(cli):
    cli("init specs/penguins.yaml")
    result = cli("export penguins.safetensors -o penguins.onnx")
    assert '"flipper_length_mm", "body_mass_g": float64 [batch]' in result.stdout
    assert '"island": string [batch]' in result.stdout
    assert '"probabilities": float32 [batch, 3]' in result.stdout
    assert "still random" in result.stderr
    cli("init specs/reviews.yaml --data sample_data/reviews.csv")
    said = " ".join(cli("export reviews.safetensors -o reviews.onnx").stdout.split())
    assert '"text": int64 [batch, text_steps]' in said
    assert '"text_lengths": int64 [batch]' in said
    assert "longer runs of those, up to 2, joined by spaces" in said
    assert "positions in `vocabulary`" in said


def test_an_export_is_repeatable_and_replaces_an_earlier_one(cli):
    cli("export specs/fixed_weights.yaml -o net.onnx")
    first = Path("net.onnx").read_bytes()
    cli("export specs/fixed_weights.yaml -o net.onnx")
    assert Path("net.onnx").read_bytes() == first


def test_other_files_are_not_replaced(cli):
    cli("init specs/penguins.yaml -o model.safetensors")
    assert "reads that file" in cli.error("export model.safetensors -o model.safetensors --force")
    write("net.yaml", "layers: [1]")
    assert "pass --force" in cli.error("export model.safetensors -o net.yaml")
    cli("export model.safetensors -o net.yaml --force")
    assert b"bill_depth_mm" in Path("net.yaml").read_bytes()


def test_what_cannot_run_cannot_be_exported(cli):
    assert "does not give its weights" in cli.error("export specs/xor.yaml -o net.onnx")
    input = {"columns": "a", "encoder": "class", "shape": 3}
    cli(f"init {write('net.yaml', {'input': input, 'layers': [2]})}")
    assert "has no `labels` yet" in cli.error("export net.safetensors -o net.onnx")


def test_a_model_too_large_for_one_file_is_refused(cli, monkeypatch):
    monkeypatch.setattr(exporter, "MAX_BYTES", 20)
    assert "take 36 bytes" in cli.error("export specs/fixed_weights.yaml -o net.onnx")


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "netcli.export.model")
    assert "`onnx` extra" in cli.error("export specs/fixed_weights.yaml -o net.onnx")


STEPS, ONES = {"shape": ["varying", 1]}, np.ones((1, 4, 1))
STRICT = {
    "shape": 1,
    "encoder": layer("number", scale="none", missing="error", missing_values=[-1]),
}
TABLE = [layer("embedding", count=3, size=2)]


@pytest.mark.parametrize(
    ("input", "layers", "x", "length", "message"),
    [
        ({"shape": 1}, ["relu"], [[np.nan]], None, "a number is missing"),
        ({"shape": 1}, ["tanh"], [[1e300]], None, "too large"),
        ({"shape": 2}, ["sum"], [[3e38, 3e38]], None, "output is not a finite number"),
        (STRICT, ["relu"], [[-1.0]], None, "a number is missing"),
        ({"shape": 1, "encoder": layer("number", scale="robust", mean=0, std=1)}, [], [[np.inf]], None, "infinite"),
        ({"shape": 1}, TABLE, [[-1]], None, "an index is negative"),
        ({"shape": 1}, TABLE, [[3]], None, "out of data bounds"),
        ({"shape": [4, 1]}, [layer("gru", size=2)], ONES[:0], None, "the batch is empty"),
        (STEPS, ["mean"], ONES, 5, "exceeds the padded steps"),
        (STEPS, ["mean"], ONES, -1, "a length is negative"),
        (STEPS, [layer("positions", length=3)], ONES, 4, "more than 3 steps"),
        (STEPS, [layer("residual", layers=[conv(1, 2)])], ONES, 4, "lengths differ"),
    ],
)  # fmt: skip
def test_the_graph_fails_where_run_would(tmp_path, input, layers, x, length, message):
    run = exported(netcli.initialize({"input": input, "layers": layers}), tmp_path)
    lengths = {} if length is None else {"input_lengths": np.array([length])}
    with pytest.raises(Exception, match=message):
        run({"input": np.array(x), **lengths})
