"""A training step of the nets that `netcli new` drafts for the suite, beside another commit's.

    NETCLI_DATA=FOLDER python -m benchmarks.drafted_steps [--against COMMIT] [TABLE ...]

Each commit drafts its own net, and one member of it trains on one core, as in an ensemble. A step's
time is the CPU time of some further epochs over their steps, so it includes validation.
"""

import argparse
import io
import json
import math
import statistics
import subprocess
import sys
import tarfile
from pathlib import Path

import yaml

from benchmarks.processes import ENVIRONMENT, scratch_folder
from benchmarks.tables import Problem, suite
from benchmarks.timing import against, duration, print_table

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "fc6ed9e"
STEPS = 300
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
    """With the package in the folder `code`."""
    environment = ENVIRONMENT | {"PYTHONPATH": str(code), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def step_seconds(code, problem):
    options = ["--target", problem.target, "--task", problem.table.task, "--force"]
    python(code, "-m", "netcli", "new", "train.csv", *options, "-o", "net.yaml")
    spec = yaml.safe_load(Path("net.yaml").read_text()) | {"ensemble": 1}
    batches = math.ceil(0.8 * len(problem.training) / spec["training"]["batch_size"])
    epochs = math.ceil(STEPS / batches)
    spec["training"]["patience"] = 1 + epochs
    return float(python(code, "-c", EPOCHS_TIME, json.dumps(spec), epochs)) / (epochs * batches)


def rows_of(tables, other):
    every = []
    for name, table in tables.items():
        problem = Problem(table)
        problem.cells.iloc[problem.training].to_csv("train.csv", index=False)
        times = {"netcli": step_seconds(ROOT, problem), "other": step_seconds(other, problem)}
        every.append(times)
        yield name, duration(times["netcli"]), against(times, "other")
    for name, mean in (("Mean", statistics.fmean), ("Geometric mean", statistics.geometric_mean)):
        times = {key: mean(each[key] for each in every) for key in every[0]}
        yield name, duration(times["netcli"]), against(times, "other")


def main():
    tables, parser = suite(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=RELEASE)
    parser.add_argument("tables", nargs="*", default=list(tables))
    arguments = parser.parse_args()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", arguments.against, "netcli"])
    with scratch_folder(), tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall("other", filter="data")
        chosen = {name: tables[name] for name in arguments.tables}
        print_table(
            ["A step", "netcli", arguments.against], rows_of(chosen, Path("other").resolve())
        )


if __name__ == "__main__":
    main()
