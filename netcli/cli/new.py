"""`netcli new`."""

from pathlib import Path
from typing import Any

import click

from netcli.cli import options
from netcli.cli.console import show_message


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
    "--pretrained",
    metavar="NAME|none",
    help="The pretrained net for the pictures or the text. Left out, one is chosen where it suits.",
)
@options.holding_out
@options.output("The spec to write; standard output by default.", "SPEC")
@options.force
@options.reading
def command(
    data: Path,
    targets: Path | None,
    group: str | None,
    time: str | None,
    row_weights: str | None,
    refit: bool | None,
    output: Path | None,
    **choices: Any,
) -> None:
    """Read data, and draft a commented spec for it.

    DATA is a table, an array or a folder of pictures. TARGETS is a second file with a row for
    each example, as with x.npy and y.npy.
    """
    from netcli.api.drafting import make_draft
    from netcli.cli.progress import watching
    from netcli.drafting.holding_out import HoldingOut

    holding_out = HoldingOut(group, time, row_weights, refit)
    with watching():
        draft = make_draft(data, targets, holding_out=holding_out, output=output or "-", **choices)
    if output:
        show_message(f"Wrote {output}. Read it, then run: {draft.next_command}")
