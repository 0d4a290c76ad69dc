"""`netcli new`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import click

from netcli.cli import options
from netcli.cli.console import show_message


def _types(
    context: click.Context, parameter: click.Parameter, texts: Sequence[str]
) -> list[tuple[str, str]]:
    # A column's name may hold an equals sign.
    pairs = [text.rpartition("=")[::2] for text in texts]
    if not all(name for name, _ in pairs):
        raise click.BadParameter("write COLUMN=KIND, as in zip=class.")
    return pairs


@click.command("new")
@click.argument("data", type=options.PATH)
@click.argument("targets", type=options.PATH, required=False)
@options.target
@click.option(
    "--task",
    type=click.Choice(["classification", "regression"]),
    help="Left out, the target's values tell.",
)
@click.option(
    "--ignore", multiple=True, metavar="COLUMN", help="A column to leave out. May be repeated."
)
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="COLUMN=KIND",
    callback=_types,
    help="Read a column as number, class, set, text, date or image, and keep it even if it looks "
    "like an id, a subject or a leak. May be repeated.",
)
@click.option(
    "--pretrained",
    metavar="NAME|none",
    help="The pretrained net for the images or the text. Left out, one is chosen where it suits.",
)
@click.option(
    "--split",
    type=click.Choice(["random"]),
    help="Validate on random rows, and look for no subjects or time order.",
)
@click.option(
    "--group",
    multiple=True,
    metavar="COLUMN",
    help="Hold out rows with one value of this together. With --horizon, it tells several series "
    "apart, and may be repeated.",
)
@click.option(
    "--time",
    multiple=True,
    metavar="COLUMN",
    help="Hold out the rows that are newest by this. With --horizon, a second one may have hours.",
)
@click.option("--horizon", type=options.COUNT, metavar="N", help="Forecast this many steps ahead.")
@click.option(
    "--known",
    multiple=True,
    metavar="COLUMN",
    help="With --horizon, a column whose future values are known. May be repeated.",
)
@options.row_weights
@options.refit
@options.output("The spec to write; standard output by default.", "SPEC")
@options.force
@options.reading
def command(
    data: Path,
    targets: Path | None,
    split: Literal["random"] | None,
    group: tuple[str, ...],
    time: tuple[str, ...],
    horizon: int | None,
    known: tuple[str, ...],
    row_weights: str | None,
    refit: bool | None,
    output: Path | None,
    **choices: Any,
) -> None:
    """Read data, and draft a commented spec for it.

    DATA is a table, an array or a folder of images. TARGETS is a second file with a row for
    each example, as with x.npy and y.npy.
    """
    from netcli.api.drafting import make_draft
    from netcli.cli.progress import watching
    from netcli.drafting.holding_out import requested

    holding_out = requested(group, time, row_weights, refit, horizon, known, split)
    with watching():
        draft = make_draft(data, targets, holding_out=holding_out, output=output or "-", **choices)
    if output:
        show_message(f"Wrote {output}. Read it, then run: {draft.next_command}")
