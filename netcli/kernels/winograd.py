"""Winograd's algorithm convolves with 3 by 3 filters in fewer multiplications.

It follows Lavin and Gray (2016). The outputs are cut into square tiles. Each tile's inputs, and the
filters, are transformed to a space in which convolution is pointwise multiplication. A tile of 4 by
4 then takes 36 products over the channels in place of 144, and one of 2 by 2 takes 16 in place of
36.

Transformed values are [points, tiles, channels], so that every transform is one matrix product.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Sizes
from netcli.kernels.lookup import gather
from netcli.kernels.matmul import batched_matmul, matmul
from netcli.kernels.threads import ELEMENTWISE_COST, parallel_map
from netcli.kernels.windows import (
    Chunk,
    Epilogue,
    WindowGrid,
    assign_chunks,
    threads_for_chunks,
    view_as,
)

# The interpolation points for each tile size, besides infinity. In float32, those for 4 have half
# the rounding error of the usual 0, ±1 and ±2, and four times that of a direct convolution.
_POINTS = {2: (0, 1, -1), 4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}
# A chunk's values should stay in cache, yet give each product enough rows to be efficient.
_TARGET_TILES, _MIN_TILES = 192, 32
_MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE = 2**19, 2**22
# In multiply-adds: making one transformed weight and reading it back, and a call's fixed cost.
_WEIGHT_WORK, _CALL_WORK = 40, 4_000_000


class Transforms(NamedTuple):
    """A tile's outputs are `outputs @ ((inputs @ x) * (filters @ w))`, with patches flattened."""

    inputs: Array
    filters: Array
    outputs: Array


@cache
def _transforms(tile_size: int, dtype: np.dtype[np.floating]) -> Transforms:
    """Build the 2D transform matrices for this tile size by Toom-Cook interpolation."""

    def powers(count: int) -> Array:
        """Return the matrix that evaluates a polynomial of `count` coefficients at each point."""
        return np.vstack([np.vander(_POINTS[tile_size], count, increasing=True), np.eye(count)[-1]])

    # The transpose of multiplying two polynomials by evaluating them and interpolating.
    along_one_axis = np.linalg.inv(powers(tile_size + 2)).T, powers(3), powers(tile_size).T
    return Transforms(*(np.kron(matrix, matrix).astype(dtype) for matrix in along_one_axis))


def best_tile_size(grid: WindowGrid, filters: Array) -> int:
    """Return the cheapest tile size, or 0 if im2col is cheaper or the filters are unsuitable.

    The cost includes transforming the filters even when they are cached. So a single call never
    loses, and no result depends on earlier calls.
    """
    groups, _, outputs = filters.shape
    if groups > 1 or any(window[:3] != (3, 1, 1) for window in grid.axis_windows):
        return 0
    return _cheapest_tile_size(grid.shape, grid.channels, outputs)


@lru_cache(256)
def _cheapest_tile_size(shape: Sizes, inputs: int, outputs: int) -> int:
    """Compare the estimated costs of im2col, which is size 0, and of each tile size."""
    weights = 9 * inputs * outputs
    work = {
        0: math.prod(shape) * (weights + 9 * inputs * ELEMENTWISE_COST) + weights * ELEMENTWISE_COST
    }
    for tile_size in _POINTS:
        tiles, weights = (
            math.prod(_tile_counts(shape, tile_size)),
            (tile_size + 2) ** 2 * inputs * outputs,
        )
        work[tile_size] = (
            tiles * _tile_work(tile_size, inputs, outputs) + weights * _WEIGHT_WORK + _CALL_WORK
        )
    return min(work, key=work.__getitem__)


def _tile_work(tile_size: int, inputs: int, outputs: int) -> int:
    """Estimate the cost of one tile, in multiply-adds."""
    points = (tile_size + 2) ** 2
    transforming = (points * inputs + tile_size**2 * outputs) * (points + 2 * ELEMENTWISE_COST)
    return points * inputs * outputs + transforming


