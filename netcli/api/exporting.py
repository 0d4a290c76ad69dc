"""A model for other runtimes."""

from pathlib import Path
from typing import Any

from netcli.api.loading import FilePath, Net, runnable
from netcli.api.predicting import with_interval
from netcli.errors import extra
from netcli.files import replacing


def export_onnx(model: Net, path: FilePath, *, interval: float | None = None) -> dict[str, Any]:
    """Write the model as one ONNX file, whole or not at all.

    Returns its "inputs" and "outputs", each with a name, a type, a shape and a meaning.
    `interval` is as for `predict`.
    """
    with extra("onnx"):
        from netcli.export.whole import to_onnx
    loaded = with_interval(runnable(model), interval)
    proto, description = to_onnx(loaded)
    loaded.note_if_random()
    with replacing(Path(path)) as stream:
        stream.write(proto.SerializeToString())
    return description
