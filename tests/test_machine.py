"""The limits and the launchers of the machine that a run finds itself on."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import netcli
from netcli.system import machine
from netcli.system.cluster import launched_ranks
from netcli.system.processes import START_METHOD
from tests.shell import ROOT

V2 = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 23 0:27 {0} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "32 23 0:28 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 23 0:29 {0} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
)
UNLIMITED = 9223372036854771712
# The mounts, the process's groups, the files under /sys/fs/cgroup, the bytes and the cores.
TREES = {
    "container": (V2, "0::/", {"memory.max": 500, "cpu.max": "150000 100000"}, 500, 2),
    "no limits": (V2, "0::/a", {"a/memory.max": "max", "a/cpu.max": "max 100000"}, None, None),
    "nested": (
        V2, "0::/job/step:1",
        {"job/memory.max": 500, "job/step:1/memory.max": 900, "other/memory.max": 1,
         "job/cpu.max": "800000 100000", "job/step:1/cpu.max": "10000 100000"},
        500, 1,
    ),
    "version 1": (
        V1.format("/"), "4:memory:/job/step\n3:cpu,cpuacct:/job\n2:cpuset:/other\n0::/",
        {"memory/job/memory.limit_in_bytes": 500, "memory/job/step/memory.limit_in_bytes": UNLIMITED,
         "cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000,
         "cpu,cpuacct/job/cpu.cfs_quota_us": 300000, "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
         "memory/other/memory.limit_in_bytes": 1},
        500, 3,
    ),
    "version 1 in a container": (
        V1.format("/docker/abc"), "4:memory:/docker/abc/inner\n3:cpu,cpuacct:/docker/abc",
        {"memory/memory.limit_in_bytes": 900, "memory/inner/memory.limit_in_bytes": 500,
         "cpu,cpuacct/cpu.cfs_quota_us": 50000, "cpu,cpuacct/cpu.cfs_period_us": 25000},
        500, 2,
    ),
    "not Linux": (None, None, {}, None, None),
}  # fmt: skip


@pytest.mark.parametrize("name", TREES)
def test_the_tightest_control_group_counts(tmp_path, name):
    mounts, groups, limits, memory, cores = TREES[name]
    files = {f"sys/fs/cgroup/{path}": limit for path, limit in limits.items()}
    if mounts:
        files |= {"proc/self/mountinfo": mounts, "proc/self/cgroup": groups}
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    assert min(machine.cgroup_memory_limits(tmp_path), default=None) == memory
    assert min(machine.cgroup_cpu_limits(tmp_path), default=None) == cores


def test_control_groups_bound_memory_and_threads(monkeypatch):
    monkeypatch.setattr(machine, "cgroup_memory_limits", lambda: [900, 500])
    monkeypatch.setattr(machine, "cgroup_cpu_limits", lambda: [1])
    monkeypatch.setattr(machine, "_thread_limit", None)
    machine.limit_threads(8)
    assert (machine.memory.__wrapped__(), machine.cores()) == (500, 1)


@pytest.mark.parametrize(
    ("variables", "copies"),
    [
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0", 4),
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_PTY_PORT=1", 1),
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_PTY_PORT=1 PMI_SIZE=4 PMI_RANK=0", 1),
        # Launched from within such a shell.
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=1 SLURM_PTY_PORT=1", 4),
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_PTY_PORT=1 PMI_SIZE=2 PMI_RANK=1", 2),
    ],
)
def test_a_shell_under_srun_is_one_copy(cli, monkeypatch, variables, copies):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert launched_ranks() == copies
    cli("train specs/xor.yaml sample_data/xor.csv --epochs 1", status=int(copies > 1))


def test_an_ensemble_trains_in_a_pools_worker():
    x = np.random.default_rng(0).normal(size=(40, 2))
    spec = {"layers": [2, "softmax"], "ensemble": 2, "training": {"epochs": 2}}
    arguments = (spec, x, x[:, 0] > 0)
    with multiprocessing.get_context(START_METHOD).Pool(1) as pool:
        there = pool.apply(netcli.train, arguments)
    np.testing.assert_equal(there.tensors, netcli.train(*arguments).tensors)


def test_a_command_holds_every_kind_of_blas_to_one_thread():
    """An OpenBLAS that is built on OpenMP crashes if it starts threads in a forked member."""
    code = "import os, netcli.system.machine as m; m.limit_threads(None); print(os.environ['OMP_NUM_THREADS'])"
    environment = os.environ | {"OMP_NUM_THREADS": "4"}
    assert (
        int(subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=ROOT)) == 1
    )


@pytest.mark.reference
def test_the_api_holds_openmp_to_one_thread_in_every_thread_that_computes():
    code = """
import sklearn, threading, threadpoolctl  # scikit-learn loads an OpenMP library.
from netcli.system import machine
from netcli.kernels.threads import parallel_map
together = threading.Barrier(2)
def show(_):
    limits = {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "openmp"}
    together.wait()
    seen.append(limits)
seen = []
with machine.one_blas_thread():
    parallel_map(show, [0, 1])
print(seen)
"""
    environment = os.environ | {"OMP_NUM_THREADS": "4"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=ROOT)
    assert output == b"[{1}, {1}]\n"


def test_any_thread_can_hold_blas_to_one_thread_after_another_has():
    blas = ThreadpoolController().select(user_api="blas")

    def limits():
        with machine.one_blas_thread():
            return {library["num_threads"] for library in blas.info()}

    before = blas.info()
    with machine.one_openmp_thread(), ThreadPoolExecutor(1) as other:
        assert limits() | other.submit(limits).result() | limits() <= {1}
    assert blas.info() == before
