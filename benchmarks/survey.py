"""Every command and its API call, on every kind of model and format, the furthest behind first.

    python -m benchmarks.survey [--kinds table text] [--jobs train run] [--sizes small] ...

Each job's yardstick is measured in the same run. It is the sum of what no program could avoid:
starting Python with NumPy and the format's library (for a command), reading and writing with
those libraries, and the net's multiply-adds at the speed of a large matrix product. Times are of
the CPU, summed over threads and processes, unless --wall is given. Training lasts one epoch.
"""

import argparse
import contextlib
import importlib
import itertools
import math
import sys
import time
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas

import netcli
from benchmarks.processes import NETCLI, calling, scratch_folder
from benchmarks.timing import cpu_seconds, duration, print_table
from benchmarks.workloads import DAYS, FORMATS, KINDS, OUTPUTS
from netcli.arrays import is_image, is_varying
from netcli.kernels.threads import ELEMENTWISE_COST
from netcli.model.explain import coalitions_of, players_of
from netcli.notices import listening
from netcli.system import machine

READING_JOBS, WRITING_JOBS = ("new", "train", "run", "eval"), ("run to jsonl", "run to npy")
JOBS = (*READING_JOBS, *WRITING_JOBS, "report", "explain", "export", "info")
UNNOTICED = 0.05  # Seconds. No yardstick is shorter, or calls that nobody waits for would lead.
SHUFFLES, SHUFFLED_ROWS = 5, 1000  # Enough to rank columns by.
EXPLAINED_SHARE = 50  # One row in so many is explained, where there are several columns.


class Job(NamedTuple):
    command: list
    call: Callable
    # What the yardstick is made of.
    chores: list[Callable]
    multiply_adds: float = 0
    libraries: tuple[str, ...] = ()


class Case:
    """A kind's data at one size and in one format, with its draft and its model."""

    def __init__(self, kind, size, format):
        self.kind, self.format = KINDS[kind], FORMATS[format]
        self.rows = min(self.kind.rows[size], self.format.most_rows)
        self._stem, self._suffix = f"{kind}-{size}", format
        self.data = self._written(self.rows)

    def _written(self, rows):
        path = Path(f"{self.kind.make.__name__}-{rows}.{self._suffix}")
        if not path.exists():
            self.format.write(self.kind.make(rows, np.random.default_rng(0)), path)
        return path

    @property
    def spec(self):
        if not (path := Path(f"{self._stem}.yaml")).exists():
            netcli.draft(self.data, **self.kind.draft, output=path)
        return path

    @property
    def model(self):
        if not (path := Path(f"{self._stem}.safetensors")).exists():
            netcli.train(self.spec, self.data, epochs=1, output=path)
        return path

    @cached_property
    def _loaded(self):
        return netcli.load(self.model)

    def _multiply_adds(self, passes_if_trained=1):
        """Count a row's multiply-adds: each weight once a pixel or step, or once if frozen."""
        total = 0
        for slot in self._loaded.network.slots.values():
            node, passes = slot.node, passes_if_trained * len(self._loaded.members)
            places = math.prod(node.output[1:]) if is_image(node.output) else 1
            places *= self.kind.steps if is_varying(node.input) else 1
            is_table = "embedding" in node.layer.type  # Its rows are looked up.
            size = ELEMENTWISE_COST * node.output[-1] if is_table else slot.size
            total += size * places * (passes if slot.is_trained else 1)
        return total

    def _on_data(self, command, call, multiply_adds=0, data=None, chores=(), libraries=()):
        chores = [partial(self.format.read, data or self.data), *chores]
        return Job(command, call, chores, multiply_adds, (self.format.library, *libraries))

    def new(self):
        options = self.kind.draft
        flags = [f"--{key}={x}" for key, own in options.items() for x in np.atleast_1d(own)]
        return self._on_data(["new", self.data, *flags], lambda: netcli.draft(self.data, **options))

    def train(self):
        spec, output = self.spec, "again.safetensors"
        return self._on_data(
            ["train", spec, self.data, "--epochs", 1, "-o", output],
            lambda: netcli.train(spec, self.data, epochs=1, output=output),
            self.rows * self._multiply_adds(passes_if_trained=3),
        )

    def run(self, format="csv"):
        output, width = f"predictions.{format}", sum(head.width for head in self._loaded.heads)
        rows = self.rows // DAYS if "horizon" in self.kind.draft else self.rows
        predictions = pandas.DataFrame(np.random.default_rng(0).random((rows, width), np.float32))
        return self._on_data(
            ["run", self.model, self.data, "-o", output],
            lambda: netcli.predict(self.model, self.data, output=output),
            rows * self._multiply_adds(),
            chores=[partial(OUTPUTS[format], predictions.rename(columns=str), f"theirs.{format}")],
        )

    def eval(self):
        return self._on_data(
            ["eval", self.model, self.data],
            lambda: netcli.evaluate(self.model, self.data),
            self.rows * self._multiply_adds(),
        )

    def report(self):
        columns = len(players_of(self._loaded.features)[0])
        shuffled = SHUFFLES * columns * min(self.rows, SHUFFLED_ROWS) if columns > 1 else 0
        return self._on_data(
            ["eval", self.model, self.data, "--report", "report.html"],
            lambda: netcli.evaluate(self.model, self.data, report="report.html"),
            (self.rows + shuffled) * self._multiply_adds(),
            libraries=["matplotlib.figure"],
        )

    def explain(self):
        columns = len(players_of(self._loaded.features)[0])
        rows = self.rows if columns == 1 else self.rows // EXPLAINED_SHARE
        data, mixes = self._written(rows), len(coalitions_of(columns)[0]) - 1
        return self._on_data(
            ["run", self.model, data, "--explain", 3, "-o", "predictions.csv"],
            lambda: netcli.predict(self.model, data, explain=3, output="predictions.csv"),
            rows * mixes * self._multiply_adds(),
            data,
        )

    def export(self):
        return Job(
            ["export", self.model, "-o", "model.onnx"],
            lambda: netcli.export_onnx(self.model, "model.onnx"),
            [lambda: Path("copy").write_bytes(self.model.read_bytes())],
            libraries=("onnx",),
        )

    def info(self):
        return Job(["info", self.model], lambda: netcli.load(self.model), [self.model.read_bytes])

    def job(self, name):
        method, *format = name.split(" to ")
        return getattr(self, method)(*format)


