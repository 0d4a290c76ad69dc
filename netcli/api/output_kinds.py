"""The kinds of file that netcli writes, and the checksum by which an unedited one is known.

The checksum is in the file if its format has room for one, and otherwise in its modification time.
"""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netcli.errors import NetcliError
from netcli.model.file import KEY
from netcli.model.tensor_files import is_safetensors, read_document, read_tensors

_BLOCK_BYTES = 2**20
# A stamp replaces the last 20 ms of a modification time, in steps that Windows can hold too.
_STAMP_STEP_NS, _STAMP_SPAN_NS = 100, 20_000_000


@dataclass(frozen=True)
class Stamped:
    """An output with no room for a checksum, which goes in the last digits of its time instead."""

    name: str

    def recognizes(self, path: Path) -> bool:
        time = path.stat().st_mtime_ns
        return time == self._stamp_near(time, path)

    def stamp(self, path: Path) -> None:
        with suppress(OSError):  # The output itself is safe, and matters more.
            status = path.stat()
            # In the past, or `make` would warn of a skewed clock.
            time = self._stamp_near(status.st_mtime_ns - _STAMP_SPAN_NS, path)
            os.utime(path, ns=(status.st_atime_ns, time))

    def _stamp_near(self, time: int, path: Path) -> int:
        start = time - time % _STAMP_SPAN_NS
        digest = zlib.crc32(f"{self.name} {start}".encode())
        with path.open("rb") as stream:
            while block := stream.read(_BLOCK_BYTES):
                digest = zlib.crc32(block, digest)
        return start + digest * _STAMP_STEP_NS % _STAMP_SPAN_NS


@dataclass(frozen=True)
class Signed:
    """An output that ends with the SHA-256 of the rest, in place of the %s in `trailer`."""

    name: str
    trailer: bytes

    def recognizes(self, path: Path) -> bool:
        data = path.read_bytes()
        return data.endswith(self._trailer_for(memoryview(data)[: -len(self._trailer_for(b""))]))

    def signed(self, data: bytes) -> bytes:
        return data + self._trailer_for(data)

    def _trailer_for(self, data: bytes | memoryview) -> bytes:
        return self.trailer % hashlib.sha256(data).hexdigest().encode()


@dataclass(frozen=True)
class SavedModel:
    """A model that matches the checksum in its document, and whose document `qualifies`."""

    name: str
    qualifies: Callable[[dict[str, Any]], object]

    def recognizes(self, path: Path) -> bool:
        with suppress(NetcliError):
            if self.qualifies(document := _model_document(path)):
                read_tensors(path, document)
                return True
        return False


OutputKind = Stamped | Signed | SavedModel


def model_origin(path: Path) -> str | None:
    """Whether a model was "initialized", "imported" or "trained". None for any other file."""
    return _model_document(path).get("origin")


def _model_document(path: Path) -> dict[str, Any]:
    with suppress(NetcliError):
        return (is_safetensors(path) and read_document(path, KEY)) or {}
    return {}


ANSWERS = Stamped("an unedited output of netcli run")
TENSOR = Stamped("an unedited output of netcli extract")
DRAFT = Stamped("an unedited draft of netcli new")
TUNED_SPEC = Stamped("an unedited spec from netcli tune")
REPORT = Signed("an unedited netcli report", b"<!-- netcli.checksum %s -->\n")
# Protobuf merges what is appended. This is one more of the model's metadata_props (field 14, of 83
# bytes), with a key (field 1, of 15) and a value (field 2, of 64).
ONNX = Signed("an unedited export of netcli", b"\x72\x53\x0a\x0fnetcli.checksum\x12\x40%s")
MODEL = SavedModel("an unedited netcli model", lambda document: document.get("origin"))
UNTRAINED_MODEL = SavedModel(
    "an unedited, untrained netcli model", lambda document: document.get("origin") == "initialized"
)
INTERRUPTED_MODEL = SavedModel(
    "an interrupted netcli model",
    lambda document: (document.get("training") or {}).get("interrupted"),
)
