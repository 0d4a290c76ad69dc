"""Copies of a row change no choice of `new`, except for the counts that go by rows."""

import numpy as np
import pytest

from netcli.drafting.samples import rows_per_value
from tests.shell import write_table

ROWS = 200


def once(random):
    words = np.array([first + second for first in "bdklmnr" for second in ("ap", "og", "ut")])
    return {
        "id": np.arange(ROWS),
        "ticket": np.array([f"T-{number}" for number in random.permutation(ROWS)]),
        "x": random.normal(size=ROWS).round(4),
        "colour": random.choice(["red", "green"], ROWS),
        "note": np.array([" ".join(random.choice(words, 3)) for _ in range(ROWS)]),
        "y": random.permutation(ROWS),
    }


def copied(columns, copies, random):
    rows = random.permutation(np.arange(copies * ROWS) % ROWS)
    return {name: cells[rows] for name, cells in columns.items()}


@pytest.mark.parametrize("has_fresh_ids", [False, True])
@pytest.mark.parametrize("copies", [2, 5])
def test_the_draft_is_that_of_the_rows_once(new, random, copies, has_fresh_ids):
    columns = once(random)
    expected = new(write_table("once.csv", **columns), "--target", "y", epochs=0).spec
    columns = copied(columns, copies, random)
    if has_fresh_ids:
        columns["id"] = np.arange(copies * ROWS)
    draft = new(write_table("copies.csv", **columns), "--target", "y", epochs=0)
    for key in ("epochs", "patience"):
        assert draft.spec["training"].pop(key) == -(-expected["training"].pop(key) // copies)
        own, other = (spec["candidates"]["flexible"] for spec in (draft.spec, expected))
        assert own.pop(f"training.{key}") == -(-other.pop(f"training.{key}") // copies)
    for spec in (draft.spec, expected):  # It is scaled by the number of steps, which is rounded.
        del spec["candidates"]["flexible"]["training.optimizer.weight_decay"]
    assert draft.spec == expected
    assert "200 distinct rows" in draft.comments
    assert "leak" not in draft.notes


def test_a_lone_number_is_no_leak_or_label(new, random):
    columns = {"x": random.normal(size=ROWS), "y": random.normal(size=ROWS)}
    draft = new(write_table("data.csv", **copied(columns, 5, random)), "--target", "y", epochs=0)
    assert len(draft.inputs_with("x")) == 1
    assert "leak" not in draft.notes


def test_a_label_of_one_copied_row_is_not_stored(new, random):
    columns = once(random)
    columns["colour"][0] = "mauve"
    draft = new(write_table("data.csv", **copied(columns, 3, random)), "--target", "y", epochs=0)
    assert draft.inputs_with("colour")[0]["encoder"]["min_count"] == 4


@pytest.mark.parametrize("target", ["exact", "noisy", "rare"])
def test_categories_that_repeat_by_nature_are_no_copies(new, random, target):
    a, b, c = random.integers(4, size=(3, 1000))
    y = {
        "exact": a + b > c,
        "noisy": random.random(1000) < a / 4,
        "rare": random.random(1000) < 0.02,
    }
    columns = {"a": a, "b": b, "c": c} | ({} if target == "exact" else {"ab": a * b, "bc": b - c})
    draft = new(write_table("data.csv", **columns, y=y[target]), "--target", "y", epochs=0)
    assert "from 1,000 rows" in draft.comments


@pytest.mark.parametrize("copies", [1, 3, 20])
def test_copies_are_counted_from_a_sample(random, copies):
    sample = random.choice(600_000, 50_000, replace=False) // copies
    assert rows_per_value(len(set(sample)), 50_000, 600_000) == pytest.approx(copies, rel=0.05)
