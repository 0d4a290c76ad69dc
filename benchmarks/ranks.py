"""Two single-threaded MPI ranks against one, on 784-1024-1024-10 at batch 2048."""

import statistics
import sys
import time
from pathlib import Path

from benchmarks.dense import NETS, random_data, spec_of
from benchmarks.processes import run
from benchmarks.stepping import netcli_step
from benchmarks.timing import duration, print_table
from netcli.system import machine
from netcli.system.cluster import MpiCluster

STEPS = 12


def time_steps():
    """Time training steps. Every rank runs this."""
    machine.limit_threads(1)
    cluster, sizes = MpiCluster(), NETS[3][0]
    step = netcli_step(spec_of(sizes), *random_data(sizes, 8192), 2048, cluster)
    step()
    began = time.perf_counter()
    for _ in range(STEPS):
        step()
    if cluster.rank == 0:
        print((time.perf_counter() - began) / STEPS)


def main():
    launcher, program = (
        Path(sys.executable).with_name("mpiexec"),
        "from benchmarks.ranks import *; time_steps()",
    )
    rounds = [
        [float(run(launcher, "-n", n, sys.executable, "-c", program)) for n in (1, 2)]
        for _ in range(9)
    ]
    one, two = map(statistics.median, zip(*rounds, strict=True))
    print_table(
        ["Step on one rank", "On two"], [(duration(one), f"{duration(two)} ({one / two:.2f}x)")]
    )


if __name__ == "__main__":
    main()
