"""What an input usually holds, as statistics of its encoded values. Explanations start from it."""

from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Packed, Sizes, Values, is_image, is_varying, steps_of, value_count
from netcli.features.base import Encoder

_MOST_VALUES = 2**16  # A larger input is summed up in one number.
_MOST_INDICES = 2**14


class Typical(NamedTuple):
    """One example, or one step of a sequence, that is made up and was never in the data.

    An input of numbers has `values`: one for each, or for each channel, or one for all. An input
    of indices has, for each place in it, the commonest `indices` and their `counts`.
    """

    values: list[float]
    indices: list[list[int]]
    counts: list[list[int]]
    steps: int  # Of a sequence.

    def example(self, sizes: Sizes, first_mean_row: int) -> Values:
        """A batch of one. Its indices name `mean_rows`, put in a table from `first_mean_row`."""
        width = value_count(sizes)
        if self.indices:
            step: Array = first_mean_row + np.arange(width)
        else:
            step = np.array(self.values, np.float32).repeat(width // len(self.values))
        if not is_varying(sizes):
            return step.reshape(1, *sizes)
        steps = step.reshape(1, *sizes[1:]).repeat(self.steps, axis=0)
        return Packed(steps, np.array([0, self.steps]))

    def mean_rows(self, table: Array) -> Array:
        """For each place, the mean of the rows of an embedding that it has looked up."""
        pairs = zip(self.indices, self.counts, strict=True)
        return np.stack([np.average(table[rows], 0, counts) for rows, counts in pairs])


def typical_of(sample: Values, sizes: Sizes, encoder: Encoder, are_indices: bool) -> Typical:
    """The median of numbers, which no wild cell moves. Of all else the mean: a label's share."""
    table = steps_of(sample).reshape(-1, value_count(sizes))
    if not len(table):
        return blank(sizes, encoder, are_indices)._replace(steps=0)
    steps = int(np.median(np.diff(sample.offsets))) if isinstance(sample, Packed) else 1
    if are_indices:
        found = [_commonest(place, max(_MOST_INDICES // len(table.T), 1)) for place in table.T]
        return Typical([], [rows for rows, _ in found], [counts for _, counts in found], steps)
    if is_image(sizes):
        table = table.reshape(len(table), sizes[0], -1).mean(axis=2)
    elif table.shape[1] > _MOST_VALUES:
        table = table.reshape(-1, 1)
    centre = np.median(table, axis=0) if encoder.reads == "number" else table.mean(0, float)
    return Typical(centre.tolist(), [], [], steps)


def blank(sizes: Sizes, encoder: Encoder, are_indices: bool) -> Typical:
    """For want of statistics: numbers that encode as 0, and unknown labels and tokens."""
    if not are_indices:
        return Typical([0.0], [], [], 1)
    known = encoder.indices()
    rows = np.broadcast_to(known.unknown if known else 0, value_count(sizes))[:, None]
    return Typical([], rows.tolist(), np.ones_like(rows).tolist(), 1)


def _commonest(indices: Array, most: int) -> tuple[list[int], list[int]]:
    rows, counts = np.unique(indices, return_counts=True)
    kept = np.argsort(-counts, kind="stable")[:most]
    return rows[kept].tolist(), counts[kept].tolist()
