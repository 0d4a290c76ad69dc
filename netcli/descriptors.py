"""Writing to a file descriptor that is already open, such as standard output."""

import io
import os
import re
import select
from pathlib import Path
from typing import Any

STANDARD_OUTPUT = 1
_MOST_LINKS = 40  # Linux follows no more.


class DescriptorWriter(io.RawIOBase):
    """Each write is whole, or raises. It never seeks, since others may write there too."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        view = memoryview(data)
        rest = view.cast("B") if view.nbytes else b""
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:  # A full pipe that another program made non-blocking.
                select.select([], [self._descriptor], [])
        return view.nbytes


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
