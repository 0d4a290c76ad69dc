"""Reading and writing safetensors files that have a checksummed JSON document as metadata."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from netcli.arrays import Array
from netcli.errors import NetcliError, printable
from netcli.system.files import atomic_write
from netcli.system.machine import format_bytes

MAX_HEADER_BYTES = 100_000_000
_CHECKSUM_AND_KEY_BYTES = 200


def is_safetensors(path: Path) -> bool:
    """Whether a file starts as safetensors does: 8 bytes of header length, and then `{`."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(9)[7:] == b"\0{"


def write_tensors(
    path: Path, tensors: Mapping[str, Array], key: str, document: Mapping[str, Any]
) -> None:
    """Write a file atomically, with the document in its metadata under `key`."""
    parts = file_parts(tensors, key, document)
    with atomic_write(path) as stream:
        stream.writelines(parts)


def file_parts(
    tensors: Mapping[str, Array], key: str, document: Mapping[str, Any]
) -> Iterator[bytes | memoryview]:
    """Serialise the header, then one tensor at a time. The library would copy them all twice."""
    require_header_room(tensors, document)
    document = {**document, "checksum": checksum(document, tensors)}
    header: dict[str, Any] = {"__metadata__": {key: json.dumps(document, allow_nan=False)}}
    # The widest types come first, which keeps every tensor aligned.
    names, end = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name)), 0
    for name in names:
        values, start, end = tensors[name], end, end + tensors[name].nbytes
        dtype = f"{values.dtype.kind.upper()}{8 * values.itemsize}"
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    contents = (tensors[name].ravel().view(np.uint8).data for name in names)
    return itertools.chain([len(text).to_bytes(8, "little") + text], contents)


def require_header_room(
    tensors: Mapping[str, Array], document: Mapping[str, Any], extra: int = 0
) -> None:
    """Refuse a header that safetensors could not read back, were it `extra` bytes longer."""
    # The document is JSON within JSON. An entry's two offsets take 20 digits each at most.
    entries = {name: [values.shape, " " * 80] for name, values in tensors.items()}
    size = len(json.dumps([json.dumps(document), entries])) + _CHECKSUM_AND_KEY_BYTES + extra
    if size > MAX_HEADER_BYTES:
        raise NetcliError(
            f"the model's labels, vocabularies and other settings take {format_bytes(size)}, but a "
            f"safetensors file has room for {format_bytes(MAX_HEADER_BYTES)}. "
            "Leave out columns that hold ids or long texts as labels, or raise their encoder's "
            "min_count."
        )


def read_document(path: Path, key: str) -> dict[str, Any] | None:
    """Read the JSON in a file's metadata under `key`, or return None if there is none."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(key)
        return None if text is None else dict(json.loads(text))
    except (safetensors.SafetensorError, ValueError, TypeError, RecursionError) as error:
        raise damaged(path, str(error)) from error


def read_tensors(path: Path, document: Mapping[str, Any]) -> dict[str, Array]:
    """Read the tensors that go with `document`, and verify them against its checksum."""
    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise damaged(path, str(error)) from error
    if document.get("checksum") != checksum(document, tensors):
        raise damaged(path, "its contents do not match its checksum")
    return tensors


def checksum(document: Mapping[str, Any], tensors: Mapping[str, Array]) -> str:
    """Compute the SHA-256 of the document less its checksum, then of the tensors by name."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, values in sorted(tensors.items()):
        digest.update(json.dumps([name, values.dtype.str, values.shape]).encode())
        digest.update(values.ravel().view(np.uint8).data)
    return digest.hexdigest()


def damaged(path: Path, reason: str) -> NetcliError:
    """Make the error for a file that is corrupt or truncated."""
    return NetcliError(
        f"this file is damaged, cut short or edited ({printable(reason)}). "
        "Copy it again from its source, or make it anew.",
        str(path),
    )
