"""What every kind of head provides."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from netcli.arrays import Array, Packed, Sizes, Values, is_image, is_varying, steps_of, value_count
from netcli.errors import NetcliError, counted
from netcli.evaluation.metrics import NumberScorer, Scorer
from netcli.features.base import Cells, Codec, ColumnNotices, Reads
from netcli.features.feature import Feature
from netcli.features.plain import Plain, refuse_first
from netcli.kernels.buffers import Buffers
from netcli.kernels.sequences import Axis, axis_of
from netcli.layers.activations import sigmoid, softmax_along, softmax_rows
from netcli.layers.base import Layer
from netcli.optimization.losses import (
    BinaryCrossEntropy,
    ClassLoss,
    CrossEntropy,
    Deviance,
    Loss,
    MeanSquaredError,
    by_row,
    weighed_size,
)
from netcli.options import plain
from netcli.shapes import Origin, Shape

if TYPE_CHECKING:
    from netcli.evaluation.intervals import HeldOutErrors, Position
    from netcli.onnx_graph import Flow, Port, Value

# Named columns of results, as the writers take them. A column may be columns by name in turn.
Fields = dict[str, Any]
# Last layers that cannot give every number.
BOUNDED = ("relu", "sigmoid", "tanh", "softmax")


class Decoder(Codec, family="decoder"):
    """How a net's outputs become answers."""

    def head_type(self) -> "type[Head]":
        """The kind of head that it asks for."""
        raise NotImplementedError


class Survey(NamedTuple):
    """Which rows have a target and, where a split should keep classes in proportion, theirs.

    `head` is the head with any labels that it found.
    """

    head: "Head"
    present: Array
    strata: Array | None = None


class Estimates(NamedTuple):
    """A head's answers for some rows, before any calibration, beside their encoded targets."""

    answers: Array  # A row for each step.
    targets: Array
    weights: Array | None
    # What each member answered alone, where `answers` is the average of several.
    members: Sequence[Array] = ()

    @staticmethod
    def joined(parts: "Sequence[Estimates]") -> "Estimates":
        """The rows of them all. Each must have as many members."""
        answers, targets, weights, members = zip(*parts, strict=True)
        return Estimates(
            np.concatenate(answers),
            np.concatenate(targets),
            None if weights[0] is None else np.concatenate(weights),
            [np.concatenate(own) for own in zip(*members, strict=True)],
        )


class ImageSpan(NamedTuple):
    """Where a flattened target holds an image, and its [channels, height, width]."""

    span: slice
    sizes: Sizes


