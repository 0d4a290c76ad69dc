"""Batches of sequences, whether their length is fixed or varies: their steps, axes and tiles."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Sizes, is_varying, offsets_of, runs
from netcli.kernels.threads import ELEMENTWISE_COST, even_slices, parallel_map, threads_for

_TILE = 2**16  # The most attention weights of one head at once: few enough to stay in cache.
_WIDE_STEP = 64  # Values.


def step_numbers(offsets: Array) -> Array:
    """Each step's position in its own sequence."""
    return runs(np.zeros_like(offsets[1:]), offsets)


class FixedAxis:
    def __init__(self, axis: int, length: int) -> None:
        self._axis, self._length = axis, length

    def reduce(self, operation: np.ufunc, values: Array) -> Array:
        """The batch without this axis. A sequence with no steps gives zeros."""
        result: Array = operation.reduce(values, self._axis)
        return result

    def spread(self, reduced: Array) -> Array:
        """Undo `reduce`, as far as is needed to broadcast against its input."""
        return np.expand_dims(reduced, self._axis)

    def divide_by_length(self, reduced: Array) -> Array:
        """In place."""
        reduced /= self._length
        return reduced


class VaryingAxis:
    def __init__(self, offsets: Array) -> None:
        self._starts, self._lengths = offsets[:-1], offsets[1:] - offsets[:-1]

    def reduce(self, operation: np.ufunc, values: Array) -> Array:
        # reduceat would give the next row for an empty sequence.
        filled = self._lengths > 0
        result = np.zeros((len(filled), *values.shape[1:]), values.dtype)
        if values[:1].size < _WIDE_STEP:
            result[filled] = operation.reduceat(values, self._starts[filled], axis=0)
            return result
        # reduceat takes one feature at a time, which for wide steps is several times slower.
        starts, stops = self._starts.tolist(), (self._starts + self._lengths).tolist()
        for at in np.flatnonzero(filled).tolist():
            operation.reduce(values[starts[at] : stops[at]], 0, out=result[at])
        return result

    def spread(self, reduced: Array) -> Array:
        return reduced.repeat(self._lengths, axis=0)

    def divide_by_length(self, reduced: Array) -> Array:
        divisors = np.maximum(self._lengths, 1).astype(reduced.dtype)
        reduced /= divisors.reshape(-1, *[1] * (reduced.ndim - 1))
        return reduced


Axis = FixedAxis | VaryingAxis


def axis_of(axis: int, sizes: Sizes, offsets: Array) -> Axis:
    """Axis `axis` of the examples in a batch, each of shape `sizes`."""
    axis %= len(sizes)
    if not is_varying(sizes):
        return FixedAxis(axis + 1, sizes[axis])
    return FixedAxis(axis, sizes[axis]) if axis else VaryingAxis(offsets)


def by_length(offsets: Array) -> tuple[Array, Array]:
    """The lengths in rising order, and the rows of the batch in the order that this gives."""
    sequences = np.argsort(np.diff(offsets), kind="stable")
    lengths = np.diff(offsets)[sequences]
    return lengths, runs(offsets[sequences], offsets_of(lengths))


class Tile(NamedTuple):
    """Some of the queries of sequences of one length, which lie end to end in `rows`."""

    rows: slice
    length: int
    queries: slice
    heads: slice

    def of(self, steps: Array) -> Array:
        """[row, head, width] seen as [sequence, head, step, width]."""
        own = steps[self.rows].reshape(-1, self.length, *steps.shape[1:])
        return own[:, :, self.heads].swapaxes(1, 2)

    def asking(self, steps: Array) -> Array:
        return self.of(steps)[:, :, self.queries]

    def add_product(self, left: Array, right: Array, totals: Array) -> None:
        """Add these queries' term to each step's total. The first queries start it."""
        if self.queries.start:
            self.of(totals)[...] += left @ right
        else:
            np.matmul(left, right, self.of(totals))

    @property
    def key(self) -> tuple[int, ...]:
        return self.rows.start, self.queries.start, self.heads.start, self.heads.stop


def each_tile(function: Callable[[Tile], None], lengths: Array, heads: int, features: int) -> None:
    """Cover every query of sequences that are in order of length.

    Threads take different heads or different sequences, and so never write to the same keys.
    """
    distinct, counts = np.unique(lengths[lengths > 0], return_counts=True)
    bounds, groups = offsets_of(distinct * counts).tolist(), []
    for length, start, stop in zip(distinct.tolist(), bounds, bounds[1:], strict=False):
        size = max(_TILE // length**2, 1) * length
        groups += [(slice(row, min(row + size, stop)), length) for row in range(start, stop, size)]
    threads = threads_for(int(lengths @ lengths) * (features + heads * ELEMENTWISE_COST))
    stride = max(min(threads // heads, len(groups)), 1)

    def cover(share: tuple[int, slice]) -> None:
        for rows, length in groups[share[0] :: stride]:
            queries = max(_TILE // length, 1)
            for query in range(0, length, queries):
                function(Tile(rows, length, slice(query, query + queries), share[1]))

    parallel_map(cover, list(itertools.product(range(stride), even_slices(heads, threads))))
