"""Writing a model's answers in the form that `netcli run` was asked for."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

import click

from netcli.api.outputs import Destination
from netcli.api.predicting import (
    explainer_of,
    predictor_of,
    stream_answers,
    with_interval,
    with_threshold,
)
from netcli.arrays import is_varying
from netcli.cli.pictures import PictureFolder, picture_file
from netcli.data.images import IMAGE_SUFFIXES
from netcli.data.source import Categories, Source
from netcli.data.writers import Format, OutputColumn, Writer, json_text, open_writer
from netcli.errors import NetcliError, quoted
from netcli.files import is_stream
from netcli.heads.base import Fields
from netcli.model.columns import match_kept
from netcli.model.model import Model
from netcli.model.predict import Answered, Form
from netcli.model.values import parse_value, source_of_value
from netcli.notices import refusing_notices

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".json": "jsonl",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".npy": "npy",
}


@dataclass(eq=False, repr=False)
class Answering:
    model: Model
    output: Destination | PictureFolder
    format: Format | None
    keep: Sequence[str]
    only_as: str | None
    top: int | None
    threshold: float | None
    explain: int | None
    interval: float | None
    layer: str | None
    batch_size: int | None
    strict: bool
    verbatim: bool

    def __post_init__(self) -> None:
        self.model = with_threshold(self.model, self.threshold, self.layer)
        self.model = with_interval(self.model, self.interval, self.layer)
        self._predictor = predictor_of(self.model, self.layer, self.batch_size)
        self._suffix = self.output.path.suffix.lower()
        if self.top and self.only_as:
            raise click.UsageError("--as writes only the prediction, so it cannot go with --top.")
        if self._addition and self.only_as:
            raise click.UsageError(
                f"--as writes only the prediction, so leave out {self._addition}."
            )
        with refusing_notices(self.strict):
            self._explainer = explainer_of(self.model, self.explain, self.layer)

    @property
    def _addition(self) -> str | None:
        """An option that was given, and that adds columns to the answers."""
        return "--explain" if self.explain else "--interval" if self.interval else None

    def write(self, source: Source) -> None:
        if isinstance(self.output, PictureFolder):
            self.output.write(self._pictures(source, ".png"), self.strict)
        elif self._suffix in IMAGE_SUFFIXES and not self.format:
            self._write_picture(source, self.output)
        else:
            self._write_table(source, self.output)

    def write_for_value(self, text: str) -> None:
        """As JSON: the bare output or, with a decoder, its row; and a list of them for a batch."""
        with refusing_notices(self.strict):
            source, is_batch = source_of_value(self.model, parse_value(self.model, text))
        if (
            isinstance(self.output, PictureFolder)
            or self.format
            or self._suffix not in ("", ".json")
        ):
            self.write(source)
            return
        with refusing_notices(self.strict):
            rows = [row for fields in self._batches(source, "jsonl") for row in _rows(fields)]
        rows = [row["output"] if list(row) == ["output"] else row for row in rows]
        with self.output.open() as stream:
            stream.write(
                f"{json_text(rows if is_batch else rows[0])}\n".encode(errors="backslashreplace")
            )

    def _write_table(self, source: Source, output: Destination) -> None:
        format = self._chosen_format()
        with output.open() as destination:
            is_held = self.strict and is_stream(output.path)
            with _held_back(destination) if is_held else nullcontext(destination) as stream:
                terminal = destination.isatty()
                writer = open_writer(stream, format, verbatim=self.verbatim, terminal=terminal)
                with refusing_notices(self.strict):
                    _write_behind(writer, self._batches(source, format))
                writer.finish()  # Its notice is about the output, so --strict lets it pass.

    def _batches(self, source: Source, format: Format) -> Iterator[Fields]:
        """The kept cells and the answers. No rows give one empty batch, which makes a header."""
        kept = dict(
            zip(self.keep, match_kept(self.keep, self.model.signature.layout, source), strict=True)
        )
        empty = self._fields(self._predictor.nothing(), format)
        for name in kept.keys() & _column_names(empty, format):
            raise NetcliError(
                f"the output has a column {quoted(name)} of its own, so that one cannot be kept. "
                "Rename it, or name the prediction with --as."
            )
        batch = None
        for batch, answers in stream_answers(self.model, self._predictor, source, [*kept.values()]):
            cells = {name: batch.verbatim(column) for name, column in kept.items()}
            yield cells | self._fields(answers, format)
        if batch is None:
            yield {name: [] for name in kept} | empty

    def _chosen_format(self) -> Format:
        format = self.format or _FORMATS.get(self._suffix)
        if format is None and self._suffix not in ("", ".txt"):
            raise click.UsageError("-o must end in .csv, .jsonl or .npy, or be given a --format.")
        if any(is_varying(head.sizes) for head in self._predictor.heads):
            if format not in (None, "jsonl"):
                raise NetcliError("outputs of varying length need --format jsonl.")
            return "jsonl"
        if format == "npy" and (self.keep or self.top or self.only_as):
            raise click.UsageError("NPY holds the outputs alone, so no --keep, --top or --as.")
        if format == "npy" and self._addition:
            raise click.UsageError(f"NPY holds the outputs alone, so no {self._addition}.")
        if format == "npy" and self.threshold is not None:
            raise click.UsageError("NPY holds the probabilities alone, so no --threshold.")
        if format == "npy" and str(self.output.path) == "-" and sys.stdout.isatty():
            raise click.UsageError("NPY is not text. Name a file with -o.")
        return format or "csv"

    def _fields(self, answered: Answered, format: Format) -> Fields:
        if format == "npy":
            return {"output": self._predictor.array(answered)}
        form = Form(format == "jsonl", self.only_as, self.top, self._explainer)
        return self._predictor.fields(answered, form)

    def _write_picture(self, source: Source, output: Destination) -> None:
        with refusing_notices(self.strict):
            pictures = list(islice(self._pictures(source, self._suffix), 2))
        if len(pictures) != 1:
            message = "a picture file takes exactly one example. Name a folder, as in -o pictures/."
            raise NetcliError(message, source.name)
        with output.open() as stream:
            stream.write(pictures[0])

    def _pictures(self, source: Source, suffix: str) -> Iterator[bytes]:
        if self.format or self.keep or self.only_as or self.top or self._addition:
            raise click.UsageError(
                "pictures have no --format, --keep, --as, --top, --explain or --interval."
            )
        batches = stream_answers(self.model, self._predictor, source)
        self._predictor.pictures(self._predictor.nothing())  # Refuses a net that gives none.
        stacks = (self._predictor.pictures(answered) for _, answered in batches)
        return (picture_file(pixels, suffix) for stack in stacks for pixels in stack)


@contextmanager
def _held_back(destination: BinaryIO) -> Iterator[BinaryIO]:
    """A stream whose bytes go on to `destination` only if the block ends without an error."""
    import shutil
    import tempfile

    with tempfile.TemporaryFile() as held:
        yield held
        held.seek(0)
        shutil.copyfileobj(held, destination)


def _rows(column: OutputColumn) -> list[Any]:
    """Each row's value. Named columns give a mapping for each row."""
    if isinstance(column, Mapping):
        rows = zip(*map(_rows, column.values()), strict=True)
        return [dict(zip(column, row, strict=True)) for row in rows]
    if isinstance(column, Categories):
        return [column.names[code] for code in column.codes]
    return list(column)


def _write_behind(writer: Writer, batches: Iterator[Fields]) -> None:
    """Write each batch on another thread while the next is computed. One batch needs no thread."""
    writer.write(next(batches))
    if (second := next(batches, None)) is None:
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(writer.write, second)
        for fields in batches:
            writing.result()
            writing = thread.submit(writer.write, fields)
        writing.result()


def _column_names(fields: Fields, format: Format) -> set[str]:
    widths = {name: getattr(field, "shape", ())[1:] for name, field in fields.items()}
    spread = {f"{name}_{at}" for name, sizes in widths.items() for n in sizes for at in range(n)}
    return set(fields) | (spread if format == "csv" else set())
