"""What a model file keeps of its training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netcli.arrays import steps_of
from netcli.options import plain
from netcli.training.loop import Job, Outcome
from netcli.training.metrics import Scores
from netcli.training.split import NOBODY

_UNSCALED = 50


def course_of(job: Job, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    holders = job.split.holders
    held_out = len(job.validation.targets) if job.validation else (holders != NOBODY).sum()
    firsts = (steps_of(values)[:1000] for values in job.examples.inputs)
    largest = max(np.abs(x).max(initial=0) if x.dtype.kind == "f" else 0 for x in firsts)
    return {
        "rows": len(holders),
        "validation_rows": int(held_out),
        "validation_file": job.validation is not None,
        "out_of_fold": len(outcomes) > 1 and bool((holders >= 0).any()),
        "unscaled": bool(largest > _UNSCALED),
        "settings": plain(job.settings.as_section()),
        "members": [
            {"best_epoch": best_epoch, "history": [epoch._asdict() for epoch in history]}
            for _, best_epoch, history in outcomes
        ],
    }


def headline(scores: Scores) -> Scores:
    """Without the tables for each label or target."""
    return {key: value for key, value in scores.items() if not isinstance(value, list | dict)}
