"""A label for each step of a sequence, or for each pixel of an image."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from netcli.arrays import (
    VARYING,
    Array,
    Packed,
    Sizes,
    Values,
    describe,
    is_varying,
    offsets_of,
    steps_of,
    with_steps,
)
from netcli.data.images import IMAGE_SUFFIXES, STRETCHED, Framing, fit_mask, load_mask
from netcli.data.names import canonical_label
from netcli.data.numerals import is_number
from netcli.data.text_lists import SPACE
from netcli.errors import NetcliError, counted, listed
from netcli.evaluation.metrics import Scorer
from netcli.evaluation.step_metrics import StepScorer
from netcli.features.base import Cells, ColumnNotices
from netcli.features.feature import Feature
from netcli.features.images import Image
from netcli.features.labels import UNSEEN
from netcli.features.plain import natural_sizes
from netcli.features.sets import label_lists
from netcli.heads.base import (
    Expectation,
    Fields,
    Head,
    ImageSpan,
    Survey,
    repeated,
    require_equal_lengths,
)
from netcli.heads.classes import ClassDecoder, ClassHead
from netcli.kernels.buffers import Buffers
from netcli.layers.activations import Softmax
from netcli.optimization.losses import Loss
from netcli.shapes import Origin, Shape

if TYPE_CHECKING:
    from netcli.onnx_graph import Flow, Port, Value

_UNLABELLED = -1
# A null, and what PyTorch's data sets put at a step that is not to be learned from.
_NO_LABELS = frozenset({"", "-100"})


class StepTargets(NamedTuple):
    """The targets of consecutive rows, each as an array of indices into `names`."""

    rows: Sequence[Array]
    names: Sequence[str]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class StepLabelHead(ClassHead):
    """Each step or pixel is to it what a row is to a `ClassHead`.

    Its targets are the labels' positions, in the output's shape less the axis of labels.
    """

    takes_sequences = True

    decoder: ClassDecoder
    framing: Framing = STRETCHED  # As the input's images are fitted, so that masks stay aligned.

    @property
    def _axis(self) -> int:
        """Among the axes of one output."""
        return (self.decoder.axis or 0) % len(self.sizes)

    @property
    def _batch_axis(self) -> int:
        """Among the axes of a batch, in which sequences lie end to end."""
        return self._axis + (not is_varying(self.sizes))

    @property
    def _target_sizes(self) -> Sizes:
        return self.sizes[: self._axis] + self.sizes[self._axis + 1 :]

    @cached_property
    def _step(self) -> ClassHead:
        """The head of a single step."""
        return ClassHead(
            decoder=self.decoder,
            stated_loss=self.stated_loss,
            last_layer=self.last_layer,
            sizes=(self.sizes[self._axis],) if self.sizes else (),
        )

    def _by_step(self, outputs: Array) -> Array:
        """[steps, units], for all the steps or pixels of a batch."""
        return np.moveaxis(outputs, self._batch_axis, -1).reshape(-1, self._step.width)

    def _like(self, outputs: Array, table: Array) -> Array:
        """The reverse of `_by_step`."""
        steps = np.moveaxis(outputs, self._batch_axis, -1).shape[:-1]
        return np.moveaxis(table.reshape(*steps, table.shape[1]), -1, self._batch_axis)

    # Shapes

    def relate(self, shape: Shape, data: Expectation | None) -> Expectation:
        axis, count, rank = self.decoder.axis or 0, len(self.labels), shape.known("rank")
        claim = self.label_origin.claim
        origin = self.label_origin._replace(claim=f"{claim} on axis {axis}")
        if self.ending == "sigmoid" and count > 2:
            message = f"{claim}, but sigmoid tells only two apart. End the net with softmax."
            raise NetcliError(message, origin.place)
        if not count:
            return Expectation(None, origin)
        units = 1 if self.ending == "sigmoid" else count
        if rank is not None:
            self._require_axis(shape.partial or [])
            shape.fix([units if at == axis % rank else None for at in range(rank)], origin)
        if data is None or data.sizes in (None, (1,)):  # Text and paths show no shape.
            return Expectation((VARYING, units) if axis in (1, -1) else None, origin)
        steps = data.sizes or ()
        before = axis % (len(steps) + 1)
        return Expectation((*steps[:before], units, *steps[before:]), origin)

    def _require_axis(self, sizes: Sequence[int | None]) -> None:
        axis = self.decoder.axis or 0
        if len(sizes) < 2:
            fix = "For one label a row, remove the decoder's axis."
        elif not -len(sizes) <= axis < len(sizes) or sizes[axis] == VARYING:
            fix = "Name the axis that holds the labels, counting from 0."
        else:
            return
        message = f"the output {describe(sizes)} cannot have labels on axis {axis} at each step."
        raise NetcliError(f"{message} {fix}", self.decoder.place("axis"))

    def solved(self, sizes: Sizes, features: Sequence[Feature]) -> Self:
        self._require_axis(sizes)
        framings = (each.encoder.framing for each in features if isinstance(each.encoder, Image))
        head = replace(self, sizes=sizes, framing=next(framings, self.framing))
        last = self.last_layer
        if isinstance(last, Softmax) and last.axis % len(sizes) != head._axis:
            raise NetcliError(
                f"this softmax works on axis {last.axis} of {describe(sizes)}, but the labels are "
                f"on axis {head._axis}. Give it axis: {head._axis}.",
                last.place("axis"),
            )
        head.relate(_shape_of(sizes), None)
        return head

    # Targets

    def survey(self, batches: Iterable[Cells], is_new: bool) -> Survey:
        counts, present, cells = Counter[str](), [], None
        no_labels = _NO_LABELS | set(map(canonical_label, self.decoder.missing_words))
        for cells in batches:
            for rows, names in read_steps(cells):
                for codes in rows:
                    occurs = np.flatnonzero(np.bincount(codes.ravel()))
                    found = {names[code] for code in occurs.tolist()} - no_labels
                    counts.update(found)
                    present.append(bool(found))
        head = self
        if cells and not self.labels and (meanings := self.decoder.meanings(counts)):
            labels = self._step.labels_from(sorted(set(meanings.values())), cells, is_new)
            head = replace(self, decoder=self.decoder.replace(labels=labels))
        return Survey(head, np.array(present, bool) & bool(head.labels))

    def fits(self, cells: Cells) -> Array:
        return np.ones(len(cells.columns))

    def encode(self, cells: Cells, notices: ColumnNotices) -> Values:
        targets: list[Array] = []
        are_files = names_masks(cells)
        for rows, names in read_steps(cells):
            table = self._positions(names)
            for codes in rows:
                row, positions = len(targets), table[codes]
                for code in codes[positions == UNSEEN][:1]:
                    raise self.unknown_label(cells, row, names[code])
                targets.append(self._shaped(positions, cells, row, is_file=are_files))
        if not is_varying(self.sizes):
            return np.stack(targets)
        return Packed(np.concatenate(targets), offsets_of(list(map(len, targets))))

    def image_like(self, input: int, sizes: Sizes) -> ImageSpan | None:
        mask = self._target_sizes
        if mask == (math.prod(sizes[1:]),):
            mask = sizes[1:]
        return (
            None if len(mask) < 2 or is_varying(mask) else ImageSpan(slice(None), (1, *mask)[-3:])
        )

    def _positions(self, names: Sequence[str]) -> Array:
        """Each name's label. Where the labels are words, a whole number is a position."""
        decoder, known = self.decoder, {label: at for at, label in enumerate(self.labels)}
        if not any(map(is_number, self.labels)):
            known |= {str(at): at for at in range(len(self.labels))}
        blanks = (_NO_LABELS - known.keys()) | set(map(canonical_label, decoder.missing_words))
        other = UNSEEN if decoder.min_count == 1 else _UNLABELLED
        positions = [
            _UNLABELLED if name in blanks else known.get(decoder.finder.spelling(name), other)
            for name in names
        ]
        return np.array(positions, np.min_scalar_type(-len(self.labels) - 1))

    def _shaped(self, positions: Array, cells: Cells, row: int, *, is_file: bool) -> Array:
        sizes = self._target_sizes
        found = tuple(size for size in positions.shape if size != 1)
        if is_varying(sizes):
            is_flat = len(found) < 2 and positions.size % math.prod(sizes[1:]) == 0
            if is_flat or found[1:] == sizes[1:]:
                return positions.reshape(sizes)
        elif found in ((math.prod(sizes),), tuple(size for size in sizes if size != 1)):
            return positions.reshape(sizes)
        elif len(sizes) == 2 and is_file:
            return fit_mask(positions, (sizes[0], sizes[1]), self.framing, _UNLABELLED)
        elif len(sizes) == len(found) == 2 and found[0] * sizes[1] == found[1] * sizes[0]:
            return fit_mask(positions.reshape(found), (sizes[0], sizes[1]), STRETCHED, _UNLABELLED)
        held = counted(positions.size, "label") if len(found) < 2 else f"shape {describe(found)}"
        message = f"has {held}, but the net answers {describe(sizes)}. Give one label for each."
        raise cells.error(row, 0, message)

    # Loss

    def default_loss(self) -> Loss:
        return self._step.default_loss()

    def count_labels(self, targets: Values) -> Array:
        return self._step.count_labels(_labelled(targets))

    def weight(self, targets: Values, weights: Array | None = None) -> float:
        positions = self.truth(targets)
        weights = repeated(weights, len(positions))
        labelled = None if weights is None else weights[positions >= 0]
        return self._step.weight(_labelled(targets), labelled)

    def measure(
        self,
        outputs: Values,
        targets: Values,
        scale: float,
        buffers: Buffers,
        weights: Array | None,
    ) -> tuple[float, Array]:
        require_equal_lengths(outputs, targets)
        logits, positions = self._by_step(steps_of(outputs)), self.truth(targets)
        weights = repeated(weights, len(positions))
        if (has_label := positions >= 0).all():
            total, gradient = self._step.measure(logits, positions, scale, buffers, weights)
        else:
            gradient = np.zeros_like(logits)
            weights = None if weights is None else weights[has_label]
            total, gradient[has_label] = self._step.measure(
                logits[has_label], positions[has_label], scale, buffers, weights
            )
        return total, self._like(steps_of(outputs), gradient)

    # Answers

    def link(self, outputs: Array) -> Array:
        return self._like(outputs, self._step.link(self._by_step(outputs)))

    def table(self, answers: Array) -> Array:
        return self._step.table(self._by_step(answers))

    def _probabilities(self, answers: Values) -> Array:
        """[labels, ...], each in the shape of the targets."""
        steps = steps_of(answers)
        return np.moveaxis(self._like(steps, self.table(steps)), self._batch_axis, 0)

    def fields(self, answers: Values, inputs: Sequence[Values]) -> Fields:
        if not self.labels:
            return Head.fields(self, answers, inputs)

        def by_row(steps: Array) -> Array | list[Array]:
            values = with_steps(answers, steps)
            return values.unpacked() if isinstance(values, Packed) else values

        chances = self._probabilities(answers)
        return {
            "prediction": by_row(np.array(self.labels, object)[chances.argmax(axis=0)]),
            "probabilities": dict(zip(self.labels, map(by_row, chances), strict=True)),
        }

    @property
    def is_ranked(self) -> bool:
        return False

    def ranked(self, answers: Values, count: int) -> tuple[Array, Array]:
        raise NetcliError("--top ranks a row's labels, and here each step has its own. Remove it.")

    def images(self, answers: Values) -> Array:
        if len(self.sizes) != 3 or is_varying(self.sizes) or not self.labels:
            return super().images(answers)
        # A mask that is written can be read back as a target.
        are_levels = all(label.isdecimal() and int(label) < 2**16 for label in self.labels)
        levels = np.array(list(map(int, self.labels)) if are_levels else range(len(self.labels)))
        levels = levels.astype(np.min_scalar_type(levels.max()))
        return np.asarray(levels[self._probabilities(answers).argmax(axis=0)[:, None]])

    # Scores

    def scorer(self, rows: int, targets: Values) -> Scorer:
        return StepScorer(self.labels, rows)

    def finished(self, outputs: Values) -> Array:
        return self._like(steps_of(outputs), self._step.finished(self._by_step(steps_of(outputs))))

    def truth(self, targets: Values) -> Array:
        return steps_of(targets).ravel()

    # ONNX

    def export_link(self, outputs: "Value") -> "Value":
        if self.ending in ("softmax", "sigmoid") or self._step.width == 1:
            return self._step.export_link(outputs)
        return outputs.op("Softmax", axis=self._axis + 1)

    def export_fields(
        self, answers: "Flow", inputs: "Sequence[Flow]"
    ) -> "Iterator[tuple[Port, Value]]":
        if not self.labels:
            yield from Head.export_fields(self, answers, inputs)
            return
        labels, axis, chances = list(self.labels), self._axis, answers.x
        if self._step.width == 1:
            chances = chances.graph.join([chances.graph.op("Sub", 1.0, chances), chances], axis + 1)
        likeliest = chances.op("ArgMax", axis=axis + 1, keepdims=0)
        chosen = chances.graph.op("Gather", np.array(labels, object), likeliest)
        yield from answers._replace(x=chosen, sizes=self._target_sizes).ports(
            "prediction", "string", "The likeliest label at each step or pixel"
        )
        sizes = (*self.sizes[:axis], len(labels), *self.sizes[axis + 1 :])
        meaning = f"Those of {listed(labels, 3)} along axis {axis + 1}, in the order of `labels`"
        yield from answers._replace(x=chances, sizes=sizes).ports(
            "probabilities", "float32", meaning, labels=labels
        )


