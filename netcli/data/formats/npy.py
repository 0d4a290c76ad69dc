"""NPY and NPZ files, and the arrays that a spec names. Nothing is ever unpickled."""

import math
import mmap
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from netcli.data.memory import ArraySource, from_array, from_columns
from netcli.data.source import Expected, ReadOptions, Source
from netcli.data.streams import Stream
from netcli.errors import NetcliError, quoted

NPY_MAGIC = b"\x93NUMPY"


def open_npy(stream: Stream) -> Source:
    """Map the file read-only: such pages count against no limit on the data segment."""
    array, mapping = _map_npy(stream)
    if array.dtype.names:
        return from_array(array, stream.name)

    def release() -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)

    return ArraySource(np.atleast_1d(array), stream.name, release)


def open_npz(stream: Stream) -> Source:
    """Each array is a named column, but one array alone is like an NPY file."""
    arrays = _read_npz(stream)
    if len(arrays) == 1:
        return from_array(arrays.popitem()[1], stream.name)
    return from_columns(arrays, stream.name)


def load_npz(path: Path) -> dict[str, NDArray[Any]]:
    return _read_npz(Stream.open(path))


def load_array(path: Path) -> NDArray[Any]:
    """The real numbers of an NPY file, or of a text table with no header as a matrix."""
    stream = Stream.open(path)
    if path.suffix.lower() == ".npy" or stream.peek(len(NPY_MAGIC)) == NPY_MAGIC:
        array = np.array(_map_npy(stream)[0])
        if array.dtype.kind not in "biuf":
            message = f"this array holds {array.dtype} values. Save it as real numbers."
            raise NetcliError(message, stream.name)
        return array
    from netcli.data.text.table import TextTable

    table = TextTable(
        stream, ReadOptions(header=False, skip_rows=0), Expected(), refuse_totals=False
    )
    columns = range(table.width)
    parts = [batch.numbers(columns) for batch in table.batches(columns)]
    return np.ascontiguousarray(np.concatenate(parts))


def _map_npy(stream: Stream) -> tuple[NDArray[Any], mmap.mmap]:
    file = stream.as_file()
    shape, fortran, dtype = _read_header(file, stream.name)
    _require_length(shape, dtype, (stream.size or 0) - file.tell(), stream.name)
    try:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        order: Any = "F" if fortran else "C"
        return np.ndarray(shape, dtype, mapping, file.tell(), order=order), mapping
    except (OSError, ValueError, OverflowError) as error:
        raise NetcliError(f"cannot map this NPY file: {error}.", stream.name) from error


def _read_npz(stream: Stream) -> dict[str, NDArray[Any]]:
    import zipfile
    import zlib

    arrays = {}
    try:
        with zipfile.ZipFile(stream.as_file()) as archive:
            for member in archive.infolist():
                if not member.filename.endswith(".npy"):
                    raise zipfile.BadZipFile(f"it holds {quoted(member.filename)}")
                key = member.filename.removesuffix(".npy")
                with archive.open(member) as file:
                    arrays[key] = _read_member(file, member.file_size, stream.name, key)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        message = f"this is not a whole NPZ file ({error}). Save it with numpy.savez."
        raise NetcliError(message, stream.name) from error
    except MemoryError:
        message = "these arrays do not fit in memory. Save them as NPY files, which are mapped."
        raise NetcliError(message, stream.name) from None
    if not arrays:
        raise NetcliError("this NPZ file holds no arrays.", stream.name)
    return arrays


def _read_member(file: IO[bytes], size: int, name: str, key: str) -> NDArray[Any]:
    place = f"{name}: array {quoted(key)}"
    shape, _, dtype = _read_header(file, place)
    _require_length(shape, dtype, size - file.tell(), place)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _read_header(file: IO[bytes], place: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    from tokenize import TokenError

    try:
        major, _ = npy.read_magic(file)
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read(file)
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


def _require_length(shape: tuple[int, ...], dtype: np.dtype[Any], found: int, place: str) -> None:
    needed = math.prod(shape) * dtype.itemsize
    if found < needed:
        raise NetcliError(
            f"this array is cut short: shape {list(shape)} takes {needed:,} bytes, but there are "
            f"{found:,}. Save or copy it again.",
            place,
        )
    if 0 in shape[1:] or not dtype.itemsize:
        raise NetcliError(f"the rows of this array, of shape {list(shape)}, are empty.", place)
