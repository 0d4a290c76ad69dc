"""Arguments and options that several commands share."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from netcli.errors import NetcliError
from netcli.system.files import names_folder
from netcli.system.machine import limit_threads


def file_to_write(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> Path | None:
    """Convert an output option to a path, refusing a folder."""
    if text is not None and names_folder(text):
        raise NetcliError("this is a folder. Name a file to write.", text)
    return None if text is None else Path(text)


Decorator = Callable[[Callable[..., None]], Callable[..., None]]

PATH = click.Path(path_type=Path, readable=False)
COUNT = click.IntRange(min=1, max=2**31)

seed = click.option(
    "--seed", type=click.IntRange(min=0), metavar="N", help="Overrides training.seed."
)
interval = click.option(
    "--interval",
    type=float,
    metavar="LEVEL",
    help="Add a prediction interval (lower and upper) with this coverage, such as 0.9.",
)
force = click.option(
    "--force", is_flag=True, help="Replace a file that is not an unedited output of this kind."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
report = click.option(
    "--report",
    callback=file_to_write,
    metavar="FILE.html",
    help="Also write an HTML report with scores and plots.",
)
target = click.option(
    "--target", multiple=True, metavar="COLUMN", help="The column to predict. May be repeated."
)


def together(*decorators: Decorator) -> Decorator:
    """Combine option decorators into one, which keeps their order."""
    return lambda command: functools.reduce(lambda x, add: add(x), reversed(decorators), command)


prediction = together(
    click.option(
        "--keep",
        multiple=True,
        metavar="COLUMN",
        help="Copy a column to the output. May be repeated.",
    ),
    click.option("--as", "as_", metavar="NAME", help="Write only the prediction, under this name."),
    click.option("--top", type=COUNT, metavar="K", help="Give only the K most probable classes."),
    click.option(
        "--threshold",
        type=float,
        metavar="P",
        help="The decision threshold: predict the second of two classes if its probability is at "
        "least P.",
    ),
    click.option(
        "--explain",
        type=COUNT,
        metavar="K",
        help="Add each prediction's K largest feature attributions (Shapley values).",
    ),
    interval,
    click.option("--layer", metavar="NAME", help="Give this layer's activations instead."),
    click.option("--batch-size", type=COUNT, metavar="N", help="The maximum rows in a batch."),
    click.option("--strict", is_flag=True, help="Fail on any notice about the data or the model."),
    click.option(
        "--verbatim", is_flag=True, help="In CSV, leave text that looks like a formula as it is."
    ),
)
row_weights = click.option("--row-weights", metavar="COLUMN", help="The column of sample weights.")
refit = click.option(
    "--refit/--no-refit", default=None, help="After validation, refit on all the rows."
)
splitting = together(
    click.option(
        "--group",
        metavar="COLUMN",
        help="Split by groups: rows with the same value stay on one side of the split.",
    ),
    click.option("--time", metavar="COLUMN", help="Split by time: validate on the newest rows."),
    row_weights,
    refit,
)


def output(help: str, metavar: str = "FILE", required: bool = False) -> Callable[[Any], Any]:
    """Declare a command's `-o` option."""
    return click.option(
        "-o", "--output", callback=file_to_write, metavar=metavar, help=help, required=required
    )


def default_model_path(first_argument: Path) -> Path:
    """Name the model after the spec, in the working directory."""
    return Path(f"{first_argument.stem}.safetensors")


def positive(
    context: click.Context, parameter: click.Parameter, value: float | None
) -> float | None:
    """Require a finite number above 0. click's own range lets NaN through."""
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter(f"{value} is not a number above 0.")
    return value


threads = click.option(
    "--threads",
    type=COUNT,
    metavar="N",
    callback=lambda context, parameter, count: limit_threads(count),
    expose_value=False,
    is_eager=True,  # Ahead of any callback that imports NumPy.
    help="Use at most this many cores.",
)


def _delimiter(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    """Report an invalid `--delimiter` as a usage error."""
    if value is not None:
        from netcli.data.text.dialect import checked_delimiter

        try:
            checked_delimiter(value)
        except NetcliError as error:
            raise click.UsageError(error.message) from None
    return value


_reading = together(
    click.option(
        "--delimiter",
        metavar="CHARACTER",
        callback=_delimiter,
        help="A table's separator, tab or spaces.",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="A table's decimal mark."),
    click.option(
        "--day-first/--month-first", default=None, help="The order of dates such as 01/02/2024."
    ),
    click.option("--header/--no-header", default=None, help="Whether the first row is a header."),
    click.option(
        "--skip-rows",
        type=click.IntRange(min=0),
        metavar="N",
        help="Lines to skip above the table.",
    ),
    click.option("--encoding", default="utf-8", metavar="NAME", help="Such as cp1252 or utf-16."),
    click.option(
        "--quote", type=click.Choice(["double", "none"]), help="Whether quotes enclose cells."
    ),
    click.option(
        "--header-rows",
        type=COUNT,
        metavar="N",
        help="The number of header rows. The first holds the names.",
    ),
    click.option(
        "--totals/--no-totals", default=None, help="Whether to skip rows of totals and notes."
    ),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook to read."),
)


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for reading a table. The command gets them as one argument, `read`."""

    @functools.wraps(command)
    def gathered(**arguments: Any) -> None:
        from netcli.data.source import ReadOptions

        read = ReadOptions(**{name: arguments.pop(name) for name in ReadOptions._fields})
        command(read=read, **arguments)

    return _reading(gathered)
