"""The model file."""

from pathlib import Path
from typing import Any

from netcli.engine.parameters import arranged
from netcli.errors import NetcliError, Place
from netcli.features.base import Codec
from netcli.model.build import assemble
from netcli.model.model import Layout, Model, split_members
from netcli.model.tensor_files import (
    damaged,
    read_document,
    read_tensors,
    require_header_room,
    tensor_file_bytes,
    write_tensors,
)
from netcli.options import build, plain
from netcli.spec.sections import Spec

FORMAT = 1
KEY = "netcli"
_RECORD_BYTES = 1_000_000  # The losses of some 10,000 epochs.


def save_model(model: Model, path: Path) -> None:
    write_tensors(path, model.tensors, KEY, document_of(model))


def model_bytes(model: Model) -> bytes:
    return tensor_file_bytes(model.tensors, KEY, document_of(model))


def require_savable(model: Model) -> None:
    """Fail before training, if the model will not fit its file along with the run's record."""
    require_header_room(model.tensors, document_of(model), spare=_RECORD_BYTES)


def document_of(model: Model) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "spec": plain(model.spec),
        "state": {name: codec.state for name, codec in _codecs(model.spec).items() if codec.state},
        "layout": model.layout and model.layout._asdict(),
        "origin": model.origin,
        "unlearned": model.unlearned,
        "training": model.training,
    }


def load_model(path: Path) -> Model:
    document = read_document(path, KEY)
    if document is None:
        raise NetcliError(
            "this safetensors file is not a netcli model. To use its weights, describe the net "
            "in a spec and run: netcli init SPEC --weights FILE",
            str(path),
        )
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise NetcliError(
            f"this model is in format {version}, which is newer than the format {FORMAT} that "
            "this netcli reads. Upgrade netcli.",
            str(path),
        )
    tensors = read_tensors(path, document)
    try:
        spec = build(Spec, document["spec"], lambda _: Place(str(path)))
        for name, codec in _codecs(spec).items():
            codec.state = document["state"].get(name, {})
        network = assemble(spec, is_resolved=True).network
        members = [
            {name: arranged(member[name], slot.tensor) for name, slot in network.slots.items()}
            for member in split_members(tensors)
        ]
        layout = document["layout"] and Layout(**document["layout"])
        origin, unlearned, training = (document[key] for key in ("origin", "unlearned", "training"))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(path, repr(error)) from error
    return Model(spec, network, members, origin, unlearned, layout, training)


def _codecs(spec: Spec) -> dict[str, Codec]:
    named: dict[str, Codec | None] = {
        f"input.{position}": input.encoder for position, input in enumerate(spec.inputs)
    }
    named["output"] = spec.output.decoder
    return {name: codec for name, codec in named.items() if codec}
