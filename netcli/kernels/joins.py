"""Joining several results into one, and parting its gradient among them."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from netcli.arrays import Array
from netcli.kernels.threads import in_blocks

Join = Literal["concat", "sum", "product"]


def combine(join: Join, parts: Sequence[Array], out: Array) -> Array:
    """The sum or the product of `parts`. `out` may be the first of them."""
    operation, result = np.add if join == "sum" else np.multiply, parts[0]
    for part in parts[1:]:
        in_blocks(operation, result, part, out)
        result = out
    if result is not out:
        out[...] = result
    return out


def part_gradients(join: Join, gradient: Array, parts: Sequence[Array], axis: int) -> list[Array]:
    """The gradient of each part, which may be a view of `gradient`. `axis` is that of a concat."""
    if join == "sum":
        return [gradient] * len(parts)
    if join == "product":
        others = ([*parts[:at], *parts[at + 1 :]] for at in range(len(parts)))
        return [combine(join, [gradient, *rest], np.empty_like(gradient)) for rest in others]
    bounds = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    ahead = [slice(None)] * axis
    return [gradient[*ahead, start:stop] for start, stop in itertools.pairwise(bounds)]
