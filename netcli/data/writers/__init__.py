"""Write predictions as CSV, JSON Lines or NPY, a batch at a time.

A writer's `write` adds a batch of rows, which has the same fields each time. Its `finish` completes
the output, and leaves the stream open.
"""

from typing import BinaryIO, Literal

from netcli.data.writers.csv import CsvWriter, write_matrix
from netcli.data.writers.formatting import OutputColumn
from netcli.data.writers.json_lines import JsonLinesWriter, json_text
from netcli.data.writers.npy import NpyWriter

__all__ = ["Format", "OutputColumn", "json_text", "open_writer", "write_matrix"]

Format = Literal["csv", "jsonl", "npy"]


def open_writer(
    stream: BinaryIO, format: Format, *, verbatim: bool = False, terminal: bool = False
) -> CsvWriter | JsonLinesWriter | NpyWriter:
    """Create the writer for a format.

    `verbatim` leaves formulas in CSV unescaped, and `terminal` escapes control characters.
    """
    if format == "csv":
        return CsvWriter(stream, verbatim=verbatim, terminal=terminal)
    if format == "jsonl":
        return JsonLinesWriter(stream, terminal=terminal)
    return NpyWriter(stream)
