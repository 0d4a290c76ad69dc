"""Reading the weights of another net from a file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors

from netcli.arrays import Array
from netcli.data.formats.npy import load_npz
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError, quoted
from netcli.model.file import KEY, load_model
from netcli.model.model import Model, split_members
from netcli.model.tensor_files import damaged, is_safetensors, read_document

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4"}


class Weights(NamedTuple):
    """`model` is set where the file is a netcli model. `partial` lets some tensors not match."""

    file: str
    members: list[Tensors]
    model: Model | None
    partial: bool
    # The model's layers whose inputs or outputs mean something else in the new net.
    unfit: frozenset[str] = frozenset()


def read_weights(path: Path, partial: bool) -> Weights:
    if is_safetensors(path):
        if read_document(path, KEY) is not None:
            model = load_model(path)
            return Weights(str(path), model.members, model, partial)
        tensors = _read_safetensors(path)
    elif path.suffix.lower() == ".npz" or not path.exists():
        tensors = load_npz(path)
    else:
        raise NetcliError(
            "weights must be a safetensors or .npz file. Pickles such as .pt are never opened: "
            "save the state_dict with safetensors.torch.save_file.",
            str(path),
        )
    tensors = {
        name: _as_float32(values, name, path)
        for name, values in tensors.items()
        if not name.endswith(".num_batches_tracked")
    }
    return Weights(str(path), split_members(tensors), None, partial)


def _read_safetensors(path: Path) -> Tensors:
    try:
        entries = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise damaged(path, str(error)) from error
    tensors = {}
    for name, entry in sorted(entries):
        if entry["dtype"] == "BF16":  # The upper half of a float32.
            values = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif entry["dtype"] in _DTYPES:
            values = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
        else:
            message = f"tensor {quoted(name)} is of type {entry['dtype']}. Save it as float32."
            raise NetcliError(message, str(path))
        tensors[name] = values.reshape(entry["shape"])
    return tensors


def _as_float32(values: Array, name: str, path: Path) -> Array:
    with np.errstate(over="ignore"):
        result = values.astype(np.float32, copy=False) if values.dtype.kind in "fiub" else None
    if result is None or not np.isfinite(result).all():
        raise NetcliError(f"tensor {quoted(name)} must hold finite float32 numbers.", str(path))
    return result
