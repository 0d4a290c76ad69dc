"""Convolution and its gradients, as matrix products of unfolded windows, a chunk at a time."""

import math

import numpy as np

from netcli.arrays import Array
from netcli.kernels.threads import PASS, in_parallel
from netcli.kernels.windows import Chunk, Grid, by_offset, copied, shaped


def product_order(rank: int) -> tuple[int, ...]:
    """A weight's axes as [*kernel, inputs, outputs]."""
    return (*range(2, rank), 1, 0)


def as_filters(weight: Array, groups: int) -> Array:
    """A view [groups, kernel x inputs, outputs], with a group's channels."""
    return _grouped(weight.transpose(product_order(weight.ndim)), groups)


def convolve(grid: Grid, windows: Array, filters: Array, bias: Array | None, out: Array) -> None:
    """windows @ filters + bias."""
    groups, taps, outputs = filters.shape

    def multiply(chunk: Chunk, room: Array) -> None:
        np.matmul(_unfolded(windows[chunk], groups, room), filters, _grouped(out[chunk], groups))
        if bias is not None:
            out[chunk] += bias

    grid.each_chunk(multiply, outputs + PASS, groups * taps)


def filters_gradient(grid: Grid, windows: Array, gradient: Array, out: Array) -> None:
    """windows.T @ gradient."""
    groups, taps, outputs = out.shape
    # Each thread keeps a sum of its own. With any more, adding these up takes the longest.
    shares = grid.shares(outputs + PASS, most=math.isqrt(math.prod(grid.shape) // PASS))
    rooms = grid.rooms(shares, groups * taps)
    sums, terms = grid.scratch.get("sums", (2, len(shares), *out.shape))

    def accumulate(thread: int) -> None:
        sums[thread] = 0
        for chunk in shares[thread]:
            unfolded = _unfolded(windows[chunk], groups, rooms[thread])
            sums[thread] += np.matmul(unfolded.mT, _grouped(gradient[chunk], groups), terms[thread])

    in_parallel(accumulate, range(len(shares)))
    sums.sum(axis=0, out=out)


def input_gradient(grid: Grid, gradient: Array, filters: Array) -> Array:
    """gradient @ filters.T, added back to where each window came from."""
    padded, (groups, _, outputs) = grid.padded_zeros(), filters.shape
    windows, filters = grid.windows(padded), filters.reshape(groups, grid.area, -1, outputs)
    filters = np.ascontiguousarray(filters.transpose(1, 0, 3, 2))  # [offsets, groups, out, in]

    def fold(chunk: Chunk, room: Array) -> None:
        rows = _grouped(gradient[chunk], groups)
        term = shaped(room, *gradient[chunk].shape[:3], grid.channels)
        for target, taps in zip(by_offset(windows[chunk]), filters, strict=True):
            np.matmul(rows, taps, _grouped(term, groups))
            target += term

    grid.each_chunk(fold, outputs + PASS, grid.channels, overlaps=True)
    return grid.unpad(padded)


def _grouped(values: Array, groups: int) -> Array:
    """[..., channels] as a view [groups, rows, a group's channels]."""
    return values.reshape(-1, groups, values.shape[-1] // groups).swapaxes(0, 1)


def _unfolded(windows: Array, groups: int, room: Array) -> Array:
    """A copy [groups, pixels, kernel x inputs], with a group's channels."""
    *pixels, height, width, channels = windows.shape
    inputs = channels // groups
    source, taps = windows.reshape(*pixels, height, width, groups, inputs), height * width * inputs
    if inputs == 1:  # A row of pixels makes a longer run to copy than a row of taps.
        return copied(source.transpose(5, 3, 4, 6, 0, 1, 2), room).reshape(groups, taps, -1).mT
    return copied(source.transpose(5, 0, 1, 2, 3, 4, 6), room).reshape(groups, -1, taps)
