"""What an output may replace: the one rule for every file that netcli writes.

A file that the command reads, or a read-only one, is never replaced. Without `force`, any other is
replaced only if it is empty or an unedited output of the same kind.
"""

import io
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import Any, BinaryIO, cast

from netcli.api import output_kinds
from netcli.api.output_kinds import OutputKind, Signed, Stamped, model_origin
from netcli.data.listing import files_read, would_read
from netcli.errors import NetcliError, UsageError
from netcli.model.file import model_bytes
from netcli.model.model import Model
from netcli.notices import notify
from netcli.spec.sections import Spec
from netcli.system.files import (
    atomic_write,
    descriptor_named,
    is_read_only,
    is_stream,
    require_writable,
)

Reads = Iterable[Path | None]


class Destination:
    """A file to write. Making one refuses, before any work, a place that no `force` would open."""

    def __init__(self, path: Path, kind: OutputKind, reads: Reads = (), force: bool = False):
        self.path, self._kind, self._force = path, kind, force
        self._reads = [read for read in reads if read]
        require_writable(path)
        require_unread([path], self._reads)

    @property
    def is_protected(self) -> bool:
        """Whether the file that is there now must stay as it is."""
        return not self._force and _holds_something_else(self.path, self._kind)

    def check(self) -> None:
        """Refuse a protected file now, and not after the work."""
        if self.is_protected:
            raise self._refusal()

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
        with atomic_write(self.path) as stream:
            yield stream
            self.check()  # The earlier output may have been edited meanwhile.
        if isinstance(self._kind, Stamped) and not is_stream(self.path):
            self._kind.stamp(self.path)

    def write(self, data: bytes) -> None:
        with self.open() as stream:
            stream.write(self._kind.signed(data) if isinstance(self._kind, Signed) else data)

    def _refusal(self) -> NetcliError:
        origin = model_origin(self.path)
        is_model = output_kinds.MODEL.recognizes(self.path)
        what = f"a model with {origin} weights" if is_model else f"not {self._kind.name}"
        message = f"this file is {what}, and would be lost. Choose another name, or pass --force."
        return NetcliError(message, str(self.path))


class ModelDestination(Destination):
    """The model that training writes, with the files beside it. `start` is the model it began from.

    After `save`, `previous` is where the model that it replaced is kept.
    """

    def __init__(
        self, path: Path, reads: Reads = (), force: bool = False, start: Path | None = None
    ) -> None:
        from netcli.training.checkpoint import checkpoint_path  # Too slow to load for `run`.

        super().__init__(path, output_kinds.MODEL, reads, force)
        self.check()
        self.previous: Path | None = None
        if not is_stream(path):
            require_writable(checkpoint_path(path))
            require_unread([checkpoint_path(path)], self._reads)
        # The start may be saved over, but a side file must spare it: resuming reads it again.
        self._reads += [start] if start else []

    def save(self, model: Model) -> None:
        data = model_bytes(model)
        self.check()  # Again, since training took time.
        with atomic_write(self.path) as stream:
            stream.write(data)
            stream.flush()  # A full disk shows here, before the older copy is given up.
            if not is_stream(self.path) and model_origin(self.path) in ("trained", "imported"):
                self._keep_unless_equal(data)

    def note_previous(self) -> None:
        if self.previous:
            notify(f"kept the earlier model as {self.previous}.")

    def save_interrupted(self, model: Model) -> Path:
        """Save the best model so far beside the output, and say where."""
        path = self._side_file("interrupted", output_kinds.INTERRUPTED_MODEL)
        with atomic_write(path) as stream:
            stream.write(model_bytes(model))
        return path

    def _keep_unless_equal(self, data: bytes) -> None:
        if (earlier := self.path.read_bytes()) != data:
            self.previous = self._side_file("previous", output_kinds.MODEL)
            with atomic_write(self.previous, permissions_of=self.path) as stream:
                stream.write(earlier)

    def _side_file(self, label: str, kind: OutputKind) -> Path:
        """`<stem>.<label>.safetensors`, with the label repeated until the name is free to take.

        Nobody asked for this name, so `force` does not cover it, and a clash must not cost a model.
        """
        path = Path(self.path.name) if is_stream(self.path) else self.path
        while True:
            path = path.with_name(f"{path.stem}.{label}.safetensors")
            is_taken = path.is_dir() or is_read_only(path) or _holds_something_else(path, kind)
            if not (is_taken or _first_read([path], [self.path, *self._reads])):
                return path


def require_unread(paths: Sequence[Path], reads: Reads) -> None:
    """Refuse if any of `paths`, which are alike but for their names, is an input."""
    if read := _first_read(paths, reads):
        raise NetcliError(
            "this command reads that file, or would next time, so it will not write it. "
            "Choose another name.",
            "standard output" if str(read) == "-" else str(read),
        )


def require_different(outputs: Mapping[str, str | os.PathLike[str] | None]) -> None:
    """Refuse one file for two of a command's outputs, which come by their options' names."""
    paths = [(name, Path(os.path.realpath(path))) for name, path in outputs.items() if path]
    for (name, path), (other_name, other) in combinations(paths, 2):
        if path == other:
            raise UsageError(f"{name} and {other_name} name the same file.")


def paths_among(*arguments: object) -> list[Path]:
    """Those of a call's nets and tables that are given by their paths."""
    return [Path(each) for each in arguments if isinstance(each, str | os.PathLike)]


def paths_read(net: Spec | Model | None, *arguments: object) -> list[Path]:
    """`paths_among`, and the files that a net reads apart from its own."""
    return [*paths_among(*arguments), *(net.files() if isinstance(net, Spec) else ())]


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


def _first_read(outputs: Sequence[Path], reads: Reads) -> Path | None:
    """An output that is one of the files read, or would join a folder or a glob that is read."""
    named = [read for read in reads if read]
    if not is_stream(outputs[0]) and any(would_read(read, outputs[0]) for read in named):
        return outputs[0]
    existing = {_identity(descriptor_named(path) or path): path for path in outputs}
    existing.pop(None, None)
    files = (0 if str(file) == "-" else file for read in named for file in files_read(read))
    return next(filter(None, map(existing.get, map(_identity, files))), None) if existing else None


def _identity(file: Path | int) -> tuple[int, int | Path] | None:
    """None but for a regular file. A terminal, say, may well be both input and output."""
    try:
        status = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    # Some network drives number every file 0.
    return status.st_dev, status.st_ino or (file if isinstance(file, int) else file.resolve())
