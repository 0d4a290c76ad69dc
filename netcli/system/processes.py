"""Worker processes that share their parent's large arrays, on any system.

They are forked where that is safe, which takes milliseconds and copies nothing. Elsewhere they are
spawned, so all that they are given or sent must pickle.
"""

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
from functools import cached_property
from importlib.machinery import ModuleSpec
from itertools import accumulate
from multiprocessing.connection import Connection, wait
from typing import Any
from weakref import WeakSet

from netcli.errors import temporary_space
from netcli.system import machine

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# With a process for each job, the system shares out the cores, and none idles at the end. That
# does not pay where each must first import NumPy.
_PROCESSES_PER_CORE = {"fork": 4, "spawn": 1}
_ALIGNMENT = 64

# Gives a worker, by its number, the function that answers its requests.
Setup = Callable[[int], Callable[[Any], Any]]

_parent_ends: WeakSet[Connection] = WeakSet()
_starting = threading.Lock()


def processes_for(jobs: int) -> int:
    """How many processes, this one included, should share so many equal jobs."""
    if machine.cores() == 1 or not _can_start_processes():
        return 1
    return min(jobs, _PROCESSES_PER_CORE[START_METHOD] * machine.cores())


@contextmanager
def workers(setup: Setup, count: int) -> Iterator[Callable[[Any], list[Any]]]:
    """A function that puts a request to `count` workers at once, and gives their answers in order.

    This process is worker 0. A worker's error is raised here, and its death as `ChildProcessError`.
    """
    context: Any = multiprocessing.get_context(START_METHOD)
    sentinels: dict[Connection, int] = {}
    with ExitStack() as stack:
        parcel, own = _Parcel(setup), _Worker(setup, 0)
        stack.callback(parcel.discard)
        for number in range(1, count):
            ours, theirs = context.Pipe()
            _parent_ends.add(stack.enter_context(ours))
            process = context.Process(target=_serve, args=(theirs, parcel, number))
            with theirs, _main_left_out():
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            sentinels[ours] = process.sentinel

        def ask(request: Any) -> list[Any]:
            try:
                for connection in sentinels:
                    connection.send(request)
                replies = [own.reply(request), *map(_received, sentinels, sentinels.values())]
            except (EOFError, ConnectionError) as error:
                raise ChildProcessError("a worker process has ended") from error
            parcel.discard()  # Each has it by now.
            for reply in replies:
                if isinstance(reply, Exception):
                    raise reply
            return replies

        yield ask


class _Worker:
    def __init__(self, setup: Setup, number: int) -> None:
        self._setup, self._number = setup, number
        self._answer: Callable[[Any], Any] | None = None

    def reply(self, request: Any) -> Any:
        """The answer, or the error that took its place."""
        try:
            self._answer = self._answer or self._setup(self._number)
            return self._answer(request)
        except Exception as error:
            return error


def _serve(connection: Connection, parcel: "_Parcel", number: int) -> None:
    for each in machine.stop_signals():
        signal.signal(each, signal.SIG_IGN)  # The parent decides when to stop.
    for inherited in _parent_ends:
        inherited.close()  # Or the parent's death would not close this one's pipe.
    worker = _Worker(parcel.content, number)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(worker.reply(connection.recv()))


def _received(connection: Connection, sentinel: int) -> Any:
    while True:
        # On Windows, Ctrl-C ends the wait even if its handler means to carry on.
        with suppress(InterruptedError):
            if connection not in wait([connection, sentinel]):
                raise EOFError  # It died before it took its end of the pipe.
            return connection.recv()


def _can_start_processes() -> bool:
    """A daemon, such as a worker of a multiprocessing.Pool, may have no children.

    Nor can spawning find the start method in a worker of joblib's, or Python in a frozen program.
    """
    if START_METHOD == "spawn":
        return not (multiprocessing.parent_process() or getattr(sys, "frozen", False))
    return not multiprocessing.current_process().daemon


@contextmanager
def _main_left_out() -> Iterator[None]:
    """A process that is spawned within this does not run the caller's script again.

    multiprocessing leaves alone a main module whose spec names it `__main__`.
    """
    main = vars(sys.modules["__main__"])
    with _starting:
        spec, main["__spec__"] = main.get("__spec__"), ModuleSpec("__main__", None)
        try:
            yield
        finally:
            main["__spec__"] = spec


class _Parcel:
    """Pickles as the name of one temporary file, whose arrays all who unpickle it share."""

    def __init__(self, content: Any) -> None:
        self.content = content
        self._file = ExitStack()

    def __reduce__(self) -> tuple[Callable[..., "_Parcel"], tuple[str, list[slice]]]:
        return _mapped_parcel, self._written

    def discard(self) -> None:
        """Remove the file's name. Those who have mapped it keep their arrays."""
        self._file.close()

    @cached_property
    def _written(self) -> tuple[str, list[slice]]:
        arrays: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(self.content, protocol=5, buffer_callback=arrays.append)
        parts = [memoryview(rest), *(array.raw() for array in arrays)]
        with temporary_space("the data, for the other processes"), ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.NamedTemporaryFile(prefix="netcli-"))
            for part in parts:
                file.writelines([part, bytes(-len(part) % _ALIGNMENT)])
            file.flush()
            self._file = on_failure.pop_all()
        starts = accumulate((len(part) + -len(part) % _ALIGNMENT for part in parts), initial=0)
        return file.name, [
            slice(at, at + len(part)) for part, at in zip(parts, starts, strict=False)
        ]


def _mapped_parcel(name: str, spans: Sequence[slice]) -> _Parcel:
    # Windows opens a file that is to be deleted on closing only for others who ask the same.
    with os.fdopen(os.open(name, os.O_RDONLY | getattr(os, "O_TEMPORARY", 0)), "rb") as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    rest, *arrays = (whole[span] for span in spans)
    return _Parcel(pickle.loads(rest, buffers=arrays))
