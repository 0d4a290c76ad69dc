"""`netcli init`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from netcli.cli import options
from netcli.cli.console import show_message

if TYPE_CHECKING:
    from netcli.data.source import ReadOptions


@click.command("init")
@click.argument("spec", type=options.PATH)
@options.output("The model to write; the spec's name with .safetensors by default.", "MODEL")
@click.option(
    "--data", type=options.PATH, metavar="FILE", help="Learn sizes, labels and scaling from this."
)
@click.option(
    "--weights", type=options.PATH, metavar="FILE", help="Import a safetensors or NPZ file."
)
@click.option("--partial", is_flag=True, help="Import the layers that match, and list the rest.")
@click.option(
    "--rename",
    multiple=True,
    metavar="OLD=NEW",
    help="Change how the imported tensors' names start; * is any text. May be repeated.",
)
@options.seed
@options.force
@options.reading
def command(
    spec: Path,
    output: Path | None,
    data: Path | None,
    weights: Path | None,
    partial: bool,
    rename: tuple[str, ...],
    seed: int | None,
    force: bool,
    read: "ReadOptions",
) -> None:
    """Make a model from a spec, with random or imported weights.

    SPEC may also name a pretrained net, such as resnet18, to get it whole. --weights may then give
    a folder of its files, in place of a download.
    """
    from netcli.api.initializing import initialize
    from netcli.api.loading import load, published_net_named
    from netcli.api.output_kinds import UNTRAINED_MODEL
    from netcli.api.outputs import Destination, paths_read
    from netcli.arrays import describe
    from netcli.cli.progress import watching
    from netcli.errors import counted
    from netcli.model.file import model_bytes

    if (partial or rename) and weights is None:
        raise click.UsageError(f"{'--partial' if partial else '--rename'} needs --weights.")
    rules = dict(rule.split("=", 1) for rule in rename if "=" in rule)
    if len(rules) < len(rename):
        raise click.UsageError("Each --rename is OLD=NEW, with an OLD of its own, as in fc=head.")
    loaded = None if published_net_named(spec) else load(spec)
    output = output or options.default_model_path(spec)
    reads = paths_read(loaded, spec, data, weights)
    destination = Destination(output, UNTRAINED_MODEL, reads, force)
    with watching():
        model = initialize(
            loaded or spec,
            data,
            weights=weights,
            partial=partial,
            rename=rules,
            seed=seed,
            read=read,
        )
    destination.write(model_bytes(model))
    network = model.network
    inputs = " + ".join(describe(chain.input) for chain in network.inputs)
    outputs = " + ".join(describe(chain.output) for chain in network.heads)
    size = counted(model.parameters, "parameter")
    show_message(f"Wrote {output}: {inputs} to {outputs}, {size}.")
