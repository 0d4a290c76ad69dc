"""Files of any format that gzip, bzip2 or xz has compressed."""

import importlib
import io
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from netcli.data.limits import CHUNK_BYTES
from netcli.data.streams import Stream, has_line
from netcli.errors import NetcliError

_MODULES = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY&SY": "bz2", rb"\xfd7zXZ\0": "lzma"}


def decompress(stream: Stream) -> None:
    """Have the stream give what it holds, if it is compressed."""
    start = stream.peek(10, has_line)
    for magic, module in _MODULES.items():
        if re.match(magic, start):
            stream.add_filter(partial(_decompressed, module))


def _decompressed(module: str, chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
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
    """Chunks as a file to read."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
