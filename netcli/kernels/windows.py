"""Index plumbing for sliding windows.

Every batch is seen as a grid [examples, height, width, channels]. With channels last in memory, a
window is a few long runs, and the rows of a matrix product are pixels.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from netcli.arrays import Array, Sizes, offsets_of, runs
from netcli.kernels.buffers import Buffers
from netcli.kernels.context import Context, Operation
from netcli.kernels.threads import even_slices, in_blocks, parallel_map, threads_for

# A chunk's windows should stay in cache, yet give a matrix product enough rows to be efficient.
_USUAL_PIXELS, _FEWEST_PIXELS = 512, 128
_FEWEST_VALUES, _MOST_VALUES = 2**18, 2**22
_FEW_CHANNELS = 4
_LONG_RUN = 1024  # In bytes.
_WORTH_A_VIEW = 2**15  # In values.

Length = TypeVar("Length", int, Array)


class AxisWindow(NamedTuple):
    """How a window moves along one axis, which is padded `before` and `after`."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def padded(self, length: Length) -> Length:
        padded: Length = length + self.before + self.after
        return padded

    def stops(self, length: Length) -> Length:
        """How many places the window takes: 0 or less where it does not fit."""
        stops: Length = (self.padded(length) - self.span) // self.stride + 1
        return stops


class Chunk(NamedTuple):
    """An index into a grid of outputs: whole examples, or some rows of one."""

    examples: slice
    rows: slice

    @property
    def lines(self) -> int:
        """The rows of all its examples."""
        return math.prod(at.stop - at.start for at in self)


