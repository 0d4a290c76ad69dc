"""A model whose members have nets and weights of their own."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import netcli
from netcli.layers.linear import Linear
from tests.export.running import exported
from tests.model.blending import save_blend
from tests.shell import write, write_table

ROWS, WEIGHTS = 60, (0.75, 0.25)
RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, ROWS)).round(3)
COLOR = RANDOM.choice(["red", "green", "blue"], ROWS)
BACKBONE = {"type": "linear", "name": "backbone", "weight": [[1], [-2], [3]], "frozen": True}
NETS = [(["numeric_embedding"], [6, "relu"]), ([], [4, "tanh", 3])]


def spec(own, layers, ending, **more):
    inputs = [
        {"columns": "a", "layers": [BACKBONE, "tanh", 2]},
        {"columns": ["a", "b"], "encoder": "number", "layers": own},
        {"columns": "color", "encoder": "class", "layers": [{"type": "embedding", "size": 2}]},
    ]
    output = {"target": "label" if ending else "y"}
    return {"input": inputs, "layers": [*layers, "linear", *ending], "output": output} | more


def blend(ending=()):
    """Saves it, and gives the models that it is made of."""
    y = A + B + (COLOR == "red")
    write_table("data.csv", a=A, b=B, color=COLOR, y=y, label=np.where(y > 0, "up", "down"))
    models = [netcli.train(spec(*net, ending, ensemble=2), "data.csv", epochs=2) for net in NETS]
    save_blend(models, WEIGHTS)
    return models


def answers(model, **options):
    found = netcli.predict(model, "data.csv", **options)
    return found["probabilities"]["up"] if "probabilities" in found else found["prediction"]


@pytest.mark.parametrize("ending", [(), ("softmax",), ("sigmoid",)])
def test_answers_scores_and_onnx_are_those_of_the_weighted_mean(cli, ending):
    expected = np.dot(WEIGHTS, list(map(answers, blend(ending))))
    assert_allclose(answers("blend.safetensors"), expected, atol=1e-5)
    scores, y = cli.json("eval blend.safetensors data.csv --json"), A + B + (COLOR == "red")
    net = exported("blend.safetensors")
    found = net(net.feed({"a": A, "b": B, "color": COLOR}))
    if ending:
        given = np.where(y > 0, expected, 1 - expected)
        assert scores["log_loss"] == pytest.approx(-np.log(given).mean(), rel=1e-4)
        assert_allclose(found["probabilities"][:, 1], expected, atol=1e-5)
    else:
        assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((y - expected) ** 2)), rel=1e-4)
        assert_allclose(found["prediction"], expected, atol=1e-5)


def test_effects_are_the_weighted_mean_of_each_nets(cli):
    def effects(model):
        found = netcli.predict(model, "data.csv", explain=3)
        reasons = [(found[f"reason_{n}"], found[f"reason_{n}_effect"]) for n in (1, 2, 3)]
        return [sum((who == name) * size for who, size in reasons) for name in ("a", "b", "color")]

    expected = np.tensordot(WEIGHTS, list(map(effects, blend())), 1)
    assert_allclose(effects("blend.safetensors"), expected, atol=1e-4)


def test_a_backbone_of_all_the_nets_is_stored_once_and_runs_once(cli, monkeypatch):
    blend()
    assert [name for name in load_file("blend.safetensors") if "backbone.weight" in name] == [
        "input.0.backbone.weight"
    ]
    rows, forward = [], Linear.forward

    def counting(layer, x, frame):
        rows.append(len(x) * (layer.name == "backbone"))
        return forward(layer, x, frame)

    monkeypatch.setattr(Linear, "forward", counting)
    answers("blend.safetensors")
    assert sum(rows) == ROWS
    assert len(netcli.predict("blend.safetensors", "data.csv", layer="input.0.backbone")["output"])


def test_nets_share_a_backbone_that_reaches_into_their_main_layers(cli):
    write_table("data.csv", a=A, y=A**2)
    specs = [
        {"input": {"columns": "a"}, "layers": [BACKBONE, *layers, 1], "output": {"target": "y"}}
        for layers in (["tanh", 4, "relu"], ["tanh"])
    ]
    models = [netcli.train(each, "data.csv", epochs=2) for each in specs]
    pairs = zip(models, WEIGHTS, strict=True)
    members = [model.members[0]._replace(weight=weight) for model, weight in pairs]
    netcli.save(replace(models[0], members=members), "blend.safetensors")
    expected = np.dot(WEIGHTS, list(map(answers, models)))
    assert_allclose(answers("blend.safetensors"), expected, atol=1e-5)
    net = exported("blend.safetensors")
    assert_allclose(net(net.feed({"a": A}))["prediction"], expected, atol=1e-5)
    shared = netcli.predict("blend.safetensors", "data.csv", layer="backbone")["output"]
    assert_allclose(shared, netcli.predict(models[1], "data.csv", layer="backbone")["output"])


def test_every_command_shows_each_net_or_refuses(cli):
    first, second = blend()
    info = cli.json("info blend.safetensors --json")
    assert info["parameters"] == first.parameters + second.parameters - 6
    assert [(part["weight"], part["members"]) for part in info["blend"]] == [(0.75, 2), (0.25, 2)]
    assert "Members 2 to 3, with 25% of the blend" in cli("info blend.safetensors").stdout
    assert_allclose(
        cli.json("extract blend.safetensors member.3.3.weight"),
        second.members[1].tensors["3.weight"],
    )
    assert_allclose(
        netcli.predict("blend.safetensors", "data.csv", layer="member.3.2")["output"],
        netcli.predict(second, "data.csv", layer="member.1.2")["output"],
    )
    cli("eval blend.safetensors data.csv --report page.html")
    assert "A net with 25% of the blend" in Path("page.html").read_text("utf-8")
    write("net.json", spec(*NETS[0], ()))
    assert "blends 2 different nets" in cli.error("init net.json --weights blend.safetensors")


def test_partial_weights_are_those_of_the_heaviest_net(cli):
    heaviest, _ = blend()
    taken = netcli.initialize(heaviest.spec, weights="blend.safetensors", partial=True)
    assert_allclose(answers(taken), answers(heaviest), atol=1e-6)
