"""The joins that compare two inputs u and v: `[abs(u - v), u * v]`, or their cosine similarity."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from netcli.arrays import Array

InputJoin = Literal["concat", "sum", "product", "compare", "cosine"]
COMPARISONS = ("compare", "cosine")
MIN_NORM = 1e-8  # As in PyTorch's cosine_similarity.

# The positions of two inputs that are compared, or of one that is concatenated as it is.
Group = tuple[int, ...]


def groups_of(join: InputJoin, owners: Sequence[str]) -> list[Group]:
    """Pair up the inputs that a join compares, given the name of each or of the one it shares."""
    if join not in COMPARISONS:
        return [(index,) for index in range(len(owners))]
    if len(owners) == 2:
        return [(0, 1)]
    return [
        tuple(index for index, other in enumerate(owners) if other == owner)
        for owner in dict.fromkeys(owners)
    ]


def joined_width(join: InputJoin, group: Group, width: int) -> int:
    """Count the values that a group adds to the join, if each of its inputs has `width`."""
    return 1 if join == "cosine" and len(group) > 1 else len(group) * width


def compare(join: InputJoin, groups: Sequence[Group], parts: Sequence[Array]) -> list[Array]:
    """Compute the pieces to be concatenated, from each input's [examples, values]."""
    pieces = []
    for u, *others in ([parts[index] for index in group] for group in groups):
        if not others:
            pieces.append(u)
        elif join == "compare":
            pieces += [np.abs(u - others[0]), u * others[0]]
        else:
            pieces.append(_dots(u, others[0]) / _norms(u) / _norms(others[0]))
    return pieces


def compare_backward(
    join: InputJoin, groups: Sequence[Group], parts: Sequence[Array], gradient: Array
) -> list[Array]:
    """Return the gradient of each part, from that of the concatenated pieces."""
    results = {}
    for group in groups:
        u, v = parts[group[0]], parts[group[-1]]
        if len(group) == 1:
            results[group[0]], gradient = np.split(gradient, [u.shape[1]], 1)
        elif join == "compare":
            of_distance, of_product, gradient = np.split(gradient, [u.shape[1], 2 * u.shape[1]], 1)
            signed = of_distance * np.sign(u - v)
            results |= {group[0]: of_product * v + signed, group[1]: of_product * u - signed}
        else:
            of_cosine, gradient = np.split(gradient, [1], 1)
            results[group[0]] = of_cosine * _cosine_slopes(u, v)
            results[group[1]] = of_cosine * _cosine_slopes(v, u)
    return [results[index] for index in range(len(parts))]


def _cosine_slopes(u: Array, v: Array) -> Array:
    """Differentiate the cosine by u: (v / |v| - cosine * u / |u|) / |u|."""
    norms = _norms(u)
    u, v = u / norms, v / _norms(v)
    slopes: Array = (v - _dots(u, v) * u) / norms
    return slopes


def _dots(u: Array, v: Array) -> Array:
    dots: Array = np.vecdot(u, v)[:, None]
    return dots


def _norms(u: Array) -> Array:
    norms: Array = np.maximum(np.sqrt(_dots(u, u)), MIN_NORM)
    return norms
