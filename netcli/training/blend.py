"""Making one model, and its training record, from the trials that were selected."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from netcli.engine.parameters import arranged
from netcli.model.members import sharing_frozen, with_networks, with_tensors
from netcli.model.plan import Outputs
from netcli.model.record import SearchRecord, TrainingRecord
from netcli.options import plain
from netcli.training.checkpoint import Identity
from netcli.training.diagnostics import unscaled_columns
from netcli.training.loop import Outcome
from netcli.training.prepare import Prepared
from netcli.training.scoring import Trained
from netcli.training.split import ALWAYS_TRAINING

Runs = dict[int, Prepared]  # What each trial trains from, by its number.
Weights = dict[int, float]  # Each trial's weight in a blend, by its number, in descending order.


class Blend(NamedTuple):
    """The trained trials that were selected to make up a model. It may be just one."""

    weights: Weights
    runs: Runs
    outcomes: Mapping[int, Sequence[Outcome]]  # Of each trial's members.
    # The blend's outputs for each member's validation rows. Without them, scoring runs the model.
    validation_outputs: Sequence[Outputs]
    search: SearchRecord | None = None

    @property
    def top_trial(self) -> int:
        """The trial of the highest weight, whose settings and learning curves are recorded."""
        return next(iter(self.weights))


def as_trained(prepared: Prepared, blend: Blend, record: TrainingRecord) -> Trained:
    """Make one model of the members of the selected trials."""
    members, networks = [], {}
    for trial, weight in blend.weights.items():
        run = blend.runs[trial]
        networks[run.model.network] = run.network
        for member, outcome in zip(run.model.members, blend.outcomes[trial], strict=True):
            # Restore each tensor's memory order, which a checkpoint loses.
            slots, tensors = member.network.slots, outcome.tensors.items()
            trained = {name: arranged(values, slots[name].tensor) for name, values in tensors}
            members.append(member._replace(tensors=member.tensors | trained, weight=weight))
    frozen = with_networks(members, lambda network: network.frozen(prepared.settings.freeze))
    members = with_tensors(members, (member.tensors for member in sharing_frozen(frozen)))
    model = replace(
        prepared.model, members=members, origin="trained", unlearned=[], training=record
    )
    cached = blend.runs[blend.top_trial]
    return Trained(model, prepared, cached, with_networks(members, networks.__getitem__))


def record_of(prepared: Prepared, blend: Blend, identity: Identity, rows: str) -> TrainingRecord:
    """Record a finished run that has not been scored yet."""
    run, outcomes = blend.runs[blend.top_trial], blend.outcomes[blend.top_trial]
    folds, validation = prepared.split.folds, prepared.validation
    # The validation rows are known to be unseen only if every earlier run had the same split.
    earlier = prepared.model.training["split"] if prepared.model.training else None
    is_clean = not earlier or (earlier["is_clean"] and earlier["digest"] == rows)
    record: TrainingRecord = {
        "rows": len(folds),
        "validation_rows": int(
            len(validation.inputs[0]) if validation else (folds != ALWAYS_TRAINING).sum()
        ),
        "validation_file": validation is not None,
        "out_of_fold": len(outcomes) > 1 and bool((folds >= 0).any()),
        "unscaled_columns": unscaled_columns(run.model, prepared.examples),
        "settings": plain(run.settings.as_section()),
        "members": [
            {
                "best_epoch": best_epoch,
                "history": [{"loss": loss, "validation_loss": other} for loss, other in history],
            }
            for _, best_epoch, history, _ in outcomes
        ],
        "identity": list(identity),
        "freeze": list(prepared.settings.freeze),
        "split": {
            "seed": prepared.split.seed,
            "digest": rows,
            "is_clean": is_clean,
            "by": prepared.split.by,
            "copies": prepared.split.duplicates,
            "reach": prepared.split.lead_time,
            "outliers": prepared.split.outliers,
        },
        "refit": False,
        "interrupted": False,
    }
    if 1 < prepared.split.fold_count < len(outcomes):
        record["split"]["folds"] = prepared.split.fold_count
    return record | {"search": blend.search} if blend.search else record
