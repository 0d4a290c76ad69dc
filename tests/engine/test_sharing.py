"""Inputs and layers that share tensors, and the joins that compare two inputs."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import netcli
from netcli.engine.inference import Inference
from netcli.engine.parameters import Parameters
from netcli.engine.runner import Runner
from netcli.errors import NetcliError
from netcli.progress import Observer, watched_by
from netcli.training.schedule import Interrupted
from tests.export.running import assert_answers_match, exported, run_rows
from tests.shell import write, write_table

RANDOM = np.random.default_rng(0)
U, V = RANDOM.normal(size=(2, 24, 4)).astype(np.float32)
DOTS = (U * V).sum(axis=1)
TABLE = {"u": U, "v": V, "y": (DOTS - DOTS.mean()) / DOTS.std()}  # As a decoder scales it.
HIDDEN = {"type": "linear", "name": "hidden", "size": 4}
TIED = [
    {"type": "embedding", "name": "words", "count": 7, "size": 3, "sparse": True},
    "mean",
    {"type": "linear", "shares": "words"},
]


def siamese(layers, join="compare", main=(1,), others=(), **second):
    first = {"name": "a", "columns": "u", "shape": 4, "layers": layers}
    inputs = [first, *others, {"name": "b", "columns": "v", "shares": "a"} | second]
    return {"input": inputs, "join": join, "layers": list(main), "output": {"target": "y"}}


def alone(*layers, shape=4):
    return {"input": {"shape": shape}, "layers": list(layers)}


THIRD = {"columns": "w", "shape": 2, "layers": [3]}
BLOCK = {"type": "chain", "layers": [4, "layer_norm", "tanh"]}
INDICES = RANDOM.integers(7, size=(2, 24, 4))
NETS = {
    **{
        join: (siamese([5, "batch_norm", "tanh"], join, [2]), [U, V])
        for join in ("concat", "sum", "product", "compare", "cosine")
    },
    "compare beside another": (siamese([3], others=[THIRD]), [U, V[:, :2], V]),
    "cosine beside another": (siamese([3], "cosine", others=[THIRD]), [U, V[:, :2], V]),
    "sparse": (siamese(TIED[:2]), list(INDICES)),
    "tied": (alone(*TIED), [INDICES[0]]),
    "tied to a later layer": (
        alone(TIED[0] | {"shares": "out"}, "mean", {"type": "linear", "name": "out", "size": 7}),
        [INDICES[0]],
    ),
    "twice": (alone(HIDDEN, "tanh", {"type": "linear", "shares": "hidden"}), [U]),
    "repeated": (
        alone(
            BLOCK | {"name": "x"},
            {"type": "chain", "repeat": 2, "layers": [BLOCK | {"shares": "x"}]},
        ),
        [U],
    ),
}


@pytest.mark.parametrize("name", NETS)
def test_gradients_equal_finite_differences(name):
    spec, inputs = NETS[name]
    inputs = [x.astype(float) if x.dtype.kind == "f" else x for x in inputs]
    model = netcli.initialize(spec)
    parameters = Parameters(model.network, model.tensors, np.float64)
    runner = Runner(model.network, parameters.tensors, parameters, dtype=np.float64)
    weights = np.random.default_rng(1).normal(size=runner.forward(inputs)[0].shape)
    for _ in range(2):  # Nothing may be left over from the step before.
        runner.forward(inputs)
        runner.backward([weights.copy()])
    found = dict(parameters.gradients)
    for key, sparse in parameters.sparse_gradients.items():
        found[key] = np.zeros_like(parameters.tensors[key])
        found[key][sparse.rows] = sparse.values
    assert sum(x.size for x in found.values()) == model.parameters
    for key, gradient in found.items():
        tensor, expected = parameters.tensors[key], np.zeros(gradient.shape)
        for index in np.ndindex(tensor.shape):
            start = tensor[index]
            for step in (1e-6, -1e-6):
                tensor[index] = start + step
                expected[index] += (runner.forward(inputs)[0] * weights).sum() / (2 * step)
            tensor[index] = start
        assert_allclose(gradient, expected, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", NETS)
def test_the_export_agrees_and_stores_each_weight_once(name, tmp_path):
    spec, inputs = NETS[name]
    model = netcli.initialize(spec)
    graph = exported(model, tmp_path)
    ports = zip(graph.inputs.items(), inputs, strict=True)
    (found,) = graph({key: x.astype(port["type"]) for (key, port), x in ports}).values()
    (expected,) = Inference(model.network, model.tensors)(inputs)
    assert_allclose(found.ravel(), expected.ravel(), atol=1e-5)
    stored = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert sum(len(x.dims) == 2 for x in stored) == sum(x.ndim == 2 for x in model.tensors.values())


def test_the_joins_follow_their_formulas():
    zeroed = np.vstack([U[1:], np.zeros((1, 4), np.float32)])
    norms = np.linalg.norm(zeroed, axis=1).clip(1e-8) * np.linalg.norm(V, axis=1)
    expected = {
        "compare": np.hstack([abs(zeroed - V), zeroed * V]),
        "cosine": ((zeroed * V).sum(axis=1) / norms)[:, None],
    }
    for join, values in expected.items():
        model = netcli.initialize({"input": [{"shape": 4}] * 2, "join": join, "layers": []})
        assert_allclose(Inference(model.network, {})([zeroed, V])[0], values, atol=1e-6)


@pytest.mark.reference
@pytest.mark.parametrize("join", ["compare", "cosine"])
def test_a_siamese_net_takes_ten_steps_equal_to_pytorchs(join):
    import torch
    from torch import nn

    layers = [{"type": "linear", "size": 8, "bias": False}, "batch_norm", "tanh"]
    training = {"optimizer": {"type": "adamw", "weight_decay": 0.5}, "schedule": "constant"}
    start = netcli.initialize(siamese(layers, join) | {"training": training | {"clip_norm": 1}})
    ours = netcli.train(start, TABLE, epochs=10, batch_size=24, learning_rate=0.01, validation=0)

    tower = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh())
    last = nn.Linear(16 if join == "compare" else 1, 1)
    module = nn.ModuleDict({"input": nn.ModuleDict({"a": tower}), "0": last})
    module.load_state_dict({name: torch.tensor(values) for name, values in start.tensors.items()})
    stepper = torch.optim.AdamW(module.parameters(), lr=0.01, weight_decay=0.5)
    for epoch in ours.training["members"][0]["history"]:
        stepper.zero_grad()
        u, v = tower(torch.tensor(U)), tower(torch.tensor(V))
        cosine = torch.cosine_similarity(u, v)[:, None]
        output = last(torch.hstack([(u - v).abs(), u * v]) if join == "compare" else cosine)
        loss = nn.functional.mse_loss(output[:, 0], torch.tensor(TABLE["y"]))
        loss.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1)
        stepper.step()
        assert epoch["loss"] == pytest.approx(loss.item(), abs=1e-4)
    for name, values in ours.tensors.items():
        assert_allclose(values, module.state_dict()[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("second", "freeze"),
    [({"frozen": True}, []), ({}, ["hidden"]), ({}, ["again"])],
)
def test_freezing_either_layer_freezes_both(second, freeze):
    again = {"type": "linear", "name": "again", "shares": "hidden"} | second
    start = netcli.initialize(alone(HIDDEN, "tanh", again, 1))
    trained = netcli.train(start, U, TABLE["y"], epochs=2, freeze=freeze)
    assert_array_equal(trained.tensors["hidden.weight"], start.tensors["hidden.weight"])
    assert (trained.tensors["3.weight"] != start.tensors["3.weight"]).all()


def test_weights_may_name_a_shared_tensor_twice_as_pytorch_does(cli):
    write("net.yaml", alone(*TIED))
    table, bias = U[:7, :3].copy(), np.zeros(7, np.float32)
    save_file({"words.weight": table, "2.weight": table, "2.bias": bias}, "same.safetensors")
    cli("init net.yaml --weights same.safetensors -o tied")
    assert set(netcli.load("tied").tensors) == {"words.weight", "2.bias"}
    assert_allclose(cli.json("extract tied 2.weight"), table)
    save_file({"words.weight": table, "2.weight": -table, "2.bias": bias}, "other.safetensors")
    assert "are one tensor" in cli.error("init net.yaml --weights other.safetensors -o untied")


@pytest.mark.reference
def test_shared_encoders_are_fitted_on_both_columns_and_work_in_every_command(cli):
    rows = np.arange(60)
    columns = {
        "left": [f"red w{row % 3}" for row in range(60)],
        "right": [f"blue w{row % 4}" for row in range(60)],
        "home": ["ab"[row % 2] for row in range(60)],
        "coach": ["pq"[row % 7 > 2] for row in range(60)],
        "away": ["bc"[row % 5 > 1] for row in range(60)],
        "rival": ["qr"[row % 11 > 4] for row in range(60)],
        "old": rows,
        "new": rows + 100,
    }
    write_table("data.csv", **columns, y=rows % 3 == rows % 4)
    embedding = {"type": "embedding", "size": 3}
    inputs = [
        {"name": "text", "columns": "left", "encoder": "tokens", "layers": [embedding, "mean"]},
        {"columns": "right", "shares": "text", "encoder": "tokens"},
        {"name": "team", "columns": ["home", "coach"], "encoder": "class", "layers": [embedding]},
        {"columns": ["away", "rival"], "shares": "team"},
        {"name": "price", "columns": "old", "encoder": "number", "layers": ["numeric_embedding"]},
        {"columns": "new", "shares": "price"},
    ]
    layers = [4, "relu", "linear", "softmax"]
    spec = {"input": inputs, "join": "compare", "layers": layers, "output": {"target": "y"}}
    write("net.yaml", spec | {"ensemble": 2, "training": {"epochs": 2}})
    cli("train net.yaml data.csv -o model --report page.html")
    model = netcli.load("model")
    encoders = [feature.encoder for feature in model.features]
    assert set(encoders[1].vocabulary) == {"red", "blue", "w0", "w1", "w2"}  # In two texts each.
    assert encoders[3].vocabularies() == [list("abc"), list("pqr")]
    assert encoders[5].state["mean"] == pytest.approx([79.5])
    assert Path("model").read_bytes().count(b"blue") == 1
    assert sum(x["parameters"] for x in model.summary()["layers"]) * 2 == model.parameters
    assert "shared" in cli("info model").stdout

    rows = run_rows(cli, "model data.csv")
    graph = exported(model)
    assert_answers_match(graph(graph.feed(columns)), rows, model)
    assert "right" in cli("run model data.csv --explain 6").stdout
    assert len(cli.rows("similar model data.csv --top 1")) == 60
    cli("init net.yaml --weights model -o copy")
    assert run_rows(cli, "copy data.csv") == rows
    cli("train model data.csv -o continued")
    cli("tune net.yaml data.csv --trials 3 -o tuned")


def test_equal_examples_go_through_shared_layers_once(monkeypatch):
    model = netcli.initialize(siamese([HIDDEN | {"frozen": True}]))
    table = {"u": U[np.arange(24) % 5], "v": U[np.arange(24) % 7], "y": TABLE["y"]}
    (expected,) = Inference(model.network, model.tensors)([table["u"], table["v"]])
    counts, forward = [], Runner.forward

    def counting(runner, inputs):
        counts.append(len(inputs[0]) * any(name.endswith("hidden") for name in runner.contexts))
        return forward(runner, inputs)

    monkeypatch.setattr(Runner, "forward", counting)
    (found,) = netcli.predict(model, table).values()
    assert sum(counts) == 7
    assert_allclose(np.ravel(found), expected.ravel(), atol=1e-6)


def linear(**options):
    return {"type": "linear"} | options


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (alone(HIDDEN, linear(shares="hiden")), 'no layer has that name. Did you mean "hidden"'),
        (alone(HIDDEN | {"shares": "hidden"}), "cannot share itself"),
        (alone(HIDDEN | {"shares": "x"}, linear(name="x", shares="hidden")), "is in a cycle"),
        (alone(HIDDEN, 3, linear(shares="hidden", size=4)), r"\[4, 3\], but that of hidden is"),
        (alone(HIDDEN, 3, linear(shares="hidden")), "does not fit the tensors of hidden"),
        (alone(HIDDEN, {"type": "layer_norm", "shares": "hidden"}), "can differ in type"),
        (alone({"type": "relu", "name": "x"}, linear(shares="x")), "which has no tensors"),
        (alone(HIDDEN, linear(shares="hidden", lr_multiplier=2)), "another lr_multiplier"),
        (alone(HIDDEN, linear(shares="hidden", bias=[0, 0, 0, 0])), "cannot give its own"),
        (siamese([3], shares="c"), 'no input is named "c"'),
        (siamese([3], shares="b"), "cycle: b shares b"),
        (siamese([3], encoder="number"), "so its encoder"),
        (siamese([3], columns=["v", "w"]), "lists 1 column"),
        (siamese([3], shape=5), r"\[5\]"),
        (siamese([3], shares=None, shape=4), "input.a gives 3 and input.b gives 4"),
        (siamese([4], shares=None, shape=4, others=[THIRD]), "takes two inputs, not 3"),
    ],
)
def test_what_cannot_be_shared_or_compared_is_refused(spec, message):
    with pytest.raises(NetcliError, match=message):
        netcli.initialize(spec)


@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_stopped_run_resumes_to_the_same_model(monkeypatch, optimizer):
    class Stopper(Observer):
        slices = 0

        def training(self, members, epochs, label):
            self.slices += 1

        def wants_to_stop(self):
            return self.slices > 3

    tied = [4, HIDDEN, "tanh", {"type": "linear", "shares": "hidden"}, 1]
    spec = siamese([5, "batch_norm", "tanh"], main=tied)
    spec["training"] = {"epochs": 6, "batch_size": 8, "optimizer": optimizer, "averaging": 0.5}
    netcli.train(spec, TABLE, output="whole")
    with monkeypatch.context() as patch, watched_by(Stopper()):
        patch.setattr("netcli.training.schedule.SLICE_SECONDS", -1)
        with pytest.raises(Interrupted):
            netcli.train(spec, TABLE, output="parts")
    netcli.train(spec, TABLE, output="parts", resume=True)
    assert Path("parts").read_bytes() == Path("whole").read_bytes()
