"""A frozen backbone beside trained columns, in an ensemble: computed once, and stored once."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import netcli
from netcli.layers.linear import Linear
from netcli.model.members import with_tensors
from tests.export.running import Exported
from tests.shell import write, write_table

ROWS, WIDTH = 60, 7
RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.normal(size=(WIDTH, 4)).astype(np.float32)
BACKBONE = "input.0.backbone.weight"
WORDS = RANDOM.choice(["red", "green", "blue", "gray"], (ROWS, 3))
AGE = RANDOM.normal(size=ROWS).round(3)


def spec(frozen=True, **training):
    table = {"type": "embedding", "size": 4, "weight": np.eye(5, 4).tolist(), "frozen": frozen}
    backbone = {"type": "linear", "name": "backbone", "weight": WEIGHT.tolist(), "frozen": frozen}
    words = {"type": "tokens", "vocabulary": ["red", "green", "blue", "gray"]}
    return {
        "input": [
            {"columns": "text", "encoder": words, "layers": [table, "mean", backbone, "tanh", 3]},
            {"columns": "age", "encoder": "number", "layers": ["numeric_embedding"]},
        ],
        "layers": ["linear"],
        "output": {"target": "y"},
        "training": {"epochs": 2, **training},
        "ensemble": 3,
    }


@pytest.fixture
def passes(monkeypatch):
    """Gives how many times the rows have gone through the backbone since it was last asked."""
    rows, forward = [], Linear.forward

    def counting(layer, x, frame):
        rows.append(len(x) * (layer.name == "backbone"))
        return forward(layer, x, frame)

    def count():
        total = sum(rows)
        rows.clear()
        return total / ROWS

    monkeypatch.setattr(Linear, "forward", counting)
    monkeypatch.setattr("netcli.system.processes.processes_for", lambda jobs: 1)
    return count


@pytest.fixture(autouse=True)
def data(cli):
    y = AGE + (WORDS == "red").sum(axis=1)
    write_table("data.csv", text=map(" ".join, WORDS), age=AGE, y=y)
    write("net.json", spec())


def members_alone(model):
    single = model.spec.replace(ensemble=1)
    return [replace(model, members=[each._replace(spec=single, fold=0)]) for each in model.members]


def predictions(model):
    return netcli.predict(model, "data.csv")["prediction"]


def test_each_command_runs_the_backbone_once(cli, passes):
    cli("train net.json data.csv --refit")
    assert passes() == 1
    for command in ("run", "eval"):
        cli(f"{command} net.safetensors data.csv")
        assert passes() == 1
    cli("eval net.safetensors data.csv --report page.html")
    assert passes() == 2
    cli("run net.safetensors data.csv --explain 2")
    assert 2 <= passes() < 2.1


@pytest.mark.parametrize("name", ["backbone", "input.0.backbone"])
def test_a_tuned_blend_runs_and_exports_its_frozen_first_layer_once(cli, passes, monkeypatch, name):
    monkeypatch.setattr(  # Whichever trial is best, two are blended.
        "netcli.training.selection.EnsembleSelector.weights",
        lambda selector, _: dict.fromkeys(selector.shortlist[:2], 0.5),
    )
    first = [{"type": "linear", "name": "backbone", "weight": WEIGHT[:, :1].tolist()}, "tanh"]
    own, main = ([], first) if name == "backbone" else (first, [])
    net = {
        "input": {"columns": "age", "layers": own},
        "layers": [*main, {"type": "linear", "name": "hidden", "size": 8}, "relu", 1],
        "output": {"target": "y"},
        "training": {"epochs": 2},
        "ensemble": 2,
        "search": {"layers.hidden.size": {"choose": [6, 7, 9, 10]}},
    }
    write("net.json", net)
    cli(f"tune net.json data.csv --trials 3 --freeze {name}")
    assert len(cli.json("info net.safetensors --json")["blend"]) == 2
    assert f"{name}.weight" in load_file("net.safetensors")
    passes()
    for command in ("run", "eval"):
        cli(f"{command} net.safetensors data.csv")
        assert passes() == 1
    cli("export net.safetensors -o net.onnx")
    nodes = onnx.load("net.onnx").graph.node
    assert sum(node.name.startswith(f"{name}/MatMul") for node in nodes) == 1


def test_training_gives_what_it_would_without_sharing(monkeypatch):
    quick = predictions(netcli.train(spec(refit=True), "data.csv"))
    monkeypatch.setattr("netcli.training.variants.with_cached_features", lambda run, _: run)
    slow = netcli.train(spec(refit=True), "data.csv")
    assert_allclose(quick, predictions(slow), atol=1e-5)
    assert BACKBONE in slow.tensors


@pytest.mark.parametrize("at_once", [2**23, 100])
def test_answers_are_the_mean_of_the_members_alone(monkeypatch, at_once):
    monkeypatch.setattr("netcli.model.plan._BACKBONE_VALUES_AT_ONCE", at_once)
    model = netcli.train(spec(), "data.csv")
    each = list(map(predictions, members_alone(model)))
    assert_allclose(predictions(model), np.mean(each, axis=0), atol=1e-5)
    assert not np.allclose(each[0], each[1])


def test_the_file_and_memory_hold_the_backbone_once(cli):
    cli("train net.json data.csv")
    stored, model = load_file("net.safetensors"), netcli.load("net.safetensors")
    assert [name for name in stored if name.endswith("backbone.weight")] == [BACKBONE]
    assert model.members[0].tensors[BACKBONE] is model.members[2].tensors[BACKBONE]
    for name in (BACKBONE, f"member.2.{BACKBONE}"):
        assert_allclose(cli.json(f"extract net.safetensors {name}"), WEIGHT)
    info = cli.json("info net.safetensors --json")
    assert info["parameters"] - info["trainable_parameters"] == 5 * 4 + WEIGHT.size + WIDTH
    plain, named = (
        cli(f"run net.safetensors data.csv --layer {prefix}input.0.backbone").stdout
        for prefix in ("", "member.1.")
    )
    assert plain == named
    assert "member.0.input.0.4" in cli.error("run net.safetensors data.csv --layer input.0.4")


def test_a_file_with_a_copy_for_each_member_answers_alike():
    model = netcli.train(spec(), "data.csv")
    copies = [{name: each.copy() for name, each in own.tensors.items()} for own in model.members]
    netcli.save(
        replace(model, members=with_tensors(model.members, copies)), Path("copies.safetensors")
    )
    assert f"member.1.{BACKBONE}" in load_file("copies.safetensors")
    assert_array_equal(predictions("copies.safetensors"), predictions(model))
    assert BACKBONE in netcli.train("copies.safetensors", "data.csv").tensors


def test_an_unfrozen_backbone_becomes_each_members_own(cli):
    cli("train net.json data.csv")
    thawed = spec(frozen=False)
    for layer in thawed["input"][0]["layers"][:3:2]:
        del layer["weight"]
    cli(["init", write("thawed.json", thawed), "--weights", "net.safetensors"])
    cli("train thawed.safetensors data.csv -o tuned.safetensors")
    tensors = load_file("tuned.safetensors")
    first, second = (tensors[f"member.{k}.{BACKBONE}"] for k in (0, 1))
    assert 0 < abs(first - second).max() < 0.5 and abs(first - WEIGHT).max() < 0.5


def test_an_ensemble_that_shares_everything_keeps_its_members(cli):
    layer = {"type": "linear", "weight": [[2.0]], "frozen": True}
    cli(["init", write("fixed.json", {"input": {"shape": 1}, "layers": [layer], "ensemble": 2})])
    assert len(netcli.load("fixed.safetensors").members) == 2
    assert_allclose(netcli.predict("fixed.safetensors", np.array([[3.0]]))["output"].ravel(), 6)


def test_a_backbone_needs_no_memory_for_a_batch(monkeypatch):
    monkeypatch.setattr("netcli.system.machine.memory", lambda: 2**28)
    wide = {"type": "chain", "layers": [10_000, *["tanh"] * 9, 2]}
    x, options = RANDOM.normal(size=(500, 1)), {"epochs": 1, "batch_size": 500, "validation": 0}
    with pytest.raises(netcli.NetcliError, match="of memory"):
        netcli.train({"layers": [wide, "linear"]}, x, x, **options)
    netcli.train({"layers": [wide | {"frozen": True}, "linear"]}, x, x, **options)


def test_the_onnx_graph_has_the_backbone_once(cli):
    cli("train net.json data.csv")
    cli("export net.safetensors -o net.onnx")
    assert [node.op_type for node in onnx.load("net.onnx").graph.node].count("Tanh") == 1
    net = Exported("net.onnx")
    found = net(net.feed({"text": list(map(" ".join, WORDS)), "age": AGE}))
    assert_allclose(found["prediction"], predictions("net.safetensors"), atol=1e-4)
