"""Nearest neighbours are found by cosine similarity among unit vectors."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netcli.arrays import Array, LazyArray, sample_rows
from netcli.kernels.buffers import Buffers
from netcli.kernels.matmul import matmul
from netcli.kernels.threads import CACHE_BLOCK, even_slices, parallel_map, threads_for
from netcli.progress import raise_if_cancelled
from netcli.system import machine

_QUERY_BLOCK, _VECTOR_BLOCK = 1024, 2048
_MIN_QUERIES_PER_THREAD = 128
_PAIR_COST = 40  # A pair on its own costs as much as this many in a matrix product.
_MAX_EXACT_SEARCH = 8192
_CLUSTER_SIZE, _CLUSTERS_PER_VECTOR = 256, 10


class Neighbors(NamedTuple):
    """A search gives two [queries, count] arrays, with the most similar neighbour first."""

    indices: Array
    similarities: Array


def normalized(vectors: Array, dtype: DTypeLike = np.float32) -> Array:
    """Scale each row to length 1. A row of zeros stays as it is."""
    vectors = vectors.astype(dtype, copy=False)
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.asarray(vectors / np.where(lengths, lengths, 1)[:, None])


def nearest(queries: Array, vectors: Array | LazyArray, count: int) -> Neighbors:
    """Find each query's `count` nearest vectors exactly, with a block of each in memory."""
    return nearest_in_stream(queries, [vectors], min(count, len(vectors)))


def nearest_in_stream(
    queries: Array, parts: Iterable[Array | LazyArray], count: int, *, rescore: bool = False
) -> Neighbors:
    """Keep each query's nearest vectors in one pass over them. Any place left has -infinity.

    Of equally similar vectors, the earlier comes first. The last digits of a float32 product depend
    on a vector's place in its block, so only with `rescore` are equal vectors sure to tie.
    """
    shape, start = (len(queries), count), 0
    found = Neighbors(np.zeros(shape, np.intp), np.full(shape, -np.inf, np.float32))
    threads = threads_for(queries.size * _VECTOR_BLOCK)
    if len(queries) < threads * _MIN_QUERIES_PER_THREAD:
        threads = 1  # Each product is split among the threads instead.
    spans = even_slices(len(queries), threads * math.ceil(len(queries) / threads / _QUERY_BLOCK))
    shares = [(spans[share], Buffers(np.float32)) for share in even_slices(len(spans), threads)]

    def scan(block: Array, start: int, share: tuple[list[slice], Buffers]) -> None:
        for rows in share[0]:
            products = share[1].get("products", (len(queries[rows]), len(block)))
            some = Neighbors(found.indices[rows], found.similarities[rows])
            _update(some, queries[rows], block, start, products, rescore)

    with machine.one_blas_thread():
        for block in _blocks(parts):
            raise_if_cancelled()
            if found.indices.size:
                parallel_map(partial(scan, block, start), shares)
            start += len(block)
    return found


def _blocks(parts: Iterable[Array | LazyArray]) -> Iterator[Array]:
    """Regroup vectors into blocks of the size that multiplies well, and a last smaller one."""
    pending, rows = [], 0
    for part in parts:
        start = 0
        while start < len(part):
            pending.append(piece := part[start : start + _VECTOR_BLOCK - rows])
            start, rows = start + len(piece), rows + len(piece)
            if rows == _VECTOR_BLOCK:
                yield np.concatenate(pending) if pending[1:] else piece
                pending, rows = [], 0
    if pending:
        yield np.concatenate(pending)


