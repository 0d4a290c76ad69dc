"""The streams of a Microsoft compound file, which is the container of XLS."""

import struct
from collections.abc import Collection

import numpy as np

_FIRST_MARK = 0xFFFFFFFA  # From here on, a sector's number marks the end of a chain or a gap.
_MINI_SECTOR_BYTES = 64
_ENTRY_BYTES = 128


def compound_streams(data: bytes, names: Collection[str]) -> dict[str, bytes]:
    """Those of the named streams that the file has."""
    size = 1 << struct.unpack_from("<H", data, 30)[0]
    directory, _, cutoff, mini_table, _, more_tables = struct.unpack_from("<6I", data, 48)
    sectors = memoryview(data)[size:]
    table_sectors = _numbers(data[76:512])
    while more_tables < _FIRST_MARK and len(table_sectors) * size < len(data):
        *listed, more_tables = _numbers(sectors[more_tables * size :][:size])
        table_sectors += listed
    table = _numbers(b"".join(sectors[at * size :][:size] for at in table_sectors))
    entries, streams = _chain(sectors, size, table, directory), {}
    for at in range(0, len(entries), _ENTRY_BYTES):
        name = entries[at : at + 64].decode("utf-16-le", "replace").partition("\0")[0]
        start, length = struct.unpack_from("<II", entries, at + 116)
        if name not in names or name in streams:
            continue
        if length >= cutoff:
            streams[name] = _chain(sectors, size, table, start)[:length]
        else:  # Short streams share that of the first entry, with a table of their own.
            shared = _chain(sectors, size, table, struct.unpack_from("<I", entries, 116)[0])
            links = _numbers(_chain(sectors, size, table, mini_table))
            streams[name] = _chain(memoryview(shared), _MINI_SECTOR_BYTES, links, start)[:length]
    return streams


def _numbers(data: bytes | memoryview) -> list[int]:
    return list(np.frombuffer(data, "<u4", len(data) // 4).tolist())


def _chain(sectors: memoryview, size: int, table: list[int], at: int) -> bytes:
    """The sectors from `at` on, where `table` gives each one's successor."""
    parts: dict[int, memoryview] = {}
    while at < len(table) and at not in parts:
        parts[at], at = sectors[at * size :][:size], table[at]
    return b"".join(parts.values())
