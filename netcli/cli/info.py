"""`netcli info`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from netcli.cli import options
from netcli.cli.console import show, show_json

if TYPE_CHECKING:
    from netcli.data.source import ReadOptions


@click.command("info")
@click.argument("net", type=options.PATH, metavar="SPEC|MODEL")
@click.option("--data", type=options.PATH, metavar="FILE", help="Find a spec's sizes from this.")
@click.option("--spec", "as_spec", is_flag=True, help="Print the spec with nothing left out.")
@options.as_json
@options.reading
def command(
    net: Path, data: Path | None, as_spec: bool, as_json: bool, read: "ReadOptions"
) -> None:
    """Show a net's layers and shapes, and how it was trained."""
    from netcli.api.loading import load
    from netcli.api.training import open_data
    from netcli.cli.description import description
    from netcli.cli.progress import watching
    from netcli.model.model import Model
    from netcli.model.signature import signature_of
    from netcli.options import plain
    from netcli.spec.writing import to_yaml
    from netcli.training.initialize import outline

    model = load(net)
    if not isinstance(model, Model):
        with watching():
            model = outline(
                model, open_data(signature_of(model), data, None, read) if data else None
            )
    if as_json:
        show_json(plain(model.spec) if as_spec else model.summary())
    else:
        show(to_yaml(plain(model.spec)).rstrip("\n") if as_spec else description(model))
