"""Convolution and its gradients, a chunk at a time: as matrix products of unfolded windows or,
where that is less work, by Winograd's method.
"""

import math
from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array
from netcli.kernels import winograd
from netcli.kernels.context import NO_GRADIENT, Operation
from netcli.kernels.matmul import matmul_each
from netcli.kernels.threads import ELEMENTWISE_COST, parallel_map
from netcli.kernels.windows import Chunk, Finish, WindowGrid, by_offset, copied, shaped


def product_order(rank: int) -> tuple[int, ...]:
    """A weight's axes as [*kernel, inputs, outputs]."""
    return (*range(2, rank), 1, 0)


def as_filters(weight: Array, groups: int) -> Array:
    """A view [groups, kernel x inputs, outputs], with a group's channels."""
    return _grouped(weight.transpose(product_order(weight.ndim)), groups)


def convolution(
    grid: WindowGrid, x: Array, filters: Array, operations: Sequence[Operation]
) -> Array:
    """The batch `x` convolved with `filters`, and then put through the `operations`."""
    ctx, (groups, _, outputs) = grid.ctx, filters.shape
    y = ctx.buffers.get("y", (*grid.shape, groups * outputs))
    finish = Finish(operations, grid.shape[2])
    if side := winograd.tile_side(grid, filters):
        pixels = ctx.saved["pixels"] = grid.from_input(x)
        filters = ctx.derived(f"filters {side}", lambda: winograd.transformed(filters, side))
        winograd.convolve(grid, pixels, side, filters, finish, y)
    else:
        windows = ctx.saved["windows"] = grid.windows(grid.pad(x))
        convolve(grid, windows, filters, y, finish)
    return grid.as_batch(y)


def convolution_gradients(
    grid: WindowGrid, gradient: Array, filters: Array, of_filters: Array | None
) -> Array:
    """After `convolution`, fill `of_filters` and return the input's gradient, if each is wanted."""
    ctx = grid.ctx
    if side := winograd.tile_side(grid, filters):
        pixels = ctx.saved["pixels"]
        result = ctx.buffers.get("gradient", pixels.shape) if ctx.needs_input_gradient else None
        winograd.gradients(grid, pixels, side, filters, gradient, of_filters, result)
        return NO_GRADIENT if result is None else grid.as_batch(result)
    if of_filters is not None:
        filters_gradient(grid, ctx.saved["windows"], gradient, of_filters)
    return input_gradient(grid, gradient, filters) if ctx.needs_input_gradient else NO_GRADIENT


def convolve(
    grid: WindowGrid, windows: Array, filters: Array, out: Array, finish: Finish | None = None
) -> None:
    """windows @ filters."""
    groups, taps, outputs = filters.shape

    def multiply(chunk: Chunk, room: Array) -> None:
        matmul_each(_unfolded(windows[chunk], groups, room), filters, _grouped(out[chunk], groups))
        if finish:
            finish(out, chunk)

    grid.each_chunk(multiply, outputs + ELEMENTWISE_COST, groups * taps)


def filters_gradient(grid: WindowGrid, windows: Array, gradient: Array, out: Array) -> None:
    """windows.T @ gradient."""
    groups, taps, outputs = out.shape
    # Each thread keeps a sum of its own. With any more, adding these up takes the longest.
    shares = grid.shares(
        outputs + ELEMENTWISE_COST, most=math.isqrt(math.prod(grid.shape) // ELEMENTWISE_COST)
    )
    rooms = grid.rooms(shares, groups * taps)
    sums, terms = grid.scratch.get("sums", (2, len(shares), *out.shape))

    def accumulate(thread: int) -> None:
        sums[thread] = 0
        for chunk in shares[thread]:
            unfolded = _unfolded(windows[chunk], groups, rooms[thread])
            rows = _grouped(gradient[chunk], groups)
            sums[thread] += matmul_each(unfolded.mT, rows, terms[thread])

    parallel_map(accumulate, range(len(shares)))
    sums.sum(axis=0, out=out)


def input_gradient(grid: WindowGrid, gradient: Array, filters: Array) -> Array:
    """gradient @ filters.T, added back to where each window came from."""
    padded, (groups, _, outputs) = grid.padded_zeros(), filters.shape
    windows, filters = grid.windows(padded), filters.reshape(groups, grid.area, -1, outputs)
    filters = np.ascontiguousarray(filters.transpose(1, 0, 3, 2))  # [offsets, groups, out, in]

    def fold(chunk: Chunk, room: Array) -> None:
        rows = _grouped(gradient[chunk], groups)
        term = shaped(room, *gradient[chunk].shape[:3], grid.channels)
        for target, taps in zip(by_offset(windows[chunk]), filters, strict=True):
            matmul_each(rows, taps, _grouped(term, groups))
            target += term

    grid.each_chunk(fold, outputs + ELEMENTWISE_COST, grid.channels, overlaps=True)
    return grid.unpad(padded)


def _grouped(values: Array, groups: int) -> Array:
    """[..., channels] as a view [groups, rows, a group's channels]."""
    return values.reshape(-1, groups, values.shape[-1] // groups).swapaxes(0, 1)


def _unfolded(windows: Array, groups: int, room: Array) -> Array:
    """[groups, pixels, kernel x inputs], with a group's channels."""
    if windows.flags.c_contiguous and windows.shape[3:5] == (1, 1):
        return _grouped(windows, groups)
    *pixels, height, width, channels = windows.shape
    inputs = channels // groups
    source, taps = windows.reshape(*pixels, height, width, groups, inputs), height * width * inputs
    if inputs == 1:  # A row of pixels makes a longer run to copy than a row of taps.
        return copied(source.transpose(5, 3, 4, 6, 0, 1, 2), room).reshape(groups, taps, -1).mT
    return copied(source.transpose(5, 0, 1, 2, 3, 4, 6), room).reshape(groups, -1, taps)
