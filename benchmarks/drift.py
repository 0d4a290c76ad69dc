"""How often `netcli drift` raises a false alarm, and how often it finds a broken column.

    NETCLI_DATA=FOLDER python -m benchmarks.drift [judged] [chosen] [time] [--cache FOLDER]

The thresholds were chosen on the `chosen` tables, and the `judged` ones had no part in that. Each
model is drafted and trained on 2,000 random rows, and kept in the cache. Samples come from the
other rows: with replacement, where those are too few. The important column is the one whose
permutation raises the test loss most, among those that can have the fault. It is swapped with a
random column of its kind. The judged set takes some five minutes of CPU, most of it to train.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import netcli
from benchmarks import tables
from benchmarks.timing import cpu_seconds, print_table
from netcli.notices import listening

TRAINING_ROWS = 2000
UNCHANGED = {40: 40, 1000: 20, 100_000: 1}  # The number of samples of each size.
FAULTS, BROKEN_SAMPLES = ("rescaled", "constant", "blank", "swapped"), 10
FACTORS = (1000, 1 / 1000, 60, 1 / 60, 2.2, 1 / 2.54, 100, 1 / 100, 10, 1 / 10)
SETS = {
    "chosen": ["adult", "bank", "housing", "Telco", "wind"],
    "judged": [
        *("magic", "pendigits", "ann-thyroid", "house_16h", "credit"),
        *("employee", "diamond", "traffic", "elevators", "phoneme"),
    ],
}


class Case:
    """A table's model, and the rows that it was not trained on."""

    def __init__(self, name, cache):
        table = (tables.SETS["main"] | tables.suite())[name]
        problem, self.path = tables.Problem(table), cache / f"{name}.safetensors"
        cells = problem.cells.sample(frac=1, random_state=0).drop(columns=list(table.ignore))
        cells = cells.rename(columns={problem.target: "target"}).rename(columns=named)
        if not self.path.exists():
            data, spec = cache / f"{name}.csv", cache / f"{name}.yaml"
            cells[:TRAINING_ROWS].to_csv(data, index=False)
            tables.netcli("new", data, "--target", "target", "--task", table.task, "-o", spec)
            tables.netcli("train", spec, data, "-o", self.path)
        self.model, self.rows = netcli.load(self.path), cells[TRAINING_ROWS:]
        features = sorted(self.model.features, key=lambda f: f.encoder.reads == "number")
        self.kinds = {name: f.encoder.reads for f in features for name in f.columns}
        numbers = [name for name, kind in self.kinds.items() if kind == "number"]
        self.rows = self.rows.assign(
            **{name: pd.to_numeric(self.rows[name], errors="coerce") for name in numbers}
        )

    def sample(self, rows, random):
        return self.rows.sample(rows, replace=rows > len(self.rows), random_state=random)

    def most_important(self, kinds, random):
        rows = self.sample(1000, random)

        def loss(name):
            shuffled = rows.assign(**{name: random.permutation(rows[name].to_numpy())})
            return netcli.evaluate(self.model, shuffled)["loss"]

        return sorted((name for name in self.kinds if self.kinds[name] in kinds), key=loss)[::-1]


def named(column):
    return f"column_{column}" if column.isdigit() else column


def is_found(case, fault, column, trial, random):
    """Break a column of a sample, and tell whether drift names it, or its partner, first."""
    rows, partner = case.sample(1000, random), column
    if fault == "swapped":
        alike = [x for x, kind in case.kinds.items() if kind == case.kinds[column] and x != column]
        partner = random.choice(alike)
        changed = {column: rows[partner], partner: rows[column]}
    elif fault == "rescaled":
        changed = {column: rows[column] * FACTORS[trial]}
    else:
        changed = {column: rows[column].dropna().iloc[0] if fault == "constant" else np.nan}
    first = netcli.drift(case.model, rows.assign(**changed))["columns"][0]
    return first["drifted"] and first["name"] in (column, partner)


def rates(names, cache):
    """Yield each table's false alarms and finds, and then the totals."""
    totals, counts = 0, np.array([*UNCHANGED.values(), *[BROKEN_SAMPLES] * len(FAULTS)])
    for name in names:
        case, random = Case(name, cache), np.random.default_rng(0)
        found = [
            sum(netcli.drift(case.model, case.sample(rows, random))["drifted"] for _ in range(n))
            for rows, n in UNCHANGED.items()
        ]
        ranked = case.most_important(("number", "label"), random)
        number = next(column for column in ranked if case.kinds[column] == "number")
        kinds = list(case.kinds.values())
        paired = next(column for column in ranked if kinds.count(case.kinds[column]) > 1)
        for fault in FAULTS:
            column = {"rescaled": number, "swapped": paired}.get(fault, ranked[0])
            trials = range(BROKEN_SAMPLES)
            found.append(sum(is_found(case, fault, column, trial, random) for trial in trials))
        totals += np.array(found)
        yield [name, *(f"{x} of {n}" for x, n in zip(found, counts, strict=True))]
    yield ["All", *(f"{share:.1%}" for share in totals / counts / len(names))]


def times(cache):
    """Yield the CPU time of `run` and of `drift`, from start-up, on files of several sizes."""
    case = Case("credit", cache)
    for rows in UNCHANGED:
        case.sample(rows, 0).to_csv(data := cache / "timed.csv", index=False)
        seconds = []
        for command in ("run", "drift"):
            began = cpu_seconds()
            for _ in range(3):
                tables.netcli(command, case.path, data)
            seconds.append((cpu_seconds() - began) / 3)
        yield [f"{rows:,}", *(f"{x:.2f} s" for x in seconds), f"{seconds[1] / seconds[0]:.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["judged", "time"])
    parser.add_argument("--cache", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, listening(lambda _: None):
        (cache := given.cache or Path(folder)).mkdir(exist_ok=True)
        for part in given.parts:
            if part == "time":
                print_table(["Rows", "run", "drift", "Ratio"], times(cache))
            else:
                alarms = [f"False alarms, {rows:,} rows" for rows in UNCHANGED]
                print_table(
                    ["Table", *alarms, *map(str.capitalize, FAULTS)], rates(SETS[part], cache)
                )
