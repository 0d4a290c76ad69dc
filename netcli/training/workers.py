"""The pool of workers that train the members of trials: processes, or the ranks of an MPI job.

Workers train for a short time slice and then report, so the scheduler can act between slices.
"""

import copy
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from netcli.errors import NetcliError
from netcli.kernels.threads import thread_limit
from netcli.progress import Status
from netcli.spec.sections import Spec
from netcli.system.cluster import SINGLE_PROCESS, Cluster
from netcli.training.checkpoint import State
from netcli.training.linear import LinearTrainer
from netcli.training.loop import DivergedError, Outcome, Trainer

# After a task this long, idling until the slice ends costs less than uneven queues would.
_LONG_TASK_SECONDS = 5
_MAX_QUEUE_LENGTH = 8

Key = tuple[int, int]  # The number of a trial, and the index of one of its members.


class Task(NamedTuple):
    """A request to train one member of one trial.

    Required tasks all start at once and take turns, so each is partly trained whenever the
    run stops. The others use the time that is left, the earliest trial first.
    """

    key: Key
    is_required: bool = True
    spec: Spec | None = None  # Only for a trial that the workers did not know when they started.
    is_joint: bool = False  # Whether the trial's members are fitted together, in one worker.


class TaskReport(NamedTuple):
    """What a task did in one time slice. It has ended if there is an `outcome` or an `error`."""

    key: Key
    status: Status | None = None
    outcome: Outcome | None = None
    error: NetcliError | None = None
    pruning_losses: Sequence[float] = ()  # The intermediate result by which a search prunes.
    seconds: float = 0.0


# Makes the trainer of a trial's member, whose batches are shared among the ranks of the cluster.
TrainerFactory = Callable[[int, Cluster], Trainer | LinearTrainer]
# Sets up a task's trial in a worker, for all the members that it will train. It must pickle.
TrialSetup = Callable[[Task], TrainerFactory]


class Worker:
    """The tasks of one process or rank."""

    def __init__(self, set_up: TrialSetup, index: int, cluster: Cluster) -> None:
        self._set_up, self._index, self._cluster = set_up, index, cluster
        self._tasks: list[Task] = []
        self._trials: dict[int, TrainerFactory] = {}
        self._trainers: dict[Key, Trainer | LinearTrainer] = {}

    def advance(
        self, new: Sequence[Sequence[Task]], cancelled: Collection[int], seconds: float
    ) -> list[TaskReport]:
        """Take this worker's share of the `new` tasks, drop the `cancelled` trials, and train."""
        self._tasks = sorted([*self._tasks, *new[self._index]], key=lambda task: task.key)
        for task in [task for task in self._tasks if task.key[0] in cancelled]:
            self._drop(task)
        # Only now, since a trial's other members arrive in the slice after its first has ended.
        trials = {task.key[0] for task in self._tasks}
        self._trials = {trial: self._trials[trial] for trial in trials & self._trials.keys()}
        deadline = time.monotonic() + seconds
        required = [task for task in self._tasks if task.is_required]
        reports = [self._work(task, seconds / len(required)) for task in required]
        while optional := [task for task in self._tasks if not task.is_required]:
            if (left := deadline - time.monotonic()) <= 0 and reports:
                break
            reports.append(self._work(optional[0], left))
        return reports

    def finish(self) -> list[TaskReport]:
        """End the required tasks as they stand."""
        return [self._work(task, None) for task in [*self._tasks] if task.is_required]

    def states(self) -> list[tuple[Key, State]]:
        return [(key, trainer.state()) for key, trainer in self._trainers.items()]

    def _work(self, task: Task, seconds: float | None) -> TaskReport:
        """Train a task for so many seconds or, given None, end it."""
        began, (trial, member) = time.monotonic(), task.key
        try:
            if trial not in self._trials:
                self._trials[trial] = self._set_up(task)
            if task.key not in self._trainers:
                self._trainers[task.key] = self._trials[trial](member, self._cluster)
            trainer = self._trainers[task.key]
            status = None if seconds is None else trainer.advance(seconds)
            outcome = trainer.outcome() if status is None or status.is_finished else None
            report = TaskReport(task.key, status, outcome, pruning_losses=trainer.pruning_losses)
        except NetcliError as error:
            if task.is_required and not isinstance(error, DivergedError):
                raise
            # A copy has no traceback, which would keep the trainer's arrays alive.
            report = TaskReport(task.key, error=copy.copy(error))
        if report.outcome or report.error:
            self._drop(task)
        return report._replace(seconds=time.monotonic() - began)

    def _drop(self, task: Task) -> None:
        self._tasks = [other for other in self._tasks if other is not task]
        self._trainers.pop(task.key, None)


