"""Other programs' files of tensors: safetensors that are no netcli model, and NPZ."""

import re
from pathlib import Path

import numpy as np
import safetensors

from netcli.arrays import Array, Sizes
from netcli.data.formats.npy import list_npz, load_npz
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError, quoted
from netcli.model.file import KEY
from netcli.model.tensor_files import damaged, is_safetensors, read_document

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4"}


def read_foreign_tensors(path: Path) -> Tensors:
    """As float32, and without PyTorch's counts of batches."""
    if is_safetensors(path):
        tensors = _read_safetensors(path)
    elif path.suffix.lower() == ".npz" or not path.exists():
        tensors = load_npz(path)
    else:
        raise NetcliError(
            "weights must be a safetensors or .npz file. Pickles such as .pt are never opened: "
            "save the state_dict with safetensors.torch.save_file.",
            str(path),
        )
    return {
        name: _as_float32(values, name, path)
        for name, values in tensors.items()
        if not name.endswith(".num_batches_tracked")
    }


def list_foreign_tensors(path: Path) -> dict[str, tuple[Sizes, str]] | None:
    """The shapes and types, with no tensor loaded. None for a netcli model or any other file."""
    if path.suffix.lower() == ".npz" and not is_safetensors(path):
        return {name: (shape, dtype.name) for name, (shape, dtype) in list_npz(path).items()}
    if not is_safetensors(path) or read_document(path, KEY) is not None:
        return None
    with safetensors.safe_open(path, "numpy") as file:
        slices = {name: file.get_slice(name) for name in sorted(file.keys(), key=_by_numbers)}
        return {
            name: (tuple(s.get_shape()), _type_name(s.get_dtype())) for name, s in slices.items()
        }


def _by_numbers(name: str) -> str:
    """Puts layer 2 before layer 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(9), name)


def _type_name(code: str) -> str:
    """float32 for F32."""
    kinds = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}
    return re.sub("^[A-Z]+", lambda kind: kinds.get(kind[0], kind[0]), code).lower()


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
