"""`netcli export`."""

import itertools
from pathlib import Path
from typing import Any

import click

from netcli.cli import options
from netcli.cli.console import clear_of, show, show_message
from netcli.errors import listed, printable


@click.command("export")
@click.argument("model", type=options.PATH)
@options.output("The file to write.", "FILE.onnx", required=True)
@options.interval
@options.force
def command(model: Path, output: Path, interval: float | None, force: bool) -> None:
    """Write a model as ONNX, and say what to feed it."""
    from netcli.api.exporting import export_onnx

    description = export_onnx(model, output, interval=interval, force=force)
    with clear_of(output):
        for side, ports in description.items():
            show("\n".join([f"{side.capitalize()}:", *map(printable, _lines(ports))]))
    done = f'Wrote {output}. Its metadata has all of this in full, as JSON under the key "netcli".'
    show_message(done)


def _lines(ports: list[dict[str, Any]]) -> list[str]:
    """Neighbours that differ only in name share their lines."""
    import textwrap

    lines = []
    for (type, shape, meaning), alike in itertools.groupby(
        ports, lambda port: (port["type"], port["shape"], port["meaning"])
    ):
        names = listed([port["name"] for port in alike], 40)
        lines.append(f"  {names}: {type} [{', '.join(map(str, shape))}]")
        lines += textwrap.wrap(meaning, 96, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return lines
