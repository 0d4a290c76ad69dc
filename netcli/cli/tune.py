"""`netcli tune`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from netcli.cli import options
from netcli.cli.train import run_training, training_options


@click.command("tune")
@click.argument("net", type=options.PATH, metavar="SPEC")
@click.option(
    "--trials",
    type=options.COUNT,
    metavar="N",
    help="Stop after this many; 20 if there is no --minutes.",
)
@click.option(
    "--minutes",
    type=float,
    callback=options.positive,
    metavar="M",
    help="Have the model saved by then.",
)
@click.option(
    "--save-spec",
    callback=options.file_to_write,
    metavar="FILE",
    help="Also write the best single trial as a spec.",
)
@training_options
def command(
    net: Path, trials: int | None, minutes: float | None, save_spec: Path | None, **arguments: Any
) -> None:
    """Try variants of a spec, and save their best blend.

    The spec's `search` section says what to vary. With none, tune varies what suits its layers.
    """
    from netcli.api.tuning import search

    tune = partial(search, trials=trials, minutes=minutes, save_spec=save_spec)
    run_training(tune, net, save_spec=save_spec, **arguments)
