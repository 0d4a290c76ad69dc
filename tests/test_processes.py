"""Worker processes, both as Linux starts them and as Windows and macOS do."""

import gc
import multiprocessing
import os
import subprocess
import sys
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import netcli
from netcli.system import machine, processes
from tests.shell import ROOT, write

# No guard for __main__, and a line that shows each time it runs.
SCRIPT = """
import netcli, netcli.system.machine, netcli.system.processes, sys
print("started", flush=True)
netcli.system.processes.START_METHOD, netcli.system.machine._thread_limit = "spawn", 2
netcli.train(*sys.argv[1:], epochs=2, refit=True, output="spawned")
"""


@pytest.fixture(params=sorted({processes.START_METHOD, "spawn"}))
def method(request, monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "START_METHOD", request.param)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return request.param


def caller(array, number):
    """Worker 1 calls the function that it is sent, and worker 0 does nothing."""
    return lambda function: function(array) if number else os.getpid()


def describe(array):
    return os.getpid(), array.tolist(), array.flags.f_contiguous, array.flags.owndata


def die(array):
    os._exit(1)


def test_workers_share_arrays_pass_on_errors_and_leave_nothing(method, tmp_path):
    array = np.arange(6.0).reshape(2, 3).T
    with processes.workers(partial(caller, array), 2) as ask:
        own, (other, *seen) = ask(describe)
        assert own == os.getpid() != other
        assert seen == [array.tolist(), True, False]
        # Even a kill would now leave no file. Windows keeps the name until then.
        assert os.name == "nt" or not list(tmp_path.iterdir())
        with pytest.raises(np.linalg.LinAlgError):
            ask(np.linalg.inv)
        assert ask(np.sum) == [own, 15]
        with pytest.raises(ChildProcessError):
            ask(die)
    assert not multiprocessing.active_children() and not list(tmp_path.iterdir())


def test_a_worker_of_another_pool_spawns_none(monkeypatch):
    monkeypatch.setattr(processes, "START_METHOD", "spawn")
    monkeypatch.setattr(machine, "_thread_limit", 2)
    assert processes.processes_for(5) == 2
    monkeypatch.setattr(multiprocessing, "parent_process", object)
    assert processes.processes_for(5) == 1


@pytest.mark.reference
@pytest.mark.parametrize("name", ["penguins", "reviews"])
def test_a_plain_script_runs_once_and_spawned_members_train_alike(cli, name):
    spec = (ROOT / f"specs/{name}.yaml").read_text() + "ensemble: 3\n"
    arguments = write("net.yaml", spec), f"sample_data/{name}.csv"
    command = [sys.executable, write("script.py", SCRIPT), *arguments]
    assert subprocess.check_output(command).split() == [b"started"]
    netcli.train(*arguments, epochs=2, refit=True, output="here")
    assert Path("spawned").read_bytes() == Path("here").read_bytes()


@pytest.mark.skipif(processes.START_METHOD != "fork", reason="only a fork inherits garbage")
def test_a_worker_does_not_finalise_its_parents_garbage():
    class Cycle:
        pass

    def is_alive_after_collecting(request):
        gc.collect()
        return reference() is not None

    gc.collect()  # So that no automatic collection is due before the fork.
    garbage = Cycle()
    garbage.itself, reference = garbage, weakref.ref(garbage)
    del garbage
    with processes.workers(lambda number: is_alive_after_collecting, 2) as ask:
        assert ask(None) == [False, True]
    assert gc.isenabled()
