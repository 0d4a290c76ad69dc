"""Spreading large array operations over the cores.

BLAS has threads of its own, but they wait for each other by spinning: when another program takes
a core, a step gets a hundred times slower. So BLAS runs on one thread, and these threads, which
sleep while they wait, share out the work. How it is split depends on shapes, never on timing.
"""

import contextvars
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

import numpy as np

from netcli import machine
from netcli.arrays import Array

Task = Callable[[], object]
Product = tuple[Array, Array, Array]  # Left, right and out.
Outbox = SimpleQueue[BaseException | None]
Inbox = SimpleQueue[tuple[Task, Outbox]]

# Waking a thread takes some 30 µs, so each must get well over that much work. Work is counted in
# multiply-adds of a matrix product, and one pass over one value in memory is worth PASS of them.
WORTH_A_THREAD = 4_000_000
PASS = 10
# The calling thread takes this much extra, to finish last: it too would be slow to wake.
_HEAD_START = 2_700_000
_SMALL = 1_000_000

_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("thread limit", default=None)


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    token = _limit.set(threads)
    try:
        yield
    finally:
        _limit.reset(token)


class Workers:
    """NumPy releases the interpreter lock inside its loops, so threads do run side by side."""

    def __init__(self) -> None:
        self._forget_threads()
        os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._waiting: Inbox = SimpleQueue()
        self._threads = 0

    def threads_for(self, work: int) -> int:
        if work < 2 * WORTH_A_THREAD:
            return 1
        return min(_limit.get() or machine.cores(), work // WORTH_A_THREAD)

    def matmul(self, left: Array, right: Array, out: Array) -> Array:
        """`left @ right` into `out`, for matrices."""
        work = out.size * len(right)
        if work < _SMALL and out.flags.c_contiguous and left.dtype is out.dtype:
            return left.dot(right, out)  # The same product, through less of NumPy's machinery.
        if work < 2 * WORTH_A_THREAD:
            np.matmul(left, right, out)
        elif len(right) > 2 * max(out.shape):
            self._sum_of_products(left, right, out, work)
        else:
            self._parts_of_product(left, right, out, work)
        return out

    def _parts_of_product(self, left: Array, right: Array, out: Array, work: int) -> None:
        rows, columns = out.shape
        if rows >= columns:
            self.split(lambda part: np.matmul(left[part], right, out[part]), rows, work)
        else:
            self.split(lambda part: np.matmul(left, right[:, part], out[:, part]), columns, work)

    def _sum_of_products(self, left: Array, right: Array, out: Array, work: int) -> None:
        """Split along the inner size, so that each thread keeps its own part of both in cache."""
        terms = {}

        def multiply(part: slice) -> None:
            terms[part.start] = np.matmul(left[:, part], right[part], None if part.start else out)

        self.split(multiply, len(right), work)
        for start in sorted(terms)[1:]:
            out += terms[start]

    def matmuls(self, first: Product, second: Product) -> None:
        """Two `matmul`s of one size. With two threads, one each is cheaper than halves."""
        work = first[2].size * len(first[1])
        if work >= WORTH_A_THREAD and self.threads_for(2 * work) == 2:
            self.run([partial(np.matmul, *first), partial(np.matmul, *second)])
        else:
            self.matmul(*first)
            self.matmul(*second)

    def split(self, function: Callable[[slice], object], length: int, work: int) -> None:
        """Call `function` on parts of range(length), as many as `work` is worth."""
        parts = max(min(self.threads_for(work), length), 1)
        lead = min(length * _HEAD_START // max(work, 1), length - parts) if parts > 1 else 0
        bounds = [0, *(lead + (length - lead) * (part + 1) // parts for part in range(parts))]
        self.run([partial(function, slice(*bounds[at : at + 2])) for at in range(parts)])

    def run(self, tasks: Sequence[Task]) -> None:
        """Run the tasks side by side, and wait for all. No task starts threads in turn."""
        if len(tasks) == 1:
            tasks[0]()
            return
        while self._threads < len(tasks) - 1:
            threading.Thread(target=_serve, args=[self._waiting], daemon=True).start()
            self._threads += 1
        outbox: Outbox = SimpleQueue()
        token = _limit.set(1)
        for task in tasks[1:]:
            # The copied context carries the limit, and NumPy's error settings.
            self._waiting.put((partial(contextvars.copy_context().run, task), outbox))
        try:
            tasks[0]()
        finally:
            _limit.reset(token)
            self._take_back()
            errors = [outbox.get() for _ in tasks[1:]]
        for error in filter(None, errors):
            raise error

    def _take_back(self) -> None:
        """A thread that has not started yet has no core, so do not wait for it."""
        while not self._waiting.empty():
            with suppress(Empty):
                _perform(*self._waiting.get_nowait())


def _serve(waiting: Inbox) -> None:
    with machine.one_openmp_thread():
        while True:
            _perform(*waiting.get())


def _perform(task: Task, outbox: Outbox) -> None:
    try:
        task()
    except BaseException as error:
        outbox.put(error)
    else:
        outbox.put(None)


workers = Workers()


Result = TypeVar("Result")
_BLOCK_VALUES = 2**17
_LONG_ROW = 8192  # NumPy's buffer size. It copies an operand to broadcast along anything shorter.


def in_blocks(function: Callable[..., Result], *arrays: Array) -> list[Result]:
    """The results of `function` on the same few rows of each array, in order."""
    if arrays[0].size <= 2 * _BLOCK_VALUES:
        return [function(*arrays)]
    return _in_several_blocks(function, arrays)


def _in_several_blocks(function: Callable[..., Result], arrays: Sequence[Array]) -> list[Result]:
    rows, size = len(arrays[0]), arrays[0].size
    count = min(size // _BLOCK_VALUES, rows)
    results = {}

    def work(blocks: slice) -> None:
        for block in range(blocks.start, blocks.stop):
            part = slice(rows * block // count, rows * (block + 1) // count)
            results[block] = function(*(array[part] for array in arrays))

    workers.split(work, count, 3 * PASS * size)
    return [results[block] for block in range(count)]


class LongRows:
    """Sees [rows, channels] with several rows side by side, since NumPy is slow on short ones."""

    def __init__(self, rows: int, channels: int) -> None:
        self._channels, self._fold = channels, 1
        if rows * channels > _BLOCK_VALUES:
            self._fold = math.gcd(rows, 2 ** (_LONG_ROW // channels).bit_length())

    def of(self, matrix: Array) -> Array:
        return matrix.reshape(-1, self._fold * self._channels)

    def repeated(self, per_channel: Array) -> Array:
        return per_channel if self._fold == 1 else np.tile(per_channel, self._fold)

    def total(self, long_rows: list[Array]) -> Array:
        """Each channel's sum."""
        if self._fold == len(long_rows) == 1:
            return long_rows[0]
        sums: Array = np.concatenate(long_rows).reshape(-1, self._channels).sum(axis=0)
        return sums
