"""Matrix products, on as many threads as they are worth."""

import math
from functools import lru_cache

import numpy as np

from netcli.arrays import Array
from netcli.kernels.threads import parallel_map, parallel_slices, threads_for

Product = tuple[Array, Array, Array]  # Left, right and out.
_SMALL = 1_000_000
_QUINTIC = 3.4445, -4.775, 2.0315
_LEAST_NORM = 1e-7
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
        parallel_slices(lambda part: np.matmul(left[part], right[part], out[part]), len(out), work)
    return out


def _split_matmul(left: Array, right: Array, out: Array, work: int) -> None:
    def term(part: slice) -> Array:
        product: Array = np.matmul(left[:, part], right[part], None if part.start else out)
        return product

    rows, columns = out.shape
    if len(right) > threads_for(work) * max(rows, columns):
        # Split along the inner size, each thread keeps its own part of both in cache.
        for other in parallel_slices(term, len(right), work)[1:]:
            out += other
    elif rows >= columns:
        parallel_slices(lambda part: np.matmul(left[part], right, out[part]), rows, work)
    else:
        parallel_slices(lambda part: np.matmul(left, right[:, part], out[:, part]), columns, work)


def matmul_each(left: Array, right: Array, out: Array) -> Array:
    """`left @ right` into `out`, for stacks of matrices."""
    if len(out) == 1:
        matmul(left[0], right[0], out[0])
    else:
        work = out.size * right.shape[1]
        parallel_slices(lambda some: np.matmul(left[some], right[some], out[some]), len(out), work)
    return out


def matmul_pair(first: Product, second: Product) -> None:
    """Two `matmul`s of one size."""
    work = first[2].size * len(first[1])
    if threads_for(2 * work) == 2:  # Side by side, a thread is woken just once.
        parallel_map(lambda product: np.matmul(*product), (first, second))
    else:
        matmul(*first)
        matmul(*second)


def sum_rows(matrix: Array, out: Array | None = None) -> Array:
    """`matrix.sum(axis=0)`, as a product with ones, which is several times faster."""
    result: Array = _ones(len(matrix), matrix.dtype).dot(matrix, out)
    return result


def orthogonalized(matrix: Array, iterations: int) -> Array:
    """`matrix`, which is used up, with its singular values moved towards 1 by Newton-Schulz."""
    matrix *= 1 / max(math.sqrt(np.vdot(matrix, matrix)), _LEAST_NORM)
    side = min(matrix.shape)
    gram, scaled, factor = np.empty((3, side, side), matrix.dtype)
    result, is_tall = np.empty_like(matrix), side < len(matrix)
    constant, linear, square = _QUINTIC
    for _ in range(iterations):
        result[...] = matrix  # Given one array twice, NumPy takes a routine that is slower here.
        left, right = (result.T, matrix) if is_tall else (result, matrix.T)
        np.multiply(matmul(left, right, gram), square, scaled)
        scaled.ravel()[:: side + 1] += linear
        matmul(scaled, gram, factor).ravel()[:: side + 1] += constant
        left, right = (matrix, factor) if is_tall else (factor, matrix)
        matrix, result = matmul(left, right, result), matrix
    return matrix
