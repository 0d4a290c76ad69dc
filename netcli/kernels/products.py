"""Matrix products, on as many threads as they are worth."""

from functools import lru_cache

import numpy as np

from netcli.arrays import Array
from netcli.kernels.threads import in_parallel, split, threads_for

Product = tuple[Array, Array, Array]  # Left, right and out.
_SMALL = 1_000_000
_ones = lru_cache(16)(np.ones)


class FactoredGradient:
    """The gradient of a matrix, whose transpose is `left @ right`, not yet multiplied out."""

    left: Array
    right: Array


def matmul(left: Array, right: Array, out: Array) -> Array:
    """`left @ right` into `out`, for matrices or stacks of them."""
    if out.ndim > 2:
        return _stacked_matmul(left, right, out)
    work = out.size * len(right)
    if work < _SMALL and out.flags.c_contiguous and left.dtype is out.dtype:
        return left.dot(right, out)  # The same product, through less of NumPy's machinery.
    if threads_for(work) == 1:
        np.matmul(left, right, out)
    else:
        _split_matmul(left, right, out, work)
    return out


def _stacked_matmul(left: Array, right: Array, out: Array) -> Array:
    work = out.size * left.shape[-1]
    if threads_for(work) == 1:
        np.matmul(left, right, out)
    else:
        split(lambda part: np.matmul(left[part], right[part], out[part]), len(out), work)
    return out


def _split_matmul(left: Array, right: Array, out: Array, work: int) -> None:
    def term(part: slice) -> Array:
        product: Array = np.matmul(left[:, part], right[part], None if part.start else out)
        return product

    rows, columns = out.shape
    if len(right) > threads_for(work) * max(rows, columns):
        # Split along the inner size, each thread keeps its own part of both in cache.
        for other in split(term, len(right), work)[1:]:
            out += other
    elif rows >= columns:
        split(lambda part: np.matmul(left[part], right, out[part]), rows, work)
    else:
        split(lambda part: np.matmul(left, right[:, part], out[:, part]), columns, work)


def matmul_each(left: Array, right: Array, out: Array) -> Array:
    """`left @ right` into `out`, for stacks of matrices."""
    if len(out) == 1:
        matmul(left[0], right[0], out[0])
    else:
        work = out.size * right.shape[1]
        split(lambda some: np.matmul(left[some], right[some], out[some]), len(out), work)
    return out


def matmul_pair(first: Product, second: Product) -> None:
    """Two `matmul`s of one size."""
    work = first[2].size * len(first[1])
    if threads_for(2 * work) == 2:  # Side by side, a thread is woken just once.
        in_parallel(lambda product: np.matmul(*product), (first, second))
    else:
        matmul(*first)
        matmul(*second)


def sum_rows(matrix: Array, out: Array | None = None) -> Array:
    """`matrix.sum(axis=0)`, as a product with ones, which is several times faster."""
    result: Array = _ones(len(matrix), matrix.dtype).dot(matrix, out)
    return result
