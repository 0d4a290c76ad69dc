"""Write one NPY array in batches. Its header holds the number of rows, so it is completed last."""

import os
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from netcli.errors import NetcliError
from netcli.system.files import can_seek


class NpyWriter:
    """A writer of one array, which spools to a temporary file if the stream cannot seek."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._file = stream if can_seek(stream) else _spool()
        self._start = self._file.tell()
        self._rows = 0
        self._template: NDArray[Any] | None = None  # No rows, in the first batch's shape and dtype.

    def write(self, fields: Mapping[str, NDArray[Any]]) -> None:
        (values,) = fields.values()
        if self._template is None:
            self._template = values[:0].copy()
            self._write_header(self._template)
        self._file.write(np.ascontiguousarray(values, self._template.dtype).ravel().data)
        self._rows += len(values)

    def finish(self) -> None:
        if self._template is None:
            self._write_header(np.empty(0, np.float32))
        else:
            end = self._file.tell()
            self._file.seek(self._start)
            self._write_header(self._template)
            if self._file.seek(0, os.SEEK_END) > end:  # The header was appended, not rewritten.
                raise NetcliError("NPY cannot be appended to a file. Use -o or >, and not >>.")
        if self._file is not self._stream:
            with self._file:
                self._file.seek(0)
                self._stream.writelines(iter(lambda: self._file.read(1 << 20), b""))
        self._stream.flush()

    def _write_header(self, template: NDArray[Any]) -> None:
        """Write the header, which NumPy pads to a length that is the same for any row count."""
        header = npy_format.header_data_from_array_1_0(template)
        header["shape"] = (self._rows, *template.shape[1:])
        npy_format.write_array_header_1_0(self._file, header)


def _spool() -> BinaryIO:
    import tempfile

    return tempfile.TemporaryFile()
