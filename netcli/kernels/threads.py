"""A thread pool spreads large array operations over the cores.

BLAS has its own threads, but they spin while they wait: when another program takes a core, a step
gets a hundred times slower. So BLAS runs on one thread, and this pool, whose threads sleep while
they wait, shares out the work. The split depends on shapes, never on timing.
"""

import contextvars
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np

from netcli.arrays import Array
from netcli.system import machine

Item = TypeVar("Item")
Result = TypeVar("Result")
Job = Callable[[], object]
ErrorQueue = SimpleQueue[BaseException | None]
TaskQueue = SimpleQueue[tuple[Callable[[], None], ErrorQueue]]

# Waking a thread takes about 30 µs, so each must get much more work than that. Work is counted in
# multiply-adds of a matrix product. An elementwise operation costs ELEMENTWISE_COST a value.
MIN_WORK_PER_THREAD = 4_000_000
ELEMENTWISE_COST = 10
# The calling thread takes this much extra work, so that it finishes last and need not be woken.
_CALLER_EXTRA_WORK = 2_700_000
CACHE_BLOCK = 2**17  # This many values stay in cache.
_LONG_ROW = 8192  # NumPy's buffer size. It copies an operand to broadcast along anything shorter.

_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("thread limit", default=None)


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    """Use at most this many threads within the block."""
    token = _limit.set(threads)
    try:
        yield
    finally:
        _limit.reset(token)


def threads_for(work: int) -> int:
    """Return the number of threads that finishes this much work soonest.

    Threads start one by one, since each needs the GIL. So n threads take work / n plus n *
    MIN_WORK_PER_THREAD / 2, which the square root below minimises.
    """
    if work < 2 * MIN_WORK_PER_THREAD:
        return 1
    return min(_limit.get() or machine.cores(), math.isqrt(2 * work // MIN_WORK_PER_THREAD))


def even_slices(length: int, count: int) -> list[slice]:
    """Split range(length) into `count` nearly equal slices, or fewer if it is too short."""
    count = max(min(count, length), 1)
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]


def parallel_slices(function: Callable[[slice], Result], length: int, work: int) -> list[Result]:
    """Map `function` over slices of range(length), on `threads_for(work)` threads."""
    parts = min(threads_for(work), length)
    if parts < 2:
        return [function(slice(0, length))]
    lead = min(length * _CALLER_EXTRA_WORK // work, length - parts)
    bounds = [0, *(lead + (length - lead) * (part + 1) // parts for part in range(parts))]
    return parallel_map(function, list(map(slice, bounds, bounds[1:])))


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map `function` over the items, each on its own thread, with no nested parallelism.

    NumPy releases the GIL inside its loops, so the threads do run in parallel.
    """
    if len(items) == 1:
        return [function(items[0])]
    pending, threads = _pool(os.getpid())
    while len(threads) < len(items) - 1:
        threads.append(thread := threading.Thread(target=_worker_loop, args=[pending], daemon=True))
        thread.start()
    outcomes: ErrorQueue = SimpleQueue()
    results: dict[int, Result] = {}

    def task(index: int) -> None:
        results[index] = function(items[index])

    token = _limit.set(1)
    for index in range(1, len(items)):
        # The copied context carries the limit, and NumPy's error settings.
        pending.put((partial(contextvars.copy_context().run, task, index), outcomes))
    try:
        task(0)
    finally:
        _limit.reset(token)
        while not pending.empty():  # A thread that has yet to start has no core: do not wait.
            with suppress(Empty):
                _run_task(*pending.get_nowait())
        errors = [outcomes.get() for _ in range(1, len(items))]
    for error in filter(None, errors):
        raise error
    return [results[index] for index in range(len(items))]


def run_producers(producers: Sequence[Iterable[Job]], threads: int) -> None:
    """Iterate each producer on its own thread, while the other threads run the jobs it yields.

    Which thread runs a job depends on timing, so no two jobs may write to the same memory.
    """
    queues: list[SimpleQueue[Job | None]] = [SimpleQueue() for _ in producers]

    def serve(thread: int) -> None:
        queue = queues[thread % len(producers)]
        if thread < len(producers):
            try:
                for item in producers[thread]:
                    queue.put(item)
            finally:
                for _ in range(threads):
                    queue.put(None)
        while job := queue.get():
            job()

    parallel_map(serve, range(max(threads, len(producers))))


def run_once(job: Job) -> Job:
    """Wrap a job so that the first caller runs it, and any other waits until it is done."""
    lock, pending = threading.Lock(), [job]

    def run() -> None:
        with lock:
            if pending:
                pending.pop()()

    return run


@cache
def _pool(process: int) -> tuple[TaskQueue, list[threading.Thread]]:
    """Return a process's task queue and threads. A forked process inherits no threads."""
    return SimpleQueue(), []


def _worker_loop(pending: TaskQueue) -> None:
    with machine.one_openmp_thread():
        while True:
            _run_task(*pending.get())


def _run_task(task: Callable[[], None], outcomes: ErrorQueue) -> None:
    """Run a task, and report its exception or None."""
    try:
        task()
    except BaseException as error:
        outcomes.put(error)
    else:
        outcomes.put(None)


def in_blocks(
    function: Callable[..., Result], *arrays: Array, size: int = CACHE_BLOCK
) -> list[Result]:
    """Map `function` over cache-sized blocks of the arrays' rows, in parallel if they are large."""
    if arrays[0].size <= 2 * size:
        return [function(*arrays)]
    return _in_several_blocks(function, arrays, size)


def _in_several_blocks(
    function: Callable[..., Result], arrays: Sequence[Array], size: int
) -> list[Result]:
    def work(part: slice) -> list[Result]:
        return [function(*(array[rows] for array in arrays)) for rows in blocks[part]]

    blocks = even_slices(len(arrays[0]), arrays[0].size // size)
    return list(
        itertools.chain(*parallel_slices(work, len(blocks), 3 * ELEMENTWISE_COST * arrays[0].size))
    )


def by_channel(function: Callable[..., Any], matrices: Sequence[Array], *vectors: Array) -> Any:
    """Call `function(*matrices, *vectors)` in blocks, for [rows, channels] and [channels].

    It must return None, or per-channel sums over its rows, which are then added up.
    """
    rows, channels = matrices[0].shape
    if rows * channels <= CACHE_BLOCK:
        return function(*matrices, *vectors)
    # NumPy is slow on short rows, so several are put side by side.
    fold = math.gcd(rows, 2 ** (_LONG_ROW // channels).bit_length())
    long = [matrix.reshape(-1, fold * channels) for matrix in matrices]
    repeated = [np.tile(vector, fold) for vector in vectors]
    sums = in_blocks(lambda *blocks: function(*blocks, *repeated), *long)
    return None if sums[0] is None else np.concatenate(sums).reshape(-1, channels).sum(axis=0)
