"""The score that `train` reports for a draft, beside the model's score on data that it never saw.

    [NETCLI_DATA=FOLDER] python -m benchmarks.fresh_rows [PART ...]

The parts are duplicates, groups, series, noise, and tuned, which is noise given to `tune`.
`new` and `train` get no options. The tables are synthetic, but for one of Parkinson's patients,
which is used if NETCLI_DATA is set. Each part takes a minute or two.
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tables import netcli
from benchmarks.timing import print_table
from netcli import load

NOISE_TABLES = 20


class Outcome(NamedTuple):
    split_by: str
    reported: float
    fresh: float
    beats_baseline: bool

    def cells(self):
        return [self.split_by, f"{self.reported:.3f}", f"{self.fresh:.3f}"]


def outcome(table, fresh, score, command=("train",)):
    with tempfile.TemporaryDirectory() as folder:
        data, later, spec, model = (
            Path(folder, name) for name in ("data.csv", "fresh.csv", "net.yaml", "net.safetensors")
        )
        table.to_csv(data, index=False)
        fresh.to_csv(later, index=False)
        netcli("new", data, "--target", "y", "-o", spec)
        summary = netcli(*command, spec, data, "-o", model)
        record, scores = load(model).training, json.loads(netcli("eval", model, later, "--json"))
    beats_baseline = "no better than the baseline" not in summary
    return Outcome(record["split"]["by"], record["scores"][score], scores[score], beats_baseline)


def measurements(random, rows):
    return pd.DataFrame(random.normal(size=(rows, 8)).round(3)).add_prefix("x")


def signal(table):
    return table.x0 + table.x1 * table.x2 / 2 - table.x3 / 2


def labelled(random, rows, strength=1):
    table = measurements(random, rows)
    is_yes = strength * signal(table) > random.logistic(size=rows)
    return table.assign(y=np.where(is_yes, "yes", "no"))


def duplicates():
    random = np.random.default_rng(0)
    once, fresh = labelled(random, 1000), labelled(random, 10_000)
    yield ["Once", *outcome(once, fresh, "auc").cells()]
    for count in (2, 3, 5):
        in_turn = once.loc[once.index.repeat(count)]
        shuffled = in_turn.sample(frac=1, random_state=count)
        with_ids = shuffled.assign(id=range(len(shuffled)))
        for name, table in {"in turn": in_turn, "shuffled": shuffled, "new ids": with_ids}.items():
            yield [f"{count} times, {name}", *outcome(table, fresh, "auc").cells()]


def panel(random, subjects, visits):
    """Each subject has a level of its own, and features by which a net can memorise it."""
    who = np.arange(subjects * visits) // visits
    table, (age, weight, level) = measurements(random, len(who)), random.normal(size=(3, subjects))
    y = signal(table) + (age / 2 + level)[who] + random.normal(scale=0.3, size=len(who))
    traits = {"age": (55 + 12 * age).round()[who], "weight": (75 + 10 * weight).round(1)[who]}
    return table.assign(patient=who + 1, **traits, y=y.round(3))


def groups():
    for seed, size in enumerate([(60, 30), (150, 12), (500, 4)]):
        random = np.random.default_rng(seed)
        table, fresh = panel(random, *size), panel(random, 3000, 2)
        yield ["{} patients, {} rows each".format(*size), *outcome(table, fresh, "r2").cells()]
    if folder := os.environ.get("NETCLI_DATA"):
        table = pd.read_csv(Path(folder, "tables", "parkinsons.csv"))
        table = table.rename(columns={"total_UPDRS": "y"})
        is_fresh = table["subject#"] % 4 == 0
        for name, part in {
            "": table,
            ", no motor score": table.drop(columns="motor_UPDRS"),
        }.items():
            yield [f"Parkinson's{name}", *outcome(part[~is_fresh], part[is_fresh], "r2").cells()]


def series():
    """Sales that drift, stacked by item. The last tenth of the days is the fresh data."""
    random, items, days = np.random.default_rng(0), 12, 220
    item, day = np.divmod(np.arange(items * days), days)
    level = random.normal(scale=0.15, size=(items, days)).cumsum(axis=1).ravel()
    table = measurements(random, len(day))
    table = table.assign(
        item=np.array(list("ABCDEFGHIJKL"))[item],
        day=np.datetime64("2023-01-01") + day,
        y=(signal(table) + level + (day % 7 > 4)).round(3),
    )
    past, fresh = table[day < 200], table[day >= 200]
    for name, part in {"Oldest first": past, "Newest first": past[::-1]}.items():
        yield [name, *outcome(part, fresh, "r2").cells()]


def noise(command=("train",), tables=NOISE_TABLES):
    randoms = map(np.random.default_rng, range(tables))
    outcomes = [outcome(labelled(r, 100, 0), labelled(r, 1000, 0), "auc", command) for r in randoms]
    split_by, reported, fresh, beats_baseline = zip(*outcomes, strict=True)
    name = f"Mean of {tables} tables; {sum(beats_baseline)} said to beat the baseline"
    yield [name, *Outcome(split_by[0], np.mean(reported), np.mean(fresh), False).cells()]


PARTS = {
    "duplicates": (duplicates, "AUC"),
    "groups": (groups, "R²"),
    "series": (series, "R²"),
    "noise": (noise, "AUC"),
    "tuned": (partial(noise, ("tune", "--trials", 12), NOISE_TABLES // 2), "AUC"),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        rows, score = PARTS[name]
        print_table([name.capitalize(), "Split by", f"Reported {score}", f"Fresh {score}"], rows())
