"""Piecewise-linear sums by lookup are compared with the dense encoding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from netcli.layers.numeric_embedding import PiecewiseLinear, interpolate


@pytest.mark.parametrize("rows", [20, 200])
@pytest.mark.parametrize("bins", [1, 2, 8, 9, 64, 65, 513])
def test_sums_and_gradients_on_between_and_past_repeated_edges(bins, rows):
    random = np.random.default_rng(bins)
    edges = np.sort(random.integers(bins + 2, size=(3, bins + 1))).astype(float)
    edges[0] = 1  # A constant column.
    numbers = random.integers(-4, 2 * bins + 8, size=(3, 1, rows)) / 2
    weight, gradient = random.normal(size=(3, 2, bins)), random.normal(size=(3, 2, rows))
    widths = np.diff(edges)[..., None]
    dense = ((numbers - edges[:, :-1, None]) / np.where(widths > 0, widths, np.inf)).clip(0, 1)
    piecewise = PiecewiseLinear(edges, 2)
    located = piecewise.locate(numbers)
    assert_allclose(interpolate(piecewise.table(weight), located), weight @ dense, atol=1e-9)
    assert_allclose(piecewise.weight_gradient(located, gradient), gradient @ dense.mT, atol=1e-9)
