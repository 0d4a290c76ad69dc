"""Scoring a model that has just been trained, and teaching its heads what held-out rows tell."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from netcli.arrays import Array
from netcli.evaluation.metrics import Scores
from netcli.heads import Head
from netcli.heads.base import Estimates
from netcli.model.members import Member, by_fold, with_tensors
from netcli.model.model import Model
from netcli.model.plan import Outputs
from netcli.training.diagnostics import diagnose, suspected_leaks
from netcli.training.evaluate import Evaluation, Fold, answer, baseline, score, thinned
from netcli.training.examples import Rows
from netcli.training.held_out import HeldOut
from netcli.training.intervals import with_intervals
from netcli.training.prepare import Prepared

_SCORED_TRAINING_ROWS = 20_000
_BALANCED_ROWS = 500_000
_KEPT_VALUES = 2**20
# Further training is undone if it raises the held-out loss by this factor, plus this amount.
_MUCH_WORSE, _NEGLIGIBLE_LOSS = 1.5, 0.05


class Trained(NamedTuple):
    """A model with its record, and what its first net was trained from."""

    model: Model
    prepared: Prepared
    # As they were trained, past any frozen backbone: the same run, and the model's members.
    shortened: Prepared
    members: Sequence[Member]


def folds_of(
    prepared: Prepared, members: Sequence[Member], outputs: Sequence[Outputs] = ()
) -> list[Fold]:
    """No member is scored on a row that it trained on, unless no row was held out."""
    count, folds = prepared.split.fold_count, []
    for first in range(count):
        rows, blocks = prepared.validation_rows(first)
        own = outputs[first::count] if all(outputs[first::count]) else ()
        validated = [member for member in members if member.fold % count == first]
        folds.append(Fold(validated, rows, blocks, prepared.split.by == "rows", own))
    folds = [fold for fold in folds if len(fold.rows.positions)]
    return folds or thinned([Fold(members, prepared.training_rows(0))], _SCORED_TRAINING_ROWS)


def scored(trained: Trained, folds: Sequence[Fold]) -> Evaluation:
    """With its scores in its record, and its earlier weights if training has spoilt them."""
    model, start, prepared = trained.model, trained.prepared.model, trained.shortened
    record, objective, members = model.record.copy(), prepared.objective, trained.members
    if not record["validation_rows"]:
        heads = _balanced(_without_held_out(objective.heads), prepared, members)
        scores, scorers = score(objective, folds, answer(objective, folds), [heads])
    else:
        held_out = HeldOut(objective, folds)
        heads, (scores, scorers) = held_out.heads, held_out.scores()
        if start.origin == "trained":
            earlier = with_tensors(members, (member.tensors for member in start.members))
            before = HeldOut(objective, folds_of(prepared, earlier))
            if scores["loss"] > _MUCH_WORSE * before.scores()[0]["loss"] + _NEGLIGIBLE_LOSS:
                record["discarded_loss"], held_out, members = scores["loss"], before, earlier
                model = replace(model, members=start.members)
                heads, (scores, scorers) = held_out.heads, held_out.scores()
        record["margins"] = held_out.margins()
        heads = _balanced(heads, prepared, members)
        encoded = trained.prepared.validation_rows(0)[0].examples
        heads = with_intervals(heads, objective, held_out.folds, encoded)
    epochs = min(len(member["history"]) for member in record["members"])
    record["diagnostics"] = diagnose(
        prepared, [first.tensors for first, *_ in by_fold(members)], epochs
    )
    record["scores"] = _headline(scores)
    if naive := record["scores"].get("baselines"):
        record["baseline"] = min(naive.values(), key=lambda own: own["rmse"])
    else:
        record["baseline"] = _headline(baseline(objective, prepared.training_rows(0), folds))
    model = _calibrated_like(replace(model, training=record), heads)
    folds = folds_of(trained.prepared, model.members)
    if found := suspected_leaks(model, objective, folds):
        model = replace(model, training=record | {"decisive_columns": found})
    return Evaluation(model, objective, folds, scores, scorers, model)


def unscored(trained: Trained) -> Model:
    """For a run that was interrupted."""
    return _calibrated_like(trained.model, _without_held_out(trained.prepared.objective.heads))


def refitted(result: Evaluation, prepared: Prepared, whole: Trained) -> Evaluation:
    """The `result` of `prepared`, with its model replaced by one that has learned every row."""
    model = _calibrated_like(whole.model, result.model.heads)
    newest, heads = prepared.split.validation_rows(None), []  # Those held out by time.
    for at, head in enumerate(model.heads):
        most = max(_KEPT_VALUES // (head.width * model.spec.ensemble), 1)
        later = (
            _estimates(whole.shortened, whole.members, at, newest, most) if len(newest) else None
        )
        heads.append(head.refitted(_training_estimates(whole.shortened, whole.members, at), later))
    return result._replace(model=_calibrated_like(model, heads), scored=result.model)


def _without_held_out(heads: Sequence[Head]) -> list[Head]:
    """Calibrated by what their losses alone tell, such as class weights."""
    return [replace(head, calibration={}).calibrated([]) for head in heads]


def _calibrated_like(model: Model, others: Sequence[Head]) -> Model:
    pairs = zip(model.heads, others, strict=True)
    heads = [replace(head, calibration=other.calibration) for head, other in pairs]
    return replace(model, signature=replace(model.signature, heads=heads))


def _balanced(heads: Sequence[Head], prepared: Prepared, members: Sequence[Member]) -> list[Head]:
    return [
        head.balanced(_training_estimates(prepared, members, at)) for at, head in enumerate(heads)
    ]


def _training_estimates(
    prepared: Prepared, members: Sequence[Member], head: int
) -> Iterator[Estimates]:
    rows = prepared.split.training_rows(0 if len(by_fold(members)) == 1 else None)
    return _estimates(prepared, members, head, rows, _BALANCED_ROWS)


def _estimates(
    prepared: Prepared, members: Sequence[Member], head: int, rows: Array, most: int
) -> Iterator[Estimates]:
    folds = thinned([Fold(members, Rows(prepared.examples, rows))], most)
    for block in answer(prepared.objective, folds):
        yield from filter(None, [block.estimates[head]])


def _headline(scores: Scores) -> Scores:
    """Without the tables for each label or target."""
    kept = {key: value for key, value in scores.items() if not isinstance(value, list | dict)}
    for key in scores.keys() & {"outputs", "baselines"}:
        kept[key] = {name: _headline(own) for name, own in scores[key].items()}
    return kept
