"""A training step of the nets that `netcli new` drafts for the suite, beside another commit's.

    NETCLI_DATA=FOLDER python -m benchmarks.drafted_steps [--against COMMIT] [TABLE ...]

Each commit drafts its own net, and one member of it trains on one core, as in an ensemble. What is
measured is the CPU time of some further epochs, with their validation. Batches differ in size, so
it is given for 256 rows, and for all the epochs that the draft plans, before any early stop.
"""

import argparse
import io
import json
import math
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import yaml

from benchmarks.processes import ENVIRONMENT, scratch_folder
from benchmarks.tables import Problem, suite
from benchmarks.timing import against, duration, print_table

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "fc6ed9e"
STEPS, ROWS = 300, 256
# Only what every release offers.
EPOCHS_TIME = """
import json, sys, time, netcli
spec, more = json.loads(sys.argv[1]), int(sys.argv[2])
def seconds(epochs):
    began = time.process_time()
    netcli.train(spec, "train.csv", epochs=epochs, validation=0.2)
    return time.process_time() - began
print(-min(seconds(1), seconds(1)) + seconds(1 + more))
"""


def python(code, *arguments):
    """Run Python with the package in the folder `code`."""
    environment = ENVIRONMENT | {"PYTHONPATH": str(code), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def seconds_for(code, problem):
    """Return the training time for ROWS rows, and for all the planned epochs."""
    options = ["--target", problem.target, "--task", problem.table.task, "--force"]
    python(code, "-m", "netcli", "new", "train.csv", *options, "-o", "net.yaml")
    spec = yaml.safe_load(Path("net.yaml").read_text()) | {"ensemble": 1}
    batches = math.ceil(0.8 * len(problem.training) / spec["training"]["batch_size"])
    epochs = math.ceil(STEPS / batches)
    spec["training"]["patience"] = 1 + epochs
    epoch = float(python(code, "-c", EPOCHS_TIME, json.dumps(spec), epochs)) / epochs
    return epoch * ROWS / (0.8 * len(problem.training)), epoch * spec["training"]["epochs"]


def cells(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        yield from (duration(own), against({"netcli": own, "other": other}, "other"))


def rows_of(tables, other):
    every = []
    for name, table in tables.items():
        problem = Problem(table)
        problem.cells.iloc[problem.training].to_csv("train.csv", index=False)
        every.append([seconds_for(code, problem) for code in (ROOT, other)])
        yield name, *cells(*every[-1])
    yield "Mean", *cells(*np.mean(every, axis=0))
    yield "Geometric mean", *cells(*np.exp(np.log(every).mean(axis=0)))


def main():
    tables, parser = suite(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=RELEASE)
    parser.add_argument("tables", nargs="*", default=list(tables))
    arguments = parser.parse_args()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", arguments.against, "netcli"])
    with scratch_folder(), tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall("other", filter="data")
        chosen = {name: tables[name] for name in arguments.tables}
        header = ["Table", f"{ROWS} rows", arguments.against, "Every epoch", arguments.against]
        print_table(header, rows_of(chosen, Path("other").resolve()))


if __name__ == "__main__":
    main()