class WindowGrid:
    """A batch of images, or of fixed sequences, which are images one pixel wide."""

    def __init__(self, slides: Sequence[AxisWindow], ctx: Context) -> None:
        self.ctx, self.scratch, self._is_image = ctx, ctx.scratch, len(slides) == 2
        self.axis_windows = self._down, self._across = (*slides, AxisWindow())[:2]
        examples, height, width, self.channels = self._input_shape()
        self._padded = (examples, self._down.padded(height), self._across.padded(width))
        self._inside = np.s_[
            self._down.before : self._down.before + height,
            self._across.before : self._across.before + width,
        ]
        self.shape = (examples, self._down.stops(height), self._across.stops(width))
        self.kernel = (self._down.kernel, self._across.kernel)
        self.area = math.prod(self.kernel)

    def _input_shape(self) -> Sizes:
        return self._as_grid(self.ctx.x).shape

    def _as_grid(self, batch: Array) -> Array:
        return batch.transpose(0, 2, 3, 1) if self._is_image else batch[:, :, None]

    def _padded_buffer(self, name: str) -> Array:
        return self._storage().get(name, (*self._padded, self.channels))

    def _storage(self) -> Buffers:
        return self.ctx.buffers if self.ctx.needs_backward else self.scratch

    def from_input(self, x: Array) -> Array:
        """The input as a contiguous grid, with no padding."""
        return _contiguous(self._as_grid(x), self._storage(), "input")

    def pad(self, x: Array, fill: float = 0.0) -> Array:
        """The input as a contiguous grid, with its padding."""
        grid, (rows, columns) = self._as_grid(x), self._inside
        is_ready = grid.flags.c_contiguous and grid.dtype == self.ctx.buffers.dtype
        if is_ready and grid.shape[:3] == self._padded:
            return grid
        padded = self._padded_buffer("padded")

        def copy(part: Array, source: Array) -> None:
            part[:, : rows.start] = part[:, rows.stop :] = fill
            part[:, rows, : columns.start] = part[:, rows, columns.stop :] = fill
            _interleave(part[:, rows, columns], source)

        in_blocks(copy, padded, grid)
        return padded

    def padded_zeros(self) -> Array:
        """Room to add up the gradient of `pad`'s result."""
        padded = self._padded_buffer("gradient")
        in_blocks(lambda block: block.fill(0), padded)
        return padded

    def unpad(self, padded: Array) -> Array:
        return self.as_batch(_contiguous(padded[:, *self._inside], self.ctx.buffers))

    def as_batch(self, grid: Array) -> Array:
        return grid.transpose(0, 3, 1, 2) if self._is_image else grid[:, :, 0]

    def from_output(self, gradient: Array) -> Array:
        """The output's gradient as a contiguous grid."""
        return _contiguous(self._as_grid(gradient), self.scratch)

    def windows(self, padded: Array) -> Array:
        """A view [examples, height, width, kernel height, kernel width, channels]."""
        example, row, column, channel = (
            padded.itemsize * math.prod(padded.shape[axis + 1 :]) for axis in range(4)
        )
        down, across = self._down, self._across
        moves = (row * down.stride, column * across.stride)
        within = (row * down.dilation, column * across.dilation)
        shape = (*self.shape, *self.kernel, self.channels)
        return np.lib.stride_tricks.as_strided(padded, shape, (example, *moves, *within, channel))

    def fold(self, terms: Array, windows: Array) -> None:
        """Add `terms`, which are [*kernel, *pixels, channels], to windows that start at zero."""
        if all(slide.stride >= slide.span for slide in self.axis_windows):
            copy_runs(windows.transpose(3, 4, 0, 1, 2, 5), terms)
            return
        for target, term in zip(by_offset(windows), itertools.chain(*terms), strict=True):
            target += term

    def each_chunk(
        self, work: Callable[[Chunk, Array], None], cost: int, room: int = 0, overlaps: bool = False
    ) -> None:
        """Call `work` with each chunk, and flat scratch of `room` values for each pixel."""

        def run(thread: int) -> None:
            for chunk in shares[thread]:
                work(chunk, rooms[thread])

        shares = self.shares(cost, overlaps=overlaps)
        rooms = self.rooms(shares, room)
        parallel_map(run, range(len(shares)))

    def shares(self, cost: int, *, most: int = 0, overlaps: bool = False) -> list[list[Chunk]]:
        """The outputs in chunks, dealt out to threads. `cost` is the work per value in a window.

        If the work `overlaps`, as writing to windows does, no two threads share an example.
        """
        examples, height, _ = self.shape
        pixels, window = math.prod(self.shape), self.area * self.channels
        most = min(most or pixels, pixels // _FEWEST_PIXELS)
        threads = threads_for_chunks(pixels, _USUAL_PIXELS, window * cost, most)
        values = min(max(_USUAL_PIXELS * window, _FEWEST_VALUES), _MOST_VALUES)
        pieces = math.ceil(pixels * window / values)
        return dealt(examples, height, pieces, threads, whole_examples=overlaps)

    def rooms(self, shares: list[list[Chunk]], values: int) -> Array:
        """Scratch for each thread, with `values` for every pixel of the largest chunk."""
        lines = max(chunk.lines for chunk in itertools.chain(*shares))
        return self.scratch.get("unfolded", (len(shares), lines * self.shape[2] * values))


class PackedGrid(WindowGrid):
    """Sequences of different lengths as one long one, with padding between them.

    Each starts at a multiple of the stride. Windows that straddle two are computed, then dropped.
    """

    def __init__(self, slides: Sequence[AxisWindow], ctx: Context) -> None:
        slide, lengths = slides[0], np.diff(ctx.offsets)
        starts = offsets_of(-(-slide.padded(lengths) // slide.stride))  # Counted in strides.
        self._length = int(starts[-1]) * slide.stride + slide.span
        super().__init__([slide._replace(before=0, after=0)], ctx)
        stops = np.maximum(slide.stops(lengths), 0) * (lengths > 0)
        ctx.output_offsets = offsets_of(stops)
        self._steps = runs(starts[:-1] * slide.stride + slide.before, ctx.offsets)
        self._kept = runs(starts[:-1], ctx.output_offsets)

    def _input_shape(self) -> Sizes:
        return (1, self._length, 1, self.ctx.input_sizes[-1])

    def pad(self, x: Array, fill: float = 0.0) -> Array:
        padded = self._padded_buffer("padded")
        padded.fill(fill)
        padded[0, self._steps, 0] = x
        return padded

    def unpad(self, padded: Array) -> Array:
        return padded[0, :, 0].take(self._steps, axis=0)

    def as_batch(self, grid: Array) -> Array:
        return grid[0, :, 0].take(self._kept, axis=0)

    def from_output(self, gradient: Array) -> Array:
        grid = self.scratch.get("grid", (*self.shape, gradient.shape[1]))
        grid.fill(0)
        grid[0, self._kept, 0] = gradient
        return grid


def threads_for_chunks(count: int, at_once: int, work: int, most: int) -> int:
    """How many threads share `count` pixels or tiles of this `work` each.

    It is one if a chunk's products, which are then split along other axes, can use more.
    """
    threads = max(min(threads_for(count * work), most), 1)
    return threads if threads >= threads_for(min(count, at_once) * work) else 1


def dealt(
    examples: int,
    bands: int,
    pieces: int,
    threads: int,
    *,
    rows: int = 1,
    whole_examples: bool = False,
) -> list[list[Chunk]]:
    """For each thread, its share of about `pieces` chunks. An example has `bands` of `rows`."""
    pieces = threads * math.ceil(pieces / threads)
    parts = even_slices(bands, math.ceil(pieces / max(examples, 1)))
    spans = [slice(part.start * rows, part.stop * rows) for part in parts]
    jobs = [[Chunk(some, span) for span in spans] for some in even_slices(examples, pieces)]
    if not whole_examples:
        jobs = [[chunk] for job in jobs for chunk in job]
    # The last parts are the largest, and the first thread is the first to start.
    return [list(itertools.chain(*jobs[part])) for part in even_slices(len(jobs), threads)][::-1]


def _contiguous(grid: Array, buffers: Buffers, name: str = "grid") -> Array:
    if grid.flags.c_contiguous and grid.dtype == buffers.dtype:
        return grid
    result = buffers.get(name, grid.shape)
    in_blocks(_interleave, result, grid)
    return result


def _interleave(target: Array, source: Array) -> None:
    """Copy a grid. From a few separate planes, as an image's colours, one at a time is faster."""
    if source.shape[-1] <= _FEW_CHANNELS and source.strides[-1] > source.itemsize:
        for channel in range(source.shape[-1]):
            target[..., channel] = source[..., channel]
    else:
        target[...] = source


def by_offset(windows: Array) -> list[Array]:
    """For each place within a window, in row-major order, a view of it in every window."""
    return [windows[:, :, :, row, column] for row, column in np.ndindex(windows.shape[3:5])]


def shaped(room: Array, *shape: int) -> Array:
    """The start of flat `room`, in a shape."""
    return room[: math.prod(shape)].reshape(shape)


def copied(source: Array, room: Array) -> Array:
    """A contiguous copy at the start of flat `room`."""
    result = shaped(room, *source.shape)
    copy_runs(result, source)
    return result


def copy_runs(target: Array, source: Array) -> None:
    """Copy, with the last axes as one item where they are contiguous. On short runs NumPy's loop
    over items is twice as fast as its loop over runs.
    """
    axis, size = source.ndim if source.size > _WORTH_A_VIEW else 0, source.itemsize
    while axis and (
        source.shape[axis - 1] == 1 or source.strides[axis - 1] == target.strides[axis - 1] == size
    ):
        axis -= 1
        size *= source.shape[axis]
    if source.itemsize < size < _LONG_RUN:
        shape = (*source.shape[:axis], size // source.itemsize)
        target, source = (each.reshape(shape).view(f"V{size}") for each in (target, source))
    target[...] = source


class Finish:
    def __init__(self, operations: Sequence[Operation], width: int) -> None:
        self._operations = [(function, _spread(operand, width)) for function, operand in operations]

    def __call__(self, grid: Array, chunk: Chunk) -> None:
        part = grid[chunk]
        for function, operand in self._operations:
            function(part, operand[chunk] if operand.ndim == grid.ndim else operand, out=part)


def _spread(operand: Array, width: int) -> Array:
    """A batch as a grid. A vector is repeated for a row of pixels: NumPy is slow on short rows."""
    return operand[None].repeat(width, 0) if operand.ndim == 1 else operand.transpose(0, 2, 3, 1)