class Expectation(NamedTuple):
    """The shape that an output takes if nothing else fixes it, and why."""

    sizes: Sizes | None
    origin: Origin


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Head:
    """One output of a net: how its targets are read, its loss, its answers and its scores.

    As they stand, the methods take targets and give outputs unchanged. Each kind overrides those
    in which it differs. A head never changes: what it learns comes back in a copy.
    """

    reads: ClassVar[Reads] = "number"
    takes_sequences: ClassVar[bool] = True
    # Its target is the encoded input, and no column.
    reconstructs: ClassVar[bool] = False
    # Its target is the later steps of a series.
    forecasts: ClassVar[bool] = False

    name: str | None = None  # None for a spec whose `output` is not a list.
    targets: Sequence[str] = ()
    decoder: Decoder | None = None
    stated_loss: Loss | None = None
    loss_weight: float = 1.0
    last_layer: Layer | None = None
    sizes: Sizes = ()  # Of one output, once the net is solved.
    # What held-out rows taught it, as plain data. It outlasts a refit of the net and its scaling.
    calibration: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ending(self) -> str | None:
        """The type of the layer that gives the output."""
        return self.last_layer.type if self.last_layer else None

    @property
    def labels(self) -> Sequence[str]:
        return ()

    @cached_property
    def width(self) -> int:
        """The values in one output, or in one step of it."""
        return value_count(self.sizes)

    def means_the_same(self, other: "Head") -> bool:
        """Whether weights that were trained for `other` give this head's outputs."""
        is_alike = plain(self.decoder) == plain(other.decoder)
        is_alike &= self.loss.takes_logs == other.loss.takes_logs
        return bool(is_alike and list(self.targets) == list(other.targets))

    # Shapes

    def relate(self, shape: Shape, data: Expectation | None) -> Expectation:
        """State what must hold of the output's shape. `data` is the target's, where known."""
        if data is None:
            # Under softmax, one target is a column of labels, whose number is not known yet.
            count = len(self.targets) * (len(self.targets) > 1 or self.ending != "softmax")
            origin = Origin(f"the output has {counted(count, 'target')}")
            return Expectation((count,) if count else None, origin)
        if data.sizes and not is_varying(data.sizes) and not is_varying(shape.partial or []):
            shape.fix_count(math.prod(data.sizes), data.origin)
        return data

    def solved(self, sizes: Sizes, features: Sequence[Feature]) -> Self:
        """This head for a net that gives `sizes` from `features`."""
        if self.decoder and not self.takes_sequences and is_varying(sizes):
            raise NetcliError(
                f"a {self.decoder.type} decoder cannot take a sequence. "
                "Pool it, or remove the decoder.",
                self.decoder.place(),
            )
        return replace(self, sizes=sizes)

    # Targets

    def survey(self, batches: Iterable[Cells], is_new: bool) -> Survey:
        """Look at every target. `is_new` says that the last weights are still to be learned."""
        return Survey(self, np.concatenate([np.empty(0, bool), *map(self.present, batches)]))

    @property
    def absence(self) -> str:
        """What else leaves a row with no target, as an aside in a message."""
        return ""

    def present(self, cells: Cells) -> Array:
        """Which rows have a whole target."""
        if any(None in shape for shape in cells.shapes):
            arrays = cells.batch.arrays(cells.columns[0])
            return np.array([not np.isnan(array).any() for array in arrays], bool)
        return complete_rows(cells.batch.numbers(cells.columns))

    @property
    def is_fitted(self) -> bool:
        return self.decoder is None or self.decoder.is_fitted

    def partial_fit(self, cells: Cells, summary: Any, rows: int) -> Any:
        """Add one batch of training targets to the decoder's running summary."""
        assert self.decoder
        return self.decoder.partial_fit(cells, summary, rows, None)

    def finish(self, summary: Any) -> Self:
        """Return a copy whose decoder is fitted, given the last summary from `partial_fit`."""
        assert self.decoder
        return replace(self, decoder=self.decoder.finish(summary))

    def fits(self, cells: Cells) -> Array:
        """As `Codec.fits`."""
        return (self.decoder or Plain()).fits(cells)

    def encode(self, cells: Cells, notices: ColumnNotices) -> Values:
        """The targets of rows that have one, as the loss takes them."""
        return self.checked(cells, Plain().encode(cells, self.sizes, notices))

    def image_like(self, input: int, sizes: Sizes) -> ImageSpan | None:
        """The part of a target that shows the same scene as an input, an image of `sizes`."""
        if self.labels or is_varying(self.sizes):
            return None
        if is_image(self.sizes):
            return ImageSpan(slice(None), self.sizes)
        pixels = math.prod(sizes[1:])
        if self.width in (pixels, math.prod(sizes)):
            return ImageSpan(slice(None), (self.width // pixels, *sizes[1:]))
        return None

    def checked(self, cells: Cells, targets: Values) -> Values:
        """Refuse targets that the loss would make nonsense of."""
        steps = steps_of(targets)
        if self.loss.includes:
            message = f"gives the target {{}}, but {self.loss.type} needs 0..1. Use the loss mse."
            refuse_first(cells, targets, (steps < 0) | (steps > 1), message)
        if isinstance(self.loss, Deviance):
            takes_zero = self.loss.variance_power < 2
            needed = "0 or more" if takes_zero else "more than 0 at power 2"
            message = (
                f"gives the target {{}}, but {self.loss.type} needs {needed}. Use the loss mse."
            )
            refuse_first(cells, targets, steps < 0 if takes_zero else steps <= 0, message)
        if isinstance(self.loss, CrossEntropy):
            axis = self.label_axis(targets)
            wrong = axis.spread(np.abs(axis.reduce(np.add, steps) - 1) > 0.01)
            message = (
                "does not sum to 1, as a target of softmax must. "
                "For several labels in a row, end the net with sigmoid."
            )
            refuse_first(cells, targets, np.broadcast_to(wrong, steps.shape), message)
        return targets

    # Loss

    @cached_property
    def loss(self) -> Loss:
        return self.stated_loss or self.default_loss()

    @property
    def loss_in_words(self) -> str:
        return self.loss.type.replace("_", " ")

    def default_loss(self) -> Loss:
        if self.ending == "softmax":
            return CrossEntropy()
        return BinaryCrossEntropy() if self.ending == "sigmoid" else MeanSquaredError()

    @property
    def activation(self) -> str | None:
        """The function that a stated loss includes, such as softmax, or else the `ending`."""
        return (self.stated_loss and self.stated_loss.includes) or self.ending

    @property
    def takes_logits(self) -> bool:
        """Whether outputs that no softmax or sigmoid gave are taken for logits."""
        return bool(self.stated_loss and self.stated_loss.includes)

    @property
    def is_fused(self) -> bool:
        """Whether the loss stands in for the last layer, and reads the logits before it."""
        return self.loss.includes is not None and self.loss.includes == self.ending

    def weighed(self, targets: Iterator[Values]) -> Self:
        """This head with its loss ready for these targets, or an error if it cannot take them."""
        if isinstance(self.loss, CrossEntropy) and self.width == 1:
            raise self.loss_error("needs an output for each label. Use binary_cross_entropy.")
        if self.loss.takes_logs and (self.labels or self.reconstructs or self.ending in BOUNDED):
            raise self.loss_error("needs a column of numbers, and a net that ends with `linear`.")
        if not isinstance(self.loss, ClassLoss) or self.loss.class_weights is None:
            return self
        counts = sum(map(self.count_labels, targets), np.zeros(len(self.labels), int))
        return replace(self, stated_loss=self.loss.weighed(self.labels, counts))

    def require_learnable(self, targets: Iterator[Values]) -> None:
        """Refuse first training targets that `encode` did not see, and that the net cannot give."""

    def count_labels(self, targets: Values) -> Array:
        raise self.loss_error("takes class_weights only where each row has one label.")

    def loss_error(self, reason: str) -> NetcliError:
        return NetcliError(f"the loss {self.loss.type} {reason}", self.loss.place())

    def label_axis(self, values: Values) -> Axis:
        """The axis along which a batch of outputs or targets holds its probabilities."""
        offsets = values.offsets if isinstance(values, Packed) else np.empty(0, np.intp)
        axis = getattr(self.last_layer, "axis", -1) if self.is_fused else -1
        return axis_of(axis, self.sizes, offsets)

    def weight(self, targets: Values, weights: Array | None = None) -> float:
        """What the summed loss of these targets is divided by. `weights` has one for each step."""
        terms = steps_of(targets)
        if isinstance(self.loss, CrossEntropy):
            terms = self.label_axis(targets).reduce(np.add, terms)
        return weighed_size(terms, weights)

    def measure(
        self,
        outputs: Values,
        targets: Values,
        scale: float,
        buffers: Buffers,
        weights: Array | None,
    ) -> tuple[float, Array]:
        """The summed loss, and `scale` times its gradient. `weights` has one for each step."""
        require_equal_lengths(outputs, targets)
        values = steps_of(outputs)
        wanted = steps_of(targets).astype(values.dtype, copy=False).reshape(values.shape)
        if isinstance(self.loss, CrossEntropy):
            wanted = wanted if weights is None else wanted * by_row(weights, wanted)
            return self.loss.against(values, wanted, scale, self.label_axis(outputs))
        return self.loss.measure(values, wanted, scale, buffers, weights)

    # Answers

    def link(self, outputs: Array) -> Array:
        """Outputs as probabilities, or in the target's units: what an ensemble averages."""
        return outputs

    def averaged(self, members: Sequence[Array] | Array) -> Array:
        """An ensemble's answers, from each member's. A head may calibrate them on the way."""
        return np.asarray(
            members[0] if len(members) == 1 else np.add.reduce(members) / len(members)
        )

    def calibrated(self, held_out: Sequence[Estimates]) -> Self:
        """This head with the `calibration` that these rows teach. There may be none."""
        return self

    @property
    def needs_saved_epoch(self) -> bool:
        """Whether it is calibrated at the saved epoch, and not at those that rows are scored by."""
        return False

    def for_ensemble(self, rows: Iterable[Estimates]) -> Self:
        """After `calibrated` by single folds: this head, given every member's answers for them.

        Most members trained on these rows, which are computed only if they are read.
        """
        return self

    def balanced(self, training: Iterable[Estimates]) -> Self:
        """This head, given its answers for the training rows. They are computed only if read."""
        return self

    def refitted(self, training: Iterable[Estimates], newest: Iterable[Estimates] | None) -> Self:
        """This head for a net that was trained again on every row, given that net's answers.

        `newest` are those for rows that were held out by time. A correction that made up for a
        drift in them would count twice, now that the net has learned it.
        """
        return self

    def corrected(self, answers: Array) -> Array:
        """Averaged answers, after the calibration."""
        return answers

    @property
    def threshold(self) -> float | None:
        """The probability from which the second of two labels is answered, if one is set."""
        return None

    def with_threshold(self, threshold: float) -> Self:
        """This very head, unless it decides between two labels."""
        return self

    def notes(self) -> list[str]:
        """Sentences on what is done to the net's answers, such as their calibration."""
        return []

    def fields(self, answers: Values, inputs: Sequence[Values]) -> Fields:
        """The answers for these encoded inputs, under the keys of JSON Lines."""
        return {"output": answers.unpacked() if isinstance(answers, Packed) else answers}

    @property
    def is_ranked(self) -> bool:
        """Whether an answer has labels that `ranked` can put in order."""
        return bool(self.labels)

    def ranked(self, answers: Values, count: int) -> tuple[Array, Array]:
        """[rows, count] each: the positions of the likeliest labels, and their probabilities."""
        raise NetcliError("--top ranks labels, and this output has none. Leave it out.")

    def images(self, answers: Values) -> Array:
        """[rows, channels, height, width] in 0..1."""
        raise NetcliError(
            "this net gives no images. Name a file such as answers.csv with -o, or give its "
            "spec output.decoder: image."
        )

    # Intervals

    @property
    def covariates(self) -> "Mapping[str, Position] | None":
        """The encoded values that the size of its errors may follow, if it gives intervals."""
        return None

    def knowing_errors(self, errors: "HeldOutErrors") -> Self:
        """This head with intervals in its `calibration`."""
        return self

    def with_interval(self, level: float) -> Self:
        """A copy whose fields include an interval, or this very head if it gives no numbers."""
        return self

    # Reasons

    @property
    def is_explainable(self) -> bool:
        """Whether an answer is a few values, and not a sequence or a grid."""
        return not is_varying(self.sizes) and (len(self.sizes) <= 1 or self.width == 1)

    @property
    def explained_names(self) -> Sequence[str]:
        """Of the columns of `explained`. A lone one needs none."""
        return () if self.width == 1 else self.names_or_positions()

    def explained(self, answers: Array, inputs: Sequence[Values], actual: Array) -> Array:
        """[rows, values]: what reasons add up to, for altered rows whose own answer is `actual`."""
        return answers.reshape(-1, self.width)

    # Scores

    def scorer(self, rows: int, targets: Values) -> Scorer:
        """For `rows` rows, of which `targets` is a sample."""
        is_grid = len(self.sizes) - is_varying(self.sizes) > 1 and not self.value_names()
        return NumberScorer(self.value_names(), rows, self.loss, is_pooled=is_grid)

    def value_names(self) -> Sequence[str]:
        """The target behind each of an output's values, where that is one column each."""
        return self.targets if len(self.targets) == self.width else ()

    def names_or_positions(self) -> Sequence[str]:
        """The `value_names` or, where there are none, the values' positions from 0."""
        return self.value_names() or [str(at) for at in range(self.width)]

    def estimates(
        self, members: Sequence[Values], targets: Values, weights: Array | None
    ) -> Estimates:
        """From what the loss reads of each member."""
        each = [self.link(self.finished(outputs)) for outputs in members]
        return Estimates(self.averaged(each), steps_of(targets), weights, each * (len(each) > 1))

    def score(self, scorer: Scorer, estimates: Estimates) -> None:
        """Hand these rows to its scorer, calibrated."""
        table, truth = self.table(self.corrected(estimates.answers)), self.truth(estimates.targets)
        scorer.add(table, truth, repeated(estimates.weights, len(truth)))

    def finished(self, outputs: Values) -> Array:
        """What the loss reads, after any last layer that the loss stands in for."""
        return self.squashed(outputs) if self.is_fused else steps_of(outputs)

    def squashed(self, logits: Values) -> Array:
        """Probabilities, by the layer that the loss includes."""
        if self.loss.includes == "softmax" and self.sizes == (self.width,):
            return softmax_rows(steps_of(logits))
        if self.loss.includes == "softmax":
            return softmax_along(self.label_axis(logits), steps_of(logits))
        return probability(steps_of(logits))

    def table(self, answers: Array) -> Array:
        """A row for each answer that is scored."""
        return answers.reshape(-1, self.width)

    def truth(self, targets: Values) -> Array:
        """Encoded targets as the scorer takes them."""
        return self.table(steps_of(targets))

    # ONNX

    def export_link(self, outputs: "Value") -> "Value":
        """As `link`."""
        return outputs

    def export_answers(self, members: "Sequence[Value]") -> "Value":
        """As `averaged`, and then `corrected`."""
        total = sum(members[1:], members[0])
        return (
            total if len(members) == 1 else total / total.graph.op("CastLike", len(members), total)
        )

    def port_names(self) -> list[str]:
        """Those that `export_fields` may give, which no input of the graph may take."""
        names = ["prediction", "probabilities", "output"]
        return [*names, *(f"{name}_lengths" for name in names)]

    def export_fields(
        self, answers: "Flow", inputs: "Sequence[Flow]"
    ) -> "Iterator[tuple[Port, Value]]":
        """As `fields`."""
        yield from answers.ports("output", "float32", "The net's output")


def repeated(weights: Array | None, rows: int) -> Array | None:
    """Each example's weight, for every one of the equally many rows that it is scored as."""
    return None if weights is None else weights.repeat(rows // max(len(weights), 1))


def complete_rows(table: Array) -> Array:
    return np.asarray(~np.isnan(table).any(axis=1))


def probability(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return sigmoid(logits, np.empty_like(logits))


def log_odds(chances: Array) -> Array:
    """As far as float32 tells a probability from 0 and from 1."""
    chances = np.clip(chances.astype(float), np.finfo(np.float32).tiny, 1 - 2.0**-25)
    return np.asarray(np.log(chances) - np.log1p(-chances))


def require_equal_lengths(outputs: Values, targets: Values) -> None:
    if isinstance(outputs, Packed):
        assert isinstance(targets, Packed)
        if not np.array_equal(outputs.offsets, targets.offsets):
            raise NetcliError("each target sequence must be as long as the net's output for it.")


def by_name(names: Sequence[str], values: Array) -> dict[str, Array]:
    """Each value of a row under its name, or else under its position."""
    table = values.reshape(-1, math.prod(values.shape[1:]))
    return dict(zip(names or map(str, range(table.shape[1])), table.T, strict=True))
