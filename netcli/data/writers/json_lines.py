"""One JSON object for each row."""

from collections.abc import Mapping
from typing import BinaryIO

from netcli.data.writers.spelling import JsonSpelling, OutputColumn, join, row_count


class JsonLinesWriter:
    def __init__(self, stream: BinaryIO, *, terminal: bool) -> None:
        self._stream = stream
        self._spelling = JsonSpelling(terminal=terminal)

    def write(self, fields: Mapping[str, OutputColumn]) -> None:
        self._stream.write(join([*self._spelling.pieces(fields), "\n"], row_count(fields)))

    def finish(self) -> None:
        self._stream.flush()
