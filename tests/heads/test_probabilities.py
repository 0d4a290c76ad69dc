"""Calibration, thresholds, and the verdict on labels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn import metrics

import netcli
from netcli.evaluation.baselines import MajorityClass
from netcli.evaluation.calibration import (
    TemperatureScaling,
    clip_threshold,
    f1_threshold,
    fit_scaling,
)
from netcli.evaluation.metrics import ClassScorer
from netcli.evaluation.postprocessing import LabelledBatch
from tests.export.running import exported
from tests.report.reading import Page
from tests.shell import write
from tests.training import runs

UNCHANGED = TemperatureScaling(1, [0, 0], 1e-12)
NO_BETTER = "no better than the baseline"


def events(name, rows, *, seed=0, offset=-4.0, strength=1.5, labels=("no", "yes")):
    """Write a table whose second label has a known chance, and give each row's."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 3)).round(3), columns=list("abc"))
    chances = expit(offset + strength * (table.a - 0.5 * table.b)).to_numpy()
    table["y"] = np.array(labels)[(random.random(rows) < chances).astype(int)]
    table.to_csv(name, index=False)
    return chances


def spec(name="net.yaml", ending="softmax", members=1, training=(), **decoder):
    net = {
        "input": {"columns": list("abc"), "encoder": "number"},
        "layers": ["linear", ending],
        "output": {"target": "y", "decoder": {"type": "class", **decoder}},
        "training": {"epochs": 8, "batch_size": 128, "learning_rate": 0.05, **dict(training)},
        "ensemble": members,
    }
    return write(name, net)


def chances_of(model, data="data.csv", label="yes"):
    return netcli.predict(model, data)["probabilities"][label]


def outcomes(logits, distorted, random, weights=None):
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    weights = np.ones(len(truth)) if weights is None else weights
    return LabelledBatch([softmax(distorted, axis=1).astype(np.float32)], truth, weights)


def test_a_known_distortion_is_undone():
    random = np.random.default_rng(0)
    logits = 1.5 * random.normal(size=(20_000, 3))
    rows = outcomes(logits, 2 * (logits + np.array([1, 0, -0.5])), random)
    calibration = fit_scaling(TemperatureScaling(1, [0, 0, 0], 1e-12), [rows])
    assert calibration.scale == pytest.approx(0.5, abs=0.02)
    assert_allclose(calibration.probabilities(rows.members), softmax(logits, axis=1), atol=0.02)


def test_few_rows_do_little_harm_to_right_probabilities():
    random, rises = np.random.default_rng(0), []
    fresh = softmax(random.normal(size=(2000, 2)), axis=1)
    for _ in range(40):
        logits = random.normal(size=(10, 2))
        given = fit_scaling(UNCHANGED, [outcomes(logits, logits, random)]).probabilities([fresh])
        rises.append((fresh * np.log(fresh / given)).sum(axis=1).mean())
    assert np.mean(rises) < 0.03  # Without the prior, some of these have no bound.


def test_rows_count_by_their_weights_in_any_unit():
    random = np.random.default_rng(0)
    logits = random.normal(size=(5000, 2))
    rows = outcomes(logits, logits, random)
    weights = np.where(rows.truth == 1, 3.0, 1.0)
    small, large = (
        fit_scaling(UNCHANGED, [rows._replace(weights=weights * u)]) for u in (1e-6, 1e6)
    )
    assert np.diff(small.bias) == pytest.approx(np.log(3), abs=0.1)
    assert_allclose(small.bias, large.bias, atol=1e-6)


def test_an_average_is_sharpened_only_where_labels_follow_from_the_inputs():
    random = np.random.default_rng(0)
    logits = random.normal(size=(2000, 2))
    noisy, sure = (
        fit_scaling(UNCHANGED, [outcomes(k * logits, k * logits, random)]) for k in (0.3, 30)
    )
    assert noisy.sharpening < 0.01
    assert sure.sharpening > 0.4
    members = [np.array([[1 - p, p]]) for p in (0.999, 0.999, 0.999, 0.2)]
    geometric = expit(np.mean([np.log(each[0, 1] / each[0, 0]) for each in members]))
    blend = TemperatureScaling(1, [0, 0], 0, 0.5).probabilities(members)
    assert blend[0, 1] == pytest.approx((0.79925 + geometric) / 2)


