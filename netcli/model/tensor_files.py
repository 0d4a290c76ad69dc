"""Reading and writing safetensors files that have a checksummed JSON document as metadata."""

import hashlib
import itertools
import json
import mmap
import os
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from netcli.arrays import Array
from netcli.errors import NetcliError, printable, quoted
from netcli.system.files import atomic_write
from netcli.system.machine import format_bytes

MAX_HEADER_BYTES = 100_000_000
_CHECKSUM_AND_KEY_BYTES = 300
# From this size, hashing and copying the tensors would take longer than starting netcli does.
_LARGE_BYTES = 2**24
_CRC_KEY = "netcli.crc32"


def _type_code(dtype: np.dtype[Any]) -> str:
    """Name a type as safetensors does, such as F32 or U8."""
    return f"{dtype.kind.upper()}{8 * dtype.itemsize}"


# Every size of float, of signed integer and of unsigned integer.
_DTYPES = {_type_code(dtype): dtype for dtype in map(np.dtype, "efd" + "bhiq" + "BHIQ")}


class MappedFile(mmap.mmap):
    """A file's contents, mapped into memory, which can tell whether the file is still the same.

    Replacing the file, as netcli does, leaves a mapping intact. Writing into it, as `cp` does,
    changes the tensors under a running net.
    """

    def __new__(cls, path: Path, descriptor: int) -> "MappedFile":
        return super().__new__(cls, descriptor, 0, access=mmap.ACCESS_READ)

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor)
        self._version = self._current_version()

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def require_unchanged(self) -> None:
        if self._current_version() != self._version:
            raise NetcliError(
                "this model was overwritten while in use. Run the command again. To replace a "
                "model that is in use, write the new one beside it, and rename that.",
                str(self._path),
            )


def mapped_file(tensors: Iterable[Array]) -> MappedFile | None:
    """Find the file that any of these tensors is a view of."""
    views = (getattr(values.base, "base", None) for values in tensors)
    files = (getattr(view, "obj", view) for view in views)
    return next((file for file in files if isinstance(file, MappedFile)), None)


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
    is_large = sum(values.nbytes for values in tensors.values()) >= _LARGE_BYTES
    if is_large:
        header["__metadata__"][_CRC_KEY] = _crc(document, tensors)
    # The widest types come first, which keeps every tensor aligned.
    names, end = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name)), 0
    for name in names:
        values, start, end = tensors[name], end, end + tensors[name].nbytes
        dtype = _type_code(values.dtype)
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    alignment = 64 if is_large else 8  # A large file's tensors start on a cache line.
    text += b" " * (-(8 + len(text)) % alignment)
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


def read_tensors(
    path: Path, document: Mapping[str, Any], *, may_map: bool = False
) -> dict[str, Array]:
    """Read the tensors that go with `document`, and verify them against its checksum.

    With `may_map`, those of a large file are read-only views of its memory mapping.
    """
    with path.open("rb") as stream:
        # Windows cannot replace a file that is mapped.
        if may_map and os.name != "nt" and os.fstat(stream.fileno()).st_size >= _LARGE_BYTES:
            content = np.frombuffer(MappedFile(path, stream.fileno()), np.uint8)
        else:
            content = np.fromfile(stream, np.uint8)
    metadata, tensors = parsed(content, path)
    crc = metadata.get(_CRC_KEY)
    is_intact = crc is not None and crc == _crc(document, tensors)
    if not is_intact and document.get("checksum") != checksum(document, tensors):
        raise damaged(path, "its contents do not match its checksum")
    return tensors


def parsed(content: Array, path: Path) -> tuple[Mapping[str, str], dict[str, Array]]:
    """Split a file's bytes into its metadata and views of its tensors. The library would copy."""
    tensors = {}
    try:
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        header = json.loads(content[8:start].tobytes())
        metadata = header.pop("__metadata__", None) or {}
        for name, entry in sorted(header.items()):
            data, dtype = content[start:][slice(*entry["data_offsets"])], entry["dtype"]
            if dtype == "BF16":  # The upper half of a float32, which NumPy has no type for.
                data, dtype = np.left_shift(data.view("<u2"), 16, dtype=np.uint32), "F32"
            if dtype not in _DTYPES:
                message = (
                    f"tensor {quoted(name)} is of type {printable(dtype)}. Save it as float32."
                )
                raise NetcliError(message, str(path))
            tensors[name] = data.view(_DTYPES[dtype]).reshape(entry["shape"])
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise damaged(path, str(error)) from error
    return metadata, tensors


def checksum(document: Mapping[str, Any], tensors: Mapping[str, Array]) -> str:
    """Compute the SHA-256 of the document less its checksum, then of the tensors by name."""
    digest = hashlib.sha256()
    for part in _checked_parts(document, tensors):
        digest.update(part)
    return digest.hexdigest()


def _crc(document: Mapping[str, Any], tensors: Mapping[str, Array]) -> str:
    """Compute a CRC-32 of the checksum and of what it covers, which is several times quicker."""
    value = zlib.crc32(json.dumps(document.get("checksum")).encode())
    for part in _checked_parts(document, tensors):
        value = zlib.crc32(part, value)
    return f"{value:08x}"


def _checked_parts(
    document: Mapping[str, Any], tensors: Mapping[str, Array]
) -> Iterator[bytes | memoryview]:
    content = {key: value for key, value in document.items() if key != "checksum"}
    yield json.dumps(content, sort_keys=True).encode()
    for name, values in sorted(tensors.items()):
        yield json.dumps([name, values.dtype.str, values.shape]).encode()
        yield values.ravel().view(np.uint8).data


def damaged(path: Path, reason: str) -> NetcliError:
    """Make the error for a file that is corrupt or truncated."""
    return NetcliError(
        f"this file is damaged, cut short or edited ({printable(reason)}). "
        "Copy it again from its source, or make it anew.",
        str(path),
    )
