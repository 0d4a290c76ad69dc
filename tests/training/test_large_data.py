"""Data that does not fit in memory."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from netcli.system import spill
from tests.shell import NETCLI, write


@pytest.fixture
def spilling(monkeypatch, tmp_path):
    """Call it to send every array to a file in the folder that it returns."""

    def begin(folder=tmp_path / "spill"):
        monkeypatch.setattr(spill, "_memory_limit", lambda: 100)
        monkeypatch.setattr("tempfile.tempdir", str(folder))
        return folder

    return begin


@pytest.mark.parametrize("name", ["penguins", "reviews"])
def test_spilled_data_trains_to_the_same_bytes_and_leaves_no_file(cli, spilling, name):
    command = f"train specs/{name}.yaml sample_data/{name}.csv --epochs 2 -o"
    cli(f"{command} in_memory")
    folder = spilling()
    assert "Set TMPDIR" in cli.error(f"{command} spilled")
    folder.mkdir()
    cli(f"{command} spilled")
    assert Path("spilled").read_bytes() == Path("in_memory").read_bytes()
    assert not list(folder.iterdir())


@pytest.mark.reference
def test_a_sorted_file_larger_than_the_memory_limit_trains(cli):
    resource = pytest.importorskip("resource")
    rows, width, limit = 600_000, 256, 500_000_000
    x = np.lib.format.open_memmap("x.npy", "w+", np.float32, (rows, width))
    labels = np.arange(rows) * 3 // rows
    for start in range(0, rows, 50_000):
        x[start : start + 50_000] = np.random.default_rng(start).random((50_000, width), np.float32)
    x[np.arange(rows), labels] += 2
    x.flush()
    np.save("y.npy", labels)
    assert x.nbytes > limit
    write("net.yaml", "input: {encoder: number}\nlayers: [linear, softmax]")
    subprocess.run(
        [*NETCLI, "train", "net.yaml", "x.npy", "y.npy", "--epochs", "1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
        check=True,
    )
    Path("x.npy").unlink()
    assert cli.json("info net.safetensors --json")["training"]["scores"]["accuracy"] > 0.99
