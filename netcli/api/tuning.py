"""Hyperparameter search: from the arguments of `tune` to the files that it writes."""

import math
from numbers import Real
from pathlib import Path
from typing import Any

from netcli.api.flags import translating_flags
from netcli.api.loading import FilePath, Net, Table
from netcli.api.outputs import TUNED_SPEC, Destination, require_different
from netcli.api.training import TrainingRun, train
from netcli.errors import NetcliError, require_count
from netcli.model.model import Model
from netcli.spec.sections import Spec, concise
from netcli.spec.writing import to_file
from netcli.system.cluster import SINGLE_PROCESS
from netcli.training.candidates import CandidateTrials, input_name, without_inputs
from netcli.tuning.budget import Budget
from netcli.tuning.built_in import built_in_space
from netcli.tuning.search import RandomSearch
from netcli.tuning.space import Spaces, written_space

_DEFAULT_TRIALS = 20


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
    """Tune hyperparameters within `trials` and `minutes`, and return a blend of the best trials.

    With neither there are 20 trials. The `options` are those of `train`. `save_spec` is a file
    for the spec of the best single trial.
    """
    run = TrainingRun(SINGLE_PROCESS, spec, data, targets, **options)
    model = search(run, trials, minutes, save_spec)
    run.note_previous()
    return model


def search(
    run: TrainingRun, trials: int | None, minutes: float | None, save_spec: FilePath | None
) -> Model:
    """Run a hyperparameter search, and write its model and the spec of its best trial."""
    given, budget, destination = run.given, _budget(trials, minutes, run.began), None
    if not isinstance(run.start, Spec):
        raise NetcliError("this is a model, and tune starts from a spec. Get it with info --spec.")
    require_different({"--save-spec": save_spec, "-o": given.output, "--report": given.report})
    if save_spec and not run.cluster.rank:
        destination = Destination(Path(save_spec), TUNED_SPEC, run.inputs, given.force)
        destination.check()
    pinned = [*(given.overrides or ()), *(f"training.{key}" for key in run.settings)]
    with run.prepared() as prepared:
        candidates, spaces = CandidateTrials(prepared, run.cluster, run.start, run.settings), {}
        for trial, (name, spec) in enumerate(zip(candidates.names, candidates.specs, strict=True)):
            spec = spec.replace(training=spec.training.replace(**run.settings))
            if spec.search:  # Its paths are those of the base.
                spaces[name] = written_space(spec.replace(search=None) if trial else spec, pinned)
            else:
                own = candidates.runs_on(prepared, [trial])[trial] if trial else prepared
                spaces[name] = built_in_space(spec, own, pinned)
        model = run.fit(RandomSearch(candidates, Spaces(spaces), budget))
    if destination:
        _write_best(Spaces(spaces), destination, model)
    return model


def _budget(trials: int | None, minutes: float | None, began: float) -> Budget:
    require_count("--trials", trials)
    if minutes is not None and not (isinstance(minutes, Real) and 0 < minutes < math.inf):
        raise NetcliError(f"minutes must be a number above 0, and not {minutes!r}.")
    trials = int(trials) if trials else None if minutes else _DEFAULT_TRIALS
    return Budget(trials, 60 * (minutes or math.inf), began)


def _write_best(spaces: Spaces, destination: Destination, model: Model) -> None:
    """Write the spec of the best single trial."""
    record, path = model.record["search"], destination.path
    values = next(row["values"] for row in record["trials"] if row["trial"] == record["best"])
    spec, names = spaces.spec_at(values), model.record.get("left_out", [])
    left_out = [i for i, x in enumerate(spec.inputs) if x.optional and input_name(x) in names]
    data = concise(without_inputs(spec, left_out).without_choices(), path.parent)
    destination.write(to_file(data, path))
