"""Weighted sums of ramps, by looking up the one ramp that each number lies on.

Ramp k of a feature rises from 0 at edges[k] to 1 at edges[k + 1], and is 0 if the two are equal.
So the sum is that of the weights before a number's bin, plus a fraction of that bin's weight.
"""

import math
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array

# A search compares a number with this many edges at once: their answers fill one 64-bit word.
_BRANCHES = 8
_FEW_NUMBERS = 64  # Comparing so few with every edge takes less time than the search's calls.


class Located(NamedTuple):
    """Where numbers lie. Each broadcasts to [..., features, sums, rows]."""

    positions: Array  # Of their bins' weights, flattened.
    fractions: Array
    slopes: Array  # Of their ramps.


class Ramps:
    """For rising `edges` of [..., features, bins + 1], with so many weighted `sums` a feature."""

    def __init__(self, edges: Array, sums: int) -> None:
        *features, bins = edges[..., 1:].shape
        self._shape = (*features, sums, bins)  # That of the weights.
        if edges.ndim > 2 and (edges == edges[0]).all():
            edges = edges[:1]  # One search then serves all members.
        widths = np.diff(edges)
        self._rises = (widths[..., None, :] > 0).repeat(sums, -2).astype(edges.dtype)
        self._before = np.triu(np.ones((bins, bins), edges.dtype), 1)
        slopes = np.divide(1, widths, np.zeros_like(widths), where=widths > 0)
        # The bins are the leaves of a full tree for each feature. No number is at or past NaN.
        depth = max(math.ceil((bins - 1).bit_length() / math.log2(_BRANCHES)), 1)
        padding = [(0, 0)] * (edges.ndim - 1) + [(0, _BRANCHES**depth - bins)]
        self._lows = np.pad(edges[..., :-1], padding, constant_values=np.nan)
        self._slopes = np.pad(slopes, padding)
        self._levels = [
            self._lows[..., :: _BRANCHES**below].reshape(-1, _BRANCHES).copy()
            for below in reversed(range(depth))
        ]
        for level in self._levels:
            level[:, 0] = np.nan  # So that the edges passed count the branches before its own.
        self._roots = np.arange(len(self._levels[0])).reshape(*edges.shape[:-1], 1, 1)
        starts = np.arange(0, math.prod(self._shape), bins).reshape(*features, sums, 1)
        self._first_leaves = self._roots * _BRANCHES**depth
        self._leaf_to_weight = starts - self._first_leaves

    def locate(self, numbers: Array) -> Located:
        """`numbers` is [..., features, 1, rows]."""
        leaves = self._leaves(numbers)
        slopes = self._slopes.take(leaves, mode="clip")
        fractions = (numbers - self._lows.take(leaves, mode="clip")) * slopes
        return Located(leaves + self._leaf_to_weight, fractions.clip(0, 1, fractions), slopes)

    def _leaves(self, numbers: Array) -> Array:
        if numbers.size <= _FEW_NUMBERS:
            passed = self._lows[..., None, 1 : self._shape[-1], None] <= numbers[..., None, :]
            leaves: Array = self._first_leaves + np.add.reduce(passed, -2)
            return leaves
        # Repeated, since NumPy is slow to broadcast along a short axis.
        nodes = self._roots.repeat(numbers.shape[-1], -1)
        repeated = numbers[..., None].repeat(_BRANCHES, -1)
        for level in self._levels:
            passed = level.take(nodes, 0, mode="clip") <= repeated
            nodes = nodes * _BRANCHES + np.bitwise_count(passed.view(np.uint64))[..., 0]
        return nodes

    def table(self, weight: Array) -> Array:
        """For each bin's weight: the sum of those before it, and itself."""
        table, before = np.empty((2, *self._shape), weight.dtype), self._before
        own = np.multiply(weight, self._rises, table[1]).reshape(-1, len(before))
        own.dot(before, table[0].reshape(own.shape))  # NumPy's cumsum is slower.
        return table

    def weight_gradient(self, located: Located, gradient: Array) -> Array:
        """From that of the sums."""
        positions, before = located.positions.ravel(), self._before
        whole = np.zeros(math.prod(self._shape), gradient.dtype)
        np.add.at(whole, positions, gradient.ravel())
        total: Array = whole.reshape(-1, len(before)).dot(before.T).reshape(self._shape)
        np.add.at(total.ravel(), positions, (gradient * located.fractions).ravel())
        total *= self._rises
        return total


def ramp_sums(table: Array, located: Located) -> Array:
    """[..., features, sums, rows]."""
    sums: Array = table[1].take(located.positions, mode="clip")
    sums *= located.fractions
    sums += table[0].take(located.positions, mode="clip")
    return sums


def ramp_slopes(table: Array, located: Located) -> Array:
    """The derivatives of `ramp_sums` by the numbers."""
    is_rising = (located.fractions > 0) & (located.fractions < 1)
    slopes: Array = table[1].take(located.positions) * (located.slopes * is_rising)
    return slopes
