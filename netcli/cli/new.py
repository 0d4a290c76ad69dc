"""`netcli new`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from netcli.cli import options
from netcli.cli.console import show_message

if TYPE_CHECKING:
    from netcli.data.source import ReadOptions
    from netcli.drafting.targets import Task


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
    target: tuple[str, ...],
    task: "Task | None",
    ignore: tuple[str, ...],
    pretrained: str | None,
    group: str | None,
    time: str | None,
    row_weights: str | None,
    refit: bool | None,
    output: Path | None,
    force: bool,
    read: "ReadOptions",
) -> None:
    """Read data, and draft a commented spec for it.

    DATA is a table, an array or a folder of pictures. TARGETS is a second file with a row for
    each example, as with x.npy and y.npy.
    """
    from netcli.api.output_kinds import DRAFT
    from netcli.api.outputs import Destination
    from netcli.cli.progress import watching
    from netcli.drafting.draft import draft, open_data
    from netcli.drafting.holding_out import HoldingOut
    from netcli.drafting.pretrained import check_name
    from netcli.drafting.profile import profile_data

    if output and output.suffix.lower() == ".json":
        raise click.BadParameter("a draft is YAML with comments. Name it .yaml.", param_hint="-o")
    check_name(pretrained)
    destination = Destination(output or Path("-"), DRAFT, [data, targets], force)
    asked = HoldingOut(group, time, row_weights, refit)
    opened = open_data(data, targets, target, [*ignore, *asked.columns.values()], read)
    with watching():
        profile = profile_data(opened, target, ignore, task, asked)
    files = [str(path) for path in (output or "SPEC", data, targets) if path]
    next_command = shlex.join(["netcli", "train", *files, *_flags(read)])
    text = draft(profile, opened, next_command, pretrained)
    with destination.open() as stream:
        stream.write(f"{text}\n".encode(errors="backslashreplace"))
    if output:
        show_message(f"Wrote {output}. Read it, then run: {next_command}")


def _flags(read: "ReadOptions") -> list[str]:
    """The options that `train` needs to read the data in the same way."""
    flags = []
    for name, value in read._asdict().items():
        if isinstance(value, bool):
            flags.append(f"--{name}" if value else f"--no-{name}")
        elif value != read._field_defaults[name]:
            flags += [f"--{name.replace('_', '-')}", "tab" if value == "\t" else str(value)]
    return flags
