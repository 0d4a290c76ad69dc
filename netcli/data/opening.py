"""Open whatever a path holds as a source. Each reader is imported only when needed."""

import io
from pathlib import Path
from typing import Literal

from netcli.data.formats.compressed import decompress
from netcli.data.listing import Listing, is_image_name, list_files, names_several
from netcli.data.recognising import format_of
from netcli.data.source import Expected, ReadOptions, Source
from netcli.data.streams import Stream
from netcli.errors import NetcliError

_MOST_NESTED_ZIPS = 2
# Parsed and converted, a table takes several times the size of its text.
_MAX_CACHED_BYTES = 32 << 20
_TEXT_TABLES = ("text", "arff", "workbook")


def open_source(
    path: Path,
    options: ReadOptions = ReadOptions(),  # noqa: B008 (immutable)
    expected: Expected = Expected(),  # noqa: B008
    *,
    rereadable: bool = False,
) -> Source:
    """Open a file, a folder, a glob, or standard input for `-`.

    A pipe can be read once, unless `rereadable`, which also makes a small table's later passes
    free.
    """
    room = _MAX_CACHED_BYTES if rereadable else 0  # What is left of the cache, after each file.

    def open_file(stream: Stream, expected: Expected, like: Source | None) -> Source:
        nonlocal room
        kind = _unpack(stream)
        source = _open(kind, stream, options, expected, like)
        fits = kind in (*_TEXT_TABLES, "jsonl") and (stream.size or 0) < room
        room = room - len(stream.peek(room)) if fits else 0
        return source

    if names_several(path):
        listing = list_files(path)
        if listing.holds_images:
            return _open_images(listing, str(path))
        from netcli.data.parts import PartedTable

        source: Source = PartedTable(listing, str(path), open_file, expected)
    else:
        stream = Stream.open(path)
        if is_image_name(path):
            return _open_images(Listing(path.parent, [Path(path.name)], []), str(path))
        if rereadable and not stream.rereadable:
            stream.spool()
        source = open_file(stream, expected, None)
    source.is_cached = room > 0
    return source


def open_text(
    text: bytes, name: str, kind: Literal["text", "jsonl"], options: ReadOptions, expected: Expected
) -> Source:
    """A table from someone else. It is never unpacked, and its cells cannot name files."""
    source = _open(kind, Stream(io.BytesIO(text), name, Path()), options, expected)
    source.folder = None
    return source


def _open_images(listing: Listing, name: str) -> Source:
    from netcli.data.formats.image_folder import ImageFolder

    return ImageFolder(listing, name)


def _unpack(stream: Stream) -> str:
    """Take off any compression or archive, and give the format of what is left."""
    for _ in range(_MOST_NESTED_ZIPS + 1):
        decompress(stream)
        if (kind := format_of(stream)) != "zip":
            return kind
        from netcli.data.formats.zipped import unzip, zip_kind

        if (kind := zip_kind(stream)) != "zip":
            return kind
        unzip(stream)
    raise NetcliError("this holds zips within zips. Unpack it.", stream.name)


def _open(
    kind: str, stream: Stream, options: ReadOptions, expected: Expected, like: Source | None = None
) -> Source:
    source = _reader(kind, stream, options, expected, like)
    source.folder = stream.folder
    if kind not in _TEXT_TABLES:  # Those keep the options that they were laid out by.
        source.options = options
    return source


def _reader(
    kind: str, stream: Stream, options: ReadOptions, expected: Expected, like: Source | None
) -> Source:
    if kind == "text":
        from netcli.data.text.table import TextTable

        return TextTable(stream, options, expected, like)
    if kind in ("npy", "npz"):
        from netcli.data.formats.npy import open_npy, open_npz

        return open_npy(stream) if kind == "npy" else open_npz(stream)
    if kind == "parquet":
        from netcli.data.formats.parquet import ParquetTable

        return ParquetTable(stream)
    if kind == "jsonl":
        from netcli.data.formats.json_array import open_json

        return open_json(stream, options, expected)
    if kind == "workbook":
        from netcli.data.formats.workbook import Sheet

        return Sheet(stream, options, expected)
    if kind == "arff":
        from netcli.data.formats.arff import open_arff

        return open_arff(stream, options, expected)
    from netcli.data.formats.idx import open_idx

    return open_idx(stream)
