"""The background pipeline that overlaps reading, predicting and writing batches."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 1
) -> Iterator[Result]:
    """Yield `function` of each item in order, computing `threads` results ahead in a thread pool.

    The items are produced on the caller's thread, so they may come from a pipe. The first is also
    processed there, so that a single batch starts no thread. An error from `items` is raised after
    the results that precede it.
    """
    items = iter(items)
    yield from map(function, islice(items, 1))
    try:
        item = next(items)
    except StopIteration:
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pending, failure = deque[Future[Result]](), None
    with ThreadPoolExecutor(threads) as pool:
        while failure is None:
            # Waiting first means that no task is queued behind one that has failed.
            ready = [pending.popleft().result()] if len(pending) == threads else []
            # The copied context carries the listener for notices, and NumPy's error settings.
            pending.append(pool.submit(contextvars.copy_context().run, function, item))
            yield from ready
            try:
                item = next(items)
            except StopIteration:
                break
            except Exception as error:
                failure = error
        while pending:
            yield pending.popleft().result()
    if failure:
        raise failure
