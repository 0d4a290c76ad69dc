import json
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from tests.report.reading import Page, text
from tests.shell import write, write_table

pytestmark = pytest.mark.filterwarnings("error")
PENGUINS = "train specs/penguins.yaml sample_data/penguins.csv --epochs 5 --report report.html"


def evaluate(cli, spec, x, y):
    np.save("x.npy", x)
    np.save("y.npy", y)
    cli(f"eval {write('net.yaml', spec)} x.npy y.npy --report report.html")
    return Page()


@pytest.mark.reference
def test_a_training_run_and_then_eval(cli):
    cli(PENGUINS)
    page, record = Page(), cli.json("info penguins.safetensors --json")["training"]
    net, usual = (f"{record[key]['accuracy']:.2%}" for key in ("scores", "baseline"))
    score, margin, linear, baseline = page.scores["accuracy"]
    assert float(margin.strip("± %")) == pytest.approx(100 * record["margins"]["accuracy"], 0.05)
    assert linear == f"linear model: {record['linear_baseline']['accuracy']:.2%}"
    assert [score, baseline] == [net, f"majority class: {usual}"]
    assert f"{record['validation_rows']} validation rows" in page.header
    assert {"training", "validation", "best"} <= set(text(page.plot("Learning curves")).split())
    assert page.rows("The net")[1:4] == [
        ["island", "class encoder", "[3]", ""],
        ["", "joined", "[7]", ""],
        ["hidden", "linear", "[32]", "256"],
    ]

    scores = cli.json("eval penguins.safetensors sample_data/penguins.csv --json --report e.html")
    page = Page("e.html")
    assert "344 rows of penguins.csv." in page.header
    score, margin, *others = page.scores["accuracy"]
    assert score == f"{scores['accuracy']:.2%}"
    assert float(margin.strip("± %")) == pytest.approx(100 * scores["margins"]["accuracy"], 0.05)
    assert others == [f"validation: {net}", f"majority class: {scores['baseline']['accuracy']:.2%}"]
    assert "training data had all of these rows" in page.text("Verdict")
    labelled = zip(scores["classes"], scores["confusion_matrix"], strict=True)
    assert page.rows("Confusion matrix") == [[name, *map(str, row)] for name, row in labelled]


def test_the_bytes_repeat_whatever_matplotlibs_settings(cli):
    cli(PENGUINS)
    first = Path("report.html").read_bytes()
    with matplotlib.rc_context({"lines.linewidth": 9, "text.usetex": True}):
        settings = matplotlib.rcParams.copy()
        cli(PENGUINS)
        assert dict.items(matplotlib.rcParams) == dict.items(settings)
    assert Path("report.html").read_bytes() == first


def test_importing_needs_matplotlib_but_not_pyplot():
    check = "print('matplotlib' in sys.modules, 'matplotlib.pyplot' in sys.modules)"
    command = [sys.executable, "-c", f"import sys, netcli.report; {check}"]
    assert subprocess.check_output(command, text=True).split() == ["True", "False"]


def test_users_text_stays_text_and_nothing_is_fetched(cli):
    odd = [
        '"><script>alert(1)</script>',
        r"$\frac{$",
        "_under",
        "企鹅🐧",
        "x" * 200,
        "a\x1b\u202eb",
    ]
    shown = [*odd[:-1], r"a\x1b\u202eb"]
    columns = {name: np.arange(12) % (at + 2) for at, name in enumerate(odd)}
    write_table("data.csv", **columns, **{"</title><b>": odd * 2})
    layers = [{"type": "linear", "name": "<img src=x>"}, "softmax"]
    write("net.yaml", {"layers": layers, "output": {"target": "</title><b>"}})
    cli("train net.yaml data.csv --epochs 2 --validation 0 --report report.html")
    page = Page()
    assert set(page.importance) == {row[0] for row in page.rows("Confusion matrix")} == set(shown)
    assert page.rows("The net")[1][0] == "<img src=x>"
    assert "Predicting </title><b>" in page.header
    assert "12 training rows" in page.header
    assert not {"script", "b", "link", "a"} & {each.tag for each in page.root.iter()}
    assert all(each.get("src").startswith("data:image/") for each in page.root.iter("img"))
    assert "url(" not in text(page.root.find(".//style"))


