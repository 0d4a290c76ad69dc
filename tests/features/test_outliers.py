"""A mistyped number does little harm, while true peaks and heavy tails are left whole."""

import re
from pathlib import Path

import numpy as np
import pytest

import netcli
from netcli.errors import NetcliError
from netcli.features.outliers import Fences
from netcli.features.statistics import RowSample, Statistics, quantiles
from netcli.notices import listening
from tests.shell import FEW_MEMBERS, write, write_table

PLAIN = "input: {encoder: number}\nlayers: [16, relu, linear]\noutput: {target: y}\n"


def with_policy(policy):
    codec = f"{{type: number, outliers: {policy}}}"
    return PLAIN.replace("number", codec).replace("target: y", f"target: y, decoder: {codec}")


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    a, b = random.normal(50, 10, rows), random.normal(size=rows)
    return {"a": a, "b": b, "y": 2 * a + 5 * b + random.normal(size=rows)}


def flagged(values, rows=None):
    sample = RowSample(rows or len(values))
    sample.add(values)
    found = np.zeros(values.shape, bool)
    for row, column, *_ in Fences(sample).beyond(values):
        found[row, column] = True
    return found


def fresh_r2(cli):
    write_table("fresh.csv", **table(500, seed=1))
    return cli.json("eval net.safetensors fresh.csv --json")["r2"]


@pytest.mark.parametrize("column", ["a", "y"])
@pytest.mark.parametrize(
    ("rows", "wild", "policy"),
    [(80, [3], "auto"), (600, [599], "auto"), (600, [3, 100, 599], "drop")],
)
def test_wild_cells_are_named_and_harm_nothing(cli, column, rows, wild, policy):
    columns = table(rows)
    columns[column][wild] *= 10_000
    write_table("data.csv", **columns)
    write(
        "net.yaml", with_policy(policy) + "training: {split: last, epochs: 100}"
    )  # The last is held out.
    result = cli("train net.yaml data.csv")
    notices = result.stderr
    assert f"They leave out {len(wild)} outlier" in result.stdout
    for row in wild:
        assert f'data.csv:{row + 2}: column "{column}" holds' in notices
    assert fresh_r2(cli) > 0.97
    assert cli.json("info net.safetensors --json")["training"]["scores"]["r2"] > 0.97
    notice = cli("run net.safetensors", input="a,b\n50,0\n5000,0\n").stderr
    assert "far outside the training range, at standard input:3" in notice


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
    assert 1 < statistics.robust_std[0] < 1.5
    assert statistics.robust_std[1] == pytest.approx(values[:, 1].std())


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


ROWS = np.arange(400)


def left_out(columns, encoders=None):
    """The rows that training sets aside, by its notices and by its count of rows."""
    encoders = dict.fromkeys(columns.keys() - {"y"}, "number") | (encoders or {})
    inputs = [{"columns": name, "encoder": encoders[name]} for name in sorted(encoders)]
    spec = {"input": inputs, "layers": ["linear"], "output": {"target": "y"}}
    with listening((notices := []).append):
        model = netcli.train(spec, columns, epochs=1)
    rows = [int(row) - 1 for row in re.findall(r"row (\d+): .* left out", "\n".join(notices))]
    assert model.training["rows"] == len(columns["y"]) - len(rows)
    return rows


def changed(**cells):
    columns = table(len(ROWS))
    for name, values in cells.items():
        columns[name][list(values)] = list(values.values())
    return columns


@pytest.mark.parametrize("peaks", [[3e5], [3e5, 2e5], [2e4, 3e5, 9e6], [-3e5, -2e5], [3e5] * 5])
def test_peaks_that_another_column_explains_are_data(peaks):
    columns, is_peak = changed(y=dict(enumerate(peaks))), len(peaks) > ROWS
    assert not left_out(columns | {"flag": is_peak * 1})
    cause = np.where(is_peak, "fire", np.resize(["theft", "water"], len(ROWS)))
    assert not left_out(columns | {"cause": cause}, {"cause": "class"})
    assert not left_out(columns | {"a": np.where(is_peak, columns["y"] / 2, columns["a"])})


