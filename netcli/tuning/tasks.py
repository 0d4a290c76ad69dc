"""Training one member of one trial, and sharing such tasks among processes or ranks."""

import copy
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from netcli.errors import NetcliError
from netcli.notices import listening
from netcli.progress import Observer, watched_by
from netcli.spec.sections import Spec
from netcli.system import machine
from netcli.training.cluster import ALONE, Cluster
from netcli.training.loop import Member, Outcome
from netcli.training.parallel import Processes, processes_with
from netcli.training.prepare import Prepared, memory_to_train
from netcli.tuning.basis import Basis
from netcli.tuning.selection import losses_by_half, with_sampled_outputs

FIRST_TRIAL = 1
SLICE_SECONDS = 0.25
_TURN_SECONDS = 0.05
_SCREENED_EPOCHS = 1 / 3
# After a task this long, waiting for the slice to end costs less than uneven shares would.
_LONG_SECONDS = 5
_MOST_AHEAD = 8
_ROOM_TO_GROW = 8  # A trial's net may need this many times the memory of the spec's own.


class MemberTask(NamedTuple):
    trial: int
    member: int
    spec: Spec
    last_epoch: int | None = None  # In a refit.


class Report(NamedTuple):
    """Of a task that has ended, with an `outcome` or an `error`, or that has just been screened."""

    trial: int
    member: int
    seconds: float
    outcome: Outcome | None = None
    # A trial's first sign of how good it is: a loss for each half of some held-out rows. They come
    # from its first member or, if it has only one, from the first third of its epochs.
    screening: Sequence[float] = ()
    error: NetcliError | None = None


class Orders(NamedTuple):
    tasks: Sequence[Sequence[MemberTask]]  # For each worker.
    cancelled: Collection[int]  # Trials.
    seconds: float | None  # None ends the first trial as it stands.


@dataclass
class _Job:
    task: MemberTask
    member: Member | None = None
    is_screening: bool = False
    seconds: float = 0.0

    @property
    def precedence(self) -> tuple[int, float]:
        """The first trial's members take turns, so that all have learned if time runs out."""
        return self.task.trial, self.seconds if self.task.trial == FIRST_TRIAL else -self.seconds


class Worker:
    def __init__(self, basis: Basis, count: int, number: int) -> None:
        self._basis, self._number = basis, number
        self._jobs: list[_Job] = []
        self._runs: dict[int, Prepared] = {}  # By trial.

    def __call__(self, orders: Orders) -> list[Report]:
        self._jobs += map(_Job, orders.tasks[self._number])
        self._jobs = [job for job in self._jobs if job.task.trial not in orders.cancelled]
        trials = {job.task.trial for job in self._jobs}
        self._runs = {trial: run for trial, run in self._runs.items() if trial in trials}
        if orders.seconds is None:
            jobs = [job for job in self._jobs if job.task.trial == FIRST_TRIAL]
            return list(filter(None, [self._work(job, None) for job in jobs]))
        reports, deadline = [], time.monotonic() + orders.seconds
        while self._jobs and (left := deadline - time.monotonic()) > 0:
            job = min(self._jobs, key=lambda job: job.precedence)
            reports.append(self._work(job, min(left, _TURN_SECONDS)))
        return list(filter(None, reports))

    def _work(self, job: _Job, seconds: float | None) -> Report | None:
        began, blank = time.monotonic(), Report(job.task.trial, job.task.member, 0)
        try:
            with listening(lambda _: None), watched_by(Observer()):  # Only the search is shown.
                report = self._advance(job, seconds, blank)
        except NetcliError as error:
            report = blank._replace(error=type(error)(str(error)))  # Without its stack's arrays.
        job.seconds += time.monotonic() - began
        if report and (report.outcome or report.error):
            self._jobs = [other for other in self._jobs if other is not job]
        return report and report._replace(seconds=job.seconds)

    def _advance(self, job: _Job, seconds: float | None, report: Report) -> Report | None:
        trial, index, spec, last_epoch = job.task
        run = self._runs[trial] = self._runs.get(trial) or self._basis.started(spec)
        if job.member is None:
            job.is_screening = spec.ensemble == 1 and last_epoch is None
            screened = math.ceil(_SCREENED_EPOCHS * run.settings.epochs)
            last = screened if job.is_screening else last_epoch
            lasts = [] if last is None else [last] * spec.ensemble
            job.member = Member(run._replace(last_epochs=lasts), index, ALONE, None)
        if not job.member.advance(seconds or 0).is_finished and seconds is not None:
            return None
        if last_epoch is not None:
            return report._replace(outcome=job.member.outcome())
        goes_on = job.is_screening and seconds is not None
        state = copy.deepcopy(job.member.state()) if goes_on else None
        outcome = with_sampled_outputs(run, index, job.member.outcome())
        if index == 0 and (job.is_screening or spec.ensemble > 1):
            report = report._replace(screening=losses_by_half(run, outcome.held_out_outputs))
        if not goes_on:
            return report._replace(outcome=outcome)
        job.member, job.is_screening = Member(run, index, ALONE, state), False
        return report


class TaskQueue:
    """Gives out the earliest trials' tasks first, and enough that no worker runs out in a slice."""

    def __init__(self, processes: Processes) -> None:
        self._ask: Callable[[Orders], Sequence[Sequence[Report]]] = processes.ask
        self.workers, self._ahead = processes.size, 1
        self._waiting: list[MemberTask] = []
        self._given: list[set[tuple[int, int]]] = [set() for _ in range(self.workers)]
        self._cancelled: set[int] = set()

    def __len__(self) -> int:
        return len(self._waiting) + sum(map(len, self._given))

    @property
    def capacity(self) -> int:
        return self._ahead * self.workers

    def add(self, tasks: Sequence[MemberTask]) -> None:
        self._waiting = sorted([*self._waiting, *tasks], key=lambda task: task[:2])

    def cancel(self, trial: int) -> None:
        self._cancelled.add(trial)
        self._waiting = [task for task in self._waiting if task.trial != trial]
        self._given = [{key for key in own if key[0] != trial} for own in self._given]

    def advance(self, seconds: float | None) -> list[Report]:
        """Let the workers go on for so long. None ends the first trial as it stands."""
        new: list[list[MemberTask]] = [[] for _ in self._given]
        while self._waiting:
            task = self._waiting[0]
            loads = [(sum(key[0] <= task.trial for key in own), len(own)) for own in self._given]
            if min(loads)[0] >= self._ahead and task.trial != FIRST_TRIAL:
                break
            worker = loads.index(min(loads))
            new[worker].append(self._waiting.pop(0))
            self._given[worker].add(task[:2])
        shares = self._ask(Orders(new, self._cancelled, seconds))
        self._cancelled = set()
        for given, reports in zip(self._given, shares, strict=True):
            for report in reports:
                if report.outcome or report.error:
                    given.discard(report[:2])
                if report.outcome:
                    short = min(2 + int(SLICE_SECONDS / (report.seconds + 1e-3)), _MOST_AHEAD)
                    self._ahead = 1 if report.seconds > _LONG_SECONDS else short
        return [report for reports in shares for report in reports]


@contextmanager
def task_queue(basis: Basis, most_tasks: float, cluster: Cluster) -> Iterator[TaskQueue]:
    run = basis.shortened
    needed = memory_to_train(run.network, run.settings, len(run.split.folds), members=1)
    jobs = min(most_tasks, machine.cores(), machine.memory() // (_ROOM_TO_GROW * needed))
    with processes_with(partial(Worker, basis), max(int(jobs), 1), cluster) as processes:
        yield TaskQueue(processes)
