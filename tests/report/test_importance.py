import numpy as np
import pytest

from netcli.training import importance
from tests.report.reading import Page
from tests.shell import write, write_table

ROWS = 200


def sum_of(cli, weights, rows):
    """The report of a net that computes its target exactly, from columns of variance 1."""
    x = np.random.default_rng(0).standard_normal((rows, len(weights)))
    np.save("x.npy", x)
    np.save("y.npy", x @ weights)
    write("net.yaml", {"layers": [{"type": "linear", "weight": [list(weights)], "bias": False}]})
    cli("eval net.yaml x.npy y.npy --report report.html")
    return Page()


def test_the_rise_is_what_theory_gives(cli):
    # Shuffling x in w x adds w² E[(x - x')²] = 2 w² to the mean squared error.
    found = sum_of(cli, [1.0, 0.0, 3.0], 6000).importance
    assert list(found) == ["column 3", "column 1", "column 2"]
    assert found == pytest.approx({"column 3": 18, "column 1": 2, "column 2": 0}, rel=0.06)


def test_a_column_moves_in_every_input_that_reads_it(cli):
    x, z = np.random.default_rng(0).standard_normal((2, 3000))
    write_table("data.csv", x=x, z=z, y=2 * x + z)
    inputs = [{"columns": ["z", "x"]}, {"columns": "x"}]
    layers = [{"type": "linear", "weight": [[1, 1, 1]], "bias": False}]
    write("net.yaml", {"input": inputs, "layers": layers, "output": {"target": "y"}})
    cli("eval net.yaml data.csv --report report.html")
    assert len(Page().rows("Feature importance")) == 2
    assert Page().importance == pytest.approx({"x": 8, "z": 2}, rel=0.1)


def test_one_pixel_in_784_is_found(cli):
    page = sum_of(cli, np.eye(784)[300].tolist(), 30)
    assert [name for name, rise in page.importance.items() if rise] == ["column 301"]
    assert "Of 784 columns, the 20 that matter most." in page.text("Feature importance")


def test_past_the_budget_neighbours_move_together_on_fewer_rows(cli, monkeypatch):
    monkeypatch.setattr(importance, "_BUDGET", 1e6)
    page = sum_of(cli, np.eye(80)[33].tolist(), 500)
    assert [name for name, rise in page.importance.items() if rise] == ["column 31 … column 40"]
    assert "1 shuffle of 27 rows. To save time" in page.text("Feature importance")


@pytest.mark.parametrize(
    ("encoder", "values", "layers"),
    [
        ("class", ["red", "green", "blue"], []),
        ("class", ["red", "green", "blue"], [{"type": "embedding", "size": 4}]),
        ({"type": "number", "missing": "flag"}, ["", "0", "0"], []),  # Only the flag tells.
        ("date", ["2024-01-01", "2024-05-15", "2024-09-28"], []),
    ],
)
def test_a_columns_values_move_together(cli, encoder, values, layers):
    before, telling, after = np.random.default_rng(0).choice(values, (3, ROWS))
    write_table("data.csv", before=before, telling=telling, after=after, y=telling == values[0])
    input = {"columns": ["before", "telling", "after"], "encoder": encoder, "layers": layers}
    write("net.yaml", {"input": input, "layers": [2, "softmax"], "output": {"target": "y"}})
    cli("train net.yaml data.csv --epochs 20 --learning-rate 0.2 --report report.html")
    found = Page().importance
    assert found.pop("telling") > 1
    assert found == pytest.approx({"before": 0, "after": 0}, abs=0.03)


def test_a_text_moves_whole_and_each_member_meets_only_its_own_fold(cli):
    random = np.random.default_rng(0)
    y, noise = random.choice(["good", "bad"], ROWS), random.standard_normal(ROWS)
    words = [f"{'so ' * (row % 4)}{label}" for row, label in enumerate(y)]
    write_table("data.csv", noise=noise, words=words, y=y)
    embedding = [{"type": "embedding", "size": 4}, "mean"]
    inputs = [{"columns": "noise"}, {"columns": "words", "encoder": "tokens", "layers": embedding}]
    write("net.yaml", {"input": inputs, "layers": [2, "softmax"], "ensemble": 3})
    options = "--target y --epochs 8 --learning-rate 0.05 --report report.html"
    cli(f"train net.yaml data.csv {options}")
    page, record = Page(), cli.json("info net.safetensors --json")["training"]
    assert page.importance["words"] > 1
    assert page.importance["noise"] == pytest.approx(0, abs=0.02)
    assert f"rises from {record['scores']['loss']:.3g} " in page.text("Feature importance")
    assert "200 out-of-fold rows" in page.header
    best = {member["best_epoch"] for member in record["members"]}
    epochs = f"epochs {min(best)} to {max(best)}" if len(best) > 1 else f"epoch {min(best)}"
    assert f"8 epochs (best {epochs})" in page.text("Learning curves")
