"""`netcli tune`, in this process and on tiny tables."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import netcli
from netcli.cli.trials import search_summary
from netcli.layers.linear import Linear
from netcli.options import plain
from netcli.progress import Observer, watched_by
from netcli.training.schedule import Interrupted
from tests.shell import write, write_table

ROWS = 80
RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, ROWS)).round(3)
Y = A * B + A
HIDDEN = {"type": "linear", "name": "hidden", "size": 2}
SEARCH = {
    "training.learning_rate": {"between": [1e-3, 1e-1], "log": True},
    "layers.hidden.size": {"between": [2, 16]},
}


@pytest.fixture(autouse=True)
def data(cli, monkeypatch):
    monkeypatch.setattr("netcli.system.processes.processes_for", lambda jobs: 1)
    label = np.where(Y > 0, "up", "down")
    write_table("data.csv", a=A, b=B, y=Y, label=label, day=range(ROWS), who=np.arange(ROWS) % 9)


def spec(search=SEARCH, training=(), **sections):
    net = {
        "input": {"columns": ["a", "b"], "encoder": "number"},
        "layers": [HIDDEN, "tanh", "linear"],
        "output": {"target": "y"},
        "training": {"epochs": 3, **dict(training)},
        "ensemble": 2,
        "search": search,
    }
    return write("net.yaml", net | sections)


def trials(model):
    return model.training["search"]["trials"]


def results(trials):
    return [(trial["values"], trial["state"], trial["loss"]) for trial in trials]


def test_one_trial_is_what_train_gives(cli):
    tuned, trained = netcli.tune(spec(), "data.csv", trials=1), netcli.train(spec(), "data.csv")
    assert tuned.training["scores"] == pytest.approx(trained.training["scores"])
    assert tuned.tensors.keys() == trained.tensors.keys()
    for name, values in trained.tensors.items():
        assert_array_equal(tuned.tensors[name], values)


def test_a_search_improves_on_the_spec_and_saves_its_best_trial(cli):
    before = cli.json(f"train {spec()} data.csv --json")["scores"]["rmse"]
    found = cli.json("tune net.yaml data.csv --trials 12 --save-spec best.yaml --json")
    assert found["scores"]["rmse"] < 0.9 * before
    assert found["previous"] == "net.previous.safetensors"
    ran = found["search"]["trials"]
    assert {each["state"] for each in ran} == {"done", "dropped"}
    assert sum(each["weight"] for each in ran) == pytest.approx(1)
    assert all(each["values"]["layers.hidden.size"] in range(2, 17) for each in ran[1:])
    best = min(each["loss"] for each in ran if each["loss"])
    assert cli.json("train best.yaml data.csv --json")["scores"]["loss"] == pytest.approx(best)
    assert "Ran 12 trials on 80 rows" in cli("info net.safetensors").stdout
    assert "upper" in cli.rows("run net.safetensors data.csv --interval 0.8")[0]
    write("best.yaml", "mine")
    assert "--force" in cli.error("tune net.yaml data.csv --save-spec best.yaml")


@pytest.mark.parametrize(
    ("weights", "sentence"),
    [((0, 1, 0), "The model is trial 2 alone."), ((0, 0.25, 0.75), "blends trials 3 and 2.")],
)
def test_the_summary_names_only_the_trials_that_have_weight(weights, sentence):
    ran = [
        {"trial": number, "weight": weight, "state": "done", "loss": 1.0, "values": {}}
        for number, weight in enumerate(weights, 1)
    ]
    assert sentence in search_summary({"trials": ran, "count": 3, "best": 2}, "80 rows")


def test_the_summary_fits_a_terminal_however_much_was_searched():
    values = {f"layers.hidden_{at}.size": 128 for at in range(9)}
    ran = [
        {"trial": 1, "values": {}, "state": "done", "loss": 0.5, "weight": 0},
        {"trial": 2, "values": values, "state": "done", "loss": 0.25, "weight": 1},
    ]
    text = search_summary({"count": 2, "best": 2, "trials": ran}, "80 rows")
    assert max(map(len, text.split("\n"))) <= 80
    assert all(f"{name}=128" in text for name in values)
    assert "    1      0%   0.5  the spec as it is" in text


def test_a_few_choices_are_each_tried_once_and_bad_trials_are_passed_over(cli):
    search = {
        "training.learning_rate": {"choose": [0.01, 1e30]},
        "layers.1": {"choose": ["tanh", {"type": "reshape", "shape": [7]}]},
    }
    model = netcli.tune(spec(search, {"learning_rate": 0.01}), "data.csv")
    assert sorted(x["state"] for x in trials(model)) == ["diverged", "done", "failed", "failed"]
    assert "diverged" in cli.error("tune net.yaml data.csv --learning-rate 1e30")


@pytest.mark.reference
def test_the_built_in_space_follows_the_layers(cli):
    def varied(*flags, **sections):
        found = cli.json(
            ["tune", spec(None, ensemble=1, **sections), "data.csv", "--trials=9", "--json", *flags]
        )
        return {name for each in found["search"]["trials"] for name in each["values"]}

    training = {"learning_rate", "weight_decay", "epochs"}
    assert varied(layers=["linear"]) == training
    assert varied("--epochs=1", layers=["linear"]) == training - {"epochs"}
    assert varied(layers=["numeric_embedding", 4, "relu", 4, "relu", "linear"]) == training | {
        *("width", "depth", "activation", "dropout", "frequency", "bins")
    }
    assert "width" not in varied(layers=[4, "tanh", {"type": "reshape", "shape": [2, 2]}, 1])
    drafted = plain(netcli.draft("data.csv", target="y", ignore=["label", "day", "who"]))
    assert {"frequency", "bins", "depth"} < varied(input=drafted["input"], layers=drafted["layers"])
    assert "width" not in varied(output={"reconstruct": True})


@pytest.mark.parametrize(
    ("path", "values", "message"),
    [
        ("input.encoder.scale", ["robust"], '"input.encoder.scale" cannot be searched'),
        ("output.target", ["a"], '"output.target" cannot be searched'),
        ("training.seed", [1], '"training.seed" cannot be searched'),
        ("training.loss", ["mae"], '"training.loss" cannot be searched'),
        ("ensemble", [3], '"ensemble" cannot be searched'),
        ("layers.2", ["softplus"], "the same type of last layer"),
        ("layers.hiden.size", [3], 'Did you mean "hidden"?'),
        ("layers.hidden.size", [3, 0], "layers.hidden.size must be a whole number"),
    ],
)
def test_what_cannot_be_searched_is_refused(cli, path, values, message):
    layers = [HIDDEN, 1, "linear"]
    assert message in cli.error(f"tune {spec({path: {'choose': values}}, layers=layers)} data.csv")


def test_it_needs_a_spec_and_validation_rows(cli, penguins):
    assert "validation rows" in cli.error(f"tune {spec()} data.csv --validation 0")
    assert "starts from a spec" in cli.error(["tune", penguins, "data.csv", "-o", "other"])
    assert "either `between` or `choose`" in cli.error(f"info {spec({'layers.0.size': {}})}")


def test_a_frozen_backbone_is_computed_once_for_all_trials_and_the_refit(cli, monkeypatch):
    rows, forward = [], Linear.forward

    def counting(layer, x, frame):
        rows.append(len(x) * (layer.name == "backbone"))
        return forward(layer, x, frame)

    monkeypatch.setattr(Linear, "forward", counting)
    # The summaries for drift shuffle a sample's columns, which this backbone mixes.
    monkeypatch.setattr("netcli.training.schedule.with_summaries", lambda model, *_: model)
    backbone = {"type": "linear", "name": "backbone", "weight": [[1, 2], [3, -1]], "frozen": True}
    net = spec(input={"columns": ["a", "b"], "layers": [backbone]})
    model = netcli.tune(net, "data.csv", trials=4, refit=True)
    assert sum(rows) == ROWS
    assert_array_equal(model.tensors["input.0.backbone.weight"], backbone["weight"])


@pytest.mark.reference
@pytest.mark.parametrize(("flags", "by"), [("--group who", "groups"), ("--time day", "time")])
def test_several_heads_with_a_refit(cli, flags, by):
    label = {"target": "label", "layers": ["linear", "softmax"]}
    label["decoder"] = {"type": "class", "calibrate": True, "threshold": "f1"}
    net = spec(layers=[HIDDEN, "tanh"], output=[{"target": "y", "layers": ["linear"]}, label])
    once = cli.json(f"tune {net} data.csv {flags} --trials 4 -o once --json")
    found = cli.json(f"tune {net} data.csv {flags} --trials 4 --refit --json")
    assert (found["refit"], found["split"]["by"], found["scores"]) == (True, by, once["scores"])
    before, after = (cli.rows(f"run {model} data.csv") for model in ("once", "net.safetensors"))
    assert before != after
    assert "threshold of" in cli("info net.safetensors").stdout


class StoppingAfter(Observer):
    def __init__(self, trials):
        self.trials, self.closed = trials, 0

    def searching(self, closed, running, fraction):
        self.closed = len(closed)

    def wants_to_stop(self):
        return self.closed >= self.trials


@pytest.mark.parametrize("members", [1, 2])
def test_a_stopped_search_has_a_scored_blend_and_resumes_to_the_same_bytes(
    cli, monkeypatch, members
):
    net = spec(ensemble=members)
    cli(f"tune {net} data.csv --trials 14 -o whole")
    monkeypatch.setattr("netcli.training.schedule.SLICE_SECONDS", 1e-3)
    with watched_by(StoppingAfter(5)), pytest.raises(Interrupted) as stop:
        netcli.tune(net, "data.csv", trials=14, output="net.safetensors")
    assert stop.value.model.training["interrupted"]
    assert stop.value.model.training["scores"]["r2"] > 0
    assert "resuming from" in cli(f"tune {net} data.csv --trials 14 --resume").stderr
    assert Path("net.safetensors").read_bytes() == Path("whole").read_bytes()
    assert not Path("net.safetensors.checkpoint").exists()


def test_resuming_may_change_the_budget_and_only_force_discards_trials(cli, monkeypatch):
    net, checkpoint = spec(), Path("net.safetensors.checkpoint")
    tune = f"tune {net} data.csv"
    cli(f"{tune} --trials 9 -o whole")
    monkeypatch.setattr("netcli.training.schedule.SLICE_SECONDS", 1e-3)
    with watched_by(stopping := StoppingAfter(3)), pytest.raises(Interrupted):
        netcli.tune(net, "data.csv", trials=100, output="net.safetensors")
    kept = checkpoint.read_bytes()
    assert "with --trials 100, and would be lost. Pass --resume" in cli.error(f"{tune} --trials 9")
    assert "pass --force" in cli.error(f"train {net} data.csv")
    assert checkpoint.read_bytes() == kept

    assert "resuming from" in cli(f"{tune} --trials 9 --resume").stderr
    assert Path("net.safetensors").read_bytes() == Path("whole").read_bytes()
    assert "already finished" in cli(f"{tune} --trials 9 --resume").stderr
    assert "has finished, with --trials 9" in cli.error(f"{tune} --trials 12 --resume")
    for spent in ("--trials 2", "--minutes 0.0001"):
        checkpoint.write_bytes(kept)
        resumed = cli.json(f"{tune} {spent} --resume --json")["search"]["trials"]
        before_the_stop = trials(netcli.load("whole"))[: stopping.trials]
        assert results(resumed)[: stopping.trials] == results(before_the_stop)
    checkpoint.write_bytes(kept)
    assert cli.json(f"{tune} --trials 2 --force --json")["search"]["count"] == 2


def test_the_first_trial_is_cut_short_when_time_runs_out(cli):
    net = spec(training={"epochs": 10**6, "patience": 10**6})
    assert "1 cut short" in cli(f"tune {net} data.csv --minutes 0.001").stdout
    assert len(cli.rows("run net.safetensors data.csv")) == ROWS
