"""One writer at a time, on file systems that lack things."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import netcli
from netcli.system.files import writer_lock
from tests.shell import posix_only

pytestmark = posix_only

TRAIN = "train specs/xor.yaml sample_data/xor.csv --epochs 1"
# Takes the lock where flock fails with the given error, and dies holding it.
KILLED = """
import fcntl, os, pathlib, sys
from netcli.system.files import writer_lock
def flock(*_): raise OSError(int(sys.argv[1]), "no locks")
if int(sys.argv[1]): fcntl.flock = flock
with writer_lock(pathlib.Path("xor.safetensors")): os._exit(0)
"""


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


def files():
    return {path.name for path in Path().iterdir()} - {"specs", "sample_data"}


@pytest.mark.parametrize("error", [0, errno.ENOSYS, errno.ENOLCK])
def test_one_run_trains_at_a_time_and_a_killed_one_blocks_none(cli, monkeypatch, error):
    if error:
        monkeypatch.setattr("fcntl.flock", failing(error))
    Path("latest").symlink_to("xor.safetensors")
    with writer_lock(Path("latest")):
        for _ in range(2):
            assert "another run is training" in cli.error(TRAIN)
    subprocess.run([sys.executable, "-c", KILLED, str(error)], check=True)
    assert len(files()) == 2
    cli(TRAIN)
    assert files() == {"latest", "xor.safetensors"}


def test_a_drive_without_permissions_takes_a_model(cli, monkeypatch):
    cli("init specs/xor.yaml")
    Path("xor.safetensors").chmod(0o600)
    monkeypatch.setattr("os.chmod", failing(errno.EPERM))
    monkeypatch.setattr("os.fchmod", failing(errno.EPERM))
    cli(TRAIN)
    assert netcli.load("xor.safetensors").origin == "trained"
    assert Path("xor.safetensors").stat().st_mode & 0o777 == 0o600
