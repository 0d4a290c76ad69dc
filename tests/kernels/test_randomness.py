"""Dropout's masks."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from netcli.kernels.randomness import Randomness, StepKey


def mask(random, key, layer=0, count=500):
    random.start(key)
    return [random.mask(0.3, count) for _ in range(layer + 1)][-1]


def test_each_unit_is_dropped_at_the_rate_whatever_the_others_do():
    random, steps = Randomness(np.float32), range(2000)
    masks = np.array([mask(random, StepKey(step=step)) for step in steps])
    assert masks.mean() == pytest.approx(1, abs=0.01)
    assert np.abs((masks == 0).mean(axis=0) - 0.3).max() < 0.05
    others = [
        np.roll(masks, 1, axis=0),
        np.roll(masks, 1, axis=1),
        [mask(random, StepKey(step=step), 1) for step in steps],
        *([mask(random, StepKey(step=step, **{part: 1})) for step in steps] for part in ("seed", "member", "rank")),
    ]  # fmt: skip
    for other in others:
        assert abs(np.corrcoef(masks.ravel(), np.ravel(other))[0, 1]) < 0.02


def test_a_mask_does_not_depend_on_those_before_it():
    used = Randomness(np.float32)
    mask(used, StepKey(step=1), count=100_000)
    assert_array_equal(mask(used, StepKey(step=2)), mask(Randomness(np.float32), StepKey(step=2)))
