"""Forecasts from files as people have them, against the same data prepared by hand with pandas.

    NETCLI_DATA=FOLDER python -m benchmarks.series_files [files] [log]

`files` holds back each file's last horizon, and runs `new`, `train` and `run` on both forms. It
takes about a minute. `log` measures the three commands on unsorted logs of one and of ten million
rows with the same steps. It takes a few minutes, and 400 MB of disk.
"""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks.processes import NETCLI, megabytes, run, scratch_folder, seconds_and_bytes
from benchmarks.timing import print_table


def read(name):
    return pd.read_csv(Path(os.environ["NETCLI_DATA"], "series", f"{name}.csv.gz"))


def long(table, id, time, y):
    return pd.DataFrame({"id": table[id], "time": table[time], "y": table[y]})


# Each gives the file up to the origin, its flags, the whole prepared table, and the horizon.


def pizza():
    log = read("pizza-orders")
    days = pd.date_range(log["date"].min(), log["date"].max()).strftime("%F")
    sums = log.pivot_table("price", "date", "type", "sum").reindex(days).fillna(0)
    steps = sums.rename_axis("date").stack().rename("price").reset_index()
    flags = "--target price --time date --every day --aggregate sum --group type"
    return log[log["date"] < days[-14]], flags, long(steps, "type", "date", "price"), 14


def car_parts():
    table = read("car-parts")
    sold = table[(table["month"] < np.unique(table["month"])[-12]) & (table["units"] > 0)]
    table = table[table["item"].isin(sold["item"])]
    return (
        sold,
        "--target units --time month --group item",
        long(table, "item", "month", "units"),
        12,
    )


def hospital():
    wide = read("hospital-wide")
    return wide.iloc[:, :-12], "--wide", long(wide.melt("item"), "item", "variable", "value"), 12


def texas():
    table = read("texas-housing")
    months = table["year"].astype(str) + "-" + table["month"].astype(str).str.zfill(2)
    flags = "--target sales --time year --time month --group city"
    steps = long(table.assign(time=months), "city", "time", "sales")
    return table[months < np.unique(months)[-12]], flags, steps, 12


def three_commands(table, flags, horizon):
    """Give the forecasts, with the time as the prepared tables write it."""
    with scratch_folder():
        table.to_csv("data.csv", index=False)
        run(NETCLI, "new", "data.csv", *flags.split(), "--horizon", horizon, "-o", "net.yaml")
        run(NETCLI, "train", "net.yaml", "data.csv")
        found = pd.read_csv(io.StringIO(run(NETCLI, "run", "net.safetensors", "data.csv")))
    if "year" in found:
        found["month"] = found.pop("year").astype(str) + found["month"].map("-{:02}".format)
    return found.set_axis(["id", "time", "prediction"], axis=1).set_index(["id", "time"])[
        "prediction"
    ]


def compare(case):
    file, flags, steps, horizon = case()
    earlier = steps[steps["time"] < np.unique(steps["time"])[-horizon]]
    found = three_commands(file, flags, horizon)
    by_hand = three_commands(earlier, "--target y --time time --group id", horizon)
    truth = steps.set_index(["id", "time"])["y"].reindex(by_hand.index)
    errors = [f"{np.sqrt(np.square(each - truth).mean()):.4g}" for each in (found, by_hand)]
    totals = [f"{each.sum():,.0f}" for each in (found, by_hand, truth)]
    difference = f"{(found - by_hand).abs().mean() / by_hand.abs().mean():.2%}"
    return [case.__name__, found.index.equals(by_hand.index), difference, *errors, *totals]


def write_log(millions):
    """Write orders of 20 shops over two years, in no order."""
    random, schema = np.random.default_rng(0), None
    with Path("log.csv").open("wb") as file:
        for _ in range(millions):
            times = np.datetime64("2022-01-01", "s") + random.integers(730 * 86400, size=10**6)
            shops, cents = random.integers(20, size=10**6), random.integers(100, 5000, 10**6)
            table = pa.table({"time": times, "shop": shops, "price": cents / 100})
            csv.write_csv(table, file, csv.WriteOptions(include_header=schema is None))
            schema = table.schema


def measure_log(millions):
    flags = "--target price --time time --group shop --every day --aggregate sum --horizon 14"
    commands = f"new log.csv {flags} -o n.yaml", "train n.yaml log.csv", "run n.safetensors log.csv"
    with scratch_folder():
        write_log(millions)
        costs = [seconds_and_bytes(NETCLI, *command.split()) for command in commands]
    return [f"{millions * 10**6:,}", *(f"{s:.0f} s, {megabytes(size)}" for s, size in costs)]


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["files", "log"]
    if "files" in wanted:
        print_table(
            ["file", "same times", "difference", "RMSE", "by hand", "total", "by hand", "true"],
            map(compare, (pizza, car_parts, hospital, texas)),
        )
    if "log" in wanted:
        print_table(["rows", "new", "train", "run"], map(measure_log, (1, 10)))
