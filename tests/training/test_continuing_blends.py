"""Training a blend of different networks further."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import netcli
from netcli.progress import Observer, watched_by
from tests.model.blending import save_blend
from tests.shell import write, write_table

A, B = np.random.default_rng(0).normal(size=(2, 80)).round(3)
WEIGHTS = (0.75, 0.25)
BACKBONE = {"type": "linear", "name": "backbone", "weight": [[1, 2], [3, -1]], "frozen": True}
FIRST = {"type": "linear", "name": "first", "size": 5}
NETS = [
    ([FIRST, "relu"], {"epochs": 3, "learning_rate": 0.02}),
    ([FIRST | {"size": 3}, "tanh", 4], {"epochs": 5, "batch_size": 8, "optimizer": "sgd"}),
]


@pytest.fixture(autouse=True)
def data(cli, monkeypatch):
    monkeypatch.setattr("netcli.system.processes.processes_for", lambda jobs: 1)
    write_table("data.csv", a=A, b=B, y=A * B + A)


@pytest.fixture
def parts(data):
    """Save a blend of two ensembles as blend.safetensors, and return those two."""
    input = {"columns": ["a", "b"], "layers": [BACKBONE]}
    shared = {"input": input, "output": {"target": "y"}, "ensemble": 2}
    models = [
        netcli.train(shared | {"layers": [*layers, "linear"], "training": training}, "data.csv")
        for layers, training in NETS
    ]
    save_blend(models, WEIGHTS)
    return models


@pytest.mark.parametrize(
    "options", [{}, {"epochs": 2, "learning_rate": 0.003}, {"refit": True}, {"freeze": "first"}]
)
def test_each_network_trains_as_it_would_alone_and_keeps_its_weight(parts, options):
    further = netcli.train("blend.safetensors", "data.csv", output="more", **options)
    alone = [netcli.train(model, "data.csv", **options) for model in parts]
    members = netcli.load("more").members
    assert [member.weight for member in members] == [0.75, 0.75, 0.25, 0.25]
    before, expected = ([x for model in models for x in model.members] for models in (parts, alone))
    for member, start, same in zip(members, before, expected, strict=True):
        assert member.tensors.keys() == same.tensors.keys()
        for name, values in member.tensors.items():
            assert_array_equal(values, same.tensors[name])
        is_unchanged = np.array_equal(member.tensors["first.weight"], start.tensors["first.weight"])
        assert is_unchanged == ("freeze" in options)
    assert further.training["refit"] == ("refit" in options)
    assert "input.0.backbone.weight" in load_file("more")


def test_the_scores_are_those_of_the_blend(cli, parts):
    write_table("new.csv", a=B, b=A, y=A * B + B)
    train = "train blend.safetensors data.csv -o more --epochs 1"
    scores = cli.json(f"{train} --validation new.csv --json")["scores"]
    assert scores["rmse"] == pytest.approx(cli.json("eval more new.csv --json")["rmse"], rel=1e-5)
    assert cli.json(f"{train} --json")["split"]["is_clean"]
    assert not cli.json(f"{train} --validation 0.3 --json")["split"]["is_clean"]


def test_a_blend_is_not_replaced_by_a_much_worse_one(cli, parts):
    write_table("shifted.csv", a=A, b=B, y=A * B + A + 6)
    flags = "--validation data.csv --epochs 1 --batch-size 4 --learning-rate 0.1 --json"
    flags += " --set training.optimizer=adam"
    record = cli.json(f"train blend.safetensors shifted.csv -o more {flags}")
    assert record["discarded_loss"] > 1.5 * record["scores"]["loss"]
    assert cli.rows("run more data.csv") == cli.rows("run blend.safetensors data.csv")


def test_a_frozen_layer_must_be_in_every_network(cli, parts):
    blend = netcli.load("blend.safetensors")
    deeper_first = replace(blend, members=[*blend.members[2:], *blend.members[:2]])
    with pytest.raises(netcli.NetcliError, match='one net of this blend, --freeze "3" matches no'):
        netcli.train(deeper_first, "data.csv", freeze="3")


@pytest.mark.parametrize("slices", [3, 12, 30])  # Before any member ends, after some, in the refit.
def test_a_stopped_run_resumes_to_the_same_bytes(cli, monkeypatch, parts, slices):
    class Impatient(Observer):
        asked = 0

        def wants_to_stop(self):
            self.asked += 1
            return self.asked == slices

    train = "train blend.safetensors data.csv --refit"
    cli(f"{train} -o unbroken")
    monkeypatch.setattr("netcli.training.schedule.SLICE_SECONDS", -1)  # One step at a time.
    with pytest.raises(KeyboardInterrupt) as stop, watched_by(Impatient()):
        netcli.train("blend.safetensors", "data.csv", refit=True, output="more")
    assert len(stop.value.model.networks) == 2
    # These are the first network's own epochs, but not the second's.
    assert "cannot resume" in cli.error(f"{train} -o more --resume --epochs 3")
    assert "resuming from" in cli(f"{train} -o more --resume").stderr
    assert Path("more").read_bytes() == Path("unbroken").read_bytes()


def test_a_tuned_blend_improves_with_further_training(cli):
    net = {"input": {"encoder": "number"}, "output": {"target": "progression"}, "ensemble": 2}
    net |= {"layers": [8, "relu", 8, "relu", "linear"], "training": {"epochs": 12}}
    data = "sample_data/diabetes.csv"
    cli(f"tune {write('net.yaml', net)} {data} --trials 9")
    blend = cli.json("info net.safetensors --json")["blend"]
    before = cli.json(f"eval net.safetensors {data} --json")["rmse"]
    assert len(blend) > 1
    summary = cli(f"train net.safetensors {data} --refit").stdout
    assert f"Trained a blend of {len(blend)} nets, each an ensemble of 2, on 442 rows" in summary
    assert cli.json(f"eval net.safetensors {data} --json")["rmse"] < before
    assert cli.json("info net.safetensors --json")["blend"] == blend
