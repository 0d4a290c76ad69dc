"""Products with a sparse matrix, in time and memory that follow its non-zeros."""

import numpy as np

from netcli.arrays import Array, offsets_of
from netcli.kernels.threads import CACHE_BLOCK


class SparseMatrix:
    """A sparse matrix in sliced ELLPACK form: rows of similar length are padded to one length.

    A slice's product is then one gather and one batched matrix product, which is several times
    faster than `np.add.reduceat` over compressed rows.
    """

    def __init__(self, rows: Array, columns: Array, values: Array, height: int) -> None:
        """Take the coordinates and values of the non-zeros, in any order."""
        self._height, order = height, np.argsort(rows, kind="stable")
        lengths = np.bincount(rows, minlength=height)
        starts, filled = offsets_of(lengths), np.flatnonzero(lengths)
        sizes = np.ceil(3 * np.log2(lengths[filled]))  # Padding adds at most 26%.
        self._slices = []
        for size in np.unique(sizes):
            chosen = filled[sizes == size]
            steps = np.arange(lengths[chosen].max())
            entries = order.take(starts[chosen, None] + steps, mode="clip")
            padded = values[entries] * (steps < lengths[chosen, None])
            self._slices.append((chosen, columns[entries], padded[:, None]))

    def __matmul__(self, dense: Array) -> Array:
        dense = np.ascontiguousarray(dense)
        product = np.zeros((self._height, dense.shape[1]), dense.dtype)
        for rows, columns, values in self._slices:
            count = max(CACHE_BLOCK // (columns.shape[1] * dense.shape[1]), 1)
            for start in range(0, len(rows), count):
                part = slice(start, start + count)
                product[rows[part]] = (values[part] @ dense.take(columns[part], axis=0))[:, 0]
        return product
