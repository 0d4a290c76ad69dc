"""Taking trials from their start to a verdict.

Workers finish in any order, but every verdict is given in the order of the trials, and rests on
earlier trials alone. So neither timing nor the number of workers changes any.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import median

from netcli.errors import NetcliError
from netcli.progress import Trial
from netcli.spec.sections import Spec
from netcli.training.cluster import Cluster
from netcli.training.loop import DivergedError, Outcome, State
from netcli.tuning.basis import Basis
from netcli.tuning.selection import MOST_NETS, BlendChooser, Candidate
from netcli.tuning.space import Point, Space
from netcli.tuning.tasks import FIRST_TRIAL, MemberTask, Report, TaskQueue

# How far behind one earlier trial a trial may be. It shrinks as there are more to compare with.
_LEEWAY = 0.1
_OPEN_PER_TASK = 3
_MOST_FAILURES = 50  # In a row.
# A blend may have this many times the trained values of the spec's own net, or else this many.
_LARGEST_GROWTH, _ALWAYS_SMALL = 10, 1_000_000


@dataclass
class _OpenTrial:
    row: Trial
    spec: Spec | None = None
    screening: Sequence[float] = ()
    halves: Collection[int] | None = None  # Once judged, those that found it worth finishing.
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # By member.
    error: str = ""

    @property
    def is_trained(self) -> bool:
        return self.spec is not None and len(self.outcomes) == self.spec.ensemble

    @property
    def is_over(self) -> bool:
        return self.halves is not None and (self.is_trained or self.row.state != "running")


class Trials:
    def __init__(
        self,
        basis: Basis,
        space: Space,
        most: int | None,
        saved: Sequence[State],
        cluster: Cluster,
    ) -> None:
        """`saved` is from `states`, or empty."""
        self._basis, self._space, self.most = basis, space, most
        self.selection = selection = BlendChooser(basis.shortened, cluster)
        self.earlier_seconds = 0.0
        self.closed: list[Trial] = []
        self._open: dict[int, _OpenTrial] = {}
        self._quickest = math.inf  # The fewest seconds in which a trial has finished.
        if saved:
            counters = saved[0].counters
            self.closed = [Trial(*each) for each in counters["trials"]]
            selection.shortlists, self.earlier_seconds = counters["shortlists"], counters["seconds"]
            pairs = zip(counters["candidates"], saved[1:], strict=True)
            selection.candidates = {number: Candidate.restored(state) for number, state in pairs}
        self._screenings = [each.screening for each in self.closed if each.screening]
        points = space.points(basis.shortened.settings.section.seed)
        self._points: Iterator[Point] | None = islice(points, len(self.closed), most)
        own = basis.shortened.network.trainable_parameters * basis.shortened.model.spec.ensemble
        self._largest = max(_LARGEST_GROWTH * own, _ALWAYS_SMALL)

    def states(self, seconds: float) -> list[State]:
        """For a checkpoint, after so long. Trials that are still open would start again."""
        candidates = self.selection.candidates
        counters = {"trials": self.closed, "shortlists": self.selection.shortlists}
        first = State(counters | {"candidates": list(candidates), "seconds": seconds}, {})
        return [first, *(each.state() for each in candidates.values())]

    def __getitem__(self, number: int) -> Trial:
        return self.closed[number - FIRST_TRIAL]

    def spec(self, number: int) -> Spec:
        return self._space.spec_at(self[number].values)

    def outcomes(self, number: int) -> Sequence[Outcome]:
        """Those of a trial that may join the blend."""
        return self.selection.candidates[number].outcomes

    @property
    def running(self) -> list[Trial]:
        return [each.row for each in self._open.values()]

    @property
    def is_done(self) -> bool:
        return self._points is None and not self._open

    def is_small(self, trials: Collection[int]) -> bool:
        """Whether a blend of these would still be quick to run."""
        size = sum(self[number].parameters for number in trials)
        return len(trials) <= MOST_NETS and size <= self._largest

    def advance(self, queue: TaskQueue, seconds: float, seconds_left: float) -> None:
        """Start trials while there is room and time, work for `seconds`, and give verdicts."""
        members = self._basis.shortened.model.spec.ensemble
        if seconds_left < self._quickest / min(members, queue.workers) < math.inf:
            self._points = None
        # One slow trial holds up the verdicts, and those that wait for it take memory.
        most_open = _OPEN_PER_TASK * queue.capacity
        while self._points and len(queue) < queue.capacity and len(self._open) < most_open:
            self._start(next(self._points, None), queue)
        for report in queue.advance(seconds):
            self._take(report, queue)
        for trial in self._open.values():
            if trial.halves is None and not self._judge(trial, queue, seconds_left):
                break
        while self._open and next(iter(self._open.values())).is_over:
            self._close(self._open.pop(len(self.closed) + 1))
        latest = self.closed[-_MOST_FAILURES:]
        if len(latest) == _MOST_FAILURES and all(each.state == "failed" for each in latest):
            self._points = None

    def end(self, queue: TaskQueue) -> None:
        """Take every trial that has finished, and the first in any case."""
        first = self._open.get(FIRST_TRIAL)
        if first and first.row.state == "running" and not first.is_trained:
            first.row = first.row._replace(state="cut short")
            for report in queue.advance(None):
                self._take(report, queue)
        for trial in self._open.values():
            if trial.halves is None:
                self._judge(trial, queue, math.inf)
            self._close(trial)
        self._open, self._points = {}, None

    def _start(self, point: Point | None, queue: TaskQueue) -> None:
        if point is None:
            self._points = None
            return
        number = len(self.closed) + len(self._open) + 1
        trial = self._open[number] = _OpenTrial(Trial(number, point))
        try:
            spec = self._space.spec_at(point)
            size = self._basis.outline(spec).network.trainable_parameters * spec.ensemble
        except NetcliError as error:
            self._take(Report(number, 0, 0, error=error), queue)
            return
        trial.spec, trial.row = spec, trial.row._replace(parameters=size)
        members = spec.ensemble if number == FIRST_TRIAL else 1
        queue.add([MemberTask(number, member, spec) for member in range(members)])

    def _take(self, report: Report, queue: TaskQueue) -> None:
        trial = self._open[report.trial]
        trial.screening = report.screening or trial.screening
        if report.outcome or report.error:
            trial.row = trial.row._replace(seconds=trial.row.seconds + report.seconds)
        if report.outcome:
            trial.outcomes[report.member] = report.outcome
        if report.error and not trial.error:
            has_diverged = isinstance(report.error, DivergedError)
            if report.trial == FIRST_TRIAL and not has_diverged:
                raise report.error
            trial.error = str(report.error)
            trial.row = trial.row._replace(state="diverged" if has_diverged else "failed")
            queue.cancel(report.trial)

    def _judge(self, trial: _OpenTrial, queue: TaskQueue, seconds_left: float) -> bool:
        """Drop it if both halves of the rows put it behind the median of the earlier trials.

        Returns False while it has yet to be screened.
        """
        number, earlier = trial.row.number, self._screenings
        if number == FIRST_TRIAL and trial.error:
            trial.screening = ()  # Whether its first member had got so far is a matter of timing.
        if not trial.screening or (number == FIRST_TRIAL and not trial.is_trained):
            trial.halves = () if trial.error else None
            return bool(trial.error)
        trial.halves = [
            half
            for half, loss in enumerate(trial.screening)
            if not earlier
            or loss <= (1 + _LEEWAY / len(earlier)) * median(x[half] for x in earlier)
        ]
        earlier.append(trial.screening)
        trial.row = trial.row._replace(screening=trial.screening)
        if not trial.halves:
            trial.row = trial.row._replace(state="dropped")
            queue.cancel(number)
        elif number != FIRST_TRIAL and trial.spec and trial.spec.ensemble > 1:
            rest = [
                MemberTask(number, member, trial.spec) for member in range(1, trial.spec.ensemble)
            ]
            if trial.row.seconds * max(len(rest) / queue.workers, 1) < seconds_left:
                queue.add(rest)
            else:
                trial.row = trial.row._replace(state="unfinished")
        return True

    def _close(self, trial: _OpenTrial) -> None:
        row, candidate = trial.row, None
        if row.state in ("running", "cut short") and trial.is_trained:
            outcomes = [trial.outcomes[member] for member in range(len(trial.outcomes))]
            self._quickest = min(self._quickest, row.seconds)
            candidate, loss = self.selection.candidate(outcomes)
            row = row._replace(loss=loss, state="done" if row.state == "running" else row.state)
        elif row.state == "running":
            row = row._replace(state="unfinished")
        elif row.state != "dropped" and trial.error:
            row = row._replace(error=trial.error)
        self.closed.append(row)
        if candidate:
            self.selection.add(row.number, candidate, trial.halves or (), self.is_small)
