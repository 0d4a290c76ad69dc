"""Creating, saving and exporting models: `initialize`, `save` and `export_onnx`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netcli.api.flags import translating_flags
from netcli.api.loading import (
    AUTO_DETECT,
    FilePath,
    Net,
    Table,
    checked_settings,
    load,
    load_for_inference,
    open_data,
    published_net_named,
)
from netcli.api.outputs import ONNX, UNTRAINED_MODEL, Destination, ModelDestination, input_paths
from netcli.api.pipeline import with_interval
from netcli.data.source import ReadOptions
from netcli.data.streams import closing_files
from netcli.errors import NetcliError, extra
from netcli.model.file import model_bytes
from netcli.model.import_weights import read_weights
from netcli.model.model import Model
from netcli.model.signature import signature_of
from netcli.spec.sections import Spec
from netcli.system import machine


@translating_flags()
@closing_files()
@machine.one_blas_thread()
def initialize(
    spec: Net,
    data: Table | None = None,
    *,
    weights: FilePath | None = None,
    partial: bool = False,
    rename: Mapping[str, str] | None = None,
    seed: int | None = None,
    read: ReadOptions = AUTO_DETECT,
) -> Model:
    """Create a model with random or imported weights, and fit its encoders to any `data`.

    `spec` may name a pretrained net, whose files `weights` may give as a folder. `rename` maps
    prefixes of the tensor names in `weights` to those of the spec's layers.
    """
    from netcli.training.initialize import initial_model, published_model  # Slow to import.

    if rename and weights is None:
        raise NetcliError("rename needs the `weights` whose names it changes.")
    if net := published_net_named(spec):
        if data is not None or partial or rename or (weights and Path(weights).is_file()):
            raise NetcliError(
                f"{net.name} is used as published, so it takes no --data or --partial, nor "
                "--rename, and --weights only as a folder of its files. To build on it, write "
                f"`pretrained: {net.name}` on an input of a spec."
            )
        return published_model(net, None if weights is None else Path(weights))
    loaded = load(spec)
    if not isinstance(loaded, Spec):
        raise NetcliError(
            "this is a model already. To start afresh, get its spec with info --spec."
        )
    if seed is not None:
        loaded = loaded.replace(
            training=loaded.training.replace(**checked_settings({"seed": seed}))
        )
    given = None if weights is None else read_weights(Path(weights), loaded, partial, rename or {})
    return initial_model(
        loaded,
        None if data is None else open_data(signature_of(loaded), data, None, read),
        given,
    )


@translating_flags()
def save(model: Model, path: FilePath, *, force: bool = False) -> None:
    """Write the model to one file atomically, by the overwriting rules of `train` and `init`."""
    if not isinstance(model, Model):
        raise NetcliError("only a model can be saved. Make one with initialize or train.")
    if model.origin == "trained":
        destination = ModelDestination(Path(path), force=force)
        destination.save(model)
        destination.note_previous()
    else:
        Destination(Path(path), UNTRAINED_MODEL, force=force).write(model_bytes(model))


@translating_flags()
def export_onnx(
    model: Net, path: FilePath, *, interval: float | None = None, force: bool = False
) -> dict[str, Any]:
    """Write the model to one ONNX file atomically.

    Returns its "inputs" and "outputs", each with a name, a type, a shape and a meaning.
    `interval` is as for `predict`.
    """
    net = load(model)
    destination = Destination(Path(path), ONNX, input_paths(net, model), force)
    destination.check()
    with extra("onnx"):
        from netcli.export.model import to_onnx
    loaded = with_interval(load_for_inference(net), interval)
    proto, description = to_onnx(loaded)
    loaded.warn_if_untrained()
    destination.write(proto.SerializeToString())
    return description
