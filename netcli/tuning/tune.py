"""From prepared data to the best blend of trials, scored, in the time that there is."""

import math
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from netcli import progress
from netcli.arrays import Values
from netcli.engine.network import Network
from netcli.errors import NetcliError, counted, quoted
from netcli.kernels.threads import limited_to
from netcli.model.model import Model
from netcli.notices import notify
from netcli.options import plain
from netcli.spec.sections import Spec
from netcli.training.checkpoint import Checkpoint, Pace, begin
from netcli.training.cluster import Cluster
from netcli.training.evaluate import Evaluation
from netcli.training.fit import Interrupted
from netcli.training.loop import Outcome
from netcli.training.prepare import Prepared
from netcli.training.record import identity_of, record_of, with_refit
from netcli.training.scoring import folds_of, refitted, scored
from netcli.tuning.basis import SharedPartError, TrainedNet, basis_of, solved_like
from netcli.tuning.built_in import built_in_space
from netcli.tuning.selection import ALL_ROWS, MOST_NETS, Selection, Weights
from netcli.tuning.space import Space, written_space
from netcli.tuning.tasks import SLICE_SECONDS, Task, task_queue
from netcli.tuning.trials import Trials

_RECORDED_TRIALS = 1000
_REFITTED_NETS = 3  # Time is kept for so many, and the blend has more if they fit in it.
_SAVING_SECONDS, _SAFETY, _MOST_SAFETY_SECONDS = 0.5, 0.03, 30


class Limits(NamedTuple):
    trials: int | None
    seconds: float  # It may be infinite.
    began: float  # By `time.monotonic`.


def space_of(spec: Spec, prepared: Prepared, pinned: Collection[str]) -> Space:
    """`pinned` has the paths whose values were given for this run."""
    if spec.search:
        return written_space(spec, pinned)
    return built_in_space(spec, prepared, pinned, lambda each: bool(_network(prepared, each)))


def _network(prepared: Prepared, spec: Spec) -> Network | None:
    with suppress(NetcliError):
        return solved_like(prepared.model, spec).network.frozen(prepared.settings.freeze)
    return None


def _networks(prepared: Prepared, space: Space) -> list[Network]:
    """Nets that between them differ from the spec's own wherever a trial may."""
    networks = []
    for point in space.extremes:
        (path,), spec = point, space.spec_at(point)
        try:
            networks.append(solved_like(prepared.model, spec).network)
        except SharedPartError as error:
            place = space.dimensions[path].search.place()
            raise NetcliError(f"{quoted(path)} cannot be searched so: {error}", place) from error
        except NetcliError:
            pass  # It may be valid beside another value.
    return networks


