"""Searches that take longer: over real processes and ranks, and on other kinds of data."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import netcli
from tests.shell import NETCLI, write, write_table
from tests.training.runs import kill, wait_for_checkpoint
from tests.training.test_mpi import TWO_RANKS

pytestmark = pytest.mark.reference

TUNE = ["tune", "net.yaml", "sample_data/penguins.csv", "--trials", "10", "--epochs", "3"]
# It stalls after the first checkpoint, so that it cannot finish before it is killed.
STALLING = """
import sys
from netcli.cli import main
from netcli.training import checkpoint, schedule
schedule.SLICE_SECONDS, checkpoint.Checkpoint.is_due = 1e-3, lambda _: True
save = checkpoint.Checkpoint.save
def announce(*arguments):
    save(*arguments)
    print("saved", flush=True)
    sys.stdin.buffer.read()
checkpoint.Checkpoint.save = announce
main()
"""


@pytest.mark.parametrize("members", [1, 3])
def test_workers_ranks_and_a_kill_change_no_byte(cli, monkeypatch, members):
    write("net.yaml", Path("specs/penguins.yaml").read_text("utf-8") + f"ensemble: {members}\n")
    subprocess.run([*NETCLI, *TUNE, "--refit", "--threads", "1", "-o", "alone"], check=True)
    subprocess.run([*TWO_RANKS, *NETCLI, *TUNE, "--refit", "--mpi", "-o", "ranks"], check=True)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", STALLING, *TUNE, "--refit", "-o", "resumed"]
    process = subprocess.Popen(command, encoding="utf-8", **pipes)
    assert wait_for_checkpoint(process)
    kill(process)
    monkeypatch.setattr("netcli.system.processes.START_METHOD", "spawn")
    monkeypatch.setattr("netcli.system.processes.processes_for", lambda jobs: 3)
    assert "resuming from" in cli([*TUNE, "--refit", "--resume", "-o", "resumed"]).stderr
    assert len({Path(name).read_bytes() for name in ("alone", "ranks", "resumed")}) == 1


@pytest.mark.parametrize("ending", [[], ["softmax"]])
def test_noise_shows_no_signal(cli, ending):
    *columns, y = np.random.default_rng(0).normal(size=(6, 120)).round(3)
    write_table("noise.csv", **dict(zip("abcde", columns, strict=True)), y=y > 0 if ending else y)
    net = {"layers": [8, "relu", "linear", *ending], "output": {"target": "y"}, "ensemble": 3}
    write("net.yaml", net | {"training": {"epochs": 5}})
    assert "no better than the baseline" in cli("tune net.yaml noise.csv --trials 40").stdout


def test_a_blend_of_forecasts_runs_backtests_and_exports(cli):
    series = {"time": "date", "group": "store", "history": 14, "horizon": 3}
    branches = ["autoregression", [8, "relu", "linear"]]
    layers = [{"type": "parallel", "join": "sum", "branches": branches}]
    write("net.yaml", {"series": series, "layers": layers, "output": {"target": "units"}})
    data = "sample_data/sales.csv"
    found = cli.json(f"tune net.yaml {data} --trials 8 --epochs 3 --json --report page.html")
    assert found["refit"]
    assert max(trial["values"].get("width", 0) for trial in found["search"]["trials"]) == 16
    assert len(netcli.load("net.safetensors").networks) > 1
    scores = cli.json(f"eval net.safetensors {data} --from 2024-06-01 --json")
    assert scores["rmse"] < scores["baselines"]["last_value"]["rmse"]
    assert len(cli.rows(f"run net.safetensors {data} --interval 0.8")) == 9
    cli("export net.safetensors -o net.onnx")


def test_sequences_with_a_label_for_each_step(cli):
    random = np.random.default_rng(0)
    steps = [random.normal(size=(length, 1)) for length in random.integers(2, 6, 60)]
    rows = {"x": steps, "y": [np.where(x[:, 0] > 0, "up", "down").tolist() for x in steps]}
    net = {
        "input": {"columns": "x", "shape": ["varying", 1]},
        "layers": [{"type": "gru", "size": 4}, {"type": "linear", "last_axis": True}, "softmax"],
        "output": {"target": "y", "decoder": {"type": "class", "axis": -1}},
        "training": {"epochs": 20},
        "ensemble": 2,
    }
    model = netcli.tune(net, rows, trials=5, output="net.safetensors")
    assert model.training["scores"]["accuracy"] > 0.9
    assert netcli.evaluate("net.safetensors", rows)["accuracy"] > 0.9
