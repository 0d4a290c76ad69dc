"""Nearest neighbours by cosine similarity, among vectors of length 1."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Gathered
from netcli.kernels.matmul import matmul

_QUERIES_AT_ONCE, _VECTORS_AT_ONCE = 1024, 2048
_MOST_SEARCHED_EXACTLY = 8192
_CLUSTER_SIZE, _CLUSTERS_JOINED = 256, 10


class Neighbors(NamedTuple):
    """Two [queries, count] arrays, with the most similar first."""

    indices: Array
    similarities: Array


def normalized(vectors: Array) -> Array:
    """Scale each row to length 1, in float32. A row of zeros stays as it is."""
    vectors = vectors.astype(np.float32, copy=False)
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.asarray(vectors / np.where(lengths, lengths, 1)[:, None])


def nearest(queries: Array, vectors: Array | Gathered, count: int) -> Neighbors:
    """Find each query's `count` nearest vectors exactly, with a block of each in memory."""
    count = min(count, len(vectors))
    starts = range(0, len(queries), _QUERIES_AT_ONCE)
    parts = [_nearest(queries[at : at + _QUERIES_AT_ONCE], vectors, count) for at in starts]
    return Neighbors(*map(np.concatenate, zip(*parts, strict=True)))


def _nearest(queries: Array, vectors: Array | Gathered, count: int) -> Neighbors:
    indices = np.zeros((len(queries), count), np.intp)
    best = np.full(indices.shape, -np.inf, np.float32)
    for start in range(0, len(vectors), _VECTORS_AT_ONCE):
        block = vectors[start : start + _VECTORS_AT_ONCE]
        products = matmul(queries, block.T, np.empty((len(queries), len(block)), np.float32))
        # Only a vector that beats a query's last neighbour so far can be among its nearest.
        least = best.min(axis=1, keepdims=True)
        if not start and count < len(block):
            least = np.partition(products, -count, axis=1)[:, -count, None]
        found = np.flatnonzero(products > least if start else products >= least)
        rows, columns = np.divmod(found, len(block))
        places = count + np.arange(len(rows)) - np.searchsorted(rows, rows)
        more = (0, 0), (0, int(places.max(initial=count)) + 1 - count)
        best, indices = np.pad(best, more, constant_values=-np.inf), np.pad(indices, more)
        best[rows, places], indices[rows, places] = products.take(found), start + columns
        kept = np.argsort(-best, axis=1, kind="stable")[:, :count]
        best, indices = np.take_along_axis(best, kept, 1), np.take_along_axis(indices, kept, 1)
    return Neighbors(indices, best)


def approximate_neighbors(vectors: Array, count: int) -> Iterator[tuple[Array, Neighbors]]:
    """Yield some of the rows at a time, with their nearest vectors, themselves included.

    Many vectors are searched by an inverted file: each joins its few nearest k-means clusters, and
    is compared with the members of the nearest one. A small cluster may give fewer than `count`.
    """
    if len(vectors) <= _MOST_SEARCHED_EXACTLY:
        yield np.arange(len(vectors)), nearest(vectors, vectors, count)
        return
    clusters = nearest(vectors, _centroids(vectors), _CLUSTERS_JOINED).indices.ravel()
    order = np.argsort(clusters, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(clusters[order])) + 1):
        members, ranks = np.divmod(own, _CLUSTERS_JOINED)
        if len(rows := members[ranks == 0]):
            indices, similarities = nearest(vectors[rows], vectors[members], count)
            yield rows, Neighbors(members[indices], similarities)


def _centroids(vectors: Array) -> Array:
    """Take one step of spherical k-means on a sample."""
    # Past some size, more clusters would cost more to choose among than they save.
    count = min(len(vectors) // _CLUSTER_SIZE, 4 * int(len(vectors) ** 0.5))
    sample = vectors[np.random.default_rng(0).choice(len(vectors), 32 * count, replace=False)]
    sums = np.zeros_like(sample[:count])
    np.add.at(sums, nearest(sample, sample[:count], 1).indices[:, 0], sample)
    return normalized(sums)
