"""Searching for better settings."""

import json
import math
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from netcli.api.flags import translating_flags
from netcli.api.loading import FilePath, Net, Table
from netcli.api.outputs import TUNED_SPEC, Destination, require_different
from netcli.api.training import TrainingArguments, TrainingRun, train
from netcli.errors import NetcliError
from netcli.model.model import Model
from netcli.spec.sections import Spec, concise
from netcli.spec.writing import to_yaml
from netcli.tuning.built_in import built_in_space
from netcli.tuning.space import Space, written_space
from netcli.tuning.tune import Limits, fit_blend

USUAL_TRIALS = 20


@translating_flags(train)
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
    run = TrainingRun(TrainingArguments(spec, data, targets, **options))
    model = search(run, trials, minutes, save_spec)
    run.note_previous()
    return model


def search(
    run: TrainingRun, trials: int | None, minutes: float | None, save_spec: FilePath | None
) -> Model:
    """As `TrainingRun.train`, for the best blend of trials."""
    given, limits, destination = run.given, _limits(trials, minutes, run.began), None
    if not isinstance(run.start, Spec):
        raise NetcliError("this is a model, and tune starts from a spec. Get it with info --spec.")
    require_different({"--save-spec": save_spec, "-o": given.output, "--report": given.report})
    if save_spec and not run.cluster.rank:
        destination = Destination(Path(save_spec), TUNED_SPEC, run.reads, given.force)
        destination.check()
    start = run.start.replace(training=run.start.training.replace(**run.settings))
    pinned = [*(given.overrides or ()), *(f"training.{key}" for key in run.settings)]
    with run.prepared() as prepared:
        if start.search:
            space = written_space(start, pinned)
        else:
            space = built_in_space(start, prepared, pinned)
        model = run.finish(fit_blend(prepared, space, limits, run.checkpoint, run.cluster))
    if destination:
        _write_best(space, destination, model)
    return model


def _limits(trials: int | None, minutes: float | None, began: float) -> Limits:
    if trials is not None and not (isinstance(trials, Integral) and trials > 0):
        raise NetcliError(f"trials must be a whole number from 1, and not {trials!r}.")
    if minutes is not None and not (isinstance(minutes, Real) and 0 < minutes < math.inf):
        raise NetcliError(f"minutes must be a number above 0, and not {minutes!r}.")
    trials = int(trials) if trials else None if minutes else USUAL_TRIALS
    return Limits(trials, 60 * (minutes or math.inf), began)


def _write_best(space: Space, destination: Destination, model: Model) -> None:
    record, path = model.record["search"], destination.path
    values = next(each["values"] for each in record["trials"] if each["trial"] == record["best"])
    data = concise(space.spec_at(values).replace(search=None), path.parent)
    text = f"{json.dumps(data, indent=2)}\n" if path.suffix.lower() == ".json" else to_yaml(data)
    destination.write(text.encode())
