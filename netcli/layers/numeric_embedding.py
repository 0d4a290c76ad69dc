"""Learned functions of single numbers (after Gorishniy et al. 2022 and Holzmüller et al. 2024).

For the number x of one feature, output 0 is x itself, and the others are

    wave_weight @ cos(frequency * x + phase) + bin_weight @ ramps(x)

where ramp k rises from 0 at edges[k] to 1 at edges[k + 1], and is 0 if the two are equal.
"""

import math
from typing import Annotated

import numpy as np

from netcli.arrays import Array, Sizes
from netcli.initializers import Normal, Uniform
from netcli.kernels.frame import NO_GRADIENT, Frame
from netcli.layers.base import Tensor, Trainable
from netcli.options import Count, Positive, Schema, option
from netcli.shapes import Site

# A ramp is computed as slope * x + offset. float32 cannot do that for a bin that is any narrower
# than this, relative to its distance from 0.
_NARROWEST = 1e-3


class NumericEmbedding(Trainable, type="numeric_embedding"):
    """Turns each number into itself and some learned functions of it, made of cosines and of
    straight pieces, so that a net can find thresholds as trees do. [..., features] becomes
    [..., features, size].
    """

    size: Annotated[int, Schema(minimum=2)] = option(
        "The values that each number becomes, counting itself.", default=4
    )
    bins: Annotated[int, Schema(minimum=1, maximum=1000)] = option(
        "The most straight pieces for each feature. The training data places them.", default=48
    )
    waves: Count = option("The cosines for each feature.", default=8)
    frequency: Positive = option(
        "The spread of the cosines' first frequencies, in cycles for each unit.", default=0.3
    )

    def relate(self, site: Site) -> None:
        site.require_features()
        site.adds_axis(self.size)

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        features, learned = input[-1], self.size - 1
        return {
            "frequency": Tensor((features, self.waves), Normal(std=2 * math.pi * self.frequency)),
            "phase": Tensor((features, self.waves), Uniform(limit=math.pi)),
            "wave_weight": Tensor((features, learned, self.waves), Uniform(limit=self.waves**-0.5)),
            "bin_weight": Tensor((features, learned, self.bins)),
            "edges": Tensor((features, self.bins + 1), statistic=True, fitted=True),
        }

    def fit(self, sample: Array) -> dict[str, Array]:
        columns = sample.reshape(-1, sample.shape[-1]).T
        return {"edges": np.stack([_edges(column, self.bins + 1) for column in columns])}

    def forward(self, x: Array, frame: Frame) -> Array:
        # Rows run along the last axis, so every step is a matrix product for each feature or one
        # flat loop. That is several times faster than broadcasting over a short axis.
        tensors, get = frame.tensors, frame.buffers.get
        numbers = x.reshape(-1, x.shape[-1]).T
        features, rows = numbers.shape
        points = get("points", (features, 2, rows))
        points[:, 0], points[:, 1] = numbers, 1
        lines = np.stack([tensors["frequency"], tensors["phase"]], axis=2)
        angles = np.matmul(lines, points, get("angles", (features, self.waves, rows)))
        waves = np.cos(angles, get("waves", angles.shape))
        lines = _ramp_lines(tensors["edges"])
        ramps = np.matmul(lines, points, get("ramps", (features, self.bins, rows)))
        ramps.clip(0, 1, ramps)
        frame.saved.update(points=points, angles=angles, waves=waves, ramps=ramps)
        y = get("y", (features, self.size, rows))
        y[:, 0] = numbers
        np.matmul(tensors["wave_weight"], waves, y[:, 1:])
        y[:, 1:] += tensors["bin_weight"] @ ramps
        return y.transpose(2, 0, 1).reshape(*x.shape, self.size)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        tensors, saved = frame.tensors, frame.saved
        features, _, rows = saved["points"].shape
        upstream = frame.scratch.get("upstream", (features, self.size, rows))
        upstream[...] = gradient.reshape(rows, features, self.size).transpose(1, 2, 0)
        learned = upstream[:, 1:]
        frame.set_gradient("wave_weight", learned @ saved["waves"].mT)
        frame.set_gradient("bin_weight", learned @ saved["ramps"].mT)
        by_angle = np.sin(saved["angles"], frame.scratch.get("values", saved["angles"].shape))
        by_angle *= -tensors["wave_weight"].mT @ learned
        by_line = by_angle @ saved["points"].mT  # [features, waves, 2]
        frame.set_gradient("frequency", by_line[:, :, 0])
        frame.set_gradient("phase", by_line[:, :, 1])
        if not frame.needs_input_gradient:
            return NO_GRADIENT
        by_ramp = tensors["bin_weight"].mT @ learned
        by_ramp *= (saved["ramps"] > 0) & (saved["ramps"] < 1)
        slopes = _ramp_lines(tensors["edges"])[:, None, :, 0]
        by_number: Array = tensors["frequency"][:, None] @ by_angle + slopes @ by_ramp
        by_number += upstream[:, :1]
        return np.ascontiguousarray(by_number[:, 0].T).reshape(frame.x.shape)


def _ramp_lines(edges: Array) -> Array:
    """[features, bins, 2]: each ramp's slope and offset."""
    widths = edges[:, 1:] - edges[:, :-1]
    lines = np.zeros((*widths.shape, 2), edges.dtype)
    slopes = np.divide(1, widths, lines[:, :, 0], where=widths > 0)
    np.multiply(slopes, -edges[:, :-1], lines[:, :, 1])
    return lines


def _edges(values: Array, count: int) -> Array:
    """`count` rising values, with the last repeated if there are too few.

    Quantiles follow the rows. Quantiles of the distinct values reach the tail of a column that is
    mostly one value.
    """
    edges = distinct = np.unique(values) if len(values) else np.zeros(1)
    if len(distinct) > count:
        common = np.unique(np.quantile(values, np.linspace(0, 1, count // 2 + 1), method="nearest"))
        shares = np.linspace(0, 1, count - len(common) + 2)[1:-1]
        edges = np.union1d(common, np.quantile(distinct, shares, method="nearest"))
    edges = edges[np.diff(edges, prepend=-np.inf) > _NARROWEST * np.abs(edges) + 1e-30]
    return np.pad(edges, (0, count - len(edges)), mode="edge")
