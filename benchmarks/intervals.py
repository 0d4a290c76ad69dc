"""90% intervals from `netcli new`, `train` and `run --interval`, on public regression tables.

    NETCLI_DATA=FOLDER python -m benchmarks.intervals [TABLE ...]

A fifth of the rows are test rows. The fixed width is the conformal one from the same validation
errors, with the same allowance for the ensemble and the same lower limit.
It takes some minutes.
"""

import math
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import netcli
from benchmarks.tables import AS_TEXT
from benchmarks.tables import netcli as command
from benchmarks.timing import print_table
from netcli.evaluation import intervals
from netcli.notices import listening

LEVEL = 0.9


def measure(cells, folder):
    """The RMSE, and the coverage and mean width of netcli's intervals and of a fixed width."""
    order = np.random.RandomState(0).permutation(len(cells))
    test, training, spec = (folder / name for name in ("test.csv", "train.csv", "net.yaml"))
    for path, rows in zip((test, training), np.split(order, [len(order) // 5]), strict=True):
        cells.iloc[rows].to_csv(path, index=False)
    command("new", training, "--target", "target", "--task", "regression", "-o", spec)
    with mock.patch.object(intervals, "fit_intervals", wraps=intervals.fit_intervals) as fit:
        model = netcli.train(spec, training)
    predictions, truth = netcli.predict(model, test, interval=LEVEL), pd.read_csv(test)["target"]
    (out_of_fold, actual, *_, gain), prediction = fit.call_args.args, predictions["prediction"]
    errors = np.sort(np.abs(actual - out_of_fold)[:, 0])
    half = errors[math.ceil((len(errors) + 1) * LEVEL) - 1] * (1 - gain[0]) ** 0.5
    minimum = model.heads[0].decoder.minimum
    fixed = (prediction - half).clip(minimum, np.inf), prediction + half
    figures = [np.sqrt(np.mean((prediction - truth) ** 2))]
    for lower, upper in ((predictions["lower"], predictions["upper"]), fixed):
        figures += [np.mean((lower <= truth) & (truth <= upper)), np.mean(upper - lower)]
    return figures


def rows_of(suite, names):
    shares = []
    for name in names:
        cells = pd.read_csv(suite / f"{name}.csv.gz", **AS_TEXT)
        with tempfile.TemporaryDirectory() as folder, listening(lambda _: None):
            rmse, covered, width, fixed_covered, fixed_width = measure(cells, Path(folder))
        shares.append([covered, fixed_covered, width / fixed_width])
        yield [name, f"{rmse:.5g}", *(f"{share:.1%}" for share in shares[-1])]
    yield ["Mean", "", *(f"{share:.1%}" for share in np.mean(shares, axis=0))]


def main():
    suite = Path(os.environ["NETCLI_DATA"]) / "suite"
    names = sys.argv[1:] or pd.read_csv(suite / "index.csv").query("task == 'regression'")["name"]
    headings = ["Table", "RMSE", "Covered", "Covered by a fixed width", "Width, of the fixed one"]
    print_table(headings, rows_of(suite, names))


if __name__ == "__main__":
    main()
