"""Making, training and scoring models."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from netcli import machine
from netcli.api.loading import (
    FIND_OUT,
    FilePath,
    Net,
    Table,
    load,
    open_table,
    open_targets,
    published_net_named,
    runnable,
)
from netcli.api.output_kinds import REPORT
from netcli.api.outputs import (
    Destination,
    ModelDestination,
    paths_read,
    require_different,
    training_destination,
)
from netcli.data.source import ReadOptions
from netcli.data.streams import closing_files
from netcli.errors import NetcliError, extra, quoted
from netcli.files import is_stream, sole_writer
from netcli.heads.scores import Scores
from netcli.model.headerless import expected_columns, expected_targets
from netcli.model.import_weights import named_for, read_weights
from netcli.model.model import Model
from netcli.model.signature import Signature, signature_of
from netcli.options import as_list
from netcli.spec.sections import Spec
from netcli.training.checkpoint import Checkpoint
from netcli.training.cluster import ALONE, Cluster
from netcli.training.dataset import Data
from netcli.training.evaluate import Evaluation, backtest, evaluate_model
from netcli.training.fit import fit
from netcli.training.initialize import initial_model, published_model
from netcli.training.prepare import Prepared, prepare, signature_for


class Job(NamedTuple):
    """What `train` has made ready for its `method`."""

    start: Spec | Model
    settings: Mapping[str, Any]  # They replace keys of its training section.
    prepared: Prepared
    checkpoint: Checkpoint | None
    cluster: Cluster
    reads: Sequence[Path]


def _fit(job: Job) -> Evaluation | Model:
    return fit(job.prepared, job.checkpoint, job.cluster)


@closing_files()
@machine.one_blas_thread()
def initialize(
    spec: Net,
    data: Table | None = None,
    *,
    weights: FilePath | None = None,
    partial: bool = False,
    rename: Mapping[str, str] | None = None,
    seed: int | None = None,
    read: ReadOptions = FIND_OUT,
) -> Model:
    """A model with random or imported weights, and its encoders fitted to `data` if given.

    `spec` may name a pretrained net, whose files `weights` may give as a folder. `rename` maps
    the starts of names in `weights` to those that the spec's layers have.
    """
    if rename and weights is None:
        raise NetcliError("rename needs the `weights` whose names it changes.")
    if net := published_net_named(spec):
        if data is not None or partial or rename or (weights and Path(weights).is_file()):
            raise NetcliError(
                f"{net.name} comes whole, so it takes no --data or --partial, nor --rename, and "
                "--weights only as a folder of its files. To build on it, write "
                f"`pretrained: {net.name}` on an input of a spec."
            )
        return published_model(net, None if weights is None else Path(weights))
    loaded = load(spec)
    if not isinstance(loaded, Spec):
        raise NetcliError(
            "this is a model already. To start afresh, get its spec with info --spec."
        )
    if seed is not None:
        loaded = loaded.replace(training=loaded.training.replace(**_checked({"seed": seed})))
    given = None if weights is None else read_weights(Path(weights), partial)
    return initial_model(
        loaded,
        None if data is None else open_data(signature_of(loaded), data, None, read),
        given and named_for(loaded, given, rename or {}),
    )


@closing_files()
@machine.one_blas_thread()
def train(
    net: Net,
    data: Table,
    targets: Table | None = None,
    *,
    target: str | Sequence[str] = (),
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    validation: float | Table | None = None,
    validation_targets: Table | None = None,
    group: str | None = None,
    time: str | None = None,
    row_weights: str | None = None,
    refit: bool | None = None,
    freeze: str | Sequence[str] = (),
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    output: FilePath | ModelDestination | None = None,
    resume: bool = False,
    report: FilePath | None = None,
    force: bool = False,
    read: ReadOptions = FIND_OUT,
    cluster: Cluster = ALONE,
    method: Callable[[Job], Evaluation | Model] = _fit,
) -> Model:
    """A new, trained model. `net` stays as it is, and the settings override its spec's.

    `overrides` has values for paths into the spec, such as "layers.hidden.size". `validation` is a
    fraction of the rows, or data of its own. With `output`, the model is saved there. Beside it are
    kept checkpoints, from which `resume` goes on, and the model it replaces.
    """
    start, changed = _overridden(load(net), overrides or {})
    is_fraction = isinstance(validation, Real)
    settings: dict[str, Any] = {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
    }
    settings |= {"seed": seed, "validation": validation if is_fraction else None}
    settings |= {"group": group, "time": time, "row_weights": row_weights, "refit": refit}
    settings = changed | _checked({key: x for key, x in settings.items() if x is not None})
    if validation_targets is not None and (is_fraction or validation is None):
        raise NetcliError("validation targets need a validation file to go with.")
    if resume and not output:
        raise NetcliError("resume needs the `output` that the checkpoint lies beside.")
    if cluster.rank:
        output = report = None
    tables = data, targets, validation, validation_targets
    destination = output if isinstance(output, ModelDestination) else None
    if output and not isinstance(output, ModelDestination):
        destination = training_destination(Path(output), net, start, tables, force)
    require_different({"--report": report, "-o": output})
    is_file = destination and not is_stream(destination.path)
    checkpoint = Checkpoint(destination.path, resume) if destination and is_file else None
    reads = destination.reads if destination else paths_read(start, net, *tables)
    write_report = _reporter(report, reads, force)
    with sole_writer(checkpoint.output) if checkpoint else nullcontext():
        signature, held_out = signature_for(start, as_list(target)), None
        examples = open_data(signature, data, targets, read)
        if validation is not None and not is_fraction:
            held_out = open_data(signature, validation, validation_targets, read)
        prepared = prepare(start, signature, examples, held_out, settings, as_list(freeze))
        result = method(Job(start, settings, prepared, checkpoint, cluster, reads))
        if isinstance(result, Model):
            return result
        if destination:
            destination.save(result.model)
            if destination is not output:  # A caller that made it tells in its own way.
                destination.note_previous()
        if checkpoint:
            checkpoint.remove()
    write_report(result)
    return result.model


@closing_files()
@machine.one_blas_thread()
def evaluate(
    net: Net,
    data: Table,
    targets: Table | None = None,
    *,
    target: str | Sequence[str] = (),
    from_: object | None = None,
    to: object | None = None,
    report: FilePath | None = None,
    force: bool = False,
    read: ReadOptions = FIND_OUT,
) -> Scores:
    """The scores that `netcli eval --json` prints.

    For a series, `from_` and `to` are the times of the first and the last answer to score.
    """
    loaded = load(net)
    write_report = _reporter(report, paths_read(loaded, net, data, targets), force)
    model = runnable(loaded)
    signature = signature_for(model, as_list(target))
    examples = open_data(signature, data, targets, read)
    if model.spec.series:
        result = backtest(model, signature, examples, from_, to)
    elif from_ is not None or to is not None:
        raise NetcliError("--from and --to are for a net with `series`. Leave them out.")
    else:
        result = evaluate_model(model, signature, examples)
    write_report(result)
    return result.scores


def open_data(signature: Signature, data: Table, targets: Table | None, read: ReadOptions) -> Data:
    source = open_table(data, read, expected_columns(signature), rereadable=True)
    if targets is None:
        return Data(source)
    return Data(source, open_targets(targets, source, read, expected_targets(signature)))


def _overridden(
    net: Spec | Model, overrides: Mapping[str, Any]
) -> tuple[Spec | Model, dict[str, Any]]:
    """The spec with these values or, for a model, the keys of its training section that change."""
    if not overrides:
        return net, {}
    from netcli.pretrained.trunks import without_trunks
    from netcli.spec.paths import SET, with_value

    spec = without_trunks(net if isinstance(net, Spec) else net.spec)
    for path, value in overrides.items():
        spec = with_value(spec, path, value)
    if isinstance(net, Spec):
        return load(spec), {}
    for path in overrides:
        if not path.startswith("training.") or path.split(".")[1] == "loss":
            message = f"a model keeps its net and its loss, so {quoted(path)} cannot change."
            raise NetcliError(f"{message} Train from its spec, which info --spec gives.", SET)
    keys = (path.split(".")[1] for path in overrides)
    return net, {key: getattr(spec.training, key) for key in keys}


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as a spec would hold them, or the error that it would get."""
    if not settings:
        return settings
    from netcli.spec.reading import spec_from_data

    section = spec_from_data({"layers": [], "training": settings}, "settings").training
    return {key: getattr(section, key) for key in settings}


def _reporter(
    path: FilePath | None, reads: Sequence[Path], force: bool
) -> Callable[[Evaluation], None]:
    """Fails now, and not after the work, if the report cannot be made."""
    if path is None:
        return lambda result: None
    Destination(Path(path), REPORT, reads, force).checked()
    with extra("report"):
        from netcli.report import write_report
    return lambda result: write_report(result, Path(path))
