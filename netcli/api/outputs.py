"""What an output may replace: the one rule for every file that a command writes.

A file that the command reads, or a read-only one, is never replaced. Without `force`, any other is
replaced only if it is empty or an earlier output of the same kind.
"""

import io
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from netcli.api import output_kinds
from netcli.api.output_kinds import OutputKind, model_origin
from netcli.data.listing import files_read, is_picture_name, names_several, would_read
from netcli.descriptors import descriptor_named
from netcli.errors import NetcliError
from netcli.files import is_read_only, is_stream, replacing, require_writable
from netcli.model.file import model_bytes
from netcli.model.model import Model
from netcli.spec.sections import Spec
from netcli.training.checkpoint import checkpoint_path

Reads = Iterable[Path | None]


class Output:
    """A file to write. Making one refuses, before any work, a place that no `force` would open."""

    def __init__(self, path: Path, kind: OutputKind, reads: Reads = (), force: bool = False):
        self.path, self._kind, self._force = path, kind, force
        self._reads = [read for read in reads if read]
        require_writable(path)
        require_unread(path, self._reads)

    @property
    def is_protected(self) -> bool:
        """Whether the file that is there now must stay as it is."""
        return not self._force and _holds_something_else(self.path, self._kind)

    def checked(self) -> Path:
        """The path, for a writer that opens it itself. A protected file is refused now."""
        if self.is_protected:
            raise self._refusal()
        return self.path

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Write the file whole or not at all.

        Over a protected file nothing is written, and the block fails at the first byte that would
        differ. So a command can be repeated even where its output is no longer recognised.
        """
        if self.is_protected:
            with self.path.open("rb") as existing:
                yield cast(BinaryIO, _Comparison(existing, self._refusal()))
                if existing.read(1):
                    raise self._refusal()
            return
        with replacing(self.path) as stream:
            yield stream
        if not is_stream(self.path):
            self._kind.stamp(self.path)

    def _refusal(self) -> NetcliError:
        origin = model_origin(self.path)
        what = f"a model with {origin} weights" if origin else f"not {self._kind.name}"
        message = f"this file is {what}, and would be lost. Choose another name, or pass --force."
        return NetcliError(message, str(self.path))


class ModelOutput(Output):
    """The model that training writes, with the files beside it. `start` is the model it began from.

    After `save`, `previous` is where the model that it replaced is kept.
    """

    def __init__(
        self, path: Path, reads: Reads = (), force: bool = False, start: Path | None = None
    ) -> None:
        super().__init__(path, output_kinds.MODEL, reads, force)
        self.checked()
        self.previous: Path | None = None
        if not is_stream(path):
            Output(checkpoint_path(path), output_kinds.CHECKPOINT, self._reads, force).checked()
        # The start may be saved over, but a side file must spare it: resuming reads it again.
        self._reads += [start] if start else []

    def save(self, model: Model) -> None:
        data = model_bytes(model)
        self.checked()  # Again, since training took time.
        with replacing(self.path) as stream:
            stream.write(data)
            stream.flush()  # A full disk shows here, before the older copy is given up.
            if not is_stream(self.path) and model_origin(self.path) in ("trained", "imported"):
                self._keep_unless_equal(data)

    def save_interrupted(self, model: Model) -> Path:
        """Save the best model so far beside the output, and say where."""
        path = self._side_file("interrupted", output_kinds.INTERRUPTED_MODEL)
        with replacing(path) as stream:
            stream.write(model_bytes(model))
        return path

    def _keep_unless_equal(self, data: bytes) -> None:
        if (earlier := self.path.read_bytes()) != data:
            self.previous = self._side_file("previous", output_kinds.MODEL)
            with replacing(self.previous, permissions_of=self.path) as stream:
                stream.write(earlier)

    def _side_file(self, label: str, kind: OutputKind) -> Path:
        """`<stem>.<label>.safetensors`, with the label repeated until the name is free to take.

        Nobody asked for this name, so `force` does not cover it, and a clash must not cost a model.
        """
        path = Path(self.path.name) if is_stream(self.path) else self.path
        while True:
            path = path.with_name(f"{path.stem}.{label}.safetensors")
            is_taken = path.is_dir() or is_read_only(path) or _holds_something_else(path, kind)
            if not (is_taken or _is_among(path, [self.path, *self._reads])):
                return path


def require_unread(path: Path, reads: Reads) -> None:
    if _is_among(path, reads):
        message = "this command reads that file, or would next time, so it will not write it."
        place = "standard output" if str(path) == "-" else str(path)
        raise NetcliError(f"{message} Choose another name.", place)


def files_of(net: Spec | Model) -> list[Path]:
    """The files that a net reads apart from its own."""
    return net.files() if isinstance(net, Spec) else []


class _Comparison(io.RawIOBase):
    """Takes only the bytes that `existing` holds."""

    def __init__(self, existing: BinaryIO, refusal: NetcliError) -> None:
        self._existing, self._refusal = existing, refusal

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        written = bytes(data)
        if self._existing.read(len(written)) != written:
            raise self._refusal
        return len(written)


def _holds_something_else(path: Path, kind: OutputKind) -> bool:
    if is_stream(path) or not path.is_file():
        return False
    return path.stat().st_size > 0 and not kind.recognizes(path)


def _is_among(output: Path, reads: Reads) -> bool:
    return any(_is_part_of(output, read) for read in reads if read)


def _is_part_of(output: Path, read: Path) -> bool:
    """Whether `output` is the file that `read` names, or is among the files that it stands for."""
    if names_several(read):
        # A link may lead to a part by another name. Pictures are too many to search for each.
        parts = [] if is_picture_name(output) else files_read(read)
        is_future_part = not is_stream(output) and would_read(read, output)
        return is_future_part or _is_among(output, set(parts) - {read})
    try:
        descriptor = descriptor_named(output)
        written = output.stat() if descriptor is None else os.fstat(descriptor)
        is_same = os.path.samestat(written, os.fstat(0) if str(read) == "-" else read.stat())
    except (OSError, ValueError):
        return False
    return is_same and stat.S_ISREG(written.st_mode)  # A terminal is both input and output.
