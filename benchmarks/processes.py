"""Whole commands, each in a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

NETCLI = str(Path(sys.executable).with_name("netcli"))
# Before any benchmark has changed it.
ENVIRONMENT = dict(os.environ)
# Forking from a small process, since Linux counts the parent's size in a child's peak.
_MEASURE = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024)
sys.exit(status > 0)
"""


@contextlib.contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=ENVIRONMENT)
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr}")
    return done.stdout


def calling(*command):
    return lambda: run(*command)


def seconds_and_bytes(*command):
    return tuple(map(float, run(sys.executable, "-c", _MEASURE, *command).split()))


def megabytes(size):
    return f"{size / 1e6:.0f} MB"


def write_spec(name, spec):
    Path(name).write_text(json.dumps(spec))
    return name


def write_csv(name, table, repeats=1):
    """Write a table with columns c0, c1, ... and the rows `repeats` times over."""
    with tempfile.TemporaryFile() as text, Path(name).open("wb") as file:
        np.savetxt(text, table, "%.6g", ",")
        text.seek(0)
        file.write(",".join(f"c{column}" for column in range(table.shape[1])).encode() + b"\n")
        file.writelines([text.read()] * repeats)
    return name