def _shape_of(sizes: Sizes) -> Shape:
    shape = Shape()
    shape.fix(sizes, Origin(f"the net gives {describe(sizes)}"))
    return shape


def _labelled(targets: Values) -> Array:
    positions = steps_of(targets)
    return np.asarray(positions[positions >= 0])


def names_masks(cells: Cells) -> bool:
    """Whether the cells are image files, or their paths."""
    if cells.shapes != [()]:
        return False
    files = filter(None, cells.batch.images(cells.columns[0]))
    first = next(files, "")
    return isinstance(first, bytes) or str(first).lower().endswith(IMAGE_SUFFIXES)


def number_arrays(cells: Cells) -> Sequence[Array] | None:
    """Each row's array, if the cells hold arrays of numbers or are a number each."""
    if cells.shapes == [()]:
        return None
    try:
        if None in cells.shapes[0]:
            return cells.batch.arrays(cells.columns[0])
        return list(cells.batch.numbers(cells.columns).reshape(-1, *natural_sizes(cells.shapes)))
    except NetcliError:
        if len(cells.shapes[0]) > 1:  # Only a flat list may hold words.
            raise
        return None


def read_steps(cells: Cells) -> Iterator[StepTargets]:
    """Every row's labels. Mask files come one at a time, since each may be large."""
    if names_masks(cells):
        for row, file in enumerate(cells.batch.images(cells.columns[0])):
            try:
                mask = load_mask(file) if file else np.empty(0)
            except NetcliError as error:
                raise NetcliError(str(error), cells.batch.place(row)) from error
            yield _numbered([mask], cells, row)
    elif (arrays := number_arrays(cells)) is not None:
        yield _numbered(arrays, cells, 0)
    else:
        (codes, names), offsets, _ = label_lists(cells, SPACE)
        yield StepTargets(Packed(codes, offsets).unpacked(), names)


def _numbered(arrays: Sequence[Array], cells: Cells, first_row: int) -> StepTargets:
    values = np.unique(np.concatenate([np.unique(array) for array in arrays]))
    for fraction in values[values % 1 > 0][:1]:
        row = next(at for at, array in enumerate(arrays) if fraction in array)
        message = (
            f"holds {fraction:g}, but a label at each step is a word or a whole number. "
            "To learn from probabilities, remove the decoder."
        )
        raise cells.error(first_row + row, 0, message)
    names = ["" if math.isnan(value) else str(int(value)) for value in values.tolist()]
    return StepTargets([values.searchsorted(array) for array in arrays], names)
