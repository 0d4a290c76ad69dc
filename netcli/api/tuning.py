"""Searching for better settings."""

import json
import math
import time
from collections.abc import Callable
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from netcli.api.loading import FilePath, Net, Table, load
from netcli.api.output_kinds import TUNED_SPEC
from netcli.api.outputs import Destination, require_different
from netcli.api.training import Job, train
from netcli.errors import NetcliError
from netcli.model.model import Model
from netcli.pretrained.trunks import without_trunks
from netcli.spec.sections import Spec
from netcli.spec.writing import concise, to_yaml
from netcli.training.evaluate import Evaluation
from netcli.tuning.built_in import built_in_space
from netcli.tuning.space import Space, written_space
from netcli.tuning.tune import Limits, fit_blend

USUAL_TRIALS = 20


def tune(
    spec: Net,
    data: Table,
    targets: Table | None = None,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    save_spec: FilePath | None = None,
    **options: Any,
) -> Model:
    """The best blend of variants of `spec`, within so many `trials` and `minutes`.

    With neither there are 20 trials. The `options` are those of `train`. `save_spec` is a file
    for the spec of the best single trial.
    """
    began = time.monotonic()
    if not isinstance(load(spec), Spec):
        raise NetcliError("this is a model, and tune starts from a spec. Get it with info --spec.")
    if trials is not None and (not isinstance(trials, Integral) or trials < 1):
        raise NetcliError(f"trials must be a whole number from 1, and not {trials}.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise NetcliError(f"minutes must be a number above 0, and not {minutes}.")
    trials = int(trials) if trials else None if minutes else USUAL_TRIALS
    limits = Limits(trials, 60 * (minutes or math.inf), began)
    others = {"-o": options.get("output"), "--report": options.get("report")}
    require_different({"--save-spec": save_spec} | others)

    def search(job: Job) -> Evaluation | Model:
        assert isinstance(job.start, Spec)
        destination = None
        if save_spec and not job.cluster.rank:
            force = options.get("force", False)
            destination = Destination(Path(save_spec), TUNED_SPEC, job.reads, force)
            destination.checked()
        start = job.start.replace(training=job.start.training.replace(**job.settings))
        pinned = [*(options.get("overrides") or ()), *(f"training.{key}" for key in job.settings)]
        space = (
            written_space(start, pinned)
            if start.search
            else built_in_space(start, job.prepared, pinned)
        )
        if destination:
            writes.append(partial(_write_best, space, destination))
        return fit_blend(job.prepared, space, limits, job.checkpoint, job.cluster)

    writes: list[Callable[[Model], None]] = []  # The model comes first, as it matters most.
    model = train(spec, data, targets, method=search, **options)
    for write in writes:
        write(model)
    return model


def _write_best(space: Space, destination: Destination, model: Model) -> None:
    search, path = (model.training or {})["search"], destination.path
    values = next(each["values"] for each in search["trials"] if each["trial"] == search["best"])
    data = concise(without_trunks(space.spec_at(values)).replace(search=None), path.parent)
    text = f"{json.dumps(data, indent=2)}\n" if path.suffix.lower() == ".json" else to_yaml(data)
    with destination.open() as stream:
        stream.write(text.encode())
