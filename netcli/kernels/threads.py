"""Spreading large array operations over the cores.

BLAS has threads of its own, but they wait for each other by spinning: when another program takes
a core, a step gets a hundred times slower. So BLAS runs on one thread, and these threads, which
sleep while they wait, share out the work. How it is split depends on shapes, never on timing.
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
Outbox = SimpleQueue[BaseException | None]
Inbox = SimpleQueue[tuple[Callable[[], None], Outbox]]

# Waking a thread takes some 30 µs, so each must get well over that much work. Work is counted in
# multiply-adds of a matrix product, and an elementwise operation costs ELEMENTWISE_COST a value.
WORTH_A_THREAD = 4_000_000
ELEMENTWISE_COST = 10
# The calling thread takes this much extra, to finish last: it too would be slow to wake.
_HEAD_START = 2_700_000
_BLOCK_VALUES = 2**17  # Few enough to stay in cache.
_LONG_ROW = 8192  # NumPy's buffer size. It copies an operand to broadcast along anything shorter.

_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("thread limit", default=None)


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    token = _limit.set(threads)
    try:
        yield
    finally:
        _limit.reset(token)


def threads_for(work: int) -> int:
    """How many threads finish this much work soonest.

    They start one by one, as each needs the interpreter lock. So n of them take work / n plus
    n * WORTH_A_THREAD / 2, which is least at the root below.
    """
    if work < 2 * WORTH_A_THREAD:
        return 1
    return min(_limit.get() or machine.cores(), math.isqrt(2 * work // WORTH_A_THREAD))


def even_slices(length: int, count: int) -> list[slice]:
    """range(length) in `count` parts, or fewer if it is too short."""
    count = max(min(count, length), 1)
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]


def parallel_slices(function: Callable[[slice], Result], length: int, work: int) -> list[Result]:
    """The results of `function` on parts of range(length), as many as `work` is worth."""
    parts = min(threads_for(work), length)
    if parts < 2:
        return [function(slice(0, length))]
    lead = min(length * _HEAD_START // work, length - parts)
    bounds = [0, *(lead + (length - lead) * (part + 1) // parts for part in range(parts))]
    return parallel_map(function, list(map(slice, bounds, bounds[1:])))


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results of `function` on each item, each on a thread that starts no others.

    NumPy releases the interpreter lock inside its loops, so they do run side by side.
    """
    if len(items) == 1:
        return [function(items[0])]
    waiting, threads = _pool(os.getpid())
    while len(threads) < len(items) - 1:
        threads.append(thread := threading.Thread(target=_serve, args=[waiting], daemon=True))
        thread.start()
    outbox: Outbox = SimpleQueue()
    results: dict[int, Result] = {}

    def task(index: int) -> None:
        results[index] = function(items[index])

    token = _limit.set(1)
    for index in range(1, len(items)):
        # The copied context carries the limit, and NumPy's error settings.
        waiting.put((partial(contextvars.copy_context().run, task, index), outbox))
    try:
        task(0)
    finally:
        _limit.reset(token)
        while not waiting.empty():  # A thread that has yet to start has no core: do not wait.
            with suppress(Empty):
                _perform(*waiting.get_nowait())
        errors = [outbox.get() for _ in range(1, len(items))]
    for error in filter(None, errors):
        raise error
    return [results[index] for index in range(len(items))]


def run_producers(sources: Sequence[Iterable[Job]], threads: int) -> None:
    """Go through each source on a thread, while the other threads do the jobs that it yields.

    Which thread does a job is a matter of timing, so no two jobs may write to the same place.
    """
    queues: list[SimpleQueue[Job | None]] = [SimpleQueue() for _ in sources]

    def serve(thread: int) -> None:
        queue = queues[thread % len(sources)]
        if thread < len(sources):
            try:
                for each in sources[thread]:
                    queue.put(each)
            finally:
                for _ in range(threads):
                    queue.put(None)
        while job := queue.get():
            job()

    parallel_map(serve, range(max(threads, len(sources))))


def in_turns(
    function: Callable[[Item], Result], items: Iterator[Item], threads: int
) -> Iterator[Result]:
    """`map(function, items)`, on other threads that keep a little ahead of the caller.

    Each in its turn makes an item, and works on it alone while it is in cache. A caller that stops
    must wait for them, so the items cannot come from a pipe.
    """
    from concurrent.futures import Future, ThreadPoolExecutor

    def task(previous: threading.Event, own: threading.Event) -> list[Result]:
        previous.wait()
        try:
            made = [] if is_over.is_set() else list(itertools.islice(items, 1))
        finally:
            own.set()
        with thread_limit(1):
            return list(map(function, made))

    is_over, turn, tasks = threading.Event(), threading.Event(), list[Future[list[Result]]]()
    turn.set()
    with ThreadPoolExecutor(threads) as pool:
        try:
            while True:
                while len(tasks) <= threads:
                    previous, turn = turn, threading.Event()
                    tasks.append(pool.submit(contextvars.copy_context().run, task, previous, turn))
                if not (results := tasks.pop(0).result()):
                    return
                yield results.pop()
        finally:
            is_over.set()


def run_once(job: Job) -> Job:
    """The first thread to call it does the job. Any other waits until that is done."""
    lock, waiting = threading.Lock(), [job]

    def run() -> None:
        with lock:
            if waiting:
                waiting.pop()()

    return run


@cache
def _pool(process: int) -> tuple[Inbox, list[threading.Thread]]:
    """The waiting tasks and the threads of a process. A forked one inherits no threads."""
    return SimpleQueue(), []


def _serve(waiting: Inbox) -> None:
    with machine.one_openmp_thread():
        while True:
            _perform(*waiting.get())


def _perform(task: Callable[[], None], outbox: Outbox) -> None:
    try:
        task()
    except BaseException as error:
        outbox.put(error)
    else:
        outbox.put(None)


def in_blocks(
    function: Callable[..., Result], *arrays: Array, size: int = _BLOCK_VALUES
) -> list[Result]:
    """The results of `function` on the same few rows of each array, in order."""
    if arrays[0].size <= 2 * size:
        return [function(*arrays)]
    return _in_several_blocks(function, arrays, size)


def _in_several_blocks(
    function: Callable[..., Result], arrays: Sequence[Array], size: int
) -> list[Result]:
    def work(some: slice) -> list[Result]:
        return [function(*(array[rows] for array in arrays)) for rows in blocks[some]]

    blocks = even_slices(len(arrays[0]), arrays[0].size // size)
    return list(
        itertools.chain(*parallel_slices(work, len(blocks), 3 * ELEMENTWISE_COST * arrays[0].size))
    )


def by_channel(function: Callable[..., Any], matrices: Sequence[Array], *vectors: Array) -> Any:
    """`function(*matrices, *vectors)` in blocks, for [rows, channels] and [channels].

    It returns nothing, or a sum over the rows for each channel.
    """
    rows, channels = matrices[0].shape
    if rows * channels <= _BLOCK_VALUES:
        return function(*matrices, *vectors)
    # NumPy is slow on short rows, so several are put side by side.
    fold = math.gcd(rows, 2 ** (_LONG_ROW // channels).bit_length())
    long = [matrix.reshape(-1, fold * channels) for matrix in matrices]
    repeated = [np.tile(vector, fold) for vector in vectors]
    sums = in_blocks(lambda *blocks: function(*blocks, *repeated), *long)
    return None if sums[0] is None else np.concatenate(sums).reshape(-1, channels).sum(axis=0)