class Tuner:
    def __init__(
        self,
        prepared: Prepared,
        space: Space,
        limits: Limits,
        checkpoint: Checkpoint | None,
        cluster: Cluster,
    ) -> None:
        """Only rank 0 has a `checkpoint`. The caller removes it, once the model is safe."""
        if not len(prepared.held_out(0)[1]):
            raise NetcliError(
                "trials are compared on held-out rows, and there are none. Hold some out, as with "
                "--validation 0.2. With --refit the model learns from them too in the end."
            )
        self._prepared, self._space, self._limits = prepared, space, limits
        self._checkpoint, self._cluster, self._began = checkpoint, cluster, limits.began
        self._preparing = time.monotonic() - limits.began
        self._networks, self._trunk_outputs = _networks(prepared, space), dict[str, Values]()
        searched = {name: plain(each.search) for name, each in space.dimensions.items()}
        also = {"search": searched, "trials": limits.trials}
        self._identity, self._rows = identity_of(prepared, also)
        self._workers = 1

    def run(self) -> Evaluation | Model:
        """As `fit`."""
        saved = begin(self._prepared.model, self._identity, self._checkpoint, self._cluster)
        if isinstance(saved, Model):
            return saved
        self._basis = basis = basis_of(self._prepared, self._networks, self._trunk_outputs)
        self._selection = Selection(basis.shortened, self._cluster)
        self._trials = Trials(basis, self._space, self._selection, self._limits.trials, saved)
        if saved:
            self._began -= saved[0].counters["seconds"]
        if saved and self._checkpoint:
            done = counted(len(self._trials.closed), "trial")
            notify(f"going on from {self._checkpoint.path}, after {done}.")
        is_finished = self._search()
        with limited_to(1):  # So that the number of cores changes no digit.
            weights, result = self._scored()
            if is_finished and self._prepared.whole:
                result = self._refitted(result, weights, self._prepared.whole())
        if not is_finished:
            raise _interrupted(result.model)
        return result

    def _search(self) -> bool:
        """Returns False if it was asked to stop."""
        trials, cluster, limits, pace = self._trials, self._cluster, self._limits, Pace()
        most = (limits.trials or math.inf) * self._prepared.model.spec.ensemble
        observer, saved, started = progress.observer(), len(trials.closed), time.monotonic()
        with task_queue(self._basis, most, cluster) as queue:
            self._workers = queue.workers
            while True:
                left = cluster.agree(self._left() - self._to_finish(time.monotonic() - started))
                trials.advance(queue, min(max(left, 0), SLICE_SECONDS), left)
                spent = time.monotonic() - self._began
                share = max(
                    len(trials.closed) / (limits.trials or math.inf), spent / limits.seconds
                )
                observer.searching(trials.closed, trials.running, min(share, 1))
                is_stopping = any(cluster.gather(observer.wants_to_stop())) and not trials.is_done
                is_over = is_stopping or trials.is_done or left <= SLICE_SECONDS
                is_due = is_stopping or pace.is_due() or (is_over and self._prepared.whole)
                if self._checkpoint and is_due and len(trials.closed) > saved:
                    with pace.saving():
                        self._checkpoint.save(self._identity, trials.states(spent))
                    saved = len(trials.closed)
                if is_over:
                    break
            try:
                trials.end(queue)
            except NetcliError:
                if self._checkpoint and not is_stopping:
                    self._checkpoint.remove()  # It could only fail again.
                raise
        observer.searching(trials.closed, trials.running, 1)
        return not is_stopping

    def _left(self) -> float:
        return self._limits.seconds - (time.monotonic() - self._began)

    def _to_finish(self, searched: float) -> float:
        """An estimate of the seconds that choosing, scoring, any refit and saving will take."""
        closed, selection = self._trials.closed, self._selection
        best = sorted(
            selection.shortlists[ALL_ROWS], key=lambda number: closed[number - 1].loss or 0
        )
        seconds = _SAVING_SECONDS + min(_SAFETY * self._limits.seconds, _MOST_SAFETY_SECONDS)
        seconds += selection.seconds_to_choose + self._to_score(best[:MOST_NETS])
        if self._prepared.whole:
            seconds += self._to_refit(best[:_REFITTED_NETS]) if best else 1.25 * searched
        return seconds

    def _to_score(self, numbers: Collection[int]) -> float:
        """About as long as an epoch of every member."""
        return sum(self._per_epoch(n) * len(self._outcomes(n)) for n in numbers)

    def _to_refit(self, numbers: Collection[int]) -> float:
        growth = len(self._prepared.split.folds) / len(self._prepared.training_rows(0).positions)
        tasks = [self._per_epoch(n) * x.best_epoch for n in numbers for x in self._outcomes(n)]
        longest = max(tasks)
        return self._preparing + growth * ((sum(tasks) - longest) / self._workers + longest)

    def _per_epoch(self, number: int) -> float:
        epochs = sum(len(each.history) for each in self._outcomes(number))
        return self._trials.closed[number - 1].seconds / max(epochs, 1)

    def _outcomes(self, number: int) -> Sequence[Outcome]:
        return self._selection.candidates[number].outcomes

    def _spec(self, number: int) -> Spec:
        return self._space.spec_at(self._trials.closed[number - 1].values)

    def _scored(self) -> tuple[Weights, Evaluation]:
        prepared, basis, is_small = self._prepared, self._basis, self._trials.is_small
        left = self._left() - _SAVING_SECONDS - self._selection.seconds_to_choose

        def fits(numbers: Collection[int]) -> bool:
            if not prepared.whole:
                return is_small(numbers)
            return is_small(numbers) and self._to_score(numbers) + self._to_refit(numbers) < left

        weights = self._selection.weights(ALL_ROWS, fits)
        nets = [
            TrainedNet(self._spec(number), [x.tensors for x in self._outcomes(number)], weight)
            for number, weight in weights.items()
        ]
        first = basis.outline(nets[0].spec)
        run = prepared._replace(model=first.model, settings=first.settings)
        record = record_of(run, self._outcomes(next(iter(weights))), self._identity, self._rows)
        record |= {"interrupted": False, "search": _record(self._trials.closed, weights)}
        trained = basis.blended(prepared, nets, record)
        # The halves' blends are to be like the one that is kept, which a refit may have limited.
        most = len(weights) if prepared.whole and math.isfinite(left) else MOST_NETS
        outputs = self._selection.cross_fitted(lambda own: is_small(own) and len(own) <= most)
        return weights, scored(trained, folds_of(basis.shortened, trained.blends, outputs))

    def _refitted(self, result: Evaluation, weights: Weights, whole: Prepared) -> Evaluation:
        specs, observer = {}, progress.observer()
        for number in weights:
            spec = self._spec(number)
            specs[number] = spec.replace(training=self._basis.outline(spec).settings.as_section())
        tasks = [
            Task(number, member, spec, outcome.best_epoch)
            for number, spec in specs.items()
            for member, outcome in enumerate(self._outcomes(number))
        ]
        basis, reports = basis_of(whole, self._networks, self._trunk_outputs), []
        with task_queue(basis, len(tasks), self._cluster) as queue:
            queue.add(tasks)
            while len(queue):
                reports += queue.advance(SLICE_SECONDS)
                observer.reading("Training again on every row", len(reports) / len(tasks))
                if any(self._cluster.gather(observer.wants_to_stop())):
                    raise _interrupted(result.model)
        if any(each.error for each in reports):
            notify("training again on every row diverged, so the model is the one that was scored.")
            return result
        tensors = {each[:2]: each.outcome.tensors for each in reports if each.outcome}
        nets = [
            TrainedNet(self._spec(n), [tensors[n, at] for at in range(specs[n].ensemble)], weight)
            for n, weight in weights.items()
        ]
        trained = basis.blended(whole, nets, with_refit(result.model.training or {}))
        return refitted(result, self._prepared, trained)


def _interrupted(model: Model) -> Interrupted:
    return Interrupted(replace(model, training=(model.training or {}) | {"interrupted": True}))


def _record(trials: Sequence[progress.Trial], weights: Weights) -> dict[str, Any]:
    """With no times, which would differ from run to run."""
    best = min((each for each in trials if each.loss is not None), key=lambda each: each.loss or 0)
    return {
        "count": len(trials),
        "best": best.number,
        "trials": [
            {"trial": each.number, "values": each.values, "state": each.state, "loss": each.loss}
            | {"weight": weights.get(each.number, 0)}
            | ({"error": each.error} if each.error else {})
            for each in trials
            if each.number <= _RECORDED_TRIALS or each.number in (best.number, *weights)
        ],
    }
