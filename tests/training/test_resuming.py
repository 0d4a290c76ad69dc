"""However a run ends, nothing is lost."""

import random
import signal
import sys
import time
from pathlib import Path

import pytest

import netcli
from netcli.model.tensor_files import read_document, read_tensors
from tests.shell import posix_only
from tests.training.runs import (
    CHECKPOINT,
    DATA,
    MOST_STEPS,
    kill,
    start,
    wait_for_checkpoint,
    write_spec,
)

TRAIN = f"train net.yaml {' '.join(DATA)}"
MODEL = Path("net.safetensors")


def files():
    names = {path.name for path in Path().iterdir()} - {"specs", "sample_data", "net.yaml", "whole"}
    # Only Linux can write a file that has no name until it is whole.
    return {name for name in names if sys.platform == "linux" or not name.endswith(".tmp")}


@pytest.mark.parametrize(
    ("kills", "ensemble"),
    [
        (2, 2),
        pytest.param(3, 1, marks=pytest.mark.reference),
        pytest.param(20, 1, marks=pytest.mark.reference),
    ],
)
def test_killed_at_random_moments_a_run_ends_byte_identical(cli, kills, ensemble):
    augment = [{"type": "augment", "crop": 1, "color": True}] * (kills > 3)
    layers = [*augment, 32, "batch_norm", "relu", "dropout"]
    training = {"optimizer": "muon", "averaging": 0.5} if kills < 20 else {}
    # An epoch has 4 steps or more.
    write_spec(kills * MOST_STEPS // 4 + 1, ensemble, layers, batch_size=256, **training)
    cli(f"{TRAIN} -o whole")
    chance = random.Random(0)
    for _ in range(kills):
        with start("--resume") as process:
            assert wait_for_checkpoint(process)
            time.sleep(chance.uniform(0, 0.05))
            kill(process)
        for path in map(Path, files() - {".net.safetensors.lock"}):
            assert read_tensors(path, read_document(path, "netcli.checkpoint"))
    # Forgetting the flag must not cost the checkpoint.
    assert "resuming from" in cli(TRAIN if ensemble > 1 else f"{TRAIN} --resume").stderr
    assert MODEL.read_bytes() == Path("whole").read_bytes()
    assert {name for name in files() if not name.endswith(".tmp")} == {MODEL.name}


@posix_only
@pytest.mark.parametrize(("number", "ensemble"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_an_interrupt_saves_the_best_model_and_says_how_to_go_on(cli, number, ensemble):
    write_spec(5000, ensemble, schedule="constant")
    with start() as process:
        assert all(wait_for_checkpoint(process) for _ in range(MOST_STEPS))
        assert "another run is training into this file" in cli(TRAIN, status=1).stderr
        cli(f"{TRAIN} --epochs 1 -o whole")
        process.send_signal(number)
        errors = process.communicate()[1]
    assert (process.returncode, "--resume" in errors, "Traceback" in errors) == (130, True, False)
    assert files() == {CHECKPOINT.name, "net.interrupted.safetensors"}
    model = netcli.load("net.interrupted.safetensors")
    assert "interrupted" in cli("info net.interrupted.safetensors").stdout
    assert netcli.evaluate(model, *DATA)["accuracy"] > 0.2
    for change in ("--seed 1", "--epochs 4000"):
        assert "cannot resume" in cli.error(f"{TRAIN} --resume {change}")
    kept = CHECKPOINT.read_bytes()
    assert "pass --force" in cli.error(f"{TRAIN} --epochs 1")
    assert CHECKPOINT.read_bytes() == kept
    cli(f"{TRAIN} --epochs 1 --force")
    assert (MODEL.read_bytes(), CHECKPOINT.exists()) == (Path("whole").read_bytes(), False)


def test_resuming_with_no_checkpoint_starts_and_a_finished_run_stays(cli):
    write_spec(2)
    assert "starting from the beginning" in cli(f"{TRAIN} --resume").stderr
    before = MODEL.stat()
    assert "already finished" in cli(f"{TRAIN} --resume").stderr
    assert (MODEL.stat().st_ino, MODEL.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    write_spec(2, layers=[8])
    assert "cannot resume" in cli.error(f"{TRAIN} --resume")


def test_a_model_trained_over_itself_is_not_trained_twice_by_resume(cli):
    cli(["train", write_spec(1), *DATA])
    command = f"train {MODEL} {' '.join(DATA)} --epochs 2 --resume"
    assert "starting from the beginning" in cli(command).stderr
    assert "already finished" in cli(command).stderr


def test_a_full_disk_is_a_clear_error_that_leaves_the_previous_model(cli):
    resource = pytest.importorskip("resource")
    cli(["train", write_spec(1), *DATA])
    before = MODEL.read_bytes()
    with start(
        "--seed", "1", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    ) as process:
        errors = process.communicate()[1]
    assert (process.returncode, "cannot write this file" in errors) == (1, True)
    assert (files(), MODEL.read_bytes()) == ({MODEL.name}, before)