def _tile_counts(shape: Sizes, tile_size: int) -> tuple[int, int, int]:
    """Return the number of examples, and of tiles down and across each."""
    examples, height, width = shape[:3]
    return examples, -(-height // tile_size), -(-width // tile_size)


def transform_filters(filters: Array, tile_size: int) -> Array:
    """Transform filters of shape [1, 9 * inputs, outputs] to [points, inputs, outputs]."""
    return _apply_to_filters(filters, _transforms(tile_size, filters.dtype).filters)


def _apply_to_filters(filters: Array, transform: Array) -> Array:
    taps = filters.reshape(9, -1)
    result = matmul(transform, taps, np.empty((len(transform), taps.shape[1]), taps.dtype))
    return result.reshape(len(transform), -1, filters.shape[-1])


def convolve(
    grid: WindowGrid, x: Array, tile_size: int, filters: Array, epilogue: Epilogue, out: Array
) -> None:
    """Convolve a contiguous, unpadded grid `x` with transformed filters, into `out`."""
    tiling = _Tiling(grid, tile_size, x, out, [window.before for window in grid.axis_windows])

    def run(thread: int) -> None:
        workspaces = tiling.workspaces[thread]
        for chunk in tiling.assignments[thread]:
            tiling.multiply_and_store(
                chunk, tiling.transform_input(chunk, workspaces), filters, out, workspaces
            )
            epilogue(out, chunk)

    parallel_map(run, range(len(tiling.assignments)))


def gradients(
    grid: WindowGrid,
    x: Array,
    tile_size: int,
    filters: Array,
    gradient: Array,
    filters_grad: Array | None,
    input_grad: Array | None,
) -> None:
    """Fill whichever of the filters' and the input's gradients are given.

    The input's gradient is a convolution of `gradient` with the flipped filters, and the filters'
    gradient follows from its product with `x`. So both start from the same transformed tiles.
    """
    before = [2 - window.before for window in grid.axis_windows]
    tiling = _Tiling(grid, tile_size, gradient, x, before, sums=True)
    flipped = np.ascontiguousarray(tiling.transforms.filters[:, ::-1])
    backward_filters = _apply_to_filters(filters, flipped).mT
    sums, terms = grid.scratch.get("sums", (2, len(tiling.assignments), *backward_filters.mT.shape))

    def run(thread: int) -> None:
        workspaces = tiling.workspaces[thread]
        for index, chunk in enumerate(tiling.assignments[thread]):
            tiles = tiling.transform_input(chunk, workspaces)
            if filters_grad is not None:
                x_tiles = tiling.transform_target(chunk, x, workspaces)
                batched_matmul(x_tiles.mT, tiles, (terms if index else sums)[thread])
                if index:
                    sums[thread] += terms[thread]
            if input_grad is not None:
                tiling.multiply_and_store(chunk, tiles, backward_filters, input_grad, workspaces)

    parallel_map(run, range(len(tiling.assignments)))
    if filters_grad is not None:
        for other in sums[1:]:
            sums[0] += other
        matmul(
            flipped.T, sums[0].reshape(len(flipped), -1), filters_grad.reshape(9, -1, copy=False)
        )


class _Tiling:
    """A tiling plans the convolution of `source` to a grid like `target`, in chunks of tiles.

    Each thread has a list of chunks and three flat workspaces. The first holds the result of
    `transform_input`, and the others are scratch.
    """

    def __init__(
        self,
        grid: WindowGrid,
        tile_size: int,
        source: Array,
        target: Array,
        before: list[int],
        *,
        sums: bool = False,
    ) -> None:
        self._side, self._source, self._before = tile_size, source, before
        self.transforms = _transforms(tile_size, grid.scratch.dtype)
        examples, down, self._across = _tile_counts(target.shape, tile_size)
        tiles, channels = examples * down * self._across, (source.shape[3], target.shape[3])
        # With a partial sum for each thread, adding up too many of them would dominate.
        max_threads = min(
            tiles // _MIN_TILES, math.isqrt(tiles // ELEMENTWISE_COST) if sums else tiles
        )
        threads = threads_for_chunks(
            tiles, _TARGET_TILES, _tile_work(tile_size, *channels), max_threads
        )
        width = (tile_size + 2) ** 2 * max(channels)
        values = min(max(_TARGET_TILES * width, _MIN_CHUNK_SIZE), _MAX_CHUNK_SIZE)
        self.assignments = assign_chunks(
            examples, down, math.ceil(tiles * width / values), threads, rows=tile_size
        )
        largest = (
            max(chunk.row_count for chunks in self.assignments for chunk in chunks) // tile_size
        )
        workspace = largest * self._across * width
        self.workspaces = grid.scratch.get("unfolded", (len(self.assignments), 3, workspace))

    def transform_input(self, chunk: Chunk, workspaces: Array) -> Array:
        """Return the source's overlapping patches, transformed."""
        patches = self._gather_patches(
            chunk, self._source, self._side + 2, self._before, workspaces[1]
        )
        return _apply(self.transforms.inputs, patches, workspaces[0])

    def multiply_and_store(
        self, chunk: Chunk, tiles: Array, filters: Array, out: Array, workspaces: Array
    ) -> None:
        """Multiply by the filters, apply the output transform, and write the pixels to `out`."""
        products = batched_matmul(
            tiles, filters, view_as(workspaces[1], *tiles.shape[:2], out.shape[3])
        )
        patches, part = _apply(self.transforms.outputs, products, workspaces[2]), out[chunk]
        order = _pixel_order(self._side, *part.shape[:3])
        gather(patches.reshape(-1, out.shape[3]), order, part)

    def transform_target(self, chunk: Chunk, target: Array, workspaces: Array) -> Array:
        """Apply the transposed output transform to the tiles of a grid like the target."""
        patches = self._gather_patches(chunk, target, self._side, [0, 0], workspaces[1])
        return _apply(self.transforms.outputs.T, patches, workspaces[2])

    def _gather_patches(
        self, chunk: Chunk, grid: Array, size: int, before: list[int], workspace: Array
    ) -> Array:
        """Return each tile's zero-padded patch, as [patch pixels, tiles, channels]."""
        part, channels = grid[chunk.examples], grid.shape[3]
        rows = range(chunk.rows.start - before[0], chunk.rows.stop - before[0], self._side)
        columns = range(-before[1], self._across * self._side - before[1], self._side)
        pixels, outside = _patch_pixels(size, rows, columns, *part.shape[:3])
        result = gather(
            part.reshape(-1, channels), pixels, view_as(workspace, len(pixels), channels)
        )
        result[outside] = 0
        return result.reshape(size**2, -1, channels)


def _apply(transform: Array, values: Array, workspace: Array) -> Array:
    result = view_as(workspace, len(transform), *values.shape[1:])
    matmul(transform, values.reshape(len(values), -1), result.reshape(len(result), -1))
    return result


@lru_cache(256)
def _patch_pixels(
    size: int, rows: range, columns: range, examples: int, height: int, width: int
) -> tuple[Array, Array]:
    """Return the pixel indices of the patches at these corners, and which lie outside the image."""
    down, across, example, top, left = np.ix_(*map(range, (size, size, examples)), rows, columns)
    row, column = top + down, left + across
    pixels = (example * height + row) * width + column
    is_outside = (row < 0) | (row >= height) | (column < 0) | (column >= width)
    return pixels.ravel(), np.flatnonzero(np.broadcast_to(is_outside, pixels.shape))


@lru_cache(256)
def _pixel_order(tile_size: int, examples: int, height: int, width: int) -> Array:
    """Return the index of each pixel of a grid within [tile pixels, tiles]."""
    _, down, across = tiles = _tile_counts((examples, height, width), tile_size)
    positions = np.arange(tile_size**2 * math.prod(tiles)).reshape(tile_size, tile_size, *tiles)
    image = positions.transpose(2, 3, 0, 4, 1).reshape(
        examples, down * tile_size, across * tile_size
    )
    return image[:, :height, :width].copy()