_Call = Callable[[Worker], list[Any]]  # A method of `Worker`, with any arguments bound.
_Broadcast = Callable[[_Call], Sequence[list[Any]]]  # Makes the call in every worker.


class Pool:
    """Assigns tasks to the workers, the earliest trial first, so that none runs out in a slice."""

    def __init__(self, broadcast: _Broadcast, size: int) -> None:
        self._broadcast, self.size = broadcast, size
        self._queue_length = 1  # How many optional tasks a worker is given at once.
        self._waiting: list[Task] = []
        # Each worker's tasks, with the seconds spent on each so far.
        self._assigned: list[dict[Key, float]] = [{} for _ in range(size)]
        self._cancelled: set[int] = set()
        self._joint: set[int] = set()  # These trials are quick, so they add nothing to a load.

    @property
    def capacity(self) -> int:
        """The number of tasks that keep every worker busy."""
        return self._queue_length * self.size

    @property
    def pending(self) -> int:
        """The number of tasks that have not ended."""
        return len(self._waiting) + sum(map(len, self._assigned))

    def submit(self, tasks: Sequence[Task]) -> None:
        self._waiting = sorted([*self._waiting, *tasks], key=lambda task: task.key)

    def cancel(self, trial: int) -> None:
        self._cancelled.add(trial)
        self._waiting = [task for task in self._waiting if task.key[0] != trial]
        self._assigned = [
            {key: seconds for key, seconds in tasks.items() if key[0] != trial}
            for tasks in self._assigned
        ]

    def advance(self, seconds: float) -> list[TaskReport]:
        """Let every worker train for one time slice."""
        shares = self._broadcast(
            partial(Worker.advance, new=self._assign(), cancelled=self._cancelled, seconds=seconds)
        )
        self._cancelled = set()
        for assigned, reports in zip(self._assigned, shares, strict=True):
            for report in reports:
                assigned[report.key] = spent = assigned[report.key] + report.seconds
                if report.outcome or report.error:
                    del assigned[report.key]
                if report.outcome:
                    length = min(2 + int(max(seconds, 0) / (spent + 1e-3)), _MAX_QUEUE_LENGTH)
                    self._queue_length = 1 if spent > _LONG_TASK_SECONDS else length
        return [report for reports in shares for report in reports]

    def finish(self) -> list[TaskReport]:
        """End the required tasks as they stand."""
        return [report for share in self._broadcast(Worker.finish) for report in share]

    def states(self) -> dict[Key, State]:
        """Collect the state of every task that is under way, for a checkpoint."""
        return dict(pair for share in self._broadcast(Worker.states) for pair in share)

    def _assign(self) -> list[list[Task]]:
        """Give each waiting task to the worker that would get to it soonest."""
        new: list[list[Task]] = [[] for _ in self._assigned]
        while self._waiting:
            task = self._waiting[0]
            queues = ([t for t, _ in tasks if t not in self._joint] for tasks in self._assigned)
            loads = [(sum(t <= task.key[0] for t in trials), len(trials)) for trials in queues]
            if min(loads)[0] >= self._queue_length and not task.is_required:
                break
            worker = loads.index(min(loads))
            if task.is_joint:
                self._joint.add(task.key[0])
                worker = task.key[0] % self.size
            new[worker].append(self._waiting.pop(0))
            self._assigned[worker][task.key] = 0.0
        return new


@contextmanager
def data_parallel_pool(set_up: TrialSetup, cluster: Cluster) -> Iterator[Pool]:
    """Open a pool of one worker, which shares each batch among all the threads and ranks."""
    worker = Worker(set_up, 0, cluster)
    yield Pool(lambda call: [call(worker)], 1)


@contextmanager
def worker_pool(set_up: TrialSetup, max_workers: int, cluster: Cluster) -> Iterator[Pool]:
    """Open a pool of the cluster's ranks or, without MPI, of up to `max_workers` processes."""
    if cluster.size > 1:
        serve = _single_threaded_worker(set_up, cluster.rank)
        yield Pool(lambda call: cluster.all_gather(serve(call)), cluster.size)
        return
    from netcli.system.processes import processes_for, workers

    count = processes_for(max_workers)
    try:
        with workers(partial(_single_threaded_worker, set_up), count) as broadcast:
            yield Pool(broadcast, count)
    except ChildProcessError as error:
        raise NetcliError(
            "a worker process was killed, perhaps because memory ran out. "
            "Continue with --resume --threads 1."
        ) from error


def _single_threaded_worker(set_up: TrialSetup, index: int) -> Callable[[_Call], list[Any]]:
    """Make a worker that uses one thread, so that where a task runs changes no result."""
    worker = Worker(set_up, index, SINGLE_PROCESS)
    return thread_limit(1)(lambda call: call(worker))
