"""`netcli train`."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netcli.cli import options
from netcli.cli.console import clear_of, show, show_json, show_message
from netcli.errors import as_typed, printable

if TYPE_CHECKING:
    from netcli.api.outputs import ModelDestination
    from netcli.api.training import TrainingArguments, TrainingRun
    from netcli.model.model import Model


def _fraction_or_file(
    context: click.Context, parameter: click.Parameter, value: str | None
) -> float | Path | None:
    if value is None:
        return None
    try:
        fraction = float(value)
    except ValueError:
        return Path(value)
    if not 0 <= fraction < 1:
        raise click.BadParameter("give a fraction from 0 to below 1, such as 0.2, or a file.")
    return fraction


def _overrides(
    context: click.Context, parameter: click.Parameter, texts: Sequence[str]
) -> dict[str, str]:
    if not all(re.match("[^=]+=", text) for text in texts):
        raise click.BadParameter("write PATH=VALUE, as in training.epochs=50.")
    return dict(text.split("=", 1) for text in texts)


training_options = options.together(
    click.argument("data", type=options.PATH),
    click.argument("targets", type=options.PATH, required=False),
    options.output(
        "The model to write; the first argument's name with .safetensors by default.", "MODEL"
    ),
    options.target,
    click.option(
        "--epochs", type=options.COUNT, metavar="N", help="The most passes over the data."
    ),
    click.option("--batch-size", type=options.COUNT, metavar="N", help="Rows in each step."),
    click.option(
        "--learning-rate",
        type=float,
        callback=options.positive,
        metavar="X",
        help="The peak step size.",
    ),
    click.option(
        "--validation",
        callback=_fraction_or_file,
        metavar="FRACTION|FILE",
        help="The rows to hold out. 0 trains on every row and keeps the last epoch.",
    ),
    click.option(
        "--validation-targets", type=options.PATH, metavar="FILE", help="Targets for that file."
    ),
    click.option(
        "--set",
        "overrides",
        multiple=True,
        callback=_overrides,
        metavar="PATH=VALUE",
        help="Change a value of the spec for this run, such as layers.0.size=64. May be repeated.",
    ),
    click.option(
        "--freeze",
        multiple=True,
        metavar="NAME",
        help="A layer, tensor or glob pattern to keep unchanged in this run. May be repeated.",
    ),
    options.holding_out,
    options.seed,
    click.option("--resume", is_flag=True, help="Go on from the checkpoint beside the output."),
    options.report,
    options.as_json,
    options.force,
    options.threads,
    click.option("--mpi", is_flag=True, help="Train together with the other ranks under mpiexec."),
    options.reading,
)


@click.command("train")
@click.argument("net", type=options.PATH, metavar="SPEC|MODEL")
@training_options
def command(net: Path, **arguments: Any) -> None:
    """Train a spec, or train a model further, and say how good it is.

    DATA holds the examples. TARGETS, if given, holds a target for each of them.
    """
    from netcli.api.training import TrainingRun

    run_training(TrainingRun.train, net, **arguments)


def run_training(
    train: "Callable[[TrainingRun], Model]",
    net: Path,
    *,
    output: Path | None,
    overrides: dict[str, Any],
    as_json: bool,
    mpi: bool,
    save_spec: Path | None = None,
    **arguments: Any,
) -> None:
    """Call `train` while showing progress, and then show the summary."""
    from netcli.api.training import TrainingArguments, TrainingRun
    from netcli.cli.progress import watching
    from netcli.cli.ranks import joined
    from netcli.training.fit import Interrupted

    if overrides:
        from netcli.spec.paths import parsed_value

        overrides = {path: parsed_value(text) for path, text in overrides.items()}
    output = output or options.default_model_path(net)
    given = TrainingArguments(net, output=output, overrides=overrides, **arguments)
    with joined(mpi) as cluster, watching(cluster.rank == 0):
        run = TrainingRun(given, cluster)
        try:
            model = train(run)
        except Interrupted as interruption:
            if run.destination:
                path = run.destination.save_interrupted(interruption.model)
                advice = "To go on, repeat the command with --resume."
                show_message(f"Interrupted. The best model so far is in {path}. {advice}")
            cluster.agree(None)  # A launcher kills the other ranks as soon as one has failed.
            raise
    if run.destination:
        with clear_of(output, arguments["report"], save_spec):
            _show_summary(model, run.destination, given, as_json, save_spec)


def _show_summary(
    model: "Model",
    output: "ModelDestination",
    given: "TrainingArguments",
    as_json: bool,
    spec: Path | None,
) -> None:
    from netcli.api.flags import reading_flags
    from netcli.cli.verdict import verdict

    if as_json:
        files = {"model": str(output.path), "previous": output.previous and str(output.previous)}
        show_json({**files, **model.record})
        return
    kept = [f"Kept the earlier model as {output.previous}."] if output.previous else []
    kept += [f"Wrote the best single trial as {spec}."] if spec else []
    next_command = as_typed("netcli", "run", output.path, given.data, *reading_flags(given.read))
    if model.spec.series and model.spec.series.known_ahead:
        kept.append("To forecast, first add future rows that give the known columns.")
    lines = [*kept, f"Saved {output.path}. Next: {next_command}"]
    show("\n".join([verdict(model), *map(printable, lines)]))
