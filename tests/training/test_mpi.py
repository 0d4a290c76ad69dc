"""Two real ranks on this machine."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import netcli
from tests.shell import write
from tests.training.runs import DATA, start, wait_for_checkpoint, write_spec

pytestmark = pytest.mark.reference

TWO_RANKS = [Path(sys.executable).with_name("mpiexec"), "-n", "2"]
TRAIN = f"train net.yaml {' '.join(DATA)}"
# On a busy machine, rank 0 may need longer than usual to report an error.
PATIENT = "from netcli.cli import main, train; train._GRACE_SECONDS = 100; main()"


def together(*flags, status=0):
    command = [*TWO_RANKS, sys.executable, "-c", PATIENT, *TRAIN.split(), *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (done.returncode != 0) == bool(status), done.stderr
    return done.stdout, done.stderr


def assert_same_tensors(tolerance):
    alone = netcli.load("alone").tensors
    for name, values in netcli.load("net.safetensors").tensors.items():
        assert_allclose(values, alone[name], atol=tolerance, rtol=0, err_msg=name)


# Of 1,438 training rows, these leave last batches of 13 rows, and of 1.
@pytest.mark.parametrize(
    ("batch_size", "layers"),
    [
        ("75", [{"type": "linear", "size": 16, "bias": False}, "batch_norm", "tanh"]),
        ("479", [16, "tanh"]),
        (
            "75",
            [16, {"type": "linear", "name": "a", "size": 16}, {"type": "linear", "shares": "a"}],
        ),
    ],
)
def test_two_ranks_equal_one_process(cli, batch_size, layers):
    write_spec(3, layers=layers)
    cli(f"{TRAIN} --batch-size {batch_size} -o alone")
    output, _ = together("--mpi", "--batch-size", batch_size)
    assert output.count("Saved net.safetensors") == 1
    assert_same_tensors(1e-4)


def test_sparse_updates_are_merged_over_the_ranks(cli):
    layers = [{"type": "embedding", "count": 17, "size": 2, "sparse": True}, 10, "softmax"]
    write("net.yaml", {"layers": layers, "training": {"epochs": 2, "batch_size": 4}})
    cli(f"{TRAIN} -o alone --learning-rate 1e-3")
    together("--mpi", "--learning-rate", "1e-3")
    assert_same_tensors(1e-4)


def test_an_ensemble_spreads_over_the_ranks(cli):
    write_spec(3, ensemble=3)
    cli(f"{TRAIN} -o alone")
    together("--mpi")
    assert_same_tensors(0)


def descendants(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [each for child in children for each in (int(child), *descendants(child))]


@pytest.mark.parametrize("ensemble", [1, 2])
def test_a_killed_rank_ends_them_all_and_resume_carries_on(cli, ensemble):
    write_spec(5, ensemble)
    together("--mpi", "-o", "alone")
    with start("--mpi", python=[*TWO_RANKS, sys.executable]) as process:
        assert wait_for_checkpoint(process)
        os.kill(descendants(process.pid)[-1], signal.SIGKILL)
        process.communicate(timeout=60)
    assert process.returncode != 0
    assert "resuming from" in together("--mpi", "--resume")[1]
    assert_same_tensors(0)


def test_an_error_is_reported_once_and_ends_every_rank(cli):
    write_spec(1)
    for flags in (["--freeze", "nothing"], ["-o", "no/folder/model"]):  # On both ranks, and on one.
        assert together("--mpi", *flags, status=1)[1].count("Error:") == 1


def test_a_launch_without_the_flag_is_refused(cli):
    write_spec(1)
    assert "Add --mpi" in together(status=1)[1]
    assert not Path("net.safetensors").exists()


def test_an_object_of_over_2_gb_reaches_every_rank():
    code = """
import numpy as np
from netcli.system.cluster import MpiCluster
cluster = MpiCluster()
state = np.zeros(2**31 + 8, np.uint8)
state[-1] = 7
received = cluster.broadcast(None if cluster.rank else {"state": state})["state"]
assert (len(received), received[-1], received.flags.writeable) == (len(state), 7, True)
"""
    subprocess.run([*TWO_RANKS, sys.executable, "-c", code], check=True, timeout=120)
