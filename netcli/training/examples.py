"""Encoded examples, and going through some of them in bounded memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Gathered, Packed, Values, select, steps_of

_VALUES_AT_ONCE = 2**22
_MOST_ROWS = 2**14


class Targets(NamedTuple):
    """One head's targets, for the examples that have one."""

    values: Values
    # Each example's row in `values`, or -1 if it has no target. None where all have one.
    rows: Array | None = None
    weights: Array | None = None  # For each of `values`. Over all the data, their mean is 1.

    def select(self, examples: Array) -> "Targets":
        rows = None
        if self.rows is not None:
            found = self.rows[examples]
            examples, rows = found[found >= 0], numbered(found >= 0)
        weights = None if self.weights is None else self.weights[examples]
        return Targets(select(self.values, examples), rows, weights)

    @property
    def step_weights(self) -> Array | None:
        """One for each row of `steps_of(values)`."""
        if self.weights is None or not isinstance(self.values, Packed):
            return self.weights
        return self.weights.repeat(np.diff(self.values.offsets))

    @property
    def present(self) -> Array | None:
        """The positions of the examples that have a target, unless all do."""
        return None if self.rows is None else np.flatnonzero(self.rows >= 0)


def numbered(is_present: Array) -> Array | None:
    """The `rows` of the targets of these examples."""
    return None if is_present.all() else np.where(is_present, np.cumsum(is_present) - 1, -1)


class Examples(NamedTuple):
    """Values for each feature, and targets for each head."""

    inputs: Sequence[Values]
    targets: Sequence[Targets]

    def select(self, rows: Array) -> "Examples":
        inputs = [select(each, rows) for each in self.inputs]
        return Examples(inputs, [each.select(rows) for each in self.targets])

    def every_row(self) -> "Rows":
        return Rows(self, np.arange(len(self.inputs[0])))

    def arrays(self) -> dict[str, Array]:
        """All that they hold, for a checksum."""
        arrays: dict[str, Array] = {}
        for at, values in enumerate((*self.inputs, *(each.values for each in self.targets))):
            if isinstance(values, Gathered):
                arrays |= {f"{at} source {k}": own for k, own in enumerate(values.sources())}
                continue
            arrays[str(at)] = steps_of(values)
            if isinstance(values, Packed):
                arrays[f"{at} offsets"] = values.offsets
        for at, (_, rows, weights) in enumerate(self.targets):
            extras = {f"{at} rows": rows, f"{at} weights": weights}
            arrays |= {name: array for name, array in extras.items() if array is not None}
        return arrays

    @property
    def values_per_row(self) -> int:
        every = (*self.inputs, *(each.values for each in self.targets))
        return sum(steps_of(values).size // max(len(values), 1) + 1 for values in every)


class Rows(NamedTuple):
    """Some of the examples, by position."""

    examples: Examples
    positions: Array

    def chunks(self, outputs: int = 0) -> Iterator[Examples]:
        """`outputs` is how many more values the caller will make for each row."""
        size = min(max(_VALUES_AT_ONCE // (outputs + self.examples.values_per_row), 1), _MOST_ROWS)
        for start in range(0, len(self.positions), size):
            yield self.examples.select(self.positions[start : start + size])

    def targets(self, head: int, outputs: int = 0) -> Iterator[Targets]:
        """One head's targets alone, in chunks."""
        alone = Rows(Examples([], [self.examples.targets[head]]), self.positions)
        return (own for chunk in alone.chunks(outputs) for own in chunk.targets if len(own.values))
