"""A mistyped number does little harm, and a heavy tail is left whole."""

from pathlib import Path

import numpy as np
import pytest

from netcli.features.outliers import fences
from netcli.features.statistics import RowSample, Statistics, quantiles
from tests.shell import FEW_MEMBERS, write, write_table

PLAIN = "input: {encoder: number}\nlayers: [16, relu, linear]\noutput: {target: y}\n"


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    a, b = random.normal(50, 10, rows), random.normal(size=rows)
    return {"a": a, "b": b, "y": 2 * a + 5 * b + random.normal(size=rows)}


def flagged(values, rows=None):
    sample = RowSample(rows or len(values))
    sample.add(values)
    low, high = fences(sample)
    return (values < low) | (values > high)


def fresh_r2(cli):
    write_table("fresh.csv", **table(500, seed=1))
    return cli.json("eval net.safetensors fresh.csv --json")["r2"]


@pytest.mark.parametrize("column", ["a", "y"])
@pytest.mark.parametrize(("rows", "wild"), [(80, [3]), (600, [3, 100, 599])])
def test_wild_cells_are_named_and_harm_nothing(cli, column, rows, wild):
    columns = table(rows)
    columns[column][wild] *= 10_000
    write_table("data.csv", **columns)
    write("net.yaml", PLAIN + "training: {split: last, epochs: 100}")  # The last is held out.
    notices = cli("train net.yaml data.csv").stderr
    for row in wild:
        assert f'data.csv:{row + 2}: column "{column}" holds' in notices
    assert fresh_r2(cli) > 0.97
    assert cli.json("info net.safetensors --json")["training"]["scores"]["r2"] > 0.97
    assert "far outside" in cli("run net.safetensors", input="a,b\n5000,0\n").stderr


@pytest.mark.parametrize("column", ["a", "y"])
def test_a_wild_cell_does_not_change_the_draft(cli, column):
    columns = table(300)
    write_table("data.csv", **{name: values[1:] for name, values in columns.items()})
    cli("new data.csv --target y -o clean.yaml")
    columns[column][0] = 999999
    write_table("data.csv", **columns)
    cli("new data.csv --target y -o net.yaml")
    clean, wild = (Path(name).read_text().splitlines()[2:] for name in ("clean.yaml", "net.yaml"))
    assert wild == clean
    cli(f"train net.yaml data.csv --epochs 15 {FEW_MEMBERS}")
    assert fresh_r2(cli) > 0.97


def test_a_validation_file_is_checked_and_eval_scores_every_row(cli):
    columns = table(200, seed=2)
    columns["y"][7] = 999999
    write_table("other.csv", **columns), write_table("data.csv", **table(300))
    write("net.yaml", PLAIN)
    assert (
        "other.csv:9:" in cli("train net.yaml data.csv --validation other.csv --epochs 30").stderr
    )
    assert cli.json("info net.safetensors --json")["training"]["scores"]["r2"] > 0.97
    assert cli.json("eval net.safetensors other.csv --json")["rmse"] > 10_000
    assert "other.csv:9:" in cli("eval net.safetensors other.csv").stderr


def test_a_true_outlier_can_be_kept(cli):
    columns = table(100)
    columns["a"][0] = 999999
    write_table("data.csv", **columns)
    write("net.yaml", PLAIN.replace("number", "{type: number, outliers: keep}"))
    assert "data.csv:2" not in cli("train net.yaml data.csv --epochs 1").stderr
    assert cli.json("info net.safetensors --json")["training"]["rows"] == 100


def test_outliers_that_mark_a_class_are_kept(cli):
    is_rare = np.arange(200) < 4
    write_table("data.csv", a=table(200)["a"] * np.where(is_rare, 1000, 1), y=is_rare)
    write("net.yaml", PLAIN.replace("linear", "linear, softmax"))
    cli("train net.yaml data.csv --epochs 1")
    assert cli.json("info net.safetensors --json")["training"]["rows"] == 200


def test_heavy_tails_counts_and_rare_flags_have_few_outliers():
    random, shape = np.random.default_rng(0), (1000, 200)
    for values in (
        random.lognormal(0, 2, shape),
        random.pareto(1.5, shape),
        random.lognormal(7, 1.5, shape) * (random.random(shape) < 0.08),
        random.poisson(0.1, shape),
        random.random(shape) < 0.002,
    ):
        assert flagged(values.astype(float)).any(axis=0).mean() <= 0.02


def test_an_outlier_that_the_sample_misses_is_found():
    values = np.random.default_rng(0).normal(size=(20_000, 2))
    values[5, 0] = -1e300
    assert np.argwhere(flagged(values, rows=10**7)).tolist() == [[5, 0]]


def test_robust_scaling_outlasts_many_wild_cells_and_leaves_clean_columns_alone():
    values = np.random.default_rng(0).normal(size=(1000, 2))
    values[:20, 0] *= 10_000
    statistics = Statistics(1000)
    statistics.add(values)
    assert 1 < statistics.robust_spread[0] < 1.5
    assert statistics.robust_spread[1] == pytest.approx(values[:, 1].std())


def test_quantiles_are_numpys():
    values = np.random.default_rng(0).normal(size=(30, 5))
    values[values > 1] = np.nan
    for level in (0, 0.5, 0.97, 1):
        assert quantiles(values, level) == pytest.approx(np.nanquantile(values, level, axis=0))


def test_copies_of_a_mistyped_row_count_as_one(cli):
    x = np.random.default_rng(0).normal(size=150).round(4)
    y = 50 + 5 * x
    y[7] *= 10_000
    write_table("copies.csv", x=np.tile(x, 8), y=np.tile(y, 8))
    write("line.yaml", {"input": {"encoder": "number"}, "layers": ["linear"]})
    result = cli("train line.yaml copies.csv --target y --epochs 1")
    assert result.stderr.count("far from all its other values") == 8