def test_peaks_on_one_date_of_the_year_are_data():
    days = np.datetime64("2021-01-01") + ROWS
    assert not left_out(changed(y={9: 3e5, 374: 2e5}) | {"day": days}, {"day": "date"})


def test_three_peaks_that_agree_are_data_and_a_typo_beyond_them_is_not():
    peaks = {5: 3e4, 50: 2e4, 300: 4e4}
    assert not left_out(changed(y=peaks))
    assert left_out(changed(y=peaks | {7: 5e8})) == [7]


@pytest.mark.parametrize(("peak", "rows"), [(6e4, [7]), (2e5, [])])
def test_true_peaks_vouch_for_a_code_only_within_their_range(peak, rows):
    columns = changed(y={0: 4e4, 1: 5e4, 2: peak, 7: 99999})
    assert left_out(columns) == left_out(columns | {"fire": (ROWS < 3) * 1}) == rows


@pytest.mark.parametrize(("policy", "fate"), [("auto", "kept"), ("drop", "left out")])
def test_an_unexplained_peak_among_explained_ones_is_named(cli, policy, fate):
    write_table("data.csv", **changed(y={0: 4e4, 1: 5e4, 2: 6e4, 7: 45e3}), fire=(ROWS < 3) * 1)
    write("net.yaml", with_policy(policy))
    notices = cli("train net.yaml data.csv --epochs 1").stderr
    assert re.findall(r"data.csv:(\d+): .* is (kept|left out)", notices) == [("9", fate)]


def test_a_single_row_with_two_extreme_cells_is_kept_and_named(cli):
    write_table("data.csv", **changed(a={5: 5e6}, y={5: 2e5})), write("net.yaml", PLAIN)
    assert re.search("data.csv:7: .* is kept", cli("train net.yaml data.csv --epochs 1").stderr)


def test_a_common_flag_or_a_rare_label_among_many_explains_nothing():
    columns = changed(y={0: 3e5}) | {"promo": (ROWS % 50 == 0) * 1, "town": ROWS.clip(max=30)}
    assert left_out(columns, {"town": "class"}) == [0]


def test_typos_in_different_columns_and_codes_are_set_aside():
    assert left_out(changed(a={3: 5e5}, y={8: 7e5, 9: -7e5})) == [3, 8, 9]
    codes = dict.fromkeys(range(8), -9999)
    assert left_out(changed(y=codes)) == left_out(changed(a=codes, y=codes)) == list(codes)


@pytest.mark.parametrize("second", [2e5, 8e7])
def test_two_unexplained_extremes_stop_training(second):
    with pytest.raises(NetcliError, match=r"row 4: .* at data: row 9.*outliers: keep.*: drop"):
        left_out(changed(y={3: 1e5, 8: second}))


@pytest.mark.reference
@pytest.mark.parametrize("cause", ["fire", "a"])
def test_true_peaks_are_predicted_at_their_size_and_count_in_the_scores(cause):
    columns = changed(y={5: 28e3, 50: 25e3, 300: 31e3})
    is_peak = columns["y"] > 1000
    columns[cause] = is_peak * 1 if cause == "fire" else columns["a"] * np.where(is_peak, 100, 1)
    model = netcli.train(netcli.draft(columns, target="y").replace(ensemble=5), columns)
    predictions = netcli.predict(model, columns)["prediction"]
    assert model.training["scores"]["rows"] == len(ROWS)
    assert predictions[[5, 50, 300]] == pytest.approx([28e3, 25e3, 31e3], rel=0.15)
    assert predictions.sum() == pytest.approx(columns["y"].sum(), rel=0.05)


def test_a_validation_file_keeps_a_peak_like_those_of_training(cli):
    write_table("data.csv", **changed(y={5: 3e4, 50: 2e4, 300: 4e4}))
    write_table("other.csv", **changed(y={7: 3e4})), write("net.yaml", PLAIN)
    cli("train net.yaml data.csv --validation other.csv --epochs 1")
    assert cli.json("info net.safetensors --json")["training"]["validation_rows"] == len(ROWS)
