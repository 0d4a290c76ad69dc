"""Forms for a gradient that would be wasteful as one whole array."""

import numpy as np

from netcli.arrays import Array


class SparseGradient:
    """The gradient of a table, for its distinct `rows` alone."""

    rows: Array
    values: Array

    def set(self, rows: Array, values: Array) -> None:
        """From a row of `values` for each use of a row."""
        self.rows, groups = np.unique(rows, return_inverse=True)
        self.values = np.empty((len(self.rows), values.shape[1]), values.dtype)
        fill_table(self.values, groups, values)


class FactoredGradient:
    """The gradient of a matrix, whose transpose is `left @ right`, not yet multiplied out."""

    left: Array
    right: Array

    def set(self, left: Array, right: Array) -> None:
        self.left, self.right = left, right


def fill_table(table: Array, rows: Array, values: Array) -> None:
    """The whole gradient of a table, from a row of `values` for each use of a row."""
    width = table.shape[1]
    table.fill(0)
    # add.at is fast only on flat arrays, and add.reduceat is slow on many short groups.
    positions = rows[:, None].astype(np.intp) * width + np.arange(width)
    np.add.at(table.reshape(-1, copy=False), positions.ravel(), values.ravel())
