"""Encoded examples, and going through some of them in bounded memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Packed, Values, select, steps_of

_VALUES_AT_ONCE = 2**22
_MOST_ROWS = 2**14


class Targets(NamedTuple):
    """One head's targets, for the examples that have one."""

    values: Values
    # Each example's row in `values`, or -1 if it has no target. None where all have one.
    rows: Array | None = None

    def select(self, examples: Array) -> "Targets":
        if self.rows is None:
            return Targets(select(self.values, examples))
        rows = self.rows[examples]
        return Targets(select(self.values, rows[rows >= 0]), numbered(rows >= 0))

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
        arrays = {}
        for at, values in enumerate((*self.inputs, *(each.values for each in self.targets))):
            arrays[str(at)] = steps_of(values)
            if isinstance(values, Packed):
                arrays[f"{at} offsets"] = values.offsets
        partial = ((at, each.rows) for at, each in enumerate(self.targets))
        return arrays | {f"{at} rows": rows for at, rows in partial if rows is not None}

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

    def targets(self, head: int, outputs: int = 0) -> Iterator[Values]:
        """One head's targets alone, in chunks."""
        alone = Rows(Examples([], [self.examples.targets[head]]), self.positions)
        return filter(len, (chunk.targets[0].values for chunk in alone.chunks(outputs)))
