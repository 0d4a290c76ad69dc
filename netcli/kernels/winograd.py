"""Convolution by 3 by 3 filters with fewer multiplications (Lavin and Gray, 2016).

The outputs are cut into square tiles. Each tile's inputs, and the filters, are transformed to a
space in which convolving is multiplying, point by point. A tile of 4 by 4 then takes 36 products
over the channels in place of 144, and one of 2 by 2 takes 16 in place of 36.

Transformed values are [points, tiles, channels], so that every transform is one matrix product.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Sizes
from netcli.kernels.lookup import gather
from netcli.kernels.matmul import matmul, matmul_each
from netcli.kernels.threads import ELEMENTWISE_COST, parallel_map
from netcli.kernels.windows import Chunk, Finish, WindowGrid, dealt, shaped, threads_for_chunks

# For each side of a tile, the points of interpolation, besides infinity. In float32, these for 4
# round half as much as the usual 0, ±1 and ±2, and four times as much as a plain convolution.
_POINTS = {2: (0, 1, -1), 4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}
# A chunk's values should stay in cache, yet give each product enough rows to be efficient.
_USUAL_TILES, _FEWEST_TILES = 192, 32
_FEWEST_VALUES, _MOST_VALUES = 2**19, 2**22
# In multiply-adds: making one transformed weight and reading it back, and a call's fixed cost.
_WEIGHT_WORK, _CALL_WORK = 40, 4_000_000


class Transforms(NamedTuple):
    """A tile's outputs are `outputs @ ((inputs @ x) * (filters @ w))`, with squares flattened."""

    inputs: Array
    filters: Array
    outputs: Array


@cache
def _transforms(side: int, dtype: np.dtype[np.floating]) -> Transforms:
    def powers(count: int) -> Array:
        """Evaluates a polynomial of `count` coefficients at each point."""
        return np.vstack([np.vander(_POINTS[side], count, increasing=True), np.eye(count)[-1]])

    # The transpose of multiplying two polynomials by evaluating them and interpolating.
    along_one_axis = np.linalg.inv(powers(side + 2)).T, powers(3), powers(side).T
    return Transforms(*(np.kron(each, each).astype(dtype) for each in along_one_axis))


def tile_side(grid: WindowGrid, filters: Array) -> int:
    """The side that makes for the least work, or 0 if unfolding the windows does.

    Transforming the filters counts even where they are kept. So a single call never loses by it,
    and no answer depends on the calls before it.
    """
    groups, _, outputs = filters.shape
    if groups > 1 or any(slide[:3] != (3, 1, 1) for slide in grid.axis_windows):
        return 0
    return _cheapest_side(grid.shape, grid.channels, outputs)


@lru_cache(256)
def _cheapest_side(shape: Sizes, inputs: int, outputs: int) -> int:
    weights = 9 * inputs * outputs
    work = {
        0: math.prod(shape) * (weights + 9 * inputs * ELEMENTWISE_COST) + weights * ELEMENTWISE_COST
    }
    for side in _POINTS:
        tiles, weights = math.prod(_in_tiles(shape, side)), (side + 2) ** 2 * inputs * outputs
        work[side] = tiles * _tile_work(side, inputs, outputs) + weights * _WEIGHT_WORK + _CALL_WORK
    return min(work, key=work.__getitem__)


def _tile_work(side: int, inputs: int, outputs: int) -> int:
    points = (side + 2) ** 2
    transforming = (points * inputs + side**2 * outputs) * (points + 2 * ELEMENTWISE_COST)
    return points * inputs * outputs + transforming


