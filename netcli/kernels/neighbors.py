"""Nearest neighbours are found by cosine similarity among unit vectors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, LazyArray, sample_rows
from netcli.kernels.matmul import matmul

_QUERY_BLOCK, _VECTOR_BLOCK = 1024, 2048
_MAX_EXACT_SEARCH = 8192
_CLUSTER_SIZE, _CLUSTERS_PER_VECTOR = 256, 10


class Neighbors(NamedTuple):
    """A search gives two [queries, count] arrays, with the most similar neighbour first."""

    indices: Array
    similarities: Array


def normalized(vectors: Array) -> Array:
    """Scale each row to length 1, in float32. A row of zeros stays as it is."""
    vectors = vectors.astype(np.float32, copy=False)
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.asarray(vectors / np.where(lengths, lengths, 1)[:, None])


def nearest(queries: Array, vectors: Array | LazyArray, count: int) -> Neighbors:
    """Find each query's `count` nearest vectors exactly, with a block of each in memory."""
    count = min(count, len(vectors))
    starts = range(0, len(queries), _QUERY_BLOCK)
    parts = [_nearest(queries[start : start + _QUERY_BLOCK], vectors, count) for start in starts]
    return Neighbors(*map(np.concatenate, zip(*parts, strict=True)))


def _nearest(queries: Array, vectors: Array | LazyArray, count: int) -> Neighbors:
    """Keep a running top `count` for one block of queries while scanning the vectors."""
    indices = np.zeros((len(queries), count), np.intp)
    best = np.full(indices.shape, -np.inf, np.float32)
    for start in range(0, len(vectors), _VECTOR_BLOCK):
        block = vectors[start : start + _VECTOR_BLOCK]
        products = matmul(queries, block.T, np.empty((len(queries), len(block)), np.float32))
        # Only a vector that beats a query's last neighbour so far can be among its nearest.
        threshold = best.min(axis=1, keepdims=True)
        if not start and count < len(block):
            threshold = np.partition(products, -count, axis=1)[:, -count, None]
        found = np.flatnonzero(products > threshold if start else products >= threshold)
        rows, columns = np.divmod(found, len(block))
        slots = count + np.arange(len(rows)) - np.searchsorted(rows, rows)
        padding = (0, 0), (0, int(slots.max(initial=count)) + 1 - count)
        best, indices = np.pad(best, padding, constant_values=-np.inf), np.pad(indices, padding)
        best[rows, slots], indices[rows, slots] = products.take(found), start + columns
        kept = np.argsort(-best, axis=1, kind="stable")[:, :count]
        best, indices = np.take_along_axis(best, kept, 1), np.take_along_axis(indices, kept, 1)
    return Neighbors(indices, best)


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
