"""Writing answers to a file, a stream or a folder of images, as `netcli run` does."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import BinaryIO, get_args

from netcli.api.answers import Answerer
from netcli.api.images import ImageFolder, image_file
from netcli.api.loading import FilePath
from netcli.api.output_kinds import ANSWERS
from netcli.api.outputs import Destination, Reads
from netcli.data.images import IMAGE_SUFFIXES
from netcli.data.source import Source
from netcli.data.writers import Format, open_writer
from netcli.errors import NetcliError, UsageError, listed, quoted
from netcli.heads.base import Fields
from netcli.notices import refusing_notices
from netcli.system.files import is_stream, names_folder

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".json": "jsonl",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".npy": "npy",
}


class AnswerFile:
    """Where answers go. Making one refuses, before any work, a place that cannot be written."""

    def __init__(
        self,
        output: FilePath,
        reads: Reads,
        *,
        format: Format | None,
        force: bool,
        strict: bool,
        verbatim: bool,
    ) -> None:
        if format not in (None, *get_args(Format)):
            raise UsageError(
                f"--format is one of {listed(get_args(Format))}, not {quoted(format)}."
            )
        path = Path(output)
        self._output: Destination | ImageFolder
        if names_folder(os.fspath(output)) or (output != "-" and path.is_dir()):
            self._output = ImageFolder(path, reads, force)
        else:
            self._output = Destination(path, ANSWERS, reads, force)
        self._format, self._suffix = format, path.suffix.lower()
        self._strict, self._verbatim = strict, verbatim

    def write(self, answerer: Answerer, source: Source) -> None:
        if isinstance(self._output, ImageFolder):
            self._output.write(self._images(answerer, source, ".png"), self._strict)
        elif self._suffix in IMAGE_SUFFIXES and not self._format:
            self._write_image(answerer, source, self._output)
        else:
            self._write_table(answerer, source, self._output)

    def write_for_value(self, answerer: Answerer, source: Source, is_batch: bool) -> None:
        """As one JSON value, unless another form was asked for."""
        is_other = self._format or self._suffix not in ("", ".json")
        if is_other or isinstance(self._output, ImageFolder):
            self.write(answerer, source)
            return
        with refusing_notices(self._strict):
            line = b"".join(answerer.as_json(source, is_batch))
        self._output.write(line)

    def _write_table(self, answerer: Answerer, source: Source, output: Destination) -> None:
        format = self._chosen_format(answerer)
        with output.open() as destination:
            is_held = self._strict and is_stream(output.path)
            with _held_back(destination) if is_held else nullcontext(destination) as stream:
                terminal = destination.isatty()
                writer = open_writer(stream, format, verbatim=self._verbatim, terminal=terminal)

                def write(fields: Fields) -> None:
                    writer.write(fields)
                    stream.flush()  # Whoever reads a pipe may be waiting for these rows.

                with refusing_notices(self._strict):
                    _write_behind(write, answerer.batches(source, format))
                writer.finish()  # Its notice is about the output, so --strict lets it pass.

    def _chosen_format(self, answerer: Answerer) -> Format:
        format, options = self._format or _FORMATS.get(self._suffix), answerer.options
        if format is None and self._suffix not in ("", ".txt"):
            raise UsageError("-o must end in .csv, .jsonl or .npy, or be given a --format.")
        format = answerer.checked_format(format)
        if format == "npy" and (options.keep or options.top or options.as_):
            raise UsageError("NPY holds the outputs alone, so no --keep, --top or --as.")
        if format == "npy" and options.addition:
            raise UsageError(f"NPY holds the outputs alone, so no {options.addition}.")
        if format == "npy" and options.threshold is not None:
            raise UsageError("NPY holds the probabilities alone, so no --threshold.")
        if format == "npy" and str(self._output.path) == "-" and sys.stdout.isatty():
            raise UsageError("NPY is not text. Name a file with -o.")
        return format

    def _write_image(self, answerer: Answerer, source: Source, output: Destination) -> None:
        with refusing_notices(self._strict):
            images = list(islice(self._images(answerer, source, self._suffix), 2))
        if len(images) != 1:
            message = "an image file takes exactly one example. Name a folder, as in -o images/."
            raise NetcliError(message, source.name)
        output.write(images[0])

    def _images(self, answerer: Answerer, source: Source, suffix: str) -> Iterator[bytes]:
        options = answerer.options
        if self._format or options.keep or options.as_ or options.top or options.addition:
            raise UsageError(
                "images have no --format, --keep, --as, --top, --explain or --interval."
            )
        return (image_file(pixels, suffix) for pixels in answerer.images(source))


@contextmanager
def _held_back(destination: BinaryIO) -> Iterator[BinaryIO]:
    """A stream whose bytes go on to `destination` only if the block ends without an error."""
    import shutil
    import tempfile

    with tempfile.TemporaryFile() as held:
        yield held
        held.seek(0)
        shutil.copyfileobj(held, destination)


def _write_behind(write: Callable[[Fields], None], batches: Iterator[Fields]) -> None:
    """Write each batch on another thread while the next is computed. One batch needs no thread."""
    write(next(batches))
    if (second := next(batches, None)) is None:
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write, second)
        for fields in batches:
            writing.result()
            writing = thread.submit(write, fields)
        writing.result()
