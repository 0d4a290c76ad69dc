"""Training runs in processes of their own, to be interrupted."""

import subprocess
import sys
import time
from pathlib import Path

from tests.shell import write

DATA = ["sample_data/digits_x.npy", "sample_data/digits_y.npy"]
# The real command line, with checkpoints as close together as they can be.
EAGER = [
    sys.executable,
    "-c",
    "from netcli.training import fit, checkpoint as d; from netcli.cli import main;"
    "fit._SLICE_SECONDS = 0.01; d._SHORTEST_WAIT = d._SPACING = 0; main()",
]
CHECKPOINT = Path("net.safetensors.checkpoint")


def write_spec(epochs, ensemble=1, layers=(32, "batch_norm", "relu", "dropout")):
    input = {"encoder": {"type": "image", "color": "gray", "range": 16}}
    training = {"epochs": epochs, "patience": epochs}
    spec = {"input": input, "layers": [*layers, 10, "softmax"], "training": training}
    return write("net.yaml", spec | {"ensemble": ensemble})


def start(*flags, launcher=(), **options):
    command = [*launcher, *EAGER, "train", "net.yaml", *DATA, *flags]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def wait_for_checkpoint(process):
    """Until this process has written one. Returns False if it finishes first."""

    def identity():
        try:
            return CHECKPOINT.stat().st_mtime_ns
        except FileNotFoundError:
            return None

    before = identity()
    while process.poll() is None:
        if identity() not in (before, None):
            return True
        time.sleep(0.002)
    return False
