"""A model's answers for the rows of a source, batch by batch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import (
    Array,
    Packed,
    Values,
    example_of,
    is_varying,
    steps_of,
    value_count,
    with_steps,
)
from netcli.data.source import Batch, Source
from netcli.engine.inference import Inference
from netcli.errors import ExampleError, NetcliError, quoted
from netcli.features.base import Cells
from netcli.features.remarks import Remarks
from netcli.model.columns import match_inputs
from netcli.model.model import Model, member_of

# Encoding can make far more of a row than the file holds, as with pictures and one-hot labels.
_ENCODED_VALUES = 2**22


class Answered(NamedTuple):
    batch: Batch
    answers: Values


class Predictor:
    """Gives a model's answers, or the values of its layer named `layer`."""

    def __init__(
        self, model: Model, layer: str | None = None, batch_size: int | None = None
    ) -> None:
        self._model, self._layer = model, layer
        members = model.members
        if layer is not None and len(members) > 1:
            index, layer = _member_and_layer(layer, len(members))
            members = members[index : index + 1]
        self._members = [
            Inference(model.network, tensors, output_of=layer, batch_size=batch_size)
            for tensors in members
        ]
        self.sizes = (model.network.main if layer is None else model.network.find(layer)).output

    def answers(self, inputs: Sequence[Values]) -> Values:
        """For encoded inputs: the members' probabilities or numbers, averaged."""
        results = [member(inputs)[0] for member in self._members]
        if self._layer is not None:
            return results[0]
        decoder, last = self._model.decoder, self._model.last_layer
        with np.errstate(all="ignore"):
            each = [decoder.answers(steps_of(result), last) for result in results]
            return with_steps(results[0], each[0] if len(each) == 1 else np.mean(each, axis=0))

    def stream(
        self, source: Source, remarks: Remarks, kept: Sequence[int] = ()
    ) -> Iterator[Answered]:
        """Every row, in order. The `kept` columns can be read from each batch as well."""
        model = self._model
        model.require_labels()
        positions = match_inputs(model.spec, model.layout, source, spare=kept)
        readers = list(zip(model.encoders, positions, model.network.inputs, strict=True))
        shapes = [self.sizes, *(chain.input for chain in model.network.inputs)]
        width = sum(map(value_count, shapes))
        for batch in pieces(source, [*positions, kept], width):
            inputs = [
                encoder.encode(Cells(source, batch, columns), chain.input, remarks)
                for encoder, columns, chain in readers
            ]
            try:
                answers = self.answers(inputs)
            except ExampleError as error:
                raise NetcliError(error.message, batch.place(error.example)) from error
            yield Answered(batch, _finite(answers, batch))

    def nothing(self) -> Values:
        """The answers for no rows."""
        if is_varying(self.sizes):
            return Packed(np.empty((0, *self.sizes[1:]), np.float32), np.zeros(1, np.intp))
        return np.empty((0, *self.sizes), np.float32)


def pieces(
    source: Source, columns: Sequence[Sequence[int]], values_per_row: int
) -> Iterator[Batch]:
    """The source's batches, none empty, cut down to what can be encoded at once."""
    most = max(_ENCODED_VALUES // max(values_per_row, 1), 1)
    for batch in source.batches(sorted({column for group in columns for column in group})):
        for start in range(0, batch.rows, most):
            rows = np.arange(start, min(start + most, batch.rows))
            yield batch if len(rows) == batch.rows else batch.take(rows)


def _finite(answers: Values, batch: Batch) -> Values:
    steps: Array = steps_of(answers)
    if not (finite := np.isfinite(steps)).all():
        step = int(finite.argmin()) // (finite.size // len(finite))
        raise NetcliError(
            "the net's output for this row is not a finite number. Check the row for values far "
            "larger than those that the net was trained on.",
            batch.place(example_of(answers, step)),
        )
    return answers


def _member_and_layer(name: str, members: int) -> tuple[int, str]:
    parts = member_of(name)
    if parts is None or parts[0] >= members:
        raise NetcliError(
            f"each of the {members} members has hidden values of its own. Name one, as in "
            f"--layer {quoted(f'member.0.{name}')}."
        )
    return parts
