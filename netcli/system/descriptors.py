"""Files that are already open, such as standard output and pipes."""

import errno
import io
import os
import re
import select
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

STANDARD_OUTPUT = 1
_MOST_LINKS = 40  # Linux follows no more.


class DescriptorWriter(io.RawIOBase):
    """Each write is whole, or raises. It never seeks, since others may write there too."""

    def __init__(self, descriptor: int) -> None:
        # Unlike os.write, this turns UTF-8 into what a Windows console takes.
        self._file = open(descriptor, "wb", buffering=0, closefd=False)  # noqa: SIM115

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def isatty(self) -> bool:
        return self._file.isatty()

    def write(self, data: Any) -> int:
        view = memoryview(data)
        rest = view.cast("B") if view.nbytes else b""
        while rest:
            if (written := self._write_some(rest)) is None:
                select.select([], [self._file], [])
            rest = rest[written or 0 :]
        return view.nbytes

    def _write_some(self, data: bytes | memoryview) -> int | None:
        """None at a full pipe that another program made non-blocking."""
        try:
            return self._file.write(data)
        except OSError as error:
            if error.errno == errno.EINVAL and _is_pipe(self._file):  # Windows' word for it.
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            raise


def can_seek(file: IO[bytes]) -> bool:
    """As `seekable`, but false for a pipe, which on Windows says that it can and then does not."""
    return file.seekable() and not _is_pipe(file)


def _is_pipe(file: IO[bytes]) -> bool:
    with suppress(OSError):  # Bytes in memory have no descriptor.
        return stat.S_ISFIFO(os.fstat(file.fileno()).st_mode)
    return False


def descriptor_named(path: Path) -> int | None:
    """The descriptor that `-`, /dev/stdout, /dev/fd/3 or a link to one of them stands for.

    Opening such a name anew would empty the file behind it, even one that the shell appends to.
    """
    if str(path) == "-":
        return STANDARD_OUTPUT
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if match := re.fullmatch(rf"/(?:dev|proc/{os.getpid()})/fd/([0-9]+)", str(path)):
            return int(match[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None
