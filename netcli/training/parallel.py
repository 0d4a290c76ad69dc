"""Where the members of a run train: here, in forked processes, or spread over MPI ranks."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from netcli import machine
from netcli.errors import NetcliError
from netcli.kernels.threads import limited_to
from netcli.training.cluster import ALONE, Cluster
from netcli.training.loop import Member, State
from netcli.training.prepare import Prepared

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")
# With a process for each member, the system shares out the cores, and none idles at the end.
_PROCESSES_PER_CORE = 4


class MemberPool(Protocol):
    turns: int  # The most members that one process must serve.

    def each(self, method: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Call a method of every member, and return the results in order."""


class LocalPool:
    """Members in this process. With several in `cluster`, each has every so many members."""

    def __init__(self, members: Sequence[Member], cluster: Cluster, turns: int) -> None:
        self._members, self._cluster, self.turns = members, cluster, turns

    def each(self, method: Callable[..., Result], *arguments: Any) -> list[Result]:
        own = [method(member, *arguments) for member in self._members]
        return _interleaved(self._cluster.gather(own))


class ForkedPool:
    def __init__(self, connections: Sequence["Connection"], turns: int) -> None:
        self._connections, self.turns = connections, turns

    def each(self, method: Callable[..., Result], *arguments: Any) -> list[Result]:
        try:
            for connection in self._connections:
                connection.send((method, arguments))
            replies = [connection.recv() for connection in self._connections]
        except (EOFError, ConnectionError) as error:
            raise NetcliError(
                "a training process was killed, perhaps for want of memory. "
                "Go on with --resume --threads 1."
            ) from error
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return _interleaved(replies)


@contextmanager
def pool_for(
    prepared: Prepared, states: Sequence[State | None], cluster: Cluster
) -> Iterator[MemberPool]:
    def members(first: int, stride: int) -> list[Member]:
        indices = range(first, len(states), stride)
        return [Member(prepared, index, ALONE, states[index]) for index in indices]

    count = len(states)
    if count == 1:
        yield LocalPool([Member(prepared, 0, cluster, states[0])], ALONE, 1)
        return
    # One thread each, wherever they run, so that the place changes no result.
    with limited_to(1):
        if cluster.size > 1 or machine.cores() == 1 or not _can_fork():
            yield LocalPool(members(cluster.rank, cluster.size), cluster, -(-count // cluster.size))
            return
        processes = min(count, _PROCESSES_PER_CORE * machine.cores())
        with _forked(members, processes) as connections:
            yield ForkedPool(connections, -(-count // processes))


def _can_fork() -> bool:
    """Forking lets the processes share the examples, and is safe only on Linux.

    A daemon, such as a worker of a multiprocessing.Pool, may have no children.
    """
    import multiprocessing

    return sys.platform == "linux" and not multiprocessing.current_process().daemon


@contextmanager
def _forked(
    members: Callable[[int, int], list[Member]], count: int
) -> Iterator[list["Connection"]]:
    import multiprocessing

    context = multiprocessing.get_context("fork")
    connections: list[Connection] = []
    processes = []

    def work(connection: "Connection", first: int) -> None:
        for inherited in connections:
            inherited.close()  # Or the parent's death would not close this one's pipe.
        _serve(connection, lambda: members(first, count))

    try:
        for first in range(count):
            ours, theirs = context.Pipe()
            connections.append(ours)
            process = context.Process(target=work, args=(theirs, first))
            process.start()
            processes.append(process)
            theirs.close()
        yield connections
    finally:
        for process in processes:
            process.kill()
            process.join()


def _serve(connection: "Connection", make_members: Callable[[], list[Member]]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # The parent decides when to stop.
    members: list[Member] = []
    try:
        while True:
            method, arguments = connection.recv()
            try:
                members = members or make_members()
                reply: object = [method(member, *arguments) for member in members]
            except Exception as error:
                reply = error
            connection.send(reply)
    except (EOFError, ConnectionError):
        return


def _interleaved(shares: Sequence[Sequence[Result]]) -> list[Result]:
    count = sum(map(len, shares))
    return [shares[index % len(shares)][index // len(shares)] for index in range(count)]
