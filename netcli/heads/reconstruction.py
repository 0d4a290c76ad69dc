"""The net's own input as its target: as encoded, as an image, or as a table's columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from netcli.arrays import Array, Sizes, Values, describe, is_varying, steps_of, value_count
from netcli.data.source import Categories
from netcli.errors import NetcliError
from netcli.evaluation.metrics import NumberScorer, Scorer
from netcli.features.classes import Class
from netcli.features.feature import Feature
from netcli.features.images import Image
from netcli.features.numbers import SOFT_LIMIT, Number
from netcli.features.plain import Plain
from netcli.features.sets import LabelSet, flagged_labels
from netcli.heads.base import Decoder, Fields, Head, ImageSpan
from netcli.heads.images import as_images

if TYPE_CHECKING:
    from netcli.onnx_graph import Flow, Port, Value

_MOST_SQUEEZED = 0.999  # Of the soft limit, at which the way back would be infinite.
_ROUNDING = 1e-3


class ColumnsDecoder(Decoder, type="columns"):
    """A table's columns again, in their own units, with each row's error. reconstruct implies it.

    The error is the mean squared difference between the encoded input and the output.
    """

    def head_type(self) -> type[Head]:
        return ColumnsHead


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ReconstructionHead(Head):
    """Several inputs are flattened and joined, to make one target."""

    reconstructs = True

    features: Sequence[Feature] = ()

    def solved(self, sizes: Sizes, features: Sequence[Feature]) -> Self:
        return replace(super().solved(sizes, features), features=features)

    def image_like(self, input: int, sizes: Sizes) -> ImageSpan | None:
        start = sum(value_count(feature.sizes) for feature in self.features[:input])
        return ImageSpan(slice(start, start + math.prod(sizes)), sizes)

    def weighed(self, targets: Iterator[Values]) -> Self:
        self._require_input_shape()
        return super().weighed(targets)

    def require_learnable(self, targets: Iterator[Values]) -> None:
        for values in map(steps_of, targets if self.loss.includes else ()):
            for value in values[np.abs(values - 0.5) > 0.5 + _ROUNDING][:1]:
                raise NetcliError(
                    f"the encoded input holds {value:.3g}, but a reconstruction by "
                    f"{self.loss.includes} gives only 0..1. End the net with linear and the loss "
                    "mse, or scale the input to 0..1.",
                    self.last_layer.place() if self.last_layer else None,
                )

    def _require_input_shape(self) -> None:
        needed = sum(value_count(feature.sizes) for feature in self.features)
        if needed != self.width or is_varying(self.sizes) != is_varying(self.features[0].sizes):
            shapes = " + ".join(describe(feature.sizes) for feature in self.features)
            raise NetcliError(
                f"reconstruct needs the output to be as large as the input, {shapes}, but it is "
                f"{describe(self.sizes)}. Leave out the last layer's size.",
                self.last_layer.place() if self.last_layer else None,
            )

    def finished(self, outputs: Values) -> Array:
        return self.squashed(outputs) if self.loss.includes else steps_of(outputs)

    def scorer(self, rows: int, targets: Values) -> Scorer:
        return NumberScorer((), rows, is_pooled=True)

    def images(self, answers: Values) -> Array:
        if self.decoder is None or self.decoder.type != "image":
            return super().images(answers)
        pixels, encoder = as_images(self, answers), self.features[0].encoder
        mean, std = encoder.scaling() if isinstance(encoder, Image) else (0, 1)
        return pixels * std + mean


class _Restored(NamedTuple):
    """The way back from some of the outputs to one column: its labels, or its scaling."""

    name: str
    start: int
    labels: Sequence[str] = ()
    mean: float = 0.0
    std: float = 1.0
    is_squeezed: bool = False
    is_set: bool = False  # It has any number of its labels, and not just one.

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + (len(self.labels) or 1))


def gives_columns_back(feature: Feature) -> bool:
    """Dates and images are encoded for good, and count only in a row's error."""
    return isinstance(feature.encoder, Number | Plain | Class | LabelSet)


