"""Write predictions as CSV, JSON Lines, NPY or Parquet, a batch at a time.

A writer's `write` adds a batch of rows, which has the same fields each time. Its `finish` completes
the output, and leaves the stream open.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, BinaryIO, Literal

from netcli.data.writers.csv import CsvWriter, write_matrix
from netcli.data.writers.formatting import OutputColumn, as_array, rows_of
from netcli.data.writers.json_lines import JsonLinesWriter, json_text
from netcli.data.writers.npy import NpyWriter

if TYPE_CHECKING:
    from netcli.data.writers.parquet import ParquetWriter

__all__ = [
    "Format",
    "OutputColumn",
    "as_array",
    "json_text",
    "open_writer",
    "rows_of",
    "write_matrix",
]

Format = Literal["csv", "jsonl", "npy", "parquet"]


def open_writer(
    stream: BinaryIO,
    format: Format,
    *,
    verbatim: bool = False,
    terminal: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> "CsvWriter | JsonLinesWriter | NpyWriter | ParquetWriter":
    """Create the writer for a format.

    `verbatim` leaves formulas in CSV unescaped, and `terminal` escapes control characters. Only
    Parquet holds `metadata`.
    """
    if format == "csv":
        return CsvWriter(stream, verbatim=verbatim, terminal=terminal)
    if format == "jsonl":
        return JsonLinesWriter(stream, terminal=terminal)
    if format == "parquet":
        from netcli.data.writers.parquet import ParquetWriter  # Arrow is slow to import.

        return ParquetWriter(stream, metadata or {})
    return NpyWriter(stream)
