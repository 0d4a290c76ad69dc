"""Looking up rows of a table, and the table's gradient."""

import numpy as np

from netcli.arrays import Array
from netcli.kernels.matmul import matmul
from netcli.kernels.sequences import VaryingAxis

_VALUES_AT_ONCE = 2**17  # Few enough to stay in cache.
_COUNTING, _SCATTERING = 64, 100  # The work for one count and for one value, in multiply-adds.
_WORTH_COUNTING, _MOST_PAIRS = 10**7, 2**23


class SparseGradient:
    """The gradient of a table, for its distinct `rows` alone."""

    rows: Array
    values: Array

    def set(self, rows: Array, values: Array, sources: Array | None = None) -> None:
        """From each use of a row, as for `fill_table`."""
        self.rows, groups = np.unique(rows, return_inverse=True)
        self.values = np.empty((len(self.rows), values.shape[1]), values.dtype)
        fill_table(self.values, groups, values, sources)


def gather(table: Array, rows: Array, out: Array) -> Array:
    """`table[rows]`. With a stack of tables, each has its own part of `rows`."""
    if table.ndim > 2:
        starts = np.arange(len(table)) * table.shape[1]
        table, rows = table.reshape(-1, table.shape[2]), (rows.T + starts).T
    # Only mode="clip" writes straight to `out`. Indices were checked when they were encoded.
    return table.take(rows, axis=0, out=out, mode="clip")


def fill_table(table: Array, rows: Array, values: Array, sources: Array | None = None) -> None:
    """A table's whole gradient: use i adds `values[i]`, or `values[sources[i]]`, to `rows[i]`."""
    width, pairs = table.shape[1], len(table) * len(values)
    saved = _SCATTERING * len(rows) * width - pairs * (width + _COUNTING)
    if sources is not None and saved > _WORTH_COUNTING and pairs <= _MOST_PAIRS:
        # Few values are each used many times, so count how often each goes to each row.
        counts = np.bincount(rows.astype(np.intp) * len(values) + sources, minlength=pairs)
        matmul(counts.astype(table.dtype).reshape(len(table), -1), values, table)
        return
    flat, uses = table.reshape(-1, copy=False), max(_VALUES_AT_ONCE // width, 1)
    flat.fill(0)
    for start in range(0, len(rows), uses):
        part = slice(start, start + uses)
        # add.at is fast only on flat arrays, and add.reduceat is slow on many short groups.
        positions = rows[part, None].astype(np.intp) * width + np.arange(width)
        added = values[part] if sources is None else values.take(sources[part], axis=0)
        np.add.at(flat, positions.ravel(), added.ravel())


def sum_lookups(table: Array, rows: Array, offsets: Array, out: Array) -> Array:
    """For each sequence of `rows`, the sum of the rows of `table` that it names."""
    first, steps = 0, _VALUES_AT_ONCE // table.shape[1]
    while first < len(out):
        last = max(int(offsets.searchsorted(offsets[first] + steps, "right")) - 1, first + 1)
        bounds = offsets[first : last + 1]
        found = table.take(rows[bounds[0] : bounds[-1]], axis=0)
        out[first:last] = VaryingAxis(bounds - bounds[0]).reduce(np.add, found)
        first = last
    return out