def test_calibration_of_a_binary_net_with_no_history(cli):
    # It gives 0.25 where 1 in 4 come true, and 0.95 where 3 in 4 do: (0 + 20) / 2 points off.
    given, output = np.repeat([0.25, 0.95], 4), {"decoder": {"type": "class", "labels": [0, 1]}}
    spec = {"input": {"shape": [1]}, "layers": ["sigmoid"], "output": output}
    page = evaluate(cli, spec, np.log(given / (1 - given))[:, None], [1, 0, 0, 0, 1, 1, 1, 0])
    assert "The probability of 1 is off by 10.0 points" in page.text("Calibration")
    assert page.rows("Confusion matrix") == [["0", "3", "1"], ["1", "1", "3"]]
    assert "Learning curves" not in page.titles


@pytest.mark.parametrize(
    ("count", "title"), [(77, "Confusion matrix"), (2000, "Most frequent errors")]
)
def test_many_labels(cli, count, title):
    predicted, actual = np.array([[5, 5, 5, 9, 70, 71], [60, 60, 60, 61, 70, 71]])
    table = {"type": "embedding", "weight": (9 * np.eye(72, count)).tolist()}
    np.save("table.npy", table["weight"])
    spec = {"input": {"shape": []}, "layers": [table | {"weight": "table.npy"}, "softmax"]}
    page = evaluate(cli, spec, predicted, actual)
    assert page.rows(title) == [["60", "5", "3"], ["61", "9", "1"]]
    assert "Misclassified: 4 of 6." in page.text(title)
    assert [row[0] for row in page.rows("Scores by class")[:4]] == ["60", "61", "70", "71"]
    assert (page.card(title).find("img") is not None) == (count == 77)


def test_multi_label(cli):
    write_table("data.csv", a=[9, 9, -9, -9], b=[9, 9, 9, -9], p=[1, 1, 0, 0], q=[1, 0, 0, 0])
    write("net.yaml", {"input": {"shape": 2}, "layers": ["sigmoid"]})
    cli("eval net.yaml data.csv --target p --target q --report report.html")
    assert Page().rows("Scores by class") == [
        ["p", "100.0%", "100.0%", "100.0%", "2"],
        ["q", "33.3%", "100.0%", "50.0%", "1"],
    ]
    assert "off by 25.0 points" in Page().text("Calibration")


def test_several_targets_in_their_own_units_one_of_them_constant(cli):
    x = np.linspace(0, 1, 60)
    write_table("data.csv", x=x, large=5000 + 1000 * x, constant=[7] * 60)
    write("net.yaml", {"layers": ["linear"], "output": {"target": ["large", "constant"]}})
    cli("train net.yaml data.csv --epochs 3 --report report.html")
    page = Page()
    assert [row[0] for row in page.rows("Scores by target")] == ["large", "constant"]
    assert page.titles.count("Predicted against actual") == page.titles.count("Calibration") == 2
    words = text(page.plot("Predicted against actual")).split()
    ticks = [float(word) for word in words if word.isdecimal()]
    assert 4000 <= min(ticks) < max(ticks) <= 7000


def test_one_row(cli):
    spec = {"layers": [{"type": "linear", "weight": [[1, 1]], "bias": False}]}
    page = evaluate(cli, spec, [[1.0, 2.0]], [3.5])
    assert page.scores["RMSE"] == ["0.5", "constant mean: 0"]
    assert "takes two rows or more" in page.text("Feature importance")


def test_sequences_of_answers(cli):
    rows = [np.random.default_rng(row).random((row % 5, 1)).tolist() for row in range(1, 60)]
    write("data.jsonl", "".join(json.dumps({"x": row, "y": row}) + "\n" for row in rows if row))
    write("net.yaml", {"input": {"shape": ["varying", 1], "columns": "x"}, "layers": ["relu"]})
    cli("eval net.yaml data.jsonl --target y --report report.html")
    assert Page().importance == pytest.approx({"x": 2 / 12}, rel=0.2)  # Twice the variance.
    assert Page().rows("The net")[0][2] == "[varying, 1]"


def test_a_reconstruction_is_of_the_input_before_it_was_shuffled(cli):
    write_table("data.csv", a=[0, 4], b=[1, 1])
    write("net.yaml", {"input": {"shape": 2}, "layers": ["relu"], "output": {"reconstruct": True}})
    cli("eval net.yaml data.csv --report report.html")
    assert Page().importance == {"a": 4**2 / 2, "b": 0}
    assert "Reconstructing the input" in Page().header