@pytest.mark.parametrize("rare", [0, 1])
def test_the_f1_threshold_is_near_the_best_for_the_rare_label(rare):
    random = np.random.default_rng(0)
    logits = np.zeros((20_000, 2))
    logits[:, rare] = random.normal(-5, 2, len(logits))
    rows = outcomes(logits, logits, random)
    level, _ = f1_threshold(UNCHANGED, [rows], is_calibrated=True)
    answers = (rows.members[0][:, 1] >= level).astype(int)
    precision, recall, _ = metrics.precision_recall_curve(rows.truth == rare, logits[:, rare])
    best = (2 * precision * recall / (precision + recall + 1e-12)).max()
    assert metrics.f1_score(rows.truth, answers, pos_label=rare) > 0.97 * best


def test_noise_does_not_flag_every_row():
    random = np.random.default_rng(0)
    logits = np.tile([0.0, -3.0], (4000, 1))
    rows = outcomes(logits, logits + random.normal(0, 0.01, logits.shape), random)
    assert 0 < f1_threshold(UNCHANGED, [rows], is_calibrated=True)[1] <= 0.25


def test_a_threshold_that_an_average_never_reaches_is_moved():
    chances = np.linspace(0, 0.1, 1001)
    assert clip_threshold(0.5, 0.02, chances) == pytest.approx(0.099)
    assert clip_threshold(0.09, 0.02, chances) == 0.09


@pytest.mark.parametrize("is_weighted", [False, True])
def test_average_precision_is_scikit_learns(is_weighted):
    random = np.random.default_rng(0)
    chances = random.random(300).round(1)  # With ties.
    truth = (random.random(300) < chances**3).astype(int)
    weights = random.integers(0, 4, 300) * (chances < 1) / 3 if is_weighted else None
    scorer = ClassScorer(["no", "yes"], 300)
    scorer.add(np.stack([1 - chances, chances], 1), truth, weights)
    expected = metrics.average_precision_score(truth, chances, sample_weight=weights)
    assert scorer.scores()["average_precision"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rows", "share", "ratio", "auc", "accuracy", "is_better"),
    [
        (20_000, 0.002, 0.88, 0.83, 0.99, True),
        (20_000, 0.002, 30, 0.83, 0.7, True),  # With class weights.
        (20_000, 0.002, 0.99, 0.61, 0.998, False),
        (500_000, 0.01, 0.98, 0.59, 0.99, True),
        (100, 0.5, 0.965, 0.62, 0.6, False),
        (4, 0.5, 0.01, 1, 1, True),
    ],
)
def test_the_verdict_goes_by_the_evidence(rows, share, ratio, auc, accuracy, is_better):
    usual = -share * np.log(share) - (1 - share) * np.log(1 - share)
    scores = {"rows": rows, "log_loss": ratio * usual, "auc": auc, "accuracy": accuracy}
    baseline = {"log_loss": usual, "auc": 0.5, "accuracy": 1 - share}
    assert MajorityClass(scores, baseline).is_beaten(baseline) == is_better


@pytest.mark.parametrize("validation", [0, 0.2])
@pytest.mark.parametrize(
    ("ending", "loss"), [("softmax", "cross_entropy"), ("sigmoid", "binary_cross_entropy")]
)
def test_class_weights_are_undone(cli, ending, loss, validation):
    expected = events("data.csv", 3000).sum()
    training = {"loss": {"type": loss, "class_weights": "balanced"}, "validation": validation}
    plain, calibrated = (
        netcli.train(spec(ending=ending, training=training, calibrate=choice), "data.csv")
        for choice in (False, True)
    )
    assert chances_of(plain).sum() > 3 * expected
    assert chances_of(calibrated).sum() == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("ending", ["softmax", "sigmoid"])
def test_every_way_out_gives_the_same_answers(cli, ending):
    events("data.csv", 1500, strength=3, offset=-6)
    net = spec(ending=ending, members=3, calibrate=True, threshold="f1")
    summary = cli(f"train {net} data.csv -o m.safetensors --report report.html").stdout
    threshold = cli.json("info m.safetensors --json")["calibration"]["threshold"]["level"]
    for text in (summary, cli("info m.safetensors").stdout, Page().text("Precision and recall")):
        assert f"threshold of {threshold:.4g}" in text
    positives = (pd.read_csv("data.csv").y == "yes").sum()
    assert f"and the observed {positives}." in Page().text("Calibration")
    assert "average precision" in summary
    assert "Probabilities are calibrated" in summary

    table, rows = pd.read_csv("data.csv"), pd.DataFrame(cli.rows("run m.safetensors data.csv"))
    chances = rows.p_yes.astype(float)
    assert ((rows.prediction == "yes") == (chances >= threshold)).all()
    assert ((rows.prediction == "yes") != (chances >= 0.5)).any()

    scores = cli.json("eval m.safetensors data.csv --json")
    assert scores["confusion_matrix"] == metrics.confusion_matrix(table.y, rows.prediction).tolist()
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(table.y, chances), rel=1e-4)

    top = pd.DataFrame(cli.rows("run m.safetensors data.csv --top 1"))
    assert (top.prediction == rows.prediction).all()
    assert ((top.top_1 == "yes") == (chances > 0.5)).all()
    cli("run m.safetensors data.csv -o out.npy")
    assert_allclose(np.load("out.npy")[:, -1], chances, rtol=1e-6)

    graph = exported("m.safetensors")
    found = graph(graph.feed(table))
    assert_allclose(found["probabilities"][:, 1], chances, rtol=1e-3, atol=1e-5)
    assert (found["prediction"] == rows.prediction).all()
    assert graph.outputs["prediction"]["threshold"] == threshold