def _update(
    found: Neighbors, queries: Array, block: Array, start: int, products: Array, rescore: bool
) -> None:
    """Update some queries' neighbours in place, with the block of vectors from `start` on."""
    indices, best = found
    matmul(queries, block.T, products)
    # Only a vector that beats a query's last neighbour so far can be among its nearest.
    threshold, count = best[:, -1], best.shape[1]
    if not start and count < len(block):
        threshold = np.nextafter(np.partition(products, -count)[:, -count], -np.inf)
    if rescore:  # Allow for several times the rounding error of two float32 products.
        threshold = threshold - 8 * math.sqrt(block.shape[1]) * np.finfo(np.float32).eps
    # Soon few queries have such a vector in a block, and a maximum is quicker than a search.
    active = np.flatnonzero(products.max(axis=1) > threshold)
    rows, columns = np.divmod(
        np.flatnonzero(products[active] > threshold[active, None]), len(block)
    )
    rows = active[rows]
    scores = _cosines(queries, block, rows, columns) if rescore else products[rows, columns]
    is_better = scores > best[rows, -1]
    _merge(best, indices, rows[is_better], scores[is_better], start + columns[is_better])


def _merge(best: Array, indices: Array, rows: Array, scores: Array, candidates: Array) -> None:
    """Merge candidates, which are sorted by row, into each row's neighbours in place."""
    changed, starts, sizes = np.unique(rows, return_index=True, return_counts=True)
    count, padding = best.shape[1], ((0, 0), (0, sizes.max(initial=0)))
    slots = (
        np.arange(len(changed)).repeat(sizes),
        count + np.arange(len(rows)) - starts.repeat(sizes),
    )
    all_scores = np.pad(best[changed], padding, constant_values=-np.inf)
    all_indices = np.pad(indices[changed], padding)
    all_scores[slots], all_indices[slots] = scores, candidates
    kept = np.argsort(-all_scores, axis=1, kind="stable")[:, :count]
    best[changed] = np.take_along_axis(all_scores, kept, 1)
    indices[changed] = np.take_along_axis(all_indices, kept, 1)


def _cosines(queries: Array, block: Array, rows: Array, columns: Array) -> Array:
    """Compute the cosines of these pairs in float64, and round away the order of summation."""
    if len(rows) * _PAIR_COST > len(queries) * len(block):
        left, right = (normalized(x, np.float64) for x in (queries, block))
        cosines = matmul(left, right.T, np.empty((len(left), len(right))))[rows, columns]
    else:
        cosines = np.empty(len(rows))
        for part in even_slices(len(rows), len(rows) * block.shape[1] // CACHE_BLOCK):
            left, right = queries[rows[part]].astype(float), block[columns[part]].astype(float)
            lengths = np.sqrt(np.vecdot(left, left) * np.vecdot(right, right))
            cosines[part] = np.vecdot(left, right) / np.where(lengths, lengths, 1)
    return np.asarray(cosines.round(7) + 0.0, np.float32)  # Adding 0 turns -0 into 0.


def approximate_neighbors(vectors: Array, count: int) -> Iterator[tuple[Array, Neighbors]]:
    """Yield blocks of rows with their nearest vectors, themselves included.

    Large sets use an inverted file index: each vector joins its few nearest k-means clusters, and
    is compared with the members of the nearest. A small cluster may give fewer than `count`.
    """
    if len(vectors) <= _MAX_EXACT_SEARCH:
        yield np.arange(len(vectors)), nearest(vectors, vectors, count)
        return
    clusters = nearest(vectors, _centroids(vectors), _CLUSTERS_PER_VECTOR).indices.ravel()
    order = np.argsort(clusters, kind="stable")
    for entries in np.split(order, np.flatnonzero(np.diff(clusters[order])) + 1):
        members, ranks = np.divmod(entries, _CLUSTERS_PER_VECTOR)
        if len(rows := members[ranks == 0]):
            indices, similarities = nearest(vectors[rows], vectors[members], count)
            yield rows, Neighbors(members[indices], similarities)


def _centroids(vectors: Array) -> Array:
    """Return the centroids after one iteration of spherical k-means on a sample."""
    # Past some size, more clusters would cost more to choose among than they save.
    count = min(len(vectors) // _CLUSTER_SIZE, 4 * int(len(vectors) ** 0.5))
    sample = vectors[sample_rows(len(vectors), 32 * count)]
    seeds = sample[::32]
    sums = np.zeros_like(seeds)
    np.add.at(sums, nearest(sample, seeds, 1).indices[:, 0], sample)
    return normalized(sums)
