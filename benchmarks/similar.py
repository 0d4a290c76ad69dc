"""Finding the 5 nearest of 200,000 rows for 1,000 queries, beside faiss's exact index.

    python -m benchmarks.similar [WIDTH...]

It takes about a minute. Both sides start from the same random embeddings in memory, and scale them
to length 1. netcli's time is that of `netcli.similar`, given them as `run` stores them.
"""

import sys
from functools import partial

import faiss
import numpy as np

import netcli
from benchmarks.timing import against, duration, interleaved, print_table
from netcli.notices import listening
from netcli.system import machine

ROWS, QUERIES, TOP = 200_000, 1000, 5


def with_faiss(data, queries):
    data, queries = data.copy(), queries.copy()
    faiss.normalize_L2(data)
    faiss.normalize_L2(queries)
    index = faiss.IndexFlatIP(data.shape[1])
    index.add(data)
    return index.search(queries, TOP)[1].ravel()


def with_netcli(model, data, queries):
    with listening(lambda notice: None):  # That the tables do not record their model.
        return netcli.similar(model, {"output": data}, {"output": queries}, top=TOP)["match"] - 1


def compare(width):
    random = np.random.default_rng(0)
    arrays = [random.standard_normal((rows, width), np.float32) for rows in (ROWS, QUERIES)]
    model = netcli.initialize({"input": {"shape": width}, "layers": ["flatten"]})
    calls = {"netcli": partial(with_netcli, model, *arrays), "faiss": partial(with_faiss, *arrays)}
    same = np.mean(calls["netcli"]() == calls["faiss"]())
    times = interleaved(calls, seconds=0, rounds=3)
    return [width, duration(times["netcli"]), against(times, "faiss"), f"{same:.2%}"]


def main():
    faiss.omp_set_num_threads(machine.cores())
    widths = map(int, sys.argv[1:] or (64, 384))
    print_table(["Width", "netcli", "faiss IndexFlatIP", "Same matches"], map(compare, widths))


if __name__ == "__main__":
    main()
