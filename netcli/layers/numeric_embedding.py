"""Learned functions of single numbers (after Gorishniy et al. 2022 and Holzmüller et al. 2024).

For the number x of one feature, output 0 is x itself, and the others are

    wave_weight @ cos(frequency * x + phase) + bin_weight @ ramps(x)

where ramp k rises from 0 at edges[k] to 1 at edges[k + 1], and is 0 if the two are equal.
"""

import math
from typing import Annotated

import numpy as np

from netcli.arrays import Array, Sizes
from netcli.kernels.frame import NO_GRADIENT, Frame
from netcli.kernels.ramps import Ramps, ramp_slopes, ramp_sums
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

    spares_output = True
    stacks = True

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

    def relate(self, site: Site) -> None:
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

    def forward(self, x: Array, frame: Frame) -> Array:
        # Rows run along the last axis, so every step is a matrix product for each feature or one
        # flat loop. That is several times faster than broadcasting over a short axis.
        tensors, saved = frame.tensors, frame.saved
        rows = frame.by_member(x.reshape(-1, x.shape[-1]))
        own = rows[:1] if frame.reads_input and frame.context.members else rows
        numbers = saved["numbers"] = np.ascontiguousarray(own.mT)[..., None, :]
        ramps = frame.once("ramps", lambda: Ramps(tensors["edges"], self.size - 1))
        table = saved["table"] = frame.derived("table", lambda: ramps.table(tensors["bin_weight"]))
        saved["located"] = ramps.locate(numbers)
        learned = ramp_sums(table, saved["located"])  # [features, size - 1, rows]
        if self.waves:
            angles = saved["angles"] = tensors["frequency"][..., None] * numbers
            angles += tensors["phase"][..., None]
            saved["waves"] = np.cos(angles, frame.buffers.get("waves", angles.shape))
            learned += tensors["wave_weight"] @ saved["waves"]
        y = frame.buffers.get("y", (*rows.shape, self.size))
        y[..., 0] = rows
        for output in range(1, self.size):
            y[..., output] = learned[..., output - 1, :].mT
        return y.reshape(*x.shape, self.size)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        tensors, saved = frame.tensors, frame.saved
        gradient = gradient.reshape(-1, len(saved["numbers"]), self.size).transpose(1, 2, 0)
        learned = np.ascontiguousarray(gradient[:, 1:])
        ramps, located = frame.kept["ramps"], saved["located"]
        frame.set_gradient("bin_weight", ramps.weight_gradient(located, learned))
        if self.waves:
            frame.set_gradient("wave_weight", learned @ saved["waves"].mT)
            by_angle = np.sin(saved["angles"], frame.scratch.get("values", saved["angles"].shape))
            by_angle *= -tensors["wave_weight"].mT @ learned
            frame.set_gradient("frequency", (by_angle @ saved["numbers"].mT)[..., 0])
            frame.set_gradient("phase", by_angle @ np.ones(by_angle.shape[-1], by_angle.dtype))
        if not frame.needs_input_gradient:
            return NO_GRADIENT
        by_number = gradient[:, 0] + (ramp_slopes(saved["table"], located) * learned).sum(axis=1)
        if self.waves:
            by_number += (tensors["frequency"][:, None] @ by_angle)[:, 0]
        return np.ascontiguousarray(by_number.T).reshape(frame.x.shape)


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
