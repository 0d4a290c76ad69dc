"""Training a model's members from prepared data, and again on every row if that is asked."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from netcli import progress
from netcli.arrays import Values
from netcli.model.members import sharing_frozen, with_networks, with_tensors
from netcli.model.model import Model
from netcli.model.record import TrainingRecord
from netcli.notices import notify
from netcli.training.backbone import past_frozen_backbone
from netcli.training.checkpoint import Checkpoint, Pace, begin
from netcli.training.cluster import ALONE, Cluster
from netcli.training.evaluate import Evaluation
from netcli.training.loop import DivergedError, Member, Outcome, State
from netcli.training.parallel import pool_for
from netcli.training.prepare import Prepared
from netcli.training.record import identity_of, record_of, with_refit
from netcli.training.scoring import Trained, folds_of, refitted, scored, unscored

_SLICE_SECONDS = 0.25


class Interrupted(KeyboardInterrupt):
    """The observer asked to stop. `model` is the best so far."""

    def __init__(self, model: Model) -> None:
        self.model = model


def fit(
    prepared: Prepared, checkpoint: Checkpoint | None = None, cluster: Cluster = ALONE
) -> Evaluation | Model:
    """Train and score. When resuming a run that has finished, just the model that it saved.

    Only rank 0 has a `checkpoint`. The caller removes it, once the model is safe.
    """
    identity, rows = identity_of(prepared)
    if isinstance(restored := begin(prepared.model, identity, checkpoint, cluster), Model):
        return restored
    if restored and checkpoint:
        epoch = len(restored[0].counters["history"])
        notify(f"going on from {checkpoint.path}, after epoch {epoch}.")
    save = partial(checkpoint.save, identity) if checkpoint else None
    count, backbone_outputs = len(prepared.model.members), dict[str, Values]()
    try:
        run = _train_members(prepared, backbone_outputs, restored[:count], [], save, cluster)
        trained = _trained(run, record_of(prepared, run.outcomes, identity, rows))
        outputs = [each.held_out_outputs for each in run.outcomes]
        result = scored(trained, folds_of(run.shortened, trained.members, outputs))
        if not prepared.prepare_refit or "discarded_loss" in (record := result.model.record):
            return result
        whole = prepared.prepare_refit()._replace(
            last_epochs=[each.best_epoch for each in run.outcomes]
        )
        refit = _train_members(whole, backbone_outputs, restored[count:], run.states, save, cluster)
    except DivergedError:
        if checkpoint:
            checkpoint.remove()  # It could only diverge again.
        raise
    return refitted(result, prepared, _trained(refit, with_refit(record)))


class _Run(NamedTuple):
    """The members' training, finished or interrupted."""

    prepared: Prepared
    shortened: Prepared  # As it was trained: past any frozen backbone.
    outcomes: Sequence[Outcome]
    states: Sequence[State]  # Where a refit is to follow, for its checkpoints to carry along.
    is_finished: bool


def _train_members(
    prepared: Prepared,
    backbone_outputs: dict[str, Values],
    restored: Sequence[State],
    earlier: Sequence[State],
    save: Callable[[Sequence[State]], None] | None,
    cluster: Cluster,
) -> _Run:
    """Advance them in short slices, with progress and checkpoints between, until done or asked."""
    afresh: Sequence[State | None] = [None] * len(prepared.model.members)
    shortened, observer = past_frozen_backbone(prepared, backbone_outputs), progress.observer()
    pace = Pace()
    with pool_for(shortened, restored or afresh, cluster) as pool:
        while True:
            statuses = pool.each(Member.advance, _SLICE_SECONDS / pool.turns)
            observer.training(statuses, max(prepared.last_epochs, default=prepared.settings.epochs))
            if all(status.is_finished for status in statuses):
                states = pool.each(Member.state) if prepared.prepare_refit else []
                return _Run(prepared, shortened, pool.each(Member.outcome), states, True)
            is_stopping = any(cluster.gather(observer.wants_to_stop()))
            if cluster.agree(save is not None and (is_stopping or pace.is_due())):
                with pace.saving():
                    states = pool.each(Member.state)
                    if save:
                        save([*earlier, *states])
            if is_stopping:
                return _Run(prepared, shortened, pool.each(Member.outcome), [], False)


def _trained(run: _Run, record: TrainingRecord) -> Trained:
    start, record = run.prepared.model, record | {"interrupted": not run.is_finished}
    members = with_tensors(start.members, (outcome.tensors for outcome in run.outcomes))
    members = sharing_frozen(with_networks(members, lambda _: run.prepared.network))
    members = with_networks(members, lambda _: start.network)
    model = replace(start, members=members, origin="trained", unlearned=[], training=record)
    shortened = with_networks(members, lambda _: run.shortened.network)
    trained = Trained(model, run.prepared, run.shortened, shortened)
    if not run.is_finished:
        raise Interrupted(unscored(trained))
    return trained