def test_weights_bring_their_calibration_and_a_spec_may_change_its_use(cli):
    events("data.csv", 800)
    trained = netcli.train(
        spec(members=2, calibrate=True, threshold="f1"), "data.csv", output="m.safetensors"
    )

    def given(**decoder):
        return netcli.initialize(spec(members=2, **decoder), weights="m.safetensors")

    assert given().heads[0].threshold == trained.heads[0].threshold
    assert given(threshold=0.3).heads[0].threshold == 0.3
    assert (chances_of(given(threshold=0.3)) == chances_of(trained)).all()
    plain = netcli.train(spec(members=2), "data.csv")
    assert (chances_of(given(calibrate=False)) == chances_of(plain)).all()
    assert given(calibrate=False).heads[0].threshold is None

    again = netcli.train(trained, "data.csv", validation=0, epochs=1)
    assert again.heads[0].threshold is None
    assert again.heads[0].calibration["probabilities"]["scale"] == 1


def test_the_saved_epoch_is_the_one_that_is_calibrated(cli):
    events("data.csv", 200, offset=0)
    events("held.csv", 40, seed=1, offset=0)
    training = {"epochs": 30, "patience": 30, "learning_rate": 0.3, "schedule": "constant"}
    net = spec(training=training, calibrate=True)
    model = netcli.train(net, "data.csv", validation="held.csv", output="m.safetensors")
    plain = netcli.initialize(spec(calibrate=False), weights="m.safetensors")
    chances, truth = chances_of(plain, "held.csv"), pd.read_csv("held.csv").y == "yes"
    rows = LabelledBatch([np.stack([1 - chances, chances], 1)], truth.to_numpy(int), np.ones(40))
    bias = model.heads[0].calibration["probabilities"]["bias"]
    assert_allclose(bias, fit_scaling(UNCHANGED, [rows]).bias, atol=1e-4)


@pytest.mark.reference
def test_a_resumed_run_learns_the_same_calibration(cli):
    spec = yaml.safe_load(Path(runs.write_spec(12, 2, [8])).read_text("utf-8"))
    write("net.yaml", spec | {"output": {"decoder": {"type": "class", "calibrate": True}}})
    cli(["train", "net.yaml", *runs.DATA, "-o", "whole"])
    with runs.start() as process:
        assert runs.wait_for_checkpoint(process)
        runs.kill(process)
    assert "resuming from" in cli(["train", "net.yaml", *runs.DATA, "--resume"]).stderr
    assert netcli.load("whole").heads[0].calibration["probabilities"]["scale"] != 1
    assert Path("net.safetensors").read_bytes() == Path("whole").read_bytes()


def test_a_threshold_at_run_time_is_for_every_head_with_two_labels(cli):
    events("data.csv", 300, offset=-1)
    table = pd.read_csv("data.csv")
    table.assign(z=np.digitize(table.c, [-0.5, 0.5])).to_csv("data.csv", index=False)
    decoder = {"type": "class", "calibrate": True}
    heads = [{"target": t, "decoder": decoder, "layers": ["linear", "softmax"]} for t in "yz"]
    net = {"input": {"columns": list("abc")}, "layers": [4], "output": heads, "ensemble": 2}
    cli(f"train {write('net.yaml', net)} data.csv --epochs 20")
    usual, moved = (
        pd.DataFrame(cli.rows(f"run net.safetensors data.csv {flag}"))
        for flag in ("", "--threshold 0.2")
    )
    assert ((moved.prediction_y == "yes") == (moved.p_y_yes.astype(float) >= 0.2)).all()
    assert list(usual.columns[(usual != moved).any()]) == ["prediction_y"]
    answers = netcli.predict("net.safetensors", "data.csv", threshold=0.2)
    assert (answers["prediction"]["y"] == moved.prediction_y).all()
    graph = exported("net.safetensors")
    found = graph(graph.feed(table))["probabilities_z"]
    assert_allclose(found.T, list(answers["probabilities"]["z"].values()), atol=1e-5)

    assert "from 0 to 1" in cli.error("run net.safetensors data.csv --threshold nan")
    assert "--layer" in cli.error("run net.safetensors data.csv --threshold 0.2 --layer 0")
    cli("run net.safetensors data.csv --threshold 0.2 -o out.npy", status=2)


