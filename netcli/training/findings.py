"""What the scores say of each output: that it does not beat the baseline, or is nearly perfect."""

from collections.abc import Iterator, Sequence

import numpy as np

from netcli.errors import listed, quoted
from netcli.evaluation.baselines import (
    baseline_name,
    is_more_accurate,
    is_nearly_perfect,
    rivals,
    unbeaten,
)
from netcli.evaluation.metrics import Scores, by_head
from netcli.features.feature import name_of_group
from netcli.model.model import Model
from netcli.model.record import SuspectedLeak, TrainingRecord
from netcli.training.evaluate import Fold, thinned
from netcli.training.importance import measure_importance
from netcli.training.objective import Objective

_ROWS_SHUFFLED, _SHARE_OF_BUDGET = 500, 0.1
_MOST_NAMED, _LEAST_SHARE = 3, 0.1  # The share is of all the columns' importance.


def decisive_columns(
    model: Model, objective: Objective, folds: Sequence[Fold]
) -> list[SuspectedLeak]:
    """Find the columns behind each nearly perfect validation score, for the model's record."""
    record, found = model.record, list[SuspectedLeak]()
    columns = {name for feature in model.features for name in feature.column_names}
    is_one_whole = len(model.features) == 1 and not model.features[0].behind
    if not record["validation_rows"] or len(columns) < 2 or is_one_whole:
        return []
    baselines = by_head(record["baseline"])
    for at, (name, scores) in enumerate(by_head(record["scores"]).items()):
        if model.heads[at].reconstructs or not is_nearly_perfect(scores, baselines[name]):
            continue
        sample = thinned(folds, _ROWS_SHUFFLED)
        groups, rises, loss, _ = measure_importance(model, objective, sample, at, _SHARE_OF_BUDGET)
        means = np.nan_to_num(rises.mean(axis=1), posinf=1e30).clip(0)
        most = np.argsort(-means, kind="stable")[:_MOST_NAMED]
        if len(most := most[means[most] > _LEAST_SHARE * means.sum()]):
            names = [name_of_group(groups[each].columns) for each in most]
            raised = loss + float(means[most[0]])
            found.append({"output": name, "columns": names, "loss": loss, "shuffled_loss": raised})
    return found


def findings(record: TrainingRecord) -> list[str]:
    """Put into sentences what the summary and the report say of a scored run's outputs."""
    baselines, scored = by_head(record["baseline"]), by_head(record["scores"]).items()
    verdicts = [text for name, own in scored for text in _verdict(name, own, baselines[name])]
    return verdicts + list(map(_suspicion, record.get("decisive_columns", [])))


def _subject(output: str | None) -> str:
    return "This net" if output is None else f"The output {quoted(output)}"


def _verdict(output: str | None, scores: Scores, baseline: Scores) -> Iterator[str]:
    subject = _subject(output)
    if "loss" not in scores:
        lack = "both its target and a weight" if scores["rows"] else "its target"
        yield f"{subject} has no score, since none of these rows has {lack}."
    elif names := unbeaten(scores, rivals(scores, baseline)):
        yield f"{subject} is no better than the baseline, which is {names}."
    elif "accuracy" in baseline and not is_more_accurate(scores, baseline):
        yield (
            f"{subject} is no more accurate than the baseline, which is {baseline_name(scores)}, "
            "though its probabilities are better."
        )


def _suspicion(found: SuspectedLeak) -> str:
    first, *others = found["columns"]
    return (
        f"{_subject(found['output'])} is nearly perfect, and relies most on {quoted(first)}"
        f"{f', then {listed(others)}' * bool(others)}: with {quoted(first)} shuffled, the loss "
        f"rises from {found['loss']:.2g} to {found['shuffled_loss']:.2g}. That is fine for a "
        "column that is known before the target. One that is not is a leak: remove it from the "
        "inputs."
    )
