"""Training on 4 GB files, sorted by class, with the data segment capped at 1 GB.

It needs some 10 GB of free disk, and takes several minutes.
"""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.processes import run, scratch_folder, write_spec
from benchmarks.timing import duration, print_table

SIZE, BLOCK, COLUMNS, CLASSES = 4e9, 50_000, 64, 4
SPEC = {"input": {"encoder": "number"}, "layers": [128, "relu", CLASSES, "softmax"]}
# The first report of progress comes when the data has been read.
TRAIN = """
import json, resource, sys, time
path, cap = sys.argv[1], int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
import netcli.system.machine; netcli.system.machine.limit_threads(None)
import netcli.progress, netcli.system.spill
if cap < 0:
    netcli.system.spill._memory_limit = netcli.system.machine.memory  # Keep it all in memory.
times = [time.perf_counter()]
class Clock(netcli.progress.Observer):
    def training(self, *progress): times.append(time.perf_counter())
with netcli.progress.watched_by(Clock()):
    record = netcli.train("net.json", path, target="65", epochs=1).training
reading, training = times[1] - times[0], times[-1] - times[1]
print(json.dumps([record["rows"], reading, training, record["scores"]["accuracy"]]))
"""


def block_of(label):
    table = np.random.default_rng(label).standard_normal((BLOCK, COLUMNS + 1), np.float32)
    table[:, label] += 4
    table[:, -1] = label
    return table


def write_npy(path):
    repeats = int(SIZE / CLASSES / block_of(0).nbytes) + 1
    file = np.lib.format.open_memmap(
        path, "w+", np.float32, (CLASSES * repeats * BLOCK, COLUMNS + 1)
    )
    for label, part in enumerate(file.reshape(CLASSES, repeats, BLOCK, -1)):
        part[:] = block_of(label)


def write_csv(path):
    with path.open("wb") as file:
        for label in range(CLASSES):
            np.savetxt("block", block_of(label), "%.6g", ",")
            text = Path("block").read_bytes()
            file.writelines([text] * (int(SIZE / CLASSES / len(text)) + 1))


def write_parquet(path):
    import pyarrow as pa
    import pyarrow.parquet

    names = [str(column + 1) for column in range(COLUMNS + 1)]
    tables = [pa.table(list(block_of(label).T.copy()), names) for label in range(CLASSES)]
    with pyarrow.parquet.ParquetWriter(path, tables[0].schema, use_dictionary=False) as file:
        for table in tables:
            for _ in range(int(SIZE / CLASSES / table.nbytes) + 1):
                file.write_table(table)


def trials():
    for path, write in (
        (Path("x.npy"), write_npy),
        (Path("x.csv"), write_csv),
        (Path("x.parquet"), write_parquet),
    ):
        write(path)
        for cap in (10**9, -1) if path.suffix == ".npy" else (10**9,):
            rows, reading, training, accuracy = json.loads(
                run(sys.executable, "-c", TRAIN, path, cap)
            )
            file = f"{path.stat().st_size / 1e9:.1f} GB of {path.suffix}"
            rate = f"{rows / training:,.0f}"
            yield (
                file,
                "1 GB" if cap > 0 else "none, all in memory",
                duration(reading),
                rate,
                f"{accuracy:.1%}",
            )
        path.unlink()


def main():
    with scratch_folder():
        write_spec("net.json", SPEC)
        print_table(["File", "Cap", "Reading", "Rows trained a second", "Accuracy"], trials())


if __name__ == "__main__":
    main()
