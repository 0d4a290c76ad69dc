"""From prepared data to a trained and scored model."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from netcli import progress
from netcli.arrays import Array, Values
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError
from netcli.heads import Head
from netcli.heads.base import Estimates
from netcli.heads.scores import Scores
from netcli.model.file import document_of, require_savable
from netcli.model.members import sharing_frozen
from netcli.model.model import Model
from netcli.model.tensor_files import checksum
from netcli.options import plain
from netcli.training.checkpoint import Checkpoint, Identity
from netcli.training.cluster import ALONE, Cluster
from netcli.training.diagnostics import diagnose, unscaled_columns
from netcli.training.evaluate import Evaluation, Fold, answer, baseline, score
from netcli.training.examples import Rows
from netcli.training.held_out import HeldOut
from netcli.training.intervals import with_intervals
from netcli.training.loop import DivergedError, Member, Outcome, State
from netcli.training.parallel import pool_for
from netcli.training.prepare import Prepared
from netcli.training.split import NOBODY
from netcli.training.trunk import past_frozen_trunk

_SLICE_SECONDS = 0.25
# Waiting this many times as long as the last checkpoint took keeps their cost near 1%.
_CHECKPOINT_SPACING = 100
_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 55.0
_SCORED_TRAINING_ROWS = 20_000
_BALANCED_ROWS = 500_000
_KEPT_VALUES = 2**20
# Further training is undone if it raises the held-out loss by this factor, plus this amount.
_MUCH_WORSE, _NEGLIGIBLE_LOSS = 1.5, 0.05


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
    start, rows = prepared.model, _digest_of_rows(prepared)
    identity = Identity(_digest_of_run(prepared, rows), checksum({}, start.tensors))
    if finished := cluster.agree(checkpoint and checkpoint.close_if_finished(identity)):
        return finished
    if checkpoint:
        require_savable(start)
    if len(set(cluster.gather(identity))) > 1:
        raise NetcliError("the ranks read different data or specs. Give each the same files.")
    restored = cluster.agree(checkpoint.restore(identity) if checkpoint else None) or []
    save, count = partial(checkpoint.save, identity) if checkpoint else None, len(start.members)
    trunk_outputs: dict[str, Values] = {}
    try:
        run = _train_members(prepared, trunk_outputs, restored[:count], [], save, cluster)
        record = _record(prepared, run.outcomes, identity, rows)
        result = _scored(_trained(run, record), run)
        if not prepared.whole or "discarded_loss" in (record := result.model.training or {}):
            return result
        whole = prepared.whole()._replace(last_epochs=[each.best_epoch for each in run.outcomes])
        refit = _train_members(whole, trunk_outputs, restored[count:], run.states, save, cluster)
    except DivergedError:
        if checkpoint:
            checkpoint.remove()  # It could only diverge again.
        raise
    # Every row has now been trained on, so no later run has rows that are new.
    record |= {"refit": True, "split": record["split"] | {"digest": None}}
    model = _calibrated_like(_trained(refit, record), result.model.heads)
    heads = _refitted(model, refit.shortened, prepared.split.rows(None, held_out=True))
    return result._replace(model=_calibrated_like(model, heads), scored=result.model)


class _Run(NamedTuple):
    """The members' training, finished or interrupted."""

    prepared: Prepared
    shortened: Prepared  # As it was trained: past any frozen trunk.
    outcomes: Sequence[Outcome]
    states: Sequence[State]  # Where a refit is to follow, for its checkpoints to carry along.
    is_finished: bool


