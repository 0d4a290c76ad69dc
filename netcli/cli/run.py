"""`netcli run`."""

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
@click.option(
    "--keep", multiple=True, metavar="COLUMN", help="Copy a column to the output. May be repeated."
)
@click.option("--as", "only_as", metavar="NAME", help="Write only the prediction, under this name.")
@click.option("--top", type=options.COUNT, metavar="K", help="Give only the K likeliest labels.")
@click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="Answer the second of two labels where its probability is P or more.",
)
@click.option(
    "--explain",
    type=options.COUNT,
    metavar="K",
    help="Add the K input columns that moved each answer most, and by how much.",
)
@options.interval
@click.option("--layer", metavar="NAME", help="Give this layer's values instead of the output.")
@click.option(
    "--batch-size", type=options.COUNT, metavar="N", help="The most rows computed at once."
)
@click.option("--strict", is_flag=True, help="Fail on any notice about the data or the model.")
@click.option(
    "--verbatim", is_flag=True, help="In CSV, leave text that looks like a formula as it is."
)
@options.force
@options.threads
@options.reading
def command(
    net: Path,
    data: Path | None,
    value: str | None,
    output: str,
    force: bool,
    read: "ReadOptions",
    **choices: Any,
) -> None:
    """Give a model's answers for new data.

    DATA is a table, an array, a picture or a folder of pictures. With none, or -, it is read
    from standard input.
    """
    import sys

    from netcli.api.loading import load, runnable
    from netcli.api.output_kinds import ANSWERS
    from netcli.api.outputs import Destination, files_of
    from netcli.api.predicting import open_inputs
    from netcli.cli.answering import Answering
    from netcli.cli.pictures import PictureFolder
    from netcli.data.listing import is_picture_name
    from netcli.model.values import shape_of_value
    from netcli.notices import refusing_notices

    if value is not None and data is not None:
        raise click.UsageError("give DATA or --value, not both.")
    if value is None and data is None and sys.stdin.isatty():
        raise click.UsageError("give DATA or --value, or pipe data in.")
    data, loaded = data or Path("-"), load(net)
    picture = Path(value) if value and is_picture_name(Path(value)) else None
    reads = [net, data if value is None else picture, *files_of(loaded)]
    destination: Destination | PictureFolder
    if options.names_folder(output) or (output != "-" and Path(output).is_dir()):
        destination = PictureFolder(Path(output), reads, force)
    else:
        destination = Destination(Path(output), ANSWERS, reads, force)
    with refusing_notices(choices["strict"]):
        if value is None:
            model, source = open_inputs(loaded, data, read)
        else:
            model, source = runnable(loaded, shape_of_value(value)), None
    answering = Answering(model, destination, **choices)
    if source is not None:
        answering.write(source)
    elif value is not None:
        answering.write_for_value(value)
