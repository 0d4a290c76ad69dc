"""Tell what kind of data a path holds, and open it. Each reader is imported only when needed."""

import os
import re
from pathlib import Path

from netcli.data.formats.compressed import decompress
from netcli.data.images import IMAGE_SUFFIXES
from netcli.data.source import Expected, ReadOptions, Source
from netcli.data.streams import Stream
from netcli.errors import NetcliError

_MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"PAR1\x15": "parquet"}
_EXTENSIONS = {
    ".npy": "npy",
    ".npz": "npz",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
# An object's first key, or a line that is one list.
_JSON_START = rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*"|\[\s*(?:[-\d\[\]{"]|null).*(?:(?<=\])\s*\n|$))'
_WORKBOOK = "a spreadsheet workbook. Save the sheet as CSV"
_PICTURE = "a picture, not a table. Give a folder of pictures, or a table of their paths"
_ARCHIVE = "compressed in a way that netcli does not read. Unpack it, or use gzip"
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
    b"\x89PNG": _PICTURE,
    b"\xff\xd8\xff": _PICTURE,
    b"GIF87a": _PICTURE,
    b"GIF89a": _PICTURE,
    b"II*\0": _PICTURE,
    b"MM\0*": _PICTURE,
    b"BZh91AY": _ARCHIVE,
    b"\xfd7zXZ": _ARCHIVE,
    b"\x28\xb5\x2f\xfd": _ARCHIVE,
    b"%PDF-": "a PDF document. Export the table as CSV",
    b"ARROW1\0": "an Arrow file. Save the table as Parquet",
    b"\x89HDF": "an HDF5 file. Save the data as NPY or Parquet",
    b"SQLite format 3\0": "an SQLite database. Export the table as CSV",
}


def open_source(
    path: Path,
    options: ReadOptions = ReadOptions(),  # noqa: B008 (immutable)
    expected: Expected = Expected(),  # noqa: B008
    *,
    rereadable: bool = False,
) -> Source:
    """Open a file, a folder of images, or standard input for `-`.

    A pipe can be read once, unless `rereadable`, which also makes a small table's later passes
    free.
    """
    is_folder = str(path) != "-" and os.path.isdir(path)  # noqa: PTH112 (is_dir raises on a long name)
    if is_folder or path.suffix.lower() in IMAGE_SUFFIXES:
        from netcli.data.formats.image_folder import open_image_folder

        return open_image_folder(path)
    stream = Stream.open(path)
    if rereadable and not stream.rereadable:
        stream.spool()
    decompress(stream)
    kind = _kind(stream, Path(path.name.lower().removesuffix(".gz")).suffix)
    source = _open(kind, stream, options, expected)
    source.folder, source.options = stream.folder, options
    if rereadable and kind in ("text", "jsonl"):
        from netcli.data.remembering import remembered

        return remembered(source, stream)
    return source


def _kind(stream: Stream, extension: str) -> str:
    """The first bytes decide where they can, and else the extension."""
    start = stream.peek(4096)
    for magic, what in _FOREIGN.items():
        if start.startswith(magic):
            raise NetcliError(f"this is {what}.", stream.name)
    if start.startswith(b"PK\x03\x04") and b".npy" not in start:
        is_workbook = extension in (".xlsx", ".xlsm", ".ods") or b"[Content_Types]" in start
        raise NetcliError(f"this is {_WORKBOOK if is_workbook else _ARCHIVE}.", stream.name)
    for magic, kind in _MAGIC.items():
        if start.startswith(magic):
            return kind
    if extension:
        return _EXTENSIONS.get(extension, "text")
    return "jsonl" if re.match(_JSON_START, start) else "text"


def _open(kind: str, stream: Stream, options: ReadOptions, expected: Expected) -> Source:
    if kind in ("npy", "npz"):
        from netcli.data.formats.npy import open_npy, open_npz

        return open_npy(stream) if kind == "npy" else open_npz(stream)
    if kind == "parquet":
        from netcli.data.formats.parquet import ParquetTable

        return ParquetTable(stream)
    if kind == "jsonl":
        from netcli.data.formats.json_lines import JsonLines

        return JsonLines(stream, options.encoding, expected)
    from netcli.data.text.table import TextTable

    return TextTable(stream, options, expected)
