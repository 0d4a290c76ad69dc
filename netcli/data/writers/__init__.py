"""Write predictions as CSV, JSON Lines or NPY, a batch at a time."""

from collections.abc import Mapping
from typing import BinaryIO, Literal, Protocol

from netcli.data.writers.csv import CsvWriter, write_matrix
from netcli.data.writers.formatting import OutputColumn
from netcli.data.writers.json_lines import JsonLinesWriter, json_text
from netcli.data.writers.npy import NpyWriter

__all__ = ["Format", "OutputColumn", "Writer", "json_text", "open_writer", "write_matrix"]

Format = Literal["csv", "jsonl", "npy"]


class Writer(Protocol):
    """The interface of a streaming writer for one output format."""

    def write(self, fields: Mapping[str, OutputColumn]) -> None:
        """Add a batch of rows. Every batch has the same fields, in the same order."""

    def finish(self) -> None:
        """Complete the output. The stream stays open."""


def open_writer(
    stream: BinaryIO, format: Format, *, verbatim: bool = False, terminal: bool = False
) -> Writer:
    """Create the writer for a format.

    `verbatim` leaves formulas in CSV unescaped, and `terminal` escapes control characters.
    """
    if format == "csv":
        return CsvWriter(stream, verbatim=verbatim, terminal=terminal)
    if format == "jsonl":
        return JsonLinesWriter(stream, terminal=terminal)
    return NpyWriter(stream)