class ColumnsHead(ReconstructionHead):
    takes_sequences = False

    @cached_property
    def _columns(self) -> list[_Restored]:
        self._require_input_shape()
        starts = np.cumsum([0, *(math.prod(feature.sizes) for feature in self.features)])
        pairs = zip(self.features, starts.tolist(), strict=False)
        return [column for pair in pairs for column in _restored(*pair)]

    @property
    def _gives_logits(self) -> bool:
        return self.takes_logits and not self.is_fused

    def link(self, outputs: Array) -> Array:
        return self.squashed(outputs) if self._gives_logits else outputs

    def finished(self, outputs: Values) -> Array:
        return Head.finished(self, outputs)

    def export_link(self, outputs: "Value") -> "Value":
        is_softmax = self.loss.includes == "softmax"
        return outputs.op("Softmax" if is_softmax else "Sigmoid") if self._gives_logits else outputs

    def fields(self, answers: Values, inputs: Sequence[Values]) -> Fields:
        table = self.table(steps_of(answers))
        columns: Fields = {}
        for column in self._columns:
            values = table[:, column.span]
            if column.is_set:
                columns[column.name] = flagged_labels(column.labels, values > 0.5)
                continue
            if column.labels:
                columns[column.name] = Categories(values.argmax(axis=1), column.labels)
                continue
            if column.is_squeezed:
                share = np.clip(values / SOFT_LIMIT, -_MOST_SQUEEZED, _MOST_SQUEEZED)
                values = SOFT_LIMIT * share / np.sqrt(1 - share**2)
            numbers = values[:, 0].astype(float) * column.std + column.mean
            is_short = abs(column.mean) < 1000 * column.std < 1e30  # Or float32 would round it.
            columns[column.name] = numbers.astype(np.float32) if is_short else numbers
        return {"prediction": columns, "error": self._error(table, inputs)}

    def _error(self, answers: Array, inputs: Sequence[Values]) -> Array:
        return np.asarray(np.square(self.table(answers) - flattened(inputs)).mean(axis=1))

    @property
    def explained_names(self) -> Sequence[str]:
        return ()

    def explained(self, answers: Array, inputs: Sequence[Values], actual: Array) -> Array:
        return self._error(answers, inputs)[:, None]

    def export_fields(
        self, answers: "Flow", inputs: "Sequence[Flow]"
    ) -> "Iterator[tuple[Port, Value]]":
        table, graph = answers.shaped((self.width,)).x, answers.x.graph

        def ports(x: "Value", name: str, type: str, meaning: str) -> "Iterator[tuple[Port, Value]]":
            return answers._replace(x=x, sizes=()).ports(name, type, meaning)

        for column in self._columns:
            x = table.op("Slice", [column.span.start], [column.span.stop], [1])
            name = f"prediction_{column.name}"
            if column.is_set:
                flags = x.op("Greater", 0.5).cast(np.int64)
                yield from answers._replace(x=flags, sizes=(len(column.labels),)).ports(
                    name, "int64", "0 or 1 for each of `labels`", labels=list(column.labels)
                )
                continue
            if column.labels:
                likeliest = x.op("ArgMax", axis=1, keepdims=0)
                label = graph.op("Gather", np.array(column.labels, object), likeliest)
                yield from ports(label, name, "string", "The column's likeliest label")
                continue
            if column.is_squeezed:
                share = (x / SOFT_LIMIT).op("Clip", -_MOST_SQUEEZED, _MOST_SQUEEZED)
                x = share * SOFT_LIMIT / graph.op("Sub", 1.0, share * share).op("Sqrt")
            x = x.shaped(()).cast(np.float64) * np.float64(column.std) + np.float64(column.mean)
            yield from ports(x, name, "float64", "The column again, in its own units")
        gaps = table - graph.join([each.x.shaped((math.prod(each.sizes),)) for each in inputs], 1)
        meaning = "The mean squared difference between the encoded input and its reconstruction"
        yield from ports((gaps * gaps).reduce("Mean", 1), "error", "float32", meaning)

    def port_names(self) -> list[str]:
        return ["error", *(f"prediction_{column.name}" for column in self._columns)]


def flattened(inputs: Sequence[Values]) -> Array:
    """[rows, values]: each example's inputs side by side."""
    arrays = map(steps_of, inputs)
    return np.concatenate([x.reshape(len(x), math.prod(x.shape[1:])) for x in arrays], axis=1)


def _restored(feature: Feature, start: int) -> Iterator[_Restored]:
    encoder, names = feature.encoder, feature.columns
    if isinstance(encoder, Class):
        for name, labels in zip(names, encoder.vocabularies(), strict=False):
            yield _Restored(name, start, labels)
            start += len(labels)
    elif isinstance(encoder, LabelSet):
        yield _Restored([*names, "1"][0], start, encoder.labels or (), is_set=True)
    elif gives_columns_back(feature):
        sizes = encoder.unencoded(feature.sizes) if isinstance(encoder, Number) else feature.sizes
        count = math.prod(sizes)
        names = names if len(names) == count else [str(at + 1) for at in range(count)]
        behind = encoder.columns_behind(feature.sizes)
        firsts = np.unique(np.asarray(behind), return_index=True)[1]  # Ahead of any flags.
        means, stds, is_squeezed = np.zeros(count), np.ones(count), False
        if isinstance(encoder, Number):
            (means, stds), is_squeezed = encoder.scaling(count), encoder.squeezes
        for name, first, mean, std in zip(names, firsts, means, stds, strict=True):
            spread = float(std) if np.isfinite(std) else 0.0  # Infinite for a constant column.
            yield _Restored(name, start + int(first), (), float(mean), spread, is_squeezed)
