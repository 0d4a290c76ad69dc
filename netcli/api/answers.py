"""A model's answers with the options of `netcli run`, which `predict` and the server share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

from netcli.arrays import Array, is_varying
from netcli.data.source import Batch, Categories, Source
from netcli.data.writers import Format, OutputColumn, json_text
from netcli.errors import NetcliError, UsageError, quoted, require_count
from netcli.evaluation.intervals import MOST_VALUES
from netcli.heads.base import Fields, Head
from netcli.model.columns import match_kept
from netcli.model.model import Model
from netcli.model.predict import Answered, Form

_ROWS_A_PIECE = 256


class AnswerOptions(NamedTuple):
    """The options that say what an answer holds. `as_` is `--as`."""

    keep: Sequence[str] = ()
    as_: str | None = None
    top: int | None = None
    threshold: float | None = None
    explain: int | None = None
    interval: float | None = None
    layer: str | None = None
    batch_size: int | None = None

    @property
    def addition(self) -> str | None:
        """An option that was given, and that adds columns to the answers."""
        return "--explain" if self.explain else "--interval" if self.interval else None

    def check(self) -> None:
        require_count("--top", self.top)
        require_count("--explain", self.explain)
        require_count("--batch-size", self.batch_size)
        for flag, share in (("--threshold", self.threshold), ("--interval", self.interval)):
            if share is not None and not isinstance(share, Real):
                raise UsageError(f"{flag} is a number from 0 to 1, and not {quoted(share)}.")
        if self.as_ and (other := "--top" if self.top else self.addition):
            raise UsageError(f"--as writes only the prediction, so leave out {other}.")
        for name in ("threshold", "interval", "explain") if self.layer is not None else ():
            if getattr(self, name) is not None:
                message = f"--{name} is for the net's answers, so it cannot go with --layer."
                raise NetcliError(message)


class Answerer:
    """Answers with one model and one set of options, from any number of threads."""

    def __init__(self, model: Model, options: AnswerOptions) -> None:
        options.check()
        self.options = options
        self.model = with_interval(_with_threshold(model, options.threshold), options.interval)
        for name in ("keep", "explain", "layer") if model.spec.series else ():
            if getattr(options, name):
                raise NetcliError(
                    f"--{name} is for rows that each get an answer, and forecasts are new rows, "
                    "with a group and a time of their own. Leave it out."
                )
        if options.layer is None and options.batch_size is None:
            self._predictor = model.predictor.with_signature(self.model.signature)
        else:
            self._predictor = self.model.new_predictor(options.layer, options.batch_size)
        self._explainer = None
        if options.explain is not None:
            from netcli.model.explain import Explainer

            self._explainer = Explainer(self.model, options.explain)

    def checked_format(self, format: Format | None) -> Format:
        """With none, CSV if that can hold the answers."""
        if not any(is_varying(head.sizes) for head in self._predictor.heads):
            return format or "csv"
        if format not in (None, "jsonl"):
            raise NetcliError("outputs of varying length need --format jsonl.")
        return "jsonl"

    def nothing(self, format: Format) -> Fields:
        """The answers' columns, with no rows."""
        return self._fields(self._predictor.nothing(), format)

    def batches(self, source: Source, format: Format) -> Iterator[Fields]:
        """The kept cells and the answers. No rows give one empty batch, which makes a header."""
        kept, batch = self._kept(source, format) if self.options.keep else {}, None
        for batch, answered in self._stream(source, list(kept.values())):
            cells = {name: batch.verbatim(column) for name, column in kept.items()}
            yield cells | self._fields(answered, format)
        if batch is None:
            yield {name: [] for name in kept} | self.nothing(format)

    def as_json(self, source: Source, is_batch: bool) -> Iterator[bytes]:
        """One line, in pieces: the bare output or, with a decoder, its row; or a list of them."""
        rows = (row for fields in self.batches(source, "jsonl") for row in _rows(fields))
        rows = (row["output"] if list(row) == ["output"] else row for row in rows)
        some = list(islice(rows, _ROWS_A_PIECE))
        if len(some) < _ROWS_A_PIECE:
            yield json_line(some if is_batch or len(some) != 1 else some[0])
            return
        opening = b"["
        while some:
            yield opening + json_line(some)[1:-2]
            opening, some = b", ", list(islice(rows, _ROWS_A_PIECE))
        yield b"]\n"

    def images(self, source: Source) -> Iterator[Array]:
        self._predictor.images(self._predictor.nothing())  # Refuses a net that gives none.
        stacks = (self._predictor.images(answered) for _, answered in self._stream(source))
        return (pixels for stack in stacks for pixels in stack)

    def _stream(self, source: Source, kept: Sequence[int] = ()) -> Iterator[tuple[Batch, Answered]]:
        self.model.note_if_random()
        return self._predictor.stream(source, kept)

    def _kept(self, source: Source, format: Format) -> dict[str, int]:
        names = self.options.keep
        kept = dict(zip(names, match_kept(names, self.model.signature.layout, source), strict=True))
        for name in kept.keys() & _column_names(self.nothing(format), format):
            raise NetcliError(
                f"the output has a column {quoted(name)} of its own, so that one cannot be kept. "
                "Rename it, or name the prediction with --as."
            )
        return kept

    def _fields(self, answered: Answered, format: Format) -> Fields:
        if format == "npy":
            return {"output": self._predictor.array(answered)}
        form = Form(format == "jsonl", self.options.as_, self.options.top, self._explainer)
        return self._predictor.fields(answered, form)


def json_line(value: object) -> bytes:
    return f"{json_text(value)}\n".encode(errors="backslashreplace")


def with_interval(model: Model, level: float | None) -> Model:
    """A model whose every number comes with an interval that holds this share of the targets."""
    if level is None:
        return model
    if not 0 < level < 1:
        raise NetcliError(f"--interval is a share between 0 and 1, such as 0.9, and not {level:g}.")
    return _with_heads(
        model,
        [head.with_interval(level) for head in model.heads],
        f"--interval is for a number decoder that gives up to {MOST_VALUES} numbers for a row, "
        "and this net has none.",
    )


def _with_threshold(model: Model, threshold: float | None) -> Model:
    """A model whose every output with two labels has this threshold."""
    if threshold is None:
        return model
    if not 0 <= threshold <= 1:
        raise NetcliError(f"--threshold is a probability, from 0 to 1, and not {threshold}.")
    model.signature.require_labels()
    return _with_heads(
        model,
        [head.with_threshold(float(threshold)) for head in model.heads],
        "--threshold decides between two labels for a row, and this net gives no such answer.",
    )


def _with_heads(model: Model, heads: list[Head], why_unchanged: str) -> Model:
    if heads == list(model.heads):
        raise NetcliError(f"{why_unchanged} Leave it out.")
    return replace(model, signature=replace(model.signature, heads=heads))


def _rows(column: OutputColumn) -> list[Any]:
    """Each row's value. Named columns give a mapping for each row."""
    if isinstance(column, Mapping):
        rows = zip(*map(_rows, column.values()), strict=True)
        return [dict(zip(column, row, strict=True)) for row in rows]
    if isinstance(column, Categories):
        return [column.names[code] for code in column.codes]
    return list(column)


def _column_names(fields: Fields, format: Format) -> set[str]:
    widths = {name: getattr(field, "shape", ())[1:] for name, field in fields.items()}
    spread = {f"{name}_{at}" for name, sizes in widths.items() for n in sizes for at in range(n)}
    return set(fields) | (spread if format == "csv" else set())
