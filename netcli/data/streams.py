"""The bytes of a file or a pipe, in chunks, with a look at the start before they are read."""

import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import IO

from netcli.data.limits import CHUNK_BYTES
from netcli.errors import NetcliError, temporary_space
from netcli.system.files import can_seek

Filter = Callable[[Iterator[bytes], str], Iterator[bytes]]

_opened: ContextVar[ExitStack | None] = ContextVar("opened files", default=None)


class Stream:
    """A file's bytes after any filters. `chunks` may be called again only if `rereadable`.

    A file that is written to while it is open is an error, so no reader sees a mix of two files.
    """

    def __init__(self, file: IO[bytes], name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
        self._filters: list[Filter] = []
        self._peeked: list[bytes] = []
        self.is_paused = False  # Whether a pipe's writer had no more after the latest chunk.
        self._owned = ExitStack()  # The files to close with the stream.
        weakref.finalize(self, self._owned.close)
        self._attach(file)

    @classmethod
    def open(cls, path: Path) -> "Stream":
        if str(path) == "-":
            if sys.stdin is None:
                raise NetcliError("standard input is closed. Name a data file, or pipe one in.")
            return cls(sys.stdin.buffer, "standard input", Path())
        with reading_file(str(path)):
            file = path.open("rb")
        stream = cls(file, str(path), path.parent if can_seek(file) else Path())
        stream._owned.push(file)
        if stream.rereadable and (opened := _opened.get()):
            opened.push(file)
        return stream

    @classmethod
    def holding(cls, chunks: Iterable[bytes], name: str, folder: Path) -> "Stream":
        """These bytes, kept in a temporary file."""
        file = _temporary_copy(chunks, name)
        stream = cls(file, name, folder)
        stream._owned.push(file)
        return stream

    def close(self) -> None:
        self._owned.close()

    def peek(self, size: int, will_do: Callable[[bytes], bool] = lambda start: False) -> bytes:
        """The first `size` bytes, or all if there are fewer. `chunks` still gives them.

        If a pipe pauses before that, it is waited for only until what has come `will_do`.
        """
        chunks, start = ([], self.chunks()) if self.rereadable else (self._peeked, self._unread)
        while sum(map(len, chunks)) < size and not (self.is_paused and will_do(b"".join(chunks))):
            if (chunk := next(start, None)) is None:
                break
            chunks.append(chunk)
        return b"".join(chunks)[:size]

    def chunks(self) -> Iterator[bytes]:
        if not self.rereadable:
            # As one chunk, if `is_paused` is to hold for it.
            peeked, self._peeked = [b"".join(self._peeked)] if self.is_paused else self._peeked, []
            return chain(peeked, self._unread)
        chunks = self._stored_chunks()
        for apply in self._filters:
            chunks = apply(chunks, self.name)
        return chunks

    def add_filter(self, apply: Filter) -> None:
        if not self.rereadable:
            self._unread = apply(self.chunks(), self.name)
        self._filters.append(apply)

    def fraction_read(self) -> float | None:
        return min(self._file.tell() / self.size, 1.0) if self.size else None

    def spool(self) -> None:
        """Move the bytes to a temporary file with no name, which makes a pipe rereadable."""
        file = _temporary_copy(self.chunks(), self.name)
        self._owned.push(file)
        self._filters = []
        self._attach(file)

    def as_file(self) -> IO[bytes]:
        """The bytes as a file, for formats that seek. Call `require_unchanged` after reading."""
        if self._filters or self._start or not self.rereadable:
            self.spool()
        self._file.seek(0)
        return self._file

    def require_unchanged(self) -> None:
        if self.version and self.version != _version_of(self._file):
            raise changed_meanwhile(self.name)

    def _attach(self, file: IO[bytes]) -> None:
        self._file = file
        self.rereadable = can_seek(file)
        self.version = _version_of(file) if self.rereadable else None
        self._start = file.tell() if self.rereadable else 0
        self.size = file.seek(0, 2) if self.rereadable else None
        self._unread = self._stored_chunks() if self.rereadable else self._arriving_chunks()
        self.is_paused = False

    def _stored_chunks(self) -> Iterator[bytes]:
        file, position, chunk = self._file, self._start, None
        while chunk != b"":
            with reading_file(self.name):
                file.seek(position)  # A look ahead may have moved it.
                chunk = file.read(CHUNK_BYTES)
            self.require_unchanged()
            position += len(chunk)
            yield chunk

    def _arriving_chunks(self) -> Iterator[bytes]:
        from netcli.data.pipes import pipe_chunks

        with reading_file(self.name):
            for chunk, self.is_paused in pipe_chunks(self._file, CHUNK_BYTES):  # noqa: B020
                yield chunk


def has_line(start: bytes) -> bool:
    return b"\n" in start


@contextmanager
def closing_files() -> Iterator[None]:
    """Close the files that streams open within this, without waiting for the garbage collector.

    On Windows, nobody can save over a file, move it or delete it while it is open.
    """
    with ExitStack() as opened:
        opened.callback(_opened.reset, _opened.set(opened))
        yield


def version(status: os.stat_result) -> tuple[int, ...]:
    """What differs once a file has been written to or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns


def changed_meanwhile(name: str) -> NetcliError:
    message = "this file changed while it was being read. Try again once it is written, or copy it."
    return NetcliError(message, name)


def _version_of(file: IO[bytes]) -> tuple[int, ...] | None:
    with suppress(OSError):  # Standard input may have been replaced by bytes in memory.
        return version(os.fstat(file.fileno()))
    return None


def _temporary_copy(chunks: Iterable[bytes], name: str) -> IO[bytes]:
    import tempfile

    with temporary_space(name), ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile())
        file.writelines(chunks)
        file.seek(0)
        on_failure.pop_all()
    return file


@contextmanager
def reading_file(name: str) -> Iterator[None]:
    """Turn a failure to open or read a file inside the block into an error that names it."""
    try:
        yield
    except FileNotFoundError:
        raise NetcliError("there is no such file. Check the path.", name) from None
    except OSError as error:
        raise NetcliError(f"cannot read this file: {error.strerror or error}.", name) from error
