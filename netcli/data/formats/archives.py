"""Compressed files and zip archives, which are unpacked as they are read."""

import importlib
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netcli.data.formats import TORCH_FILE, detect_format
from netcli.data.formats.listing import choose_files, is_system_file
from netcli.data.limits import CHUNK_BYTES
from netcli.data.streams import Stream, has_line
from netcli.errors import NetcliError, listed, printable

if TYPE_CHECKING:
    from zipfile import ZipFile

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_MAX_NESTED_ZIPS = 2
_DAMAGED_ZIP = "cannot read this zip file ({}). Copy it again, or unpack it."
_MODULES = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY&SY": "bz2", rb"\xfd7zXZ\0": "lzma"}


def unpack(stream: Stream) -> str:
    """Remove any compression or archive from a stream, and name the format of what is inside."""
    for _ in range(_MAX_NESTED_ZIPS + 1):
        _decompress(stream)
        if not stream.peek(4, has_line).startswith(_ZIP_MAGIC):
            return detect_format(stream)
        import zipfile

        with stream.parsing(_DAMAGED_ZIP):
            archive = zipfile.ZipFile(stream.as_file())
        if name := _zip_based_format(archive.namelist(), stream.name):
            return name
        _extract_table(stream, archive)
    raise NetcliError("this holds zips within zips. Unpack it.", stream.name)


def _decompress(stream: Stream) -> None:
    """Add a decompression filter to the stream, if it is gzip, bzip2 or xz."""
    start = stream.peek(10, has_line)
    for magic, module in _MODULES.items():
        if re.match(magic, start):
            stream.add_filter(partial(_decompressed, module))


def _decompressed(module: str, chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Yield the chunks as decompressed by the named module of the standard library."""
    opener = importlib.import_module(module).open
    try:
        with opener(io.BufferedReader(_ChunkFile(chunks), CHUNK_BYTES)) as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")
    except (NetcliError, MemoryError):
        raise
    except Exception as error:  # Each module has errors of its own.
        message = f"this {module} file is damaged ({error}). Copy it again."
        raise NetcliError(message, name) from error


class _ChunkFile(io.RawIOBase):
    """A readable file over an iterator of chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _zip_based_format(names: Sequence[str], place: str) -> str | None:
    """Name the format that a zip with these members is, or return None for a plain archive."""
    if "content.xml" in names or any(name.lower().startswith("xl/workbook.") for name in names):
        return "workbook"
    if "[Content_Types].xml" in names:
        message = "this is an Office document, but no workbook. Paste its table into a sheet."
        raise NetcliError(message, place)
    if any(name.endswith("/data.pkl") for name in names):
        raise NetcliError(f"this is {TORCH_FILE}.", place)
    return "npz" if names and all(name.endswith(".npy") for name in names) else None


def _extract_table(stream: Stream, archive: "ZipFile") -> None:
    """Make the stream yield the archive's only table, and take on its name."""
    members = {
        Path(member.filename): member for member in archive.infolist() if not member.is_dir()
    }
    visible = [path for path in members if not is_system_file(path)]
    tables = visible if len(visible) == 1 else choose_files(visible, any_depth=True)
    if len(tables) != 1:
        raise NetcliError(
            f"this zip holds {listed(tables or visible, 5) or 'nothing'}, and not one table. "
            "Unpack it, and give one file, or the folder.",
            stream.name,
        )
    member = members[tables[0]]
    if member.flag_bits & 1:  # The zip format's flag for encryption.
        raise NetcliError(_DAMAGED_ZIP.format("it has a password"), stream.name)

    def extract(_: Iterator[bytes], name: str) -> Iterator[bytes]:
        with stream.parsing(_DAMAGED_ZIP), archive.open(member) as file:
            for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
                stream.require_unchanged()
                yield chunk

    stream.add_filter(extract)
    stream.name += f"/{printable(tables[0].as_posix())}"
