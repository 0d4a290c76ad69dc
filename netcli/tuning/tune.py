"""From prepared data to the best blend of trials, scored, in the time that there is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from netcli import progress
from netcli.errors import NetcliError, counted
from netcli.kernels.threads import thread_limit
from netcli.model.model import Model
from netcli.model.record import SearchRecord, TrialRecord
from netcli.notices import notify
from netcli.options import plain
from netcli.training.checkpoint import Checkpoint, Identity, Pace, begin
from netcli.training.cluster import Cluster
from netcli.training.evaluate import Evaluation
from netcli.training.fit import Interrupted
from netcli.training.loop import State
from netcli.training.prepare import Prepared
from netcli.training.record import identity_of, record_of, with_refit
from netcli.training.scoring import folds_of, refitted, scored
from netcli.tuning.basis import Basis, TrainedNet, basis_of, extreme_networks
from netcli.tuning.clock import Clock
from netcli.tuning.selection import ALL_ROWS, MOST_NETS, Weights
from netcli.tuning.space import Space
from netcli.tuning.tasks import FIRST_TRIAL, SLICE_SECONDS, MemberTask, task_queue
from netcli.tuning.trials import Trials

_RECORDED_TRIALS = 1000


class Limits(NamedTuple):
    trials: int | None
    seconds: float  # It may be infinite.
    began: float  # By `time.monotonic`.

    def as_flags(self) -> str:
        trials = [f"--trials {self.trials}"] if self.trials else []
        minutes = [f"--minutes {self.seconds / 60:g}"] if math.isfinite(self.seconds) else []
        return " ".join(trials + minutes)


def fit_blend(
    prepared: Prepared,
    space: Space,
    limits: Limits,
    checkpoint: Checkpoint | None,
    cluster: Cluster,
) -> Evaluation | Model:
    """As `fit`, for the best blend of variants of the spec."""
    if not len(prepared.validation_rows(0)[1]):
        raise NetcliError(
            "trials are compared on held-out rows, and there are none. Hold some out, as with "
            "--validation 0.2. With --refit the model learns from them too in the end."
        )
    basis_for = partial(basis_of, networks=extreme_networks(prepared.model, space), known={})
    searched = {name: plain(each.search) for name, each in space.dimensions.items()}
    identity, rows = identity_of(prepared, {"search": searched})
    identity = identity._replace(budget=limits.as_flags())
    if isinstance(saved := begin(prepared.model, identity, checkpoint, cluster), Model):
        return saved
    trials = Trials(basis := basis_for(prepared), space, limits.trials, saved, cluster)
    if saved and checkpoint:
        notify(f"going on from {checkpoint.path}, after {counted(len(trials.closed), 'trial')}.")
    clock = Clock(prepared, trials, limits.seconds, limits.began)
    tuner = _Tuner(prepared, basis, trials, clock, cluster)
    is_finished = tuner.search(partial(checkpoint.save, identity) if checkpoint else None)
    if not trials.selection.candidates:
        if checkpoint and is_finished:
            checkpoint.remove()  # It could only fail again.
        raise NetcliError(f"no trial finished. In the first, {trials[FIRST_TRIAL].error}")
    with thread_limit(1):  # So that the number of cores changes no digit.
        weights, result = tuner.scored(identity, rows)
        if not is_finished:
            raise _interrupted(result.model)
        if not prepared.prepare_refit:
            return result
        return tuner.refitted(result, weights, whole := prepared.prepare_refit(), basis_for(whole))


class _Tuner(NamedTuple):
    prepared: Prepared
    basis: Basis
    trials: Trials
    clock: Clock
    cluster: Cluster

    def search(self, save: Callable[[Sequence[State]], None] | None) -> bool:
        """Run the trials, with progress and checkpoints between slices. False if asked to stop."""
        prepared, basis, trials, clock, cluster = self
        most, observer, pace = trials.most or math.inf, progress.observer(), Pace()
        saved, is_over, is_stopping = len(trials.closed), False, False
        with task_queue(basis, most * prepared.model.spec.ensemble, cluster) as queue:
            clock.workers = queue.workers
            while not is_over:
                left = cluster.agree(clock.left_for_trials())
                trials.advance(queue, min(max(left, 0), SLICE_SECONDS), left)
                share = max(len(trials.closed) / most, clock.spent / clock.limit)
                observer.searching(trials.closed, trials.running, min(share, 1))
                is_stopping = any(cluster.gather(observer.wants_to_stop())) and not trials.is_done
                is_over = is_stopping or trials.is_done or left <= SLICE_SECONDS
                is_due = is_stopping or pace.is_due() or (is_over and prepared.prepare_refit)
                if save and is_due and len(trials.closed) > saved:
                    with pace.saving():
                        save(trials.states(clock.spent))
                    saved = len(trials.closed)
            trials.end(queue)
        observer.searching(trials.closed, [], 1)
        return not is_stopping

    def scored(self, identity: Identity, rows: str) -> tuple[Weights, Evaluation]:
        prepared, basis, trials, clock, _ = self
        selection, is_small = trials.selection, trials.is_small
        weights = selection.weights(ALL_ROWS, lambda own: is_small(own) and clock.can_refit(own))
        nets = [
            TrainedNet(trials.spec(number), [x.tensors for x in trials.outcomes(number)], weight)
            for number, weight in weights.items()
        ]
        first = basis.outline(nets[0].spec)
        run = prepared._replace(model=first.model, settings=first.settings)
        record = record_of(run, trials.outcomes(next(iter(weights))), identity, rows)
        record["search"] = _record(trials.closed, weights)
        trained = basis.blended(prepared, nets, record)
        # The halves' blends are to be like the kept one, which the time for a refit may limit.
        most = len(weights) if prepared.prepare_refit and math.isfinite(clock.limit) else MOST_NETS
        outputs = selection.cross_fitted(lambda own: is_small(own) and len(own) <= most)
        return weights, scored(trained, folds_of(basis.shortened, trained.members, outputs))

    def refitted(
        self, result: Evaluation, weights: Weights, whole: Prepared, basis: Basis
    ) -> Evaluation:
        """With every member of the blend trained again on `whole`, whose `basis` is given."""
        trials, observer, tasks, reports = self.trials, progress.observer(), [], []
        for number in weights:
            spec = trials.spec(number)
            spec = spec.replace(training=self.basis.outline(spec).settings.as_section())
            epochs = (each.best_epoch for each in trials.outcomes(number))
            tasks += [MemberTask(number, member, spec, last) for member, last in enumerate(epochs)]
        with task_queue(basis, len(tasks), self.cluster) as queue:
            queue.add(tasks)
            while len(queue):
                reports += queue.advance(SLICE_SECONDS)
                observer.reading("Training again on every row", len(reports) / len(tasks))
                if any(self.cluster.gather(observer.wants_to_stop())):
                    raise _interrupted(result.model)
        if any(each.error for each in reports):
            notify("training again on every row diverged, so the model is the one that was scored.")
            return result
        reports.sort(key=lambda each: each.member)
        nets = [
            TrainedNet(
                trials.spec(number),
                [each.outcome.tensors for each in reports if each.outcome and each.trial == number],
                weight,
            )
            for number, weight in weights.items()
        ]
        trained = basis.blended(whole, nets, with_refit(result.model.record))
        return refitted(result, self.prepared, trained)


def _interrupted(model: Model) -> Interrupted:
    return Interrupted(replace(model, training=model.record | {"interrupted": True}))


def _trial_record(trial: progress.Trial, weight: float) -> TrialRecord:
    record = TrialRecord(
        trial=trial.number, values=trial.values, state=trial.state, loss=trial.loss, weight=weight
    )
    return record | {"error": trial.error} if trial.state == "failed" else record


def _record(trials: Sequence[progress.Trial], weights: Weights) -> SearchRecord:
    """With no times, which would differ from run to run."""
    best = min((each for each in trials if each.loss is not None), key=lambda each: each.loss or 0)
    return {
        "count": len(trials),
        "best": best.number,
        "trials": [
            _trial_record(each, weights.get(each.number, 0))
            for each in trials
            if each.number <= _RECORDED_TRIALS or each.number in (best.number, *weights)
        ],
    }
