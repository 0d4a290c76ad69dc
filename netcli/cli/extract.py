"""`netcli extract`."""

from pathlib import Path

import click

from netcli.cli import options
from netcli.errors import NetcliError, listed, quoted, suggestion


@click.command("extract")
@click.argument("net", type=options.PATH, metavar="SPEC|MODEL")
@click.argument("tensor")
@options.output("Write a .npy, .csv or .json file instead of printing JSON.")
@options.force
def command(net: Path, tensor: str, output: Path | None, force: bool) -> None:
    """Print or save one tensor, such as 0.weight."""
    import numpy as np

    from netcli.api.initializing import initialize
    from netcli.api.loading import load
    from netcli.api.output_kinds import TENSOR
    from netcli.api.outputs import Destination, paths_read
    from netcli.data.writers import json_text, write_matrix
    from netcli.model.members import member_of
    from netcli.model.model import Model
    from netcli.notices import notify
    from netcli.system.files import is_stream

    output = output or Path("-")
    suffix = output.suffix.lower() or (".json" if is_stream(output) else "")
    if suffix not in (".npy", ".csv", ".json"):
        raise click.UsageError("-o must end in .npy, .csv or .json.")
    loaded = load(net)
    destination = Destination(output, TENSOR, paths_read(loaded, net), force)
    model = loaded if isinstance(loaded, Model) else initialize(loaded)
    tensors, parts = model.tensors, member_of(tensor)
    if parts and parts[0] < len(model.members) > 1 and parts[1] in tensors:
        tensor = parts[1]  # The members share it.
    if tensor not in tensors:
        raise NetcliError(
            f"there is no tensor {quoted(tensor)}.{suggestion(tensor, tensors)} "
            f"The tensors are {listed(tensors, 30) or 'none'}.",
            str(net),
        )
    if model is not loaded and tensor in model.unlearned:
        notify("the spec does not give this tensor, so these are the values that init would draw.")
    values = np.ascontiguousarray(tensors[tensor])
    with destination.open() as stream:
        if suffix == ".npy":
            np.save(stream, values)
        elif suffix == ".csv":
            write_matrix(stream, values)
        else:
            stream.write(f"{json_text(values)}\n".encode())
