"""Learned functions of single numbers (after Gorishniy et al. 2022 and Holzmüller et al. 2024).

For the number x of one feature, output 0 is x itself, and the others are

    wave_weight @ cos(frequency * x + phase) + bin_weight @ ramps(x)

where ramp k rises from 0 at edges[k] to 1 at edges[k + 1], and is 0 if the two are equal.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from netcli.arrays import Array, Sizes
from netcli.kernels.context import NO_GRADIENT, Context
from netcli.layers.base import Tensor, Trainable
from netcli.layers.initializers import Normal, Uniform
from netcli.options import Natural, NonNegative, Positive, Schema, option
from netcli.shapes import Site

# An exported ramp is slope * x + offset. float32 cannot compute that for a bin that is any
# narrower than this, relative to its distance from 0.
_NARROWEST = 1e-3


class NumericEmbedding(Trainable, type="numeric_embedding"):
    """Turns each number into itself and some learned functions of it, made of cosines and of
    straight pieces, so that a net can find thresholds as trees do. [..., features] becomes
    [..., features, size].
    """

    allows_inplace = True
    supports_stacking = True

    size: Annotated[int, Schema(minimum=2)] = option(
        "The values that each number becomes, counting itself.", default=4
    )
    bins: Annotated[int, Schema(minimum=1, maximum=1000)] = option(
        "The most straight pieces for each feature. The training data places them.", default=48
    )
    spread: NonNegative = option(
        "The pieces start as a random walk that strays about this far. 0 starts them flat.",
        default=0.0,
    )
    waves: Natural = option("The cosines for each feature. 0 is quicker.", default=8)
    frequency: Positive = option(
        "The spread of the cosines' first frequencies, in cycles for each unit.", default=0.3
    )

    def constrain_shapes(self, site: Site) -> None:
        site.require_features()
        site.adds_axis(self.size)

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        features, learned = input[-1], self.size - 1
        waves = {
            "frequency": Tensor((features, self.waves), Normal(std=2 * math.pi * self.frequency)),
            "phase": Tensor((features, self.waves), Uniform(limit=math.pi)),
            "wave_weight": Tensor(
                (features, learned, self.waves), Uniform(limit=(self.waves or 1) ** -0.5)
            ),
        }
        start = Normal(std=self.spread / math.sqrt(self.bins)) if self.spread else 0.0
        return (waves if self.waves else {}) | {
            "bin_weight": Tensor((features, learned, self.bins), start),
            "edges": Tensor((features, self.bins + 1), statistic=True, fitted=True),
        }

    def fit(self, sample: Array) -> dict[str, Array]:
        columns = sample.reshape(-1, sample.shape[-1]).T
        return {"edges": np.stack([_edges(column, self.bins + 1) for column in columns])}

    def forward(self, x: Array, ctx: Context) -> Array:
        # Rows run along the last axis, so every step is a matrix product for each feature or one
        # flat loop. That is several times faster than broadcasting over a short axis.
        tensors, saved = ctx.tensors, ctx.saved
        rows = ctx.by_member(x.reshape(-1, x.shape[-1]))
        own = rows[:1] if ctx.reads_input and ctx.shared.members else rows
        numbers = saved["numbers"] = np.ascontiguousarray(own.mT)[..., None, :]
        ramps = ctx.once("ramps", lambda: Ramps(tensors["edges"], self.size - 1))
        table = saved["table"] = ctx.derived("table", lambda: ramps.table(tensors["bin_weight"]))
        saved["located"] = ramps.locate(numbers)
        learned = ramp_sums(table, saved["located"])  # [features, size - 1, rows]
        if self.waves:
            angles = saved["angles"] = tensors["frequency"][..., None] * numbers
            angles += tensors["phase"][..., None]
            saved["waves"] = np.cos(angles, ctx.buffers.get("waves", angles.shape))
            learned += tensors["wave_weight"] @ saved["waves"]
        y = ctx.buffers.get("y", (*rows.shape, self.size))
        y[..., 0] = rows
        for output in range(1, self.size):
            y[..., output] = learned[..., output - 1, :].mT
        return y.reshape(*x.shape, self.size)

    def backward(self, gradient: Array, ctx: Context) -> Array:
        tensors, saved = ctx.tensors, ctx.saved
        gradient = gradient.reshape(-1, len(saved["numbers"]), self.size).transpose(1, 2, 0)
        learned = np.ascontiguousarray(gradient[:, 1:])
        ramps, located = ctx.cache["ramps"], saved["located"]
        ctx.set_gradient("bin_weight", ramps.weight_gradient(located, learned))
        if self.waves:
            ctx.set_gradient("wave_weight", learned @ saved["waves"].mT)
            by_angle = np.sin(saved["angles"], ctx.scratch.get("values", saved["angles"].shape))
            by_angle *= -tensors["wave_weight"].mT @ learned
            ctx.set_gradient("frequency", (by_angle @ saved["numbers"].mT)[..., 0])
            ctx.set_gradient("phase", by_angle @ np.ones(by_angle.shape[-1], by_angle.dtype))
        if not ctx.needs_input_gradient:
            return NO_GRADIENT
        by_number = gradient[:, 0] + (ramp_slopes(saved["table"], located) * learned).sum(axis=1)
        if self.waves:
            by_number += (tensors["frequency"][:, None] @ by_angle)[:, 0]
        return np.ascontiguousarray(by_number.T).reshape(ctx.x.shape)


def _edges(values: Array, count: int) -> Array:
    """`count` rising values, with the last repeated if there are too few.

    Quantiles follow the rows. Quantiles of the distinct values reach the tail of a column that is
    mostly one value.
    """
    edges = distinct = np.unique(values) if len(values) else np.zeros(1)
    if len(distinct) > count:
        common = np.unique(_nearest(np.sort(values), np.linspace(0, 1, count // 2 + 1)))
        shares = np.linspace(0, 1, count - len(common) + 2)[1:-1]
        edges = np.union1d(common, _nearest(distinct, shares))
    edges = edges[np.diff(edges, prepend=-np.inf) > _NARROWEST * np.abs(edges) + 1e-30]
    return np.pad(edges, (0, count - len(edges)), mode="edge")


def _nearest(ordered: Array, shares: Array) -> Array:
    """The values nearest to these quantiles."""
    return np.asarray(ordered[np.rint(shares * (len(ordered) - 1)).astype(np.intp)])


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
