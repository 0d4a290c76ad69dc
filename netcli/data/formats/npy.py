"""NPY and NPZ files, and the arrays that a spec names. Nothing is ever unpickled."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from netcli.data.memory import ArraySource, from_array, from_columns
from netcli.data.source import Expected, ReadOptions, Source
from netcli.data.stored_arrays import StoredArray, require_length
from netcli.data.streams import Stream
from netcli.errors import NetcliError, quoted

_MAX_HEADER_BYTES = 4 << 20  # NumPy's own limit leaves room for only some 500 fields.
_DAMAGED_NPZ = "this is not a complete NPZ file ({}). Save it with numpy.savez."
Member = TypeVar("Member")


def open_npy(stream: Stream, options: ReadOptions, expected: Expected) -> Source:
    """Open an NPY file as an array that is read in batches."""
    file = stream.as_file()
    shape, fortran, dtype = _read_header(file, stream.name)
    return ArraySource(StoredArray(stream, file.tell(), shape, dtype, fortran=fortran), stream.name)


def open_npz(stream: Stream, options: ReadOptions, expected: Expected) -> Source:
    """Open an NPZ file with a column for each array. A single array is opened like an NPY file."""
    arrays = _read_npz(stream, _read_array)
    if len(arrays) == 1:
        return from_array(arrays.popitem()[1], stream.name)
    return from_columns(arrays, stream.name)


def load_npz(path: Path) -> dict[str, NDArray[Any]]:
    """Load all the arrays of an NPZ file."""
    return _read_npz(Stream.open(path), _read_array)


def list_npz(path: Path) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
    """Return the shape and dtype of each array in an NPZ file, from its header alone."""
    return _read_npz(Stream.open(path), _describe_array)


def load_array(path: Path) -> NDArray[Any]:
    """Load real numbers from an NPY file, or a matrix from a text table with no header."""
    stream = Stream.open(path)
    if path.suffix.lower() == ".npy" or stream.peek(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
        with stream.parsing("cannot read this NPY file ({}). Save it with numpy.save."):
            array = _read_array(stream.as_file(), stream.size or 0, stream.name)
        if array.dtype.kind not in "biuf":
            message = f"this array holds {array.dtype} values. Save it as real numbers."
            raise NetcliError(message, stream.name)
        return array
    from netcli.data.text.table import TextTable

    table = TextTable(stream, ReadOptions(header=False, skip_rows=0, totals=False), Expected())
    columns = range(table.width)
    parts = [batch.numbers(columns) for batch in table.batches(columns)]
    return np.ascontiguousarray(np.concatenate(parts))


def _read_npz(stream: Stream, read: Callable[[IO[bytes], int, str], Member]) -> dict[str, Member]:
    """Apply `read` to each member of an NPZ file, with clear errors for a damaged one."""
    import zipfile

    arrays = {}
    try:
        with stream.parsing(_DAMAGED_NPZ), zipfile.ZipFile(stream.as_file()) as archive:
            for member in archive.infolist():
                if not member.filename.endswith(".npy"):
                    raise zipfile.BadZipFile(f"it holds {quoted(member.filename)}")
                key = member.filename.removesuffix(".npy")
                with archive.open(member) as file:
                    place = f"{stream.name}: array {quoted(key)}"
                    arrays[key] = read(file, member.file_size, place)
    except MemoryError:
        message = "these arrays do not fit in memory. Save them as NPY files, which stream."
        raise NetcliError(message, stream.name) from None
    if not arrays:
        raise NetcliError("this NPZ file holds no arrays.", stream.name)
    return arrays


def _describe_array(
    file: IO[bytes], size: int, place: str
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return a stored array's shape and dtype, after checking that it is not truncated."""
    shape, _, dtype = _read_header(file, place)
    require_length(shape, dtype, size - file.tell(), place)
    return shape, dtype


def _read_array(file: IO[bytes], size: int, place: str) -> NDArray[Any]:
    _describe_array(file, size, place)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False, max_header_size=_MAX_HEADER_BYTES)


def _read_header(file: IO[bytes], place: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return an NPY header's shape, whether it is in Fortran order, and its dtype."""
    from tokenize import TokenError

    try:
        major, _ = npy.read_magic(file)
        if major == 1:
            shape, fortran, dtype = npy.read_array_header_1_0(file, _MAX_HEADER_BYTES)
        else:
            header = file if major == 2 else _as_version_2(file)
            shape, fortran, dtype = npy.read_array_header_2_0(header, _MAX_HEADER_BYTES)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise NetcliError(
            "this is not an NPY file, or its header is damaged. Save the array with numpy.save; "
            "if it is a text table, name it .csv.",
            place,
        ) from error
    if dtype.hasobject:
        raise NetcliError(
            "this array holds pickled Python objects, which are unsafe to load. Save it with a "
            "number or string dtype, or use JSON Lines for rows of different lengths.",
            place,
        )
    return shape, fortran, dtype


def _as_version_2(file: IO[bytes]) -> IO[bytes]:
    """Re-encode a version 3 header, which is UTF-8 and has no public reader in NumPy."""
    size = min(int.from_bytes(file.read(4), "little"), _MAX_HEADER_BYTES)
    header = file.read(size).decode().encode("ascii", "backslashreplace")
    return io.BytesIO(len(header).to_bytes(4, "little") + header)