def _train_members(
    prepared: Prepared,
    trunk_outputs: dict[str, Values],
    restored: Sequence[State],
    earlier: Sequence[State],
    save: Callable[[Sequence[State]], None] | None,
    cluster: Cluster,
) -> _Run:
    """Advance them in short slices, with progress and checkpoints between, until done or asked."""
    afresh: Sequence[State | None] = [None] * len(prepared.model.members)
    shortened, observer = past_frozen_trunk(prepared, trunk_outputs), progress.observer()
    due = time.monotonic() + _SHORTEST_WAIT
    with pool_for(shortened, restored or afresh, cluster) as pool:
        while True:
            statuses = pool.each(Member.advance, _SLICE_SECONDS / pool.turns)
            observer.training(statuses, max(prepared.last_epochs, default=prepared.settings.epochs))
            if all(status.is_finished for status in statuses):
                states = pool.each(Member.state) if prepared.whole else []
                return _Run(prepared, shortened, pool.each(Member.outcome), states, True)
            is_stopping = any(cluster.gather(observer.wants_to_stop()))
            began = time.monotonic()
            if cluster.agree(save is not None and (is_stopping or began > due)):
                states = pool.each(Member.state)
                if save:
                    save([*earlier, *states])
                due = time.monotonic() + _wait_after(time.monotonic() - began)
            if is_stopping:
                return _Run(prepared, shortened, pool.each(Member.outcome), [], False)


def _trained(run: _Run, record: dict[str, Any]) -> Model:
    start, record = run.prepared.model, record | {"interrupted": not run.is_finished}
    pairs = zip(start.members, run.outcomes, strict=True)
    members = sharing_frozen(run.prepared.network, (own | new.tensors for own, new in pairs))
    model = replace(start, members=members, origin="trained", unlearned=[], training=record)
    if not run.is_finished:
        raise Interrupted(_calibrated_like(model, _without_held_out(run.prepared.objective.heads)))
    return model


def _without_held_out(heads: Sequence[Head]) -> list[Head]:
    """Calibrated by what their losses alone tell, such as class weights."""
    return [replace(head, calibration={}).calibrated([]) for head in heads]


def _calibrated_like(model: Model, others: Sequence[Head]) -> Model:
    pairs = zip(model.heads, others, strict=True)
    heads = [replace(head, calibration=other.calibration) for head, other in pairs]
    return replace(model, signature=replace(model.signature, heads=heads))


def _wait_after(cost: float) -> float:
    """Under a minute, unless checkpoints would then cost over 2%."""
    wait = _CHECKPOINT_SPACING * cost
    return max(min(wait, _LONGEST_WAIT), 0.55 * wait, _SHORTEST_WAIT)


def _scored(model: Model, run: _Run) -> Evaluation:
    """With its scores in its record, and its earlier weights if training has spoilt them."""
    record, start, prepared = dict(model.training or {}), run.prepared.model, run.shortened
    network, objective = prepared.network, prepared.objective
    folds = _folds(prepared, model.members, [each.held_out_outputs for each in run.outcomes])
    if not record["validation_rows"]:
        heads = _balanced(_without_held_out(objective.heads), prepared, model.members)
        scores, scorers = score(objective, folds, answer(network, objective, folds), [heads])
    else:
        held_out = HeldOut(network, objective, folds)
        heads, (scores, scorers) = held_out.heads, held_out.scores()
        if start.origin == "trained":
            before = HeldOut(network, objective, _folds(prepared, start.members))
            if scores["loss"] > _MUCH_WORSE * before.scores()[0]["loss"] + _NEGLIGIBLE_LOSS:
                record["discarded_loss"], held_out = scores["loss"], before
                model = replace(model, members=start.members)
                heads, (scores, scorers) = held_out.heads, held_out.scores()
        record["margins"] = held_out.margins()
        heads = _balanced(heads, prepared, model.members)
        encoded = run.prepared.held_out(0)[0].examples
        heads = with_intervals(heads, network, objective, held_out.folds, encoded)
    epochs = min(len(member["history"]) for member in record["members"])
    record["diagnostics"] = diagnose(prepared, model.members, epochs)
    record["scores"] = _headline(scores)
    record["baseline"] = _headline(baseline(objective, prepared.training_rows(0), folds))
    model = _calibrated_like(replace(model, training=record), heads)
    return Evaluation(model, objective, _folds(run.prepared, model.members), scores, scorers, model)


def _balanced(heads: Sequence[Head], prepared: Prepared, members: Sequence[Tensors]) -> list[Head]:
    return [head.balanced(_estimates(prepared, members, at)) for at, head in enumerate(heads)]


