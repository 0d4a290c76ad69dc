"""Drafted classifiers with and without their calibration, on public tables and on a rare class.

    NETCLI_DATA=FOLDER python -m benchmarks.calibration [TABLE ...]

The tables are those in FOLDER/suite/, and a fifth of the rows are test rows. The method was chosen
on the first set. The second had no part in that.
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import netcli
from benchmarks import tables
from benchmarks.timing import print_table

SETS = {
    "first": "ann-thyroid blood coil2000 employee juice kr-vs-kp phoneme vehicle yeast",
    "second": "anneal credit electrical_grid eucalyptus magic mfeat-zernike pendigits tokyo1 "
    "waveform-40",
}
BALANCED = "\ntraining:\n  loss: {type: cross_entropy, class_weights: balanced}"


def trained(rows, *, is_balanced=False):
    with tempfile.TemporaryDirectory() as folder:
        data, spec = Path(folder, "train.csv"), Path(folder, "net.yaml")
        rows.to_csv(data, index=False)
        tables.netcli("new", data, "--target", "target", "--task", "classification", "-o", spec)
        if is_balanced:
            spec.write_text(spec.read_text("utf-8").replace("\ntraining:", BALANCED), "utf-8")
        return netcli.train(spec, data)


def uncalibrated(model):
    heads = [replace(head, calibration={}) for head in model.heads]
    return replace(model, signature=replace(model.signature, heads=heads))


def table_row(name):
    cells = pd.read_csv(
        Path(os.environ["NETCLI_DATA"], "suite", f"{name}.csv.gz"), **tables.AS_TEXT
    )
    test, training = np.split(np.random.RandomState(0).permutation(len(cells)), [len(cells) // 5])
    model = trained(cells.iloc[training])
    scores = (netcli.evaluate(each, cells.iloc[test]) for each in (uncalibrated(model), model))
    return [name, *(f"{each['log_loss']:.4f}" for each in scores)]


def events(rows, seed):
    """A table in which about 0.2% of the targets are 1, and each row's true probability."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 6)).round(3), columns=list("abcdef"))
    probabilities = 1 / (1 + np.exp(7.6 - 1.5 * table.a + 0.75 * table.b))
    return table.assign(target=(random.random(rows) < probabilities).astype(int)), probabilities


def rare_row(is_balanced):
    model = trained(events(50_000, 0)[0], is_balanced=is_balanced)
    fresh, probabilities = events(100_000, 1)
    plain, predictions = (netcli.predict(each, fresh) for each in (uncalibrated(model), model))
    totals = [probabilities, *(each["probabilities"]["1"] for each in (plain, predictions))]
    counts = [each.sum() for each in (*totals, predictions["prediction"] == "1")]
    return [
        "class_weights: balanced" if is_balanced else "As drafted",
        *map("{:,.0f}".format, counts),
    ]


def main():
    sets = {"named": " ".join(sys.argv[1:])} if sys.argv[1:] else SETS
    for title, names in sets.items():
        headings = [f"Test log-loss ({title} set)", "Uncalibrated", "Calibrated"]
        print_table(headings, map(table_row, names.split()))
    headings = ["0.2% positives", "Expected", "Uncalibrated", "Calibrated", "Flagged"]
    print_table(headings, map(rare_row, (False, True)))


if __name__ == "__main__":
    main()
