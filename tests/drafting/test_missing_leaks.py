"""A column that is filled in for nearly only one target is pointed out, and stays an input."""

import numpy as np
import pytest

from tests.shell import write_table


@pytest.mark.parametrize(
    ("shares", "is_named"),
    [((0.01, 0.99), True), ((0, 0.6), True), ((0.3, 0.6), False), ((1, 0.85), False)],
)
def test_a_leak_by_missing_values_may_have_exceptions(cli, shares, is_named):
    random = np.random.default_rng(0)
    died = (random.random(1000) < 0.35).astype(int)
    is_given = random.random(1000) < np.take(shares, died)
    cause = np.where(is_given, random.choice(["heart", "lung"], 1000), "")
    write_table("x.csv", age=random.normal(size=1000), cause=cause, died=died)
    notices = cli("new x.csv --target died").stderr
    assert ('"cause" may be a leak' in notices) == is_named
    assert "left out" not in notices
