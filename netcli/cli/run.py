"""`netcli run`."""

import sys
from pathlib import Path
from typing import Any

import click

from netcli.cli import options


@click.command("run")
@click.argument("net", type=options.PATH, metavar="SPEC|MODEL")
@click.argument("data", type=options.PATH, required=False)
@click.option("--value", metavar="JSON", help="One example, or a list of them, in place of DATA.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="-",
    help="Write here, in the format of its extension. A FOLDER/ gets an image for each row.",
)
@click.option("--format", type=click.Choice(["csv", "jsonl", "npy"]), help="csv by default.")
@options.answering
@options.force
@options.threads
@options.reading
def command(net: Path, data: Path | None, value: str | None, **choices: Any) -> None:
    """Give a model's answers for new data.

    DATA is a table, an array, an image or a folder of images. With none, or -, it is read
    from standard input.
    """
    from netcli.api.predicting import answer_value, predict

    if value is not None and data is not None:
        raise click.UsageError("give DATA or --value, not both.")
    if value is None and data is None and sys.stdin.isatty():
        raise click.UsageError("give DATA or --value, or pipe data in.")
    if value is None:
        predict(net, data or Path("-"), **choices)
    else:
        answer_value(net, value, **choices)
