"""An array in a file, read some rows at a time.

It is not memory-mapped, since a mapped file that another program truncates kills the process with
SIGBUS.
"""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netcli.data.streams import Stream, file_changed_error, reading_file
from netcli.errors import NetcliError

# In Fortran order each column takes a read of its own, so many rows are read ahead.
_SLAB_BYTES = 32 << 20


class StoredArray:
    """An array whose values begin `offset` bytes into a stream. A scalar counts as one row."""

    def __init__(
        self,
        stream: Stream,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        *,
        fortran: bool = False,
    ) -> None:
        require_length(shape, dtype, (stream.size or 0) - offset, stream.name)
        self.shape, self.dtype = shape or (1,), dtype
        self._stream, self._file, self._offset = stream, stream.as_file(), offset
        self._row_values = math.prod(shape[1:])
        self._fortran = fortran
        self._reading = threading.Lock()  # A pass may begin while another reads ahead.
        self._slab_start, self._slab = 0, np.empty((0, *shape[1:]), dtype)

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        with self._reading:
            return self._read(*rows.indices(self.shape[0])[:2])

    def _read(self, start: int, stop: int) -> NDArray[Any]:
        """Read a range of rows, by way of a larger cached slab if the array is in Fortran order."""
        if not self._fortran:
            values = np.empty((stop - start, *self.shape[1:]), self.dtype)
            self._fill(values.reshape(1, -1), [start * self._row_values])
            return values
        if not self._slab_start <= start <= stop <= self._slab_start + len(self._slab):
            ahead = _SLAB_BYTES // (self._row_values * self.dtype.itemsize)
            count = min(max(stop - start, ahead), self.shape[0] - start)
            columns = np.empty((self._row_values, count), self.dtype)
            self._fill(columns, range(start, math.prod(self.shape), self.shape[0]))
            self._slab_start, self._slab = start, columns.reshape(*self.shape[:0:-1], count).T
        return self._slab[start - self._slab_start : stop - self._slab_start]

    def _fill(self, runs: NDArray[Any], starts: list[int] | range) -> None:
        """Fill each row of `runs` from the file, at the matching flat index in `starts`."""
        file: Any = self._file
        with reading_file(self._stream.name):
            for run, start in zip(runs.view(np.uint8), starts, strict=True):
                file.seek(self._offset + start * self.dtype.itemsize)
                if file.readinto(run) < len(run):
                    raise file_changed_error(self._stream.name)
        self._stream.require_unchanged()


def require_length(shape: tuple[int, ...], dtype: np.dtype[Any], found: int, place: str) -> None:
    """Refuse an array whose header claims more than the `found` bytes that follow it."""
    needed = math.prod(shape) * dtype.itemsize
    if found < needed or min(shape, default=0) < 0:
        raise NetcliError(
            f"this array is truncated: shape {list(shape)} takes {needed:,} bytes, but there are "
            f"{found:,}. Save or copy it again.",
            place,
        )
    if 0 in shape[1:] or not dtype.itemsize:
        raise NetcliError(f"the rows of this array, of shape {list(shape)}, are empty.", place)
