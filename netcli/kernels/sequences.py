"""Batches of sequences, whether their length is fixed or varies: their steps, and their axes."""

import numpy as np

from netcli.arrays import Array, Sizes, is_varying
from netcli.kernels.frame import Frame


def step_offsets(frame: Frame) -> Array:
    """Where each example starts, with the batch's steps laid end to end."""
    if is_varying(frame.input_sizes):
        return frame.offsets
    return np.arange(len(frame.x) + 1) * frame.input_sizes[0]


def step_numbers(offsets: Array) -> Array:
    """Each step's position in its own sequence."""
    numbers: Array = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
    return numbers


def gather(rows: Array, order: Array, out: Array) -> Array:
    # Only mode="clip" writes straight to `out`.
    return rows.take(order, axis=0, out=out, mode="clip")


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

    def divide_by_length(self, reduced: Array) -> None:
        reduced /= self._length


class VaryingAxis:
    def __init__(self, offsets: Array) -> None:
        self._starts, self._lengths = offsets[:-1], np.diff(offsets)

    def reduce(self, operation: np.ufunc, values: Array) -> Array:
        # reduceat would give the next row for an empty sequence.
        filled = self._lengths > 0
        result = np.zeros((len(filled), *values.shape[1:]), values.dtype)
        result[filled] = operation.reduceat(values, self._starts[filled], axis=0)
        return result

    def spread(self, reduced: Array) -> Array:
        return np.repeat(reduced, self._lengths, axis=0)

    def divide_by_length(self, reduced: Array) -> None:
        divisors = np.maximum(self._lengths, 1).astype(reduced.dtype)
        reduced /= divisors.reshape(-1, *[1] * (reduced.ndim - 1))


def axis_of(axis: int, sizes: Sizes, offsets: Array) -> FixedAxis | VaryingAxis:
    """Axis `axis` of the examples in a batch, each of shape `sizes`."""
    axis %= len(sizes)
    if not is_varying(sizes):
        return FixedAxis(axis + 1, sizes[axis])
    return FixedAxis(axis, sizes[axis]) if axis else VaryingAxis(offsets)
