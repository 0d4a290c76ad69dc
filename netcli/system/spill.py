"""Arrays that spill to a memory-mapped temporary file when they grow too large for memory.

The files have no names, so they vanish however the process ends. They are written with write()
and only then mapped, since a full disk under a mapping would be a crash and not an error.
"""

from typing import IO

import numpy as np

from netcli.arrays import Array, Packed, Values
from netcli.errors import temporary_file_errors
from netcli.system import machine


def _memory_limit() -> int:
    # Several arrays are alive at once, and joining the parts copies them.
    return machine.memory() // 16


class GrowingArray:
    """An array built by appending rows. `peers` such arrays share the memory budget equally.

    If the number of `rows` is known, it is preallocated, so the rows are never held twice.
    """

    def __init__(self, peers: int = 1, rows: int = 0) -> None:
        self._rows, self._filled = rows, 0
        self._preallocated: Array | None = None
        self._parts: list[Array] = []
        self._empty = np.empty(0)
        self._budget = _memory_limit() // peers
        self._file: IO[bytes] | None = None

    def append(self, part: Array) -> None:
        """Append rows, and spill to the file once the memory budget is exceeded."""
        if not self._filled and 0 < self._rows * part[:1].nbytes <= self._budget:
            self._preallocated = np.empty((self._rows, *part.shape[1:]), part.dtype)
        self._filled += len(part)
        if self._preallocated is not None:
            self._preallocated[self._filled - len(part) : self._filled] = part
            return
        self._parts.append(part)
        self._budget -= part.nbytes
        if self._budget >= 0:
            return
        import tempfile  # It would add 5 ms to every start.

        self._empty = np.empty((0, *part.shape[1:]), part.dtype)
        with temporary_file_errors("data that is too large for memory"):
            self._file = self._file or tempfile.TemporaryFile(prefix="netcli-")  # noqa: SIM115
            self._file.writelines(np.ascontiguousarray(chunk).data for chunk in self._parts)
            self._file.flush()
        self._parts.clear()

    def finish(self) -> Array:
        """Return all the rows as one array, which is memory-mapped if they spilled."""
        if self._preallocated is not None:
            return self._preallocated[: self._filled]
        if self._file is None:
            parts, self._parts = self._parts, []
            return np.concatenate(parts)
        with self._file:
            mapped = np.memmap(self._file, self._empty.dtype, "r+")
        return np.asarray(mapped).reshape(-1, *self._empty.shape[1:])


class GrowingValues:
    """A `GrowingArray` for batches that may be packed sequences."""

    def __init__(self, peers: int = 1, rows: int = 0) -> None:
        self._fixed, self._steps = GrowingArray(peers, rows), GrowingArray(peers)
        self._offsets: GrowingArray | None = None
        self._count = 0

    def append(self, values: Values) -> None:
        if not isinstance(values, Packed):
            self._fixed.append(values)
            return
        self._steps.append(values.steps)
        is_first = self._offsets is None
        self._offsets = self._offsets or GrowingArray()
        self._offsets.append(values.offsets[0 if is_first else 1 :] + self._count)
        self._count += len(values.steps)

    def finish(self) -> Values:
        if self._offsets is None:
            return self._fixed.finish()
        return Packed(self._steps.finish(), self._offsets.finish())


def writable_copy(array: Array) -> Array:
    """Return a writable copy of an array, on disk if it is too large for memory."""
    copy = GrowingArray()
    copy.append(array)
    return copy.finish()
