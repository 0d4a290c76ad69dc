"""Weka's ARFF, rewritten line for line as CSV."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from netcli.data.batches import ColumnSource
from netcli.data.filters import to_utf8
from netcli.data.limits import MAX_ROW_BYTES
from netcli.data.source import Expected, ReadOptions
from netcli.data.streams import Stream
from netcli.data.text.table import TextTable
from netcli.errors import NetcliError, Place

_QUOTED = rb"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rb"(?im)^[ \t]*@attribute\s+(%b|[^\s{]+)\s*(\S*)" % _QUOTED)
_DATA = re.compile(rb"(?im)^[ \t]*@data\b")
_VALUE = re.compile(rb"\s*(%b|[^,%%]*?)\s*(,|%%|$)" % _QUOTED)
_NOT_PLAIN = re.compile(rb"""['"%?{]""")
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}


def open_arff(stream: Stream, options: ReadOptions, expected: Expected) -> ColumnSource:
    stream.add_filter(to_utf8(options.encoding))
    start = stream.peek(MAX_ROW_BYTES)
    data = _DATA.search(start)
    attributes = _ATTRIBUTE.findall(start[: data.start()]) if data else []
    if not data or not attributes or any(kind.lower() == b"relational" for _, kind in attributes):
        message = "this ARFF file is not one flat table of attributes. Save it from Weka as CSV."
        raise NetcliError(message, stream.name)
    above = len(start[: data.start()].splitlines())
    header = b",".join(_csv_cell(name) for name, _ in attributes)
    stream.add_filter(partial(_as_csv, above, header))
    layout = ReadOptions(",", ".", True, above, quote="double", header_rows=1, totals=False)
    return TextTable(stream, layout._replace(day_first=options.day_first), expected)


def _as_csv(above: int, header: bytes, chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The header takes the place of `@data`, so that every row keeps its line."""
    yield b"\n" * above + header + b"\n"
    lines = islice(enumerate(_lines(chunks), 1), above + 1, None)
    while some := list(islice(lines, 1000)):
        yield b"".join(_csv_row(text, name, line) + b"\n" for line, text in some)


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chain(chunks, [b"\n"]):
        *lines, rest = (rest + chunk).splitlines(keepends=True) or [b""]
        yield from lines
    yield rest


def _csv_row(text: bytes, name: str, line: int) -> bytes:
    text = text.strip()
    if not _NOT_PLAIN.search(text):
        return b",".join(map(bytes.strip, text.split(b",")))
    if text.startswith(b"{"):
        message = "this is sparse ARFF. Save it from Weka as CSV."
        raise NetcliError(message, Place(name, line))
    cells = []
    for value, end in _VALUE.findall(text):
        cells.append(_csv_cell(value))
        if end != b",":
            break
    return b",".join(cells)


def _csv_cell(value: bytes) -> bytes:
    if value in (b"?", b""):
        return b""
    if re.fullmatch(_QUOTED, value):
        value = re.sub(rb"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), value[1:-1])
    return b'"%b"' % value.replace(b'"', b'""')
