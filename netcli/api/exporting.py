"""A model for other runtimes."""

from pathlib import Path
from typing import Any

from netcli.api.answers import with_interval
from netcli.api.flags import translating_flags
from netcli.api.loading import FilePath, Net, load, runnable
from netcli.api.output_kinds import ONNX
from netcli.api.outputs import Destination, paths_read
from netcli.errors import extra


@translating_flags()
def export_onnx(
    model: Net, path: FilePath, *, interval: float | None = None, force: bool = False
) -> dict[str, Any]:
    """Write the model as one ONNX file, whole or not at all.

    Returns its "inputs" and "outputs", each with a name, a type, a shape and a meaning.
    `interval` is as for `predict`.
    """
    net = load(model)
    destination = Destination(Path(path), ONNX, paths_read(net, model), force)
    destination.check()
    with extra("onnx"):
        from netcli.export.whole import to_onnx
    loaded = with_interval(runnable(net), interval)
    proto, description = to_onnx(loaded)
    loaded.note_if_random()
    destination.write(proto.SerializeToString())
    return description
