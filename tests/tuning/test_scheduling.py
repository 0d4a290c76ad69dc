"""What `train` and `tune` promise alike, whatever the workers and wherever a run is stopped."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import netcli
from netcli.layers.numeric_embedding import NumericEmbedding
from netcli.notices import listening
from netcli.progress import Observer, watched_by
from netcli.training.blend import record_of
from netcli.training.loop import Stepper
from tests.shell import write, write_table

A, B = np.random.default_rng(0).normal(size=(2, 80)).round(3)
CHECKPOINT = Path("net.safetensors.checkpoint")
SEARCH = {
    "training.learning_rate": {"between": [1e-3, 1e-1], "log": True},
    "layers.hidden.size": {"between": [2, 16]},
}


@pytest.fixture(autouse=True)
def data(cli, monkeypatch):
    use_workers(monkeypatch, 1)
    write_table("data.csv", a=A, b=B, y=A * B + A)


def use_workers(monkeypatch, count):
    monkeypatch.setattr("netcli.system.processes.processes_for", lambda jobs: count)


def use_shortest_slices(monkeypatch):
    monkeypatch.setattr("netcli.training.schedule.SLICE_SECONDS", 1e-4)


def write_spec(members, search=SEARCH, **training):
    net = {
        "input": {"columns": ["a", "b"], "encoder": "number"},
        "layers": [{"type": "linear", "name": "hidden", "size": 4}, "tanh", "linear"],
        "output": {"target": "y"},
        "training": {"epochs": 6, "batch_size": 16, **training},
    }
    return write("net.yaml", net | {"ensemble": members, "search": search})


class StoppingInRefit(Observer):
    """Asks to stop in the first slice of the refit, which follows the making of the record."""

    def __init__(self, monkeypatch):
        self.is_refitting = False

        def noting(*arguments):
            self.is_refitting = True
            return record_of(*arguments)

        monkeypatch.setattr("netcli.training.schedule.record_of", noting)

    def wants_to_stop(self):
        return self.is_refitting


@pytest.mark.parametrize(
    ("command", "members"), [("train", 3), ("tune --trials 7", 1), ("tune --trials 7", 3)]
)
def test_the_number_of_workers_changes_no_byte(cli, monkeypatch, command, members):
    command = f"{command} {write_spec(members)} data.csv --refit"
    cli(f"{command} -o one")
    use_workers(monkeypatch, 2)
    use_shortest_slices(monkeypatch)
    cli(f"{command} -o two")
    assert Path("one").read_bytes() == Path("two").read_bytes()


@pytest.mark.parametrize(("first", "then"), [({}, ""), ({"trials": 5}, 5), ({"trials": 3}, 8)])
def test_a_run_stopped_in_its_refit_resumes_to_the_same_bytes(cli, monkeypatch, first, then):
    net, fit = write_spec(2), netcli.tune if first else netcli.train
    command = f"tune --trials {then}" if first else "train"
    cli(f"{command} {net} data.csv --refit -o unbroken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stop:
        use_shortest_slices(patch)
        with watched_by(StoppingInRefit(patch)):
            fit(net, "data.csv", refit=True, output="net.safetensors", **first)
    assert stop.value.model.training["interrupted"]
    assert "resuming from" in cli(f"{command} {net} data.csv --refit --resume").stderr
    assert Path("net.safetensors").read_bytes() == Path("unbroken").read_bytes()
    assert not CHECKPOINT.exists()


@pytest.mark.parametrize("members", [1, 3])
def test_trials_that_learn_nothing_are_pruned_and_the_others_finish(members):
    rates = {"training.learning_rate": {"choose": [1e-9, 0.1]}}
    net = write_spec(members, rates, learning_rate=0.05, epochs=30)
    trials = netcli.tune(net, "data.csv").training["search"]["trials"]
    by_rate = {trial["values"].get("training.learning_rate"): trial for trial in trials}
    assert [by_rate[rate]["state"] for rate in (None, 1e-9, 0.1)] == ["done", "dropped", "done"]
    assert (by_rate[1e-9]["loss"], by_rate[1e-9]["weight"]) == (None, 0)


@pytest.mark.parametrize("members", [1, 2])
def test_a_search_outlives_a_spec_that_diverges(members):
    net = write_spec(members, {"training.learning_rate": {"choose": [0.01]}}, learning_rate=1e30)
    trials = netcli.tune(net, "data.csv").training["search"]["trials"]
    assert [(trial["state"], trial["weight"]) for trial in trials] == [("diverged", 0), ("done", 1)]


@pytest.mark.parametrize("fit", [netcli.train, partial(netcli.tune, trials=3)])
def test_a_refit_that_diverges_leaves_the_scored_model(monkeypatch, fit):
    scored, step = fit(write_spec(2), "data.csv"), Stepper.step

    def diverging(stepper, examples, rows, rate, number):
        return step(stepper, examples, rows, 1e30 if observer.is_refitting else rate, number)

    observer, notices = StoppingInRefit(monkeypatch), []
    monkeypatch.setattr(Stepper, "step", diverging)
    with listening(notices.append):
        model = fit("net.yaml", "data.csv", refit=True)
    assert "the refit on every row diverged" in str(notices)
    assert not model.training["refit"]
    assert_equal(model.tensors, scored.tensors)


def test_a_search_keeps_its_trials_if_it_fails_before_its_refit(cli, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("netcli.training.schedule.record_of", None)
        netcli.tune(write_spec(2), "data.csv", trials=3, refit=True, output="net.safetensors")
    assert "after 3 trials" in cli("tune net.yaml data.csv --trials 3 --refit --resume").stderr


def test_a_refit_resumes_in_mid_epoch(cli, monkeypatch):
    steps, step = [], Stepper.step

    def counting(stepper, *arguments):
        steps.append(arguments[-1])
        return step(stepper, *arguments)

    monkeypatch.setattr("netcli.training.schedule.SLICE_SECONDS", -1)  # One step at a time.
    with pytest.raises(KeyboardInterrupt), watched_by(StoppingInRefit(monkeypatch)):
        netcli.tune(write_spec(1), "data.csv", trials=1, refit=True, output="net.safetensors")
    monkeypatch.setattr(Stepper, "step", counting)
    cli("tune net.yaml data.csv --trials 1 --refit --resume")
    assert steps[0] == 2


@pytest.mark.parametrize("command", ["train", "tune --trials 3"])
def test_divergence_is_an_error_that_leaves_no_file(cli, monkeypatch, command):
    monkeypatch.setattr("netcli.training.checkpoint.Checkpoint.is_due", lambda _: True)
    use_shortest_slices(monkeypatch)
    assert "diverged" in cli.error(f"{command} {write_spec(2)} data.csv --learning-rate 1e30")
    assert not list(Path().glob("net.safetensors*"))


def write_binned_spec(**options):
    layers = [3, {"type": "numeric_embedding", "bins": 4, **options}, "flatten", "linear"]
    net = {"input": {"columns": ["a", "b"]}, "layers": layers, "output": {"target": "y"}}
    search = {"training.learning_rate": {"between": [0.01, 0.1]}}
    return write("net.yaml", net | {"training": {"epochs": 3}, "search": search})


def test_the_blend_does_not_initialise_its_trials_again(monkeypatch):
    calls, fit = [], NumericEmbedding.fit
    monkeypatch.setattr(NumericEmbedding, "fit", lambda *given: calls.append(1) or fit(*given))
    netcli.tune(write_binned_spec(), "data.csv", trials=3)
    assert len(calls) == 1 + 3  # For the spec, and for each trial.


def test_a_blend_keeps_the_frozen_bins_that_its_trial_trained_with():
    net = write_binned_spec(frozen=True)
    tuned, trained = netcli.tune(net, "data.csv", trials=1), netcli.train(net, "data.csv")
    assert_equal(tuned.tensors, trained.tensors)
