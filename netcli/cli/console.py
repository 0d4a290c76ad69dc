"""Console output: results go to standard output, and messages to standard error."""

import io
import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from netcli.errors import printable
from netcli.system.files import STANDARD_OUTPUT, DescriptorWriter, descriptor_named


class _MessageWriter(DescriptorWriter):
    """A writer that ignores errors, so that an unwritable message never fails a command."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            super().write(data)
        return len(data)


def guard_standard_streams() -> None:
    """Make partial writes to standard output raise, and ignore failed writes to standard error.

    Python's own streams may write a part and say nothing, or hold bytes back until it is too late
    to report a failure. Files and pipes get UTF-8 in any locale. Streams that a caller has put in
    place of Python's are left alone.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The shell closed it.
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    for name, writer in (("stdout", DescriptorWriter), ("stderr", _MessageWriter)):
        if (stream := getattr(sys, name)) is getattr(sys, f"__{name}__"):
            raw: Any = writer(stream.fileno())
            encoding = stream.encoding if stream.isatty() else "utf-8"
            text = io.TextIOWrapper(raw, encoding, stream.errors, write_through=True)
            setattr(sys, name, text)


def stdout_reserved_for(*outputs: Path | None) -> AbstractContextManager[object]:
    """Redirect printed results to standard error if one of `outputs` is standard output."""
    is_taken = any(path and descriptor_named(path) == STANDARD_OUTPUT for path in outputs)
    return redirect_stdout(sys.stderr) if is_taken else nullcontext()


def show(text: str) -> None:
    """Print a result, as UTF-8 in any locale."""
    sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))


def show_json(value: object) -> None:
    show(json.dumps(value, indent=2))


def show_message(text: str) -> None:
    """Print one line to standard error, with control characters escaped."""
    print(printable(text), file=sys.stderr, flush=True)


def show_error(error: Exception) -> None:
    """Print an error to standard error, with a prefix on each line."""
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        text = f"{place}{error.strerror or error}."
    elif isinstance(error, MemoryError):
        text = f"out of memory. Make the net or the batch size smaller. {error}"
    else:
        text = str(error)
    for line in text.split("\n"):
        show_message(("     " if line.startswith(" ") else "Error: ") + line)


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: Sequence[int] = (0,)
) -> str:
    """Format a text table, with `text_columns` aligned left and the others right."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, column: int) -> str:
        spaces = " " * (widths[column] - cell_len(cell))
        return cell + spaces if column in text_columns else spaces + cell

    return "\n".join("  ".join(map(padded, line, range(len(line)))).rstrip() for line in lines)
