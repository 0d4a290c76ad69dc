"""Axis objects reduce and broadcast along one axis of a batch, whether it is fixed or packed."""

import numpy as np

from netcli.arrays import Array, Sizes, concat_ranges, is_varying

_MAX_REDUCEAT_WIDTH = 64


def step_positions(offsets: Array) -> Array:
    """Return each step's position within its own sequence."""
    return concat_ranges(np.zeros_like(offsets[1:]), offsets)


def window_offsets(offsets: Array, size: int | None) -> Array:
    """Cut each sequence into windows of `size` steps, if given, and return their offsets."""
    if size is None:
        return offsets
    return np.append(np.flatnonzero(step_positions(offsets) % size == 0), offsets[-1])


class FixedAxis:
    """An ordinary array axis has the same length in every example."""

    def __init__(self, axis: int, length: int) -> None:
        self._axis, self._length = axis, length

    def reduce(self, operation: np.ufunc, values: Array) -> Array:
        """Reduce the batch along this axis."""
        result: Array = operation.reduce(values, self._axis)
        return result

    def broadcast(self, reduced: Array) -> Array:
        """Expand a result of `reduce` so that it broadcasts against the original batch."""
        return np.expand_dims(reduced, self._axis)

    def divide_by_length(self, reduced: Array) -> Array:
        """Divide sums by the length of the axis, in place."""
        reduced /= self._length
        return reduced


class VaryingAxis:
    """The step axis of packed sequences varies in length. An empty sequence reduces to zeros."""

    def __init__(self, offsets: Array) -> None:
        self._starts, self._lengths = offsets[:-1], offsets[1:] - offsets[:-1]

    def reduce(self, operation: np.ufunc, values: Array) -> Array:
        # reduceat would give the next row for an empty sequence.
        nonempty = self._lengths > 0
        result = np.zeros((len(nonempty), *values.shape[1:]), values.dtype)
        if values[:1].size < _MAX_REDUCEAT_WIDTH:
            result[nonempty] = operation.reduceat(values, self._starts[nonempty], axis=0)
            return result
        # reduceat takes one feature at a time, which for wide steps is several times slower.
        starts, stops = self._starts.tolist(), (self._starts + self._lengths).tolist()
        for index in np.flatnonzero(nonempty).tolist():
            operation.reduce(values[starts[index] : stops[index]], 0, out=result[index])
        return result

    def broadcast(self, reduced: Array) -> Array:
        return reduced.repeat(self._lengths, axis=0)

    def divide_by_length(self, reduced: Array) -> Array:
        divisors = np.maximum(self._lengths, 1).astype(reduced.dtype)
        reduced /= divisors.reshape(-1, *[1] * (reduced.ndim - 1))
        return reduced


Axis = FixedAxis | VaryingAxis


def axis_of(axis: int, sizes: Sizes, offsets: Array) -> Axis:
    """Return the object for `axis` of a batch whose examples have the shape `sizes`."""
    axis %= len(sizes)
    if not is_varying(sizes):
        return FixedAxis(axis + 1, sizes[axis])
    return FixedAxis(axis, sizes[axis]) if axis else VaryingAxis(offsets)
