"""Worker processes that share their parent's large arrays, on any operating system.

They are forked where that is safe, which takes milliseconds and copies nothing. Elsewhere they are
spawned, so all that they are given or sent must pickle.
"""

import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from importlib.machinery import ModuleSpec
from itertools import accumulate
from multiprocessing.connection import Connection, wait
from typing import Any
from weakref import WeakSet

from netcli.errors import temporary_file_errors
from netcli.system import machine

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# With a process for each job, the system shares out the cores, and none idles at the end. That
# does not pay where each must first import NumPy.
_PROCESSES_PER_CORE = {"fork": 4, "spawn": 1}
_ALIGNMENT = 64

# Given a worker's number, returns the function that handles its requests.
Setup = Callable[[int], Callable[[Any], Any]]

_parent_ends: WeakSet[Connection] = WeakSet()
_starting = threading.Lock()


def processes_for(jobs: int) -> int:
    """Return how many processes, this one included, should share this many equal jobs."""
    if machine.cores() == 1 or not _can_start_processes():
        return 1
    return min(jobs, _PROCESSES_PER_CORE[START_METHOD] * machine.cores())


@contextmanager
def workers(setup: Setup, count: int) -> Iterator[Callable[[Any], list[Any]]]:
    """Start `count` workers, and yield a function that broadcasts a request and gathers replies.

    This process is worker 0. A worker's error is raised here, and its death as `ChildProcessError`.
    """
    context: Any = multiprocessing.get_context(START_METHOD)
    sentinels: dict[Connection, int] = {}
    with ExitStack() as stack:
        payload, reply_locally = _SharedPayload(setup), _worker(setup, 0)
        stack.callback(payload.discard)
        for number in range(1, count):
            parent_end, child_end = context.Pipe()
            _parent_ends.add(stack.enter_context(parent_end))
            process = context.Process(target=_serve, args=(child_end, payload, number))
            with child_end, _skip_main_import(), _gc_paused():
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            sentinels[parent_end] = process.sentinel

        def ask(request: Any) -> list[Any]:
            try:
                for connection in sentinels:
                    connection.send(request)
                replies = [reply_locally(request), *map(_receive, sentinels, sentinels.values())]
            except (EOFError, ConnectionError) as error:
                raise ChildProcessError("a worker process has ended") from error
            payload.discard()  # Each has it by now.
            for reply in replies:
                if isinstance(reply, Exception):
                    raise reply
            return replies

        yield ask


def _worker(setup: Setup, number: int) -> Callable[[Any], Any]:
    """Make a function that handles a request, and returns the result or the exception raised."""
    handler = cache(lambda: setup(number))  # Built on first use, so that its errors are replies.

    def reply(request: Any) -> Any:
        try:
            return handler()(request)
        except Exception as error:
            return error

    return reply


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Disable garbage collection, so that a forked child collects nothing before it is ready."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _serve(connection: Connection, payload: "_SharedPayload", number: int) -> None:
    """Handle requests in a child process until the pipe closes."""
    # Finalising the parent's garbage, such as an ONNX Runtime session, could wait for ever on
    # threads that a forked child does not have.
    gc.freeze()
    gc.enable()
    for stop_signal in machine.stop_signals():
        signal.signal(stop_signal, signal.SIG_IGN)  # The parent decides when to stop.
    for inherited in _parent_ends:
        inherited.close()  # Or the parent's death would not close this one's pipe.
    reply = _worker(payload.content, number)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(reply(connection.recv()))


def _receive(connection: Connection, sentinel: int) -> Any:
    """Wait for a worker's reply, and raise EOFError if it dies first."""
    while True:
        # On Windows, Ctrl-C ends the wait even if its handler means to carry on.
        with suppress(InterruptedError):
            if connection not in wait([connection, sentinel]):
                raise EOFError  # It died before it took its end of the pipe.
            return connection.recv()


def _can_start_processes() -> bool:
    """Tell whether this process may have children. A multiprocessing.Pool's daemon may not.

    Nor can spawning find the start method in a worker of joblib's, or Python in a frozen program.
    """
    if START_METHOD == "spawn":
        return not (multiprocessing.parent_process() or getattr(sys, "frozen", False))
    return not multiprocessing.current_process().daemon


@contextmanager
def _skip_main_import() -> Iterator[None]:
    """Keep processes spawned within the block from running the caller's script again.

    multiprocessing leaves alone a main module whose spec names it `__main__`.
    """
    main = vars(sys.modules["__main__"])
    with _starting:
        spec, main["__spec__"] = main.get("__spec__"), ModuleSpec("__main__", None)
        try:
            yield
        finally:
            main["__spec__"] = spec


class _SharedPayload:
    """A wrapper that pickles as the name of a temporary file, whose arrays workers memory-map."""

    def __init__(self, content: Any) -> None:
        self.content = content
        self._file = ExitStack()

    def __reduce__(self) -> tuple[Callable[..., "_SharedPayload"], tuple[str, list[slice]]]:
        return _load_payload, self._written

    def discard(self) -> None:
        """Unlink the file. Workers that have mapped it keep their arrays."""
        self._file.close()

    @cached_property
    def _written(self) -> tuple[str, list[slice]]:
        """Write the content once, and return the file's name and the span of each buffer."""
        arrays: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(self.content, protocol=5, buffer_callback=arrays.append)
        parts = [memoryview(rest), *(array.raw() for array in arrays)]
        with temporary_file_errors("the data, for the other processes"), ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.NamedTemporaryFile(prefix="netcli-"))
            for part in parts:
                file.writelines([part, bytes(-len(part) % _ALIGNMENT)])
            file.flush()
            self._file = on_failure.pop_all()
        starts = accumulate((len(part) + -len(part) % _ALIGNMENT for part in parts), initial=0)
        return file.name, [
            slice(start, start + len(part)) for part, start in zip(parts, starts, strict=False)
        ]


def _load_payload(name: str, spans: Sequence[slice]) -> _SharedPayload:
    """Unpickle a payload, with its arrays mapped read-only from the file."""
    # Windows opens a file that is to be deleted on closing only for others who ask the same.
    with os.fdopen(os.open(name, os.O_RDONLY | getattr(os, "O_TEMPORARY", 0)), "rb") as file:
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    rest, *arrays = (mapped[span] for span in spans)
    return _SharedPayload(pickle.loads(rest, buffers=arrays))
