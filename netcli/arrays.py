"""A batch is either one array or packed sequences, and these functions handle both."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# The shape of one example. Its first size may be VARYING.
Sizes = tuple[int, ...]
VARYING = -1


@dataclass(frozen=True, eq=False, repr=False)
class Packed:
    """Sequences are packed end to end: example i is `steps[offsets[i]:offsets[i + 1]]`."""

    steps: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def unpacked(self) -> list[Array]:
        """Return the sequences as a list of views."""
        return np.split(self.steps, self.offsets[1:-1]) if len(self) else []


Values = Array | Packed


class LazyArray(ABC):
    """A lazy array computes its examples when they are selected, and never stores them all."""

    overlaps = False  # If examples share values, nothing is to be stored for each of them.

    def __init__(self, count: int, values_per_example: int) -> None:
        self._count, self.size = count, count * values_per_example

    def __len__(self) -> int:
        return self._count

    @abstractmethod
    def __getitem__(self, rows: Array | slice) -> Array:
        """Compute these examples."""

    def take(self, rows: Array, axis: int) -> Array:
        return self[rows]

    def sources(self) -> Sequence[Array]:
        """List the arrays that the examples are computed from, for a checksum."""
        raise NotImplementedError


# All of a data set's examples. Only `select` turns them into values that a net can read.
Stored = Values | LazyArray


def total_size(values: Stored) -> int:
    """Count the values in all the examples."""
    return (values.steps if isinstance(values, Packed) else values).size


def offsets_of(lengths: Sequence[int] | Array) -> Array:
    """Return the offsets of packed sequences with these lengths, starting with 0."""
    offsets = np.zeros(len(lengths) + 1, np.intp)
    offsets[1:] = np.cumsum(lengths)
    return offsets


def steps_of(values: Values) -> Array:
    """Return a batch's underlying array, whether or not it is packed."""
    return values.steps if isinstance(values, Packed) else values


def with_steps(values: Values, steps: Array) -> Values:
    """Wrap a new underlying array in the offsets of `values`, if that is packed."""
    return Packed(steps, values.offsets) if isinstance(values, Packed) else steps


def concat_ranges(starts: Array, offsets: Array) -> Array:
    """Concatenate a range from each start, as long as the matching sequence of `offsets`."""
    positions: Array = np.repeat(starts - offsets[:-1], np.diff(offsets)) + np.arange(offsets[-1])
    return positions


def sample_rows(rows: int, limit: int) -> Array:
    """Return the sorted indices of at most `limit` of `rows` rows, drawn with a fixed seed."""
    if rows <= limit:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))


def select(values: Stored, rows: Array | slice) -> Values:
    """Return the examples at these indices. A slice gives a view."""
    if not isinstance(values, Packed):
        return values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)
    if isinstance(rows, slice):
        start, stop, _ = rows.indices(len(values))
        bounds = values.offsets[start : stop + 1]
        return Packed(values.steps[bounds[0] : bounds[-1]], bounds - bounds[0])
    starts = values.offsets[rows]
    offsets = offsets_of(values.offsets[rows + 1] - starts)
    return Packed(values.steps.take(concat_ranges(starts, offsets), axis=0), offsets)


def concatenate(parts: Sequence[Values]) -> Values:
    """Join batches, packed or not, into one."""
    if len(parts) == 1:
        return parts[0]
    steps = np.concatenate([steps_of(part) for part in parts])
    lengths = [np.diff(part.offsets) for part in parts if isinstance(part, Packed)]
    return Packed(steps, offsets_of(np.concatenate(lengths))) if lengths else steps


def example_of(values: Values, step: int) -> int:
    """Return the index of the example that holds row `step` of `steps_of(values)`."""
    if isinstance(values, Packed):
        return int(np.searchsorted(values.offsets, step, side="right")) - 1
    return step


def is_varying(sizes: Sequence[int | None]) -> bool:
    """Tell whether a shape is that of a variable-length sequence."""
    return bool(sizes) and sizes[0] == VARYING


def is_image(sizes: Sequence[int | None]) -> bool:
    """Tell whether a shape is [channels, height, width]. In any other, features come last."""
    return len(sizes) == 3 and not is_varying(sizes)


def value_count(sizes: Sizes) -> int:
    """Count the values in one example, or in one step of a variable-length sequence."""
    return math.prod(sizes[1:] if is_varying(sizes) else sizes)


def as_sizes(written: int | Sequence[int | str]) -> Sizes:
    """Parse a shape as a spec writes it: `3` is [3], and `varying` is VARYING."""
    sizes = [written] if isinstance(written, int) else written
    return tuple(size if isinstance(size, int) else VARYING for size in sizes)


def as_written(sizes: Sizes) -> list[Any]:
    """Convert a shape to the list that a spec would write."""
    return ["varying" if size == VARYING else size for size in sizes]


def describe(sizes: Sequence[int | None]) -> str:
    """Format a shape as `[varying, 3]`, with `?` for an unknown size."""
    words = {None: "?", VARYING: "varying"}
    return f"[{', '.join(words.get(size, str(size)) for size in sizes)}]"
