"""Where the members of a run train: here, in several processes, or spread over MPI ranks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from netcli.errors import NetcliError
from netcli.kernels.threads import thread_limit
from netcli.training.cluster import ALONE, Cluster
from netcli.training.loop import Member, State
from netcli.training.prepare import Prepared

Result = TypeVar("Result")
# A method of `Member`, and its arguments.
Call = tuple[Callable[..., Any], Sequence[Any]]


# Given the number of processes and its own, makes the function that answers a process's requests.
ProcessSetup = Callable[[int, int], Callable[[Any], Any]]


class Processes(NamedTuple):
    ask: Callable[[Any], Sequence[Any]]  # Gives every process's answer to one request.
    size: int


@contextmanager
def processes_with(setup: ProcessSetup, jobs: int, cluster: Cluster) -> Iterator[Processes]:
    """The ranks, or else as many processes as suit so many jobs. `setup` must pickle."""
    if cluster.size > 1:
        own = _on_one_thread(setup, cluster.size, cluster.rank)
        yield Processes(lambda request: cluster.gather(own(request)), cluster.size)
        return
    from netcli.system.processes import processes_for, workers

    count = processes_for(jobs)
    try:
        with workers(partial(_on_one_thread, setup, count), count) as ask:
            yield Processes(ask, count)
    except ChildProcessError as error:
        raise NetcliError(
            "a training process was killed, perhaps for want of memory. "
            "Go on with --resume --threads 1."
        ) from error


def _on_one_thread(setup: ProcessSetup, count: int, number: int) -> Callable[[Any], Any]:
    """Work has one thread wherever it runs, so that the place changes no result."""
    with thread_limit(1):
        answer = setup(count, number)
    return thread_limit(1)(answer)


class MemberPool(NamedTuple):
    # Makes a call in each process. Of n processes, each has every nth member.
    ask: Callable[[Call], Sequence[Sequence[Any]]]
    turns: int  # The most members that one process must serve.

    def each(self, method: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Call a method of every member, and return the results in order."""
        shares = self.ask((method, arguments))
        count = sum(map(len, shares))
        return [shares[index % len(shares)][index // len(shares)] for index in range(count)]


@contextmanager
def pool_for(
    prepared: Prepared, states: Sequence[State | None], cluster: Cluster
) -> Iterator[MemberPool]:
    count = len(states)
    if count == 1:
        member = Member(prepared, 0, cluster, states[0])
        yield MemberPool(lambda call: [[call[0](member, *call[1])]], 1)
        return
    # Workers may get this as a pickle, which cannot hold the function that prepares a refit.
    share = partial(_share, prepared._replace(prepare_refit=None), states)
    with processes_with(share, count, cluster) as processes:
        yield MemberPool(processes.ask, -(-count // processes.size))


def _share(
    prepared: Prepared, states: Sequence[State | None], stride: int, first: int
) -> Callable[[Call], list[Any]]:
    """Make one process's members, and a function that calls them all."""
    indices = range(first, len(states), stride)
    members = [Member(prepared, index, ALONE, states[index]) for index in indices]
    return lambda call: [call[0](member, *call[1]) for member in members]
