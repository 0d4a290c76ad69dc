"""The kinds of file that netcli writes, and how an earlier one of each is known."""

import os
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from netcli.errors import NetcliError
from netcli.model.file import KEY
from netcli.model.tensor_files import is_safetensors, read_document

_START_BYTES = 2**16
# A stamp replaces the last 20 ms of a modification time, in steps that Windows can hold too.
_STAMP_STEP_NS, _STAMP_SPAN_NS = 100, 20_000_000


class OutputKind(NamedTuple):
    """One kind of output. `looks_alike` tells an earlier one by its contents.

    Contents do not always tell: netcli's NPY file or two-column CSV looks like anyone's. A kind
    that `is_stamped` is therefore also known by its modification time, whose last digits are set
    to a hash of the kind, the size and the other digits. Editing the file undoes that.
    """

    name: str
    looks_alike: Callable[[Path], bool] = lambda path: False
    is_stamped: bool = False

    def recognizes(self, path: Path) -> bool:
        status = path.stat()
        has_stamp = status.st_mtime_ns == self._stamp_near(status.st_mtime_ns, status.st_size)
        return (self.is_stamped and has_stamp) or self.looks_alike(path)

    def stamp(self, path: Path) -> None:
        if self.is_stamped:
            with suppress(OSError):  # The output itself is safe, and matters more.
                status = path.stat()
                # In the past, or `make` would warn of a skewed clock.
                time = self._stamp_near(status.st_mtime_ns - _STAMP_SPAN_NS, status.st_size)
                os.utime(path, ns=(status.st_atime_ns, time))

    def _stamp_near(self, time: int, size: int) -> int:
        start = time - time % _STAMP_SPAN_NS
        digest = zlib.crc32(f"{self.name} {size} {start}".encode())
        return start + digest * _STAMP_STEP_NS % _STAMP_SPAN_NS


def model_origin(path: Path) -> str | None:
    """Whether a model was "initialized", "imported" or "trained". None for any other file."""
    return _model_document(path).get("origin")


def _model_document(path: Path) -> dict[str, Any]:
    with suppress(NetcliError):
        return (is_safetensors(path) and read_document(path, KEY)) or {}
    return {}


def _is_interrupted_model(path: Path) -> bool:
    return bool((_model_document(path).get("training") or {}).get("interrupted"))


def _starting_with(pattern: bytes) -> Callable[[Path], bool]:
    def matches(path: Path) -> bool:
        with path.open("rb") as stream:
            return re.match(pattern, stream.read(_START_BYTES)) is not None

    return matches


# The first line of answers that could hardly be anything else. A column of notes spoils it.
_ANSWERS = rb"""(?x)
    (.*,)? prediction (,(p_|top_\d|reason_\d)[^,\n]*+ | ,"(p_|reason_\d)([^"]|"")*+"){2,} \n
  | (prediction | output_0(,output_\d+)*) \n
  | \{.*"prediction":\ .*"probabilities":\ \{
  | \{"(prediction|output)":\ ([^,\n]*|\[[^"\n]*\]) \}\n
"""

ANSWERS = OutputKind("an earlier output of netcli run", _starting_with(_ANSWERS), is_stamped=True)
TENSOR = OutputKind("an earlier output of netcli extract", is_stamped=True)
DRAFT = OutputKind("an unedited draft of netcli new", is_stamped=True)
TUNED_SPEC = OutputKind("an unedited spec from netcli tune", is_stamped=True)
MODEL = OutputKind("a netcli model", lambda path: model_origin(path) is not None)
UNTRAINED_MODEL = OutputKind(
    "an untrained netcli model", lambda path: model_origin(path) == "initialized"
)
INTERRUPTED_MODEL = OutputKind("an interrupted netcli model", _is_interrupted_model)
CHECKPOINT = OutputKind(
    "a netcli checkpoint", _starting_with(rb'(?s).{8}\{"__metadata__":\{"netcli\.checkpoint"')
)
REPORT = OutputKind(
    "a netcli report", _starting_with(rb"(?s)<!DOCTYPE html>\n[^\n]*<title>[^<]*netcli report<")
)
# Field 1 of an ONNX model is the format's version, and field 2 the name of its producer.
ONNX = OutputKind("an export of netcli", _starting_with(rb"(?s)\x08.\x12\x06netcli\x1a"))
