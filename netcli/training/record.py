"""Building a run's training record, and the digests that identify the run for `--resume`."""

from collections.abc import Mapping, Sequence
from typing import Any

from netcli.model.file import document_of
from netcli.model.record import TrainingRecord
from netcli.model.tensor_files import checksum
from netcli.options import plain
from netcli.training.checkpoint import Identity
from netcli.training.diagnostics import unscaled_columns
from netcli.training.loop import Outcome
from netcli.training.prepare import Prepared
from netcli.training.split import ALWAYS_TRAINING


def identity_of(
    prepared: Prepared, options: Mapping[str, Any], budget: str
) -> tuple[Identity, str]:
    """Hash all that determines a run, with `options`. Also return a digest of its split rows."""
    rows = checksum({}, prepared.examples.arrays() | {"split": prepared.split.folds})
    document, settings = document_of(prepared.model), prepared.settings
    decisive = {key: document[key] for key in ("spec", "features", "heads")} | dict(options)
    decisive |= {"settings": plain(settings.as_section()), "freeze": settings.freeze, "rows": rows}
    run = checksum(decisive, prepared.validation.arrays() if prepared.validation else {})
    return Identity(run, checksum({}, prepared.model.tensors), budget), rows


def record_of(
    prepared: Prepared, outcomes: Sequence[Outcome], identity: Identity, rows: str
) -> TrainingRecord:
    """Record a finished run that has not been scored yet."""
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
        "unscaled_columns": unscaled_columns(prepared),
        "settings": plain(prepared.settings.as_section()),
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
    return record