def _refitted(model: Model, whole: Prepared, newest: Array) -> list[Head]:
    """`newest` has the rows that were held out by time, if any."""
    estimates, heads = partial(_estimates, whole, model.members), []
    for at, head in enumerate(model.heads):
        most = max(_KEPT_VALUES // (head.width * len(model.members)), 1)
        later = estimates(at, newest[:: -(-len(newest) // most)]) if len(newest) else None
        heads.append(head.refitted(estimates(at), later))
    return heads


def _estimates(
    prepared: Prepared, members: Sequence[Tensors], head: int, rows: Array | None = None
) -> Iterator[Estimates]:
    """For these rows, or else for the training rows."""
    if rows is None:
        rows = prepared.split.rows(0 if len(members) == 1 else None, held_out=False)
    fold = Fold(members, Rows(prepared.examples, rows)).every(-(-len(rows) // _BALANCED_ROWS))
    for block in answer(prepared.network, prepared.objective, [fold]):
        yield from filter(None, [block.estimates[head]])


def _folds(
    prepared: Prepared, members: Sequence[Tensors], outputs: Sequence[Sequence[Values]] = ()
) -> list[Fold]:
    """No member is scored on a row that it trained on, unless no row was held out."""
    count, folds = prepared.split.fold_count, []
    for first in range(count):
        rows, blocks = prepared.held_out(first)
        own = outputs[first::count] if all(outputs[first::count]) else ()
        folds.append(Fold(members[first::count], rows, blocks, prepared.split.by == "rows", own))
    if folds := [fold for fold in folds if len(fold.rows.positions)]:
        return folds
    examples, positions = prepared.training_rows(0)
    return [
        Fold(members, Rows(examples, positions[:: -(-len(positions) // _SCORED_TRAINING_ROWS)]))
    ]


def _headline(scores: Scores) -> Scores:
    """Without the tables for each label or target."""
    kept = {key: value for key, value in scores.items() if not isinstance(value, list | dict)}
    outputs = {name: _headline(own) for name, own in scores.get("outputs", {}).items()}
    return kept | ({"outputs": outputs} if outputs else {})


def _digest_of_rows(prepared: Prepared) -> str:
    return checksum({}, prepared.examples.arrays() | {"split": prepared.split.folds})


def _digest_of_run(prepared: Prepared, rows: str) -> str:
    document, settings = document_of(prepared.model), prepared.settings
    decisive = {key: document[key] for key in ("spec", "features", "heads")}
    decisive |= {"settings": plain(settings.as_section()), "freeze": settings.freeze, "rows": rows}
    return checksum(decisive, prepared.validation.arrays() if prepared.validation else {})


def _record(
    prepared: Prepared, outcomes: Sequence[Outcome], identity: Identity, rows: str
) -> dict[str, Any]:
    """What a model file keeps of its training, apart from the scores."""
    folds, validation = prepared.split.folds, prepared.validation
    # Held-out rows are known to be new only if every earlier run held out the same ones.
    earlier = (prepared.model.training or {}).get("split")
    is_clean = not earlier or (earlier["is_clean"] and earlier["digest"] == rows)
    return {
        "rows": len(folds),
        "validation_rows": int(
            len(validation.inputs[0]) if validation else (folds != NOBODY).sum()
        ),
        "validation_file": validation is not None,
        "out_of_fold": len(outcomes) > 1 and bool((folds >= 0).any()),
        "unscaled_columns": unscaled_columns(prepared),
        "settings": plain(prepared.settings.as_section()),
        "members": [
            {"best_epoch": best_epoch, "history": [epoch._asdict() for epoch in history]}
            for _, best_epoch, history, _ in outcomes
        ],
        "identity": list(identity),
        "freeze": prepared.settings.freeze,
        "split": {
            "seed": prepared.split.seed,
            "digest": rows,
            "is_clean": is_clean,
            "by": prepared.split.by,
            "copies": prepared.split.copies,
        },
        "refit": False,
    }