def test_a_threshold_needs_two_labels_a_row(cli, penguins):
    assert "two labels" in cli.error(f"run {penguins} sample_data/penguins.csv --threshold 0.2")
    write("data.csv", "a,b,c,y\n" + "1,2,3,p\n2,3,1,q\n3,1,2,r\n" * 2)
    assert "decides between two" in cli.error(f"train {spec(threshold=0.2)} data.csv")
    assert "one label a row" in cli.error(f"info {spec(calibrate=True, axis=-1)}")
    assert "threshold" in cli.error(f"info {spec(threshold=20)}")


@pytest.mark.parametrize(
    ("offset", "labels", "options"),
    [
        (0, ("no", "yes"), {}),
        (-4, ("9", "10"), {"threshold": "f1"}),
        (-4, ("ok", "fraud"), {"labels": ["ok", "fraud"], "threshold": "f1"}),
        (-4, ("1", "0"), {"labels": ["1", "0"], "threshold": "f1"}),
    ],
)
def test_drafts_calibrate_and_put_a_rare_label_second(cli, offset, labels, options):
    events("data.csv", 400, offset=offset, labels=labels)
    cli("new data.csv --target y -o net.yaml")
    draft = yaml.safe_load(Path("net.yaml").read_text("utf-8"))
    assert draft["output"]["decoder"] == {"type": "class", "calibrate": True} | options
    assert "loss" not in draft["training"]


@pytest.mark.parametrize("labels", [("ok", "fraud"), ("1", "0")])
def test_a_label_is_rare_by_its_weight(cli, labels):
    events("data.csv", 400, offset=-1, labels=labels)
    table = pd.read_csv("data.csv", dtype=str)
    table.assign(w=np.where(table.y == labels[0], 20, 1)).to_csv("data.csv", index=False)
    decoder = yaml.safe_load(cli("new data.csv --target y --row-weights w").stdout)["output"][
        "decoder"
    ]
    assert (decoder["labels"], decoder["threshold"]) == (list(labels), "f1")


@pytest.mark.reference
@pytest.mark.parametrize(
    ("labels", "class_weights"), [(("ok", "fraud"), None), (("no", "yes"), "balanced")]
)
def test_a_draft_counts_and_flags_a_label_of_one_row_in_500(cli, labels, class_weights):
    events("data.csv", 50_000, offset=-7.6, labels=labels)
    chances = events("fresh.csv", 100_000, seed=1, offset=-7.6, labels=labels)
    assert chances.mean() == pytest.approx(0.002, rel=0.05)
    cli("new data.csv --target y -o net.yaml")
    if class_weights:
        loss = f"training:\n  loss: {{type: cross_entropy, class_weights: {class_weights}}}"
        write("net.yaml", re.sub("(?m)^training:", loss, Path("net.yaml").read_text("utf-8")))
    assert NO_BETTER not in cli("train net.yaml data.csv").stdout
    answers = netcli.predict("net.safetensors", "fresh.csv")
    assert answers["probabilities"][labels[1]].sum() == pytest.approx(chances.sum(), rel=0.2)
    flagged = answers["prediction"] == labels[1]
    assert 20 < flagged.sum() < 2000
    assert chances[flagged].mean() > 10 * chances.mean()


@pytest.mark.reference
def test_drafts_for_noise_are_no_better_than_the_baseline(cli):
    areas, verdicts = [], []
    for seed in range(20):
        events("data.csv", 100, seed=seed, offset=0, strength=0)
        cli("new data.csv --target y -o net.yaml --force")
        verdicts.append(NO_BETTER in cli("train net.yaml data.csv --force").stdout)
        areas.append(netcli.load("net.safetensors").training["scores"]["auc"])
    assert 0.46 < np.mean(areas) < 0.54
    assert sum(verdicts) >= 18
