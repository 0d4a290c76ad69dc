"""Open whatever a path holds as a source."""

import io
import os
from pathlib import Path
from typing import Literal

from netcli.data.formats import FORMATS, open_format
from netcli.data.formats.archives import unpack
from netcli.data.formats.listing import Listing, is_folder_or_glob, is_in_class_folder, list_files
from netcli.data.source import Expected, ReadOptions, Source
from netcli.data.streams import Stream

# Parsed and converted, a table takes several times the size of its text.
_MAX_CACHED_BYTES = 32 << 20


def open_source(
    path: Path,
    options: ReadOptions = ReadOptions(),  # noqa: B008 (immutable)
    expected: Expected = Expected(),  # noqa: B008
    *,
    rereadable: bool = False,
) -> Source:
    """Open a file, a folder, a glob, or standard input for `-`.

    `rereadable` spools a pipe to a temporary file, and caches a small text table for later passes.
    """
    room = _MAX_CACHED_BYTES if rereadable else 0  # What is left of the cache, after each file.

    def open_file(stream: Stream, expected: Expected) -> Source:
        nonlocal room
        format = unpack(stream)
        source = open_format(format, stream, options, expected)
        fits = FORMATS[format].is_cacheable and (stream.size or 0) < room
        room = room - len(stream.peek(room)) if fits else 0
        return source

    if is_folder_or_glob(path):
        listing = list_files(path)
        if listing.medium or _are_documents(listing, path, expected):
            return _open_files(listing, path, options)
        from netcli.data.parts import MultiFileTable

        source: Source = MultiFileTable(listing, str(path), open_file, expected)
    else:
        stream = Stream.open(path)
        listing = Listing(path.parent, [Path(path.name)], [])
        if listing.medium or _are_documents(listing, path, expected):
            return _open_files(listing, path, options)
        if rereadable and not stream.rereadable:
            stream.spool()
        source = open_file(stream, expected)
    source.is_cached = room > 0
    return source


def open_text(
    text: bytes, name: str, kind: Literal["text", "jsonl"], options: ReadOptions, expected: Expected
) -> Source:
    """Open untrusted text as a table. It is never unpacked, and its cells cannot name files."""
    source = open_format(kind, Stream(io.BytesIO(text), name, Path()), options, expected)
    source.folder = None
    return source


def _are_documents(listing: Listing, path: Path, expected: Expected) -> bool:
    """Tell whether each .txt file is one text, and not a table.

    It is in the sub-folders of a folder, and anywhere for a model that was trained on those.
    """
    layouts = [[column.name for column in layout] for layout in expected.layouts]
    return listing.holds_texts and (
        ["text", "label", "file"] in layouts
        or (os.path.isdir(path) and is_in_class_folder(listing.files[0]))  # noqa: PTH112
    )


def _open_files(listing: Listing, path: Path, options: ReadOptions) -> Source:
    from netcli.data.formats.class_folder import ClassFolder

    return ClassFolder(listing, str(path), options.encoding)
