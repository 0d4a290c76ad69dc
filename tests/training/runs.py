"""Training runs in processes of their own, to be interrupted however busy the machine is."""

import subprocess
import sys
from pathlib import Path

from tests.shell import write

DATA = ["sample_data/digits_x.npy", "sample_data/digits_y.npy"]
MOST_STEPS = 20
# The real command line, with a checkpoint and a line of output after every step. After so many
# steps it waits for the end of its input, so it cannot finish before a test gets to stop it.
STEPWISE = f"""
import itertools, sys
from netcli.cli import main
from netcli.training import checkpoint, schedule
schedule.SLICE_SECONDS = -1  # Past, however coarse the clock.
checkpoint.Checkpoint.is_due = lambda _: True
save, steps = checkpoint.Checkpoint.save, itertools.count(1)
def announce(*arguments):
    save(*arguments)
    print("saved", flush=True)
    if next(steps) == {MOST_STEPS}:
        sys.stdin.buffer.read()
checkpoint.Checkpoint.save = announce
main()
"""
CHECKPOINT = Path("net.safetensors.checkpoint")


def write_spec(epochs, ensemble=1, layers=(32, "batch_norm", "relu", "dropout"), **training):
    input = {"encoder": {"type": "image", "color": "gray", "range": 16}}
    training |= {"epochs": epochs, "patience": epochs}
    spec = {"input": input, "layers": [*layers, 10, "softmax"], "training": training}
    return write("net.yaml", spec | {"ensemble": ensemble})


def start(*flags, python=(sys.executable,), files=("net.yaml", *DATA), **options):
    command = [*python, "-c", STEPWISE, "train", *files, *flags]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, encoding="utf-8", **pipes, **options)


def wait_for_checkpoint(process):
    """Until this process has written its next. Returns False if it ends first."""
    return process.stdout.readline() == "saved\n"


def kill(process):
    """Returns only when its workers have ended too, since they hold its pipes."""
    process.kill()
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (-9, 1)  # SIGKILL, or what Windows gives.