class Stopwatch:
    def __init__(self, clock):
        self._clock = clock
        self.start_up = cache(self._start_up)
        square = np.ones((1024, 1024), np.float32)
        with machine.one_blas_thread():
            self._multiply_add = self.least(lambda: square @ square, 5) / 1024**3
        if clock is time.perf_counter:
            self._multiply_add /= machine.cores()

    def least(self, call, repeats):
        times = []
        for _ in range(repeats):
            began = self._clock()
            call()
            times.append(self._clock() - began)
        return min(times)

    def _start_up(self, libraries):
        imports = f"import netcli.system.machine as m; m.limit_threads(None); import {libraries}"
        return self.least(calling(sys.executable, "-c", imports), 2)

    def measure(self, job, way, repeats):
        """Its time and its yardstick."""
        yardstick = sum(self.least(chore, 2) for chore in job.chores)
        yardstick += job.multiply_adds * self._multiply_add
        if way == "api":
            for library in job.libraries:
                importlib.import_module(library)
            return self.least(job.call, repeats), max(yardstick, UNNOTICED)
        yardstick += self.start_up(", ".join(["numpy", *job.libraries]))
        return self.least(calling(NETCLI, *job.command), repeats), yardstick


def is_surveyed(job, kind, format):
    """Formats matter only to the jobs that read or write them. A forecast has no attributions."""
    if format != KINDS[kind].formats[0]:
        return job in READING_JOBS
    return kind == "table" if job in WRITING_JOBS else (job, kind) != ("explain", "series")


def survey(chosen):
    """For each job, kind, format and way of calling: the time and the yardstick at each size."""
    stopwatch, found = Stopwatch(time.perf_counter if chosen.wall else cpu_seconds), {}
    for kind, size in itertools.product(chosen.kinds, chosen.sizes):
        for format in (each for each in KINDS[kind].formats if each in chosen.formats):
            case = Case(kind, size, format)
            for name in (each for each in chosen.jobs if is_surveyed(each, kind, format)):
                job = case.job(name)
                if size == "small" and "api" in chosen.ways:
                    job.call()  # The first call imports parts of netcli.
                for way in chosen.ways:
                    times = stopwatch.measure(job, way, chosen.repeats)
                    found.setdefault((name, way, kind, format), {})[size] = case.rows, *times
                    print(name, way, kind, format, size, *map(duration, times), file=sys.stderr)
    return found


def ranked(found):
    rows = []
    for names, sizes in found.items():
        for size, (count, seconds, yardstick) in sizes.items():
            growth = ""
            if size == "large" and "small" in sizes:
                fewer, sooner, _ = sizes["small"]
                growth = f"{seconds / sooner:.1f}x for {count / fewer:.0f}x"
            times = duration(seconds), duration(yardstick), f"{seconds / yardstick:.1f}x"
            rows.append((seconds / yardstick, [*names, f"{count:,}", *times, growth]))
    return [row for _, row in sorted(rows, reverse=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    choices = {"kinds": KINDS, "formats": FORMATS, "jobs": JOBS}
    for name, own in (choices | {"sizes": ("small", "large"), "ways": ("command", "api")}).items():
        parser.add_argument(f"--{name}", nargs="+", choices=list(own), default=list(own))
    parser.add_argument("--repeats", type=int, default=1, help="take the least of so many times")
    parser.add_argument("--wall", action="store_true", help="measure wall-clock time")
    parser.add_argument("--folder", help="keep the data and the models here, for later runs")
    chosen = parser.parse_args()
    folder = contextlib.chdir(chosen.folder) if chosen.folder else scratch_folder()
    with folder, listening(lambda notice: None):
        rows = ranked(survey(chosen))
    header = ["Job", "By", "Kind", "Format", "Rows", "Time", "Yardstick", "Distance", "Growth"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