def _in_tiles(shape: Sizes, side: int) -> tuple[int, int, int]:
    examples, height, width = shape[:3]
    return examples, -(-height // side), -(-width // side)


def transformed(filters: Array, side: int) -> Array:
    """[1, 9 x inputs, outputs] as [points, inputs, outputs]."""
    return _transformed(filters, _transforms(side, filters.dtype).filters)


def _transformed(filters: Array, transform: Array) -> Array:
    taps = filters.reshape(9, -1)
    result = matmul(transform, taps, np.empty((len(transform), taps.shape[1]), taps.dtype))
    return result.reshape(len(transform), -1, filters.shape[-1])


def convolve(
    grid: WindowGrid, x: Array, side: int, filters: Array, finish: Finish, out: Array
) -> None:
    """For a contiguous grid `x`, with no padding, and `transformed` filters."""
    tiling = _Tiling(grid, side, x, out, [slide.before for slide in grid.axis_windows])

    def run(thread: int) -> None:
        rooms = tiling.rooms[thread]
        for chunk in tiling.shares[thread]:
            tiling.write(chunk, tiling.read(chunk, rooms), filters, out, rooms)
            finish(out, chunk)

    parallel_map(run, range(len(tiling.shares)))


def gradients(
    grid: WindowGrid,
    x: Array,
    side: int,
    filters: Array,
    gradient: Array,
    of_filters: Array | None,
    of_input: Array | None,
) -> None:
    """Fill the gradients that are wanted.

    The input's is a convolution of `gradient` with the filters turned around. The filters' is that
    of the product of this convolution with `x`. So both start from the same transformed tiles.
    """
    before = [2 - slide.before for slide in grid.axis_windows]
    tiling = _Tiling(grid, side, gradient, x, before, sums=True)
    turned = np.ascontiguousarray(tiling.transforms.filters[:, ::-1])
    back = _transformed(filters, turned).mT
    sums, terms = grid.scratch.get("sums", (2, len(tiling.shares), *back.mT.shape))

    def run(thread: int) -> None:
        rooms = tiling.rooms[thread]
        for index, chunk in enumerate(tiling.shares[thread]):
            tiles = tiling.read(chunk, rooms)
            if of_filters is not None:
                spread = tiling.spread(chunk, x, rooms)
                matmul_each(spread.mT, tiles, (terms if index else sums)[thread])
                if index:
                    sums[thread] += terms[thread]
            if of_input is not None:
                tiling.write(chunk, tiles, back, of_input, rooms)

    parallel_map(run, range(len(tiling.shares)))
    if of_filters is not None:
        for other in sums[1:]:
            sums[0] += other
        matmul(turned.T, sums[0].reshape(len(turned), -1), of_filters.reshape(9, -1, copy=False))


class _Tiling:
    """A convolution of `source`, padded `before`, to a grid like `target`, in chunks of tiles.

    Each thread has its `shares` of chunks, and three flat `rooms`. The first holds what `read`
    gives, and the others are spare.
    """

    def __init__(
        self,
        grid: WindowGrid,
        side: int,
        source: Array,
        target: Array,
        before: list[int],
        *,
        sums: bool = False,
    ) -> None:
        self._side, self._source, self._before = side, source, before
        self.transforms = _transforms(side, grid.scratch.dtype)
        examples, down, self._across = _in_tiles(target.shape, side)
        tiles, channels = examples * down * self._across, (source.shape[3], target.shape[3])
        # Where each thread `sums` on its own, adding up more sums would take the longest.
        most = min(tiles // _FEWEST_TILES, math.isqrt(tiles // ELEMENTWISE_COST) if sums else tiles)
        threads = threads_for_chunks(tiles, _USUAL_TILES, _tile_work(side, *channels), most)
        width = (side + 2) ** 2 * max(channels)
        values = min(max(_USUAL_TILES * width, _FEWEST_VALUES), _MOST_VALUES)
        self.shares = dealt(examples, down, math.ceil(tiles * width / values), threads, rows=side)
        largest = max(chunk.lines for share in self.shares for chunk in share) // side
        room = largest * self._across * width
        self.rooms = grid.scratch.get("unfolded", (len(self.shares), 3, room))

    def read(self, chunk: Chunk, rooms: Array) -> Array:
        """The source's overlapping squares, transformed."""
        squares = self._squares(chunk, self._source, self._side + 2, self._before, rooms[1])
        return _applied(self.transforms.inputs, squares, rooms[0])

    def write(self, chunk: Chunk, tiles: Array, filters: Array, out: Array, rooms: Array) -> None:
        """Multiply, transform back, and put the pixels in their places."""
        products = matmul_each(tiles, filters, shaped(rooms[1], *tiles.shape[:2], out.shape[3]))
        squares, part = _applied(self.transforms.outputs, products, rooms[2]), out[chunk]
        order = _pixel_order(self._side, *part.shape[:3])
        gather(squares.reshape(-1, out.shape[3]), order, part)

    def spread(self, chunk: Chunk, target: Array, rooms: Array) -> Array:
        """The tiles of a grid like the target, through the transpose of transforming back."""
        squares = self._squares(chunk, target, self._side, [0, 0], rooms[1])
        return _applied(self.transforms.outputs.T, squares, rooms[2])

    def _squares(
        self, chunk: Chunk, grid: Array, size: int, before: list[int], room: Array
    ) -> Array:
        """A square for each tile, as [pixels of a square, tiles, channels], with zeros outside."""
        part, channels = grid[chunk.examples], grid.shape[3]
        rows = range(chunk.rows.start - before[0], chunk.rows.stop - before[0], self._side)
        columns = range(-before[1], self._across * self._side - before[1], self._side)
        pixels, outside = _square_pixels(size, rows, columns, *part.shape[:3])
        result = gather(part.reshape(-1, channels), pixels, shaped(room, len(pixels), channels))
        result[outside] = 0
        return result.reshape(size**2, -1, channels)


def _applied(transform: Array, values: Array, room: Array) -> Array:
    result = shaped(room, len(transform), *values.shape[1:])
    matmul(transform, values.reshape(len(values), -1), result.reshape(len(result), -1))
    return result


@lru_cache(256)
def _square_pixels(
    size: int, rows: range, columns: range, examples: int, height: int, width: int
) -> tuple[Array, Array]:
    """The pixels of the squares with these corners, and which of them lie outside the image."""
    down, across, example, top, left = np.ix_(*map(range, (size, size, examples)), rows, columns)
    row, column = top + down, left + across
    pixels = (example * height + row) * width + column
    is_outside = (row < 0) | (row >= height) | (column < 0) | (column >= width)
    return pixels.ravel(), np.flatnonzero(np.broadcast_to(is_outside, pixels.shape))


@lru_cache(256)
def _pixel_order(side: int, examples: int, height: int, width: int) -> Array:
    """Where each pixel of a grid lies in [pixels of a tile, tiles]."""
    _, down, across = tiles = _in_tiles((examples, height, width), side)
    places = np.arange(side**2 * math.prod(tiles)).reshape(side, side, *tiles)
    whole = places.transpose(2, 3, 0, 4, 1).reshape(examples, down * side, across * side)
    return whole[:, :height, :width].copy()
