"""`netcli run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netcli.cli import options

if TYPE_CHECKING:
    from netcli.data.source import ReadOptions


@click.command("run")
@click.argument("net", type=options.PATH, metavar="SPEC|MODEL")
@click.argument("data", type=options.PATH, required=False)
@click.option("--value", metavar="JSON", help="One example, or a list of them, in place of DATA.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="-",
    help="Write here, in the format of its extension. A FOLDER/ gets a picture for each row.",
)
@click.option("--format", type=click.Choice(["csv", "jsonl", "npy"]), help="csv by default.")
@options.answering
@options.force
@options.threads
@options.reading
def command(net: Path, data: Path | None, value: str | None, **choices: Any) -> None:
    """Give a model's answers for new data.

    DATA is a table, an array, a picture or a folder of pictures. With none, or -, it is read
    from standard input.
    """
    from netcli.api.predicting import predict

    if value is not None and data is not None:
        raise click.UsageError("give DATA or --value, not both.")
    if value is None and data is None and sys.stdin.isatty():
        raise click.UsageError("give DATA or --value, or pipe data in.")
    if value is None:
        predict(net, data or Path("-"), **choices)
    else:
        _answer_value(net, value, **choices)


def _answer_value(net: Path, text: str, output: str, read: "ReadOptions", **choices: Any) -> None:
    from netcli.api.answer_files import AnswerFile
    from netcli.api.answers import Answerer, Asked
    from netcli.api.loading import load, runnable
    from netcli.api.outputs import paths_read
    from netcli.data.listing import is_picture_name
    from netcli.model.values import parse_value, shape_of_value, source_of_value
    from netcli.notices import refusing_notices

    loaded, asked = load(net), Asked(*map(choices.pop, Asked._fields))
    picture = text if is_picture_name(Path(text)) else None
    file = AnswerFile(output, paths_read(loaded, net, picture), **choices)
    with refusing_notices(choices["strict"]):
        answerer = Answerer(runnable(loaded, shape_of_value(text)), asked)
        source, is_batch = source_of_value(answerer.model, parse_value(answerer.model, text))
    source.options = read
    file.write_for_value(answerer, source, is_batch)
