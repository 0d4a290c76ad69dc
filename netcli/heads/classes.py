"""One label as the answer, with the probability of every label."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np

from netcli.arrays import Array, Values, steps_of
from netcli.data.names import canonical_label
from netcli.data.numerals import is_number
from netcli.data.source import Categories
from netcli.errors import NetcliError, listed, quoted
from netcli.evaluation.calibration import (
    Calibration,
    Outcomes,
    Threshold,
    f1_threshold,
    fitted,
    recentred,
    undoing,
)
from netcli.evaluation.metrics import ClassScorer, Scorer, chosen_labels, or_ones
from netcli.features.base import Cells, ColumnNotices
from netcli.features.labels import (
    MERGE_SPELLINGS,
    UNSEEN,
    LabelFinder,
    frequent_labels,
    label_counts,
    learned_labels,
    require_distinct,
)
from netcli.heads.base import (
    Decoder,
    Estimates,
    Expectation,
    Fields,
    Head,
    Survey,
    log_odds,
    probability,
)
from netcli.heads.labelled import LabelledHead
from netcli.kernels.buffers import Buffers
from netcli.layers.activations import softmax_rows
from netcli.optimization.losses import BinaryCrossEntropy, ClassLoss, CrossEntropy, Loss
from netcli.options import Count, Labels, Schema, option
from netcli.shapes import Origin, Shape

if TYPE_CHECKING:
    from netcli.onnx_graph import Flow, Port, Value

_MOST_FRACTIONS = 50
# Added to a probability before its log is taken. Near 1, a float32 sigmoid has few digits left.
_SOFTMAX_FLOOR, _SIGMOID_FLOOR = 1e-12, 1e-6


class ClassDecoder(Decoder, type="class"):
    """One label for each row, step or pixel, with the probability of every label."""

    adjustable = ("calibrate", "threshold")

    labels: Labels | None = option(
        "In the order of the outputs. Learned when absent.", default=None
    )
    missing_words: list[str] = option(
        "Words that mean no target, such as NA. Left out, only an empty cell does.", factory=list
    )
    min_count: Count = option(
        "Learn only the labels that this many rows have, and leave out the other rows.", default=1
    )
    merge_spellings: bool = option(MERGE_SPELLINGS, default=False)
    axis: int | None = option(
        "Gives a label for each step or pixel: the output's axis of labels, as on softmax.",
        default=None,
    )
    calibrate: bool = option(
        "Correct the probabilities from held-out rows, and undo class_weights.", default=False
    )
    threshold: Annotated[float, Schema(minimum=0, maximum=1)] | Literal["f1"] | None = option(
        "Answer the second of two labels where its probability is this or more. f1 takes the "
        "threshold with the best F1 on held-out rows.",
        default=None,
    )

    def head_type(self) -> type[Head]:
        from netcli.heads.step_labels import StepLabelHead  # It builds on this module.

        return ClassHead if self.axis is None else StepLabelHead

    def check(self) -> None:
        if both := [word for word in self.missing_words if word in (self.labels or [])]:
            message = f"{quoted(both[0])} is both a label and a missing word. Remove one."
            raise NetcliError(message, self.place("missing_words"))
        require_distinct(self.labels or [], self.place("labels"))
        if self.labels is not None and len(self.labels) < 2:
            raise NetcliError("a class decoder needs two labels or more.", self.place("labels"))
        if self.axis is not None and (self.calibrate or self.threshold is not None):
            key = "calibrate" if self.calibrate else "threshold"
            message = f"{key} is for one label a row, and here each step has its own. Remove it."
            raise NetcliError(message, self.place(key))

    def unstated(self) -> str | None:
        return None if self.labels else "`labels`"

    @cached_property
    def finder(self) -> LabelFinder:
        return LabelFinder(self.labels or [])

    def fits(self, cells: Cells) -> Array:
        if not self.labels:
            return super().fits(cells)
        column = cells.batch.labels(cells.columns[0])
        return np.array([self.finder.share_known(column, self.missing_words)])

    def meanings(self, counts: Mapping[str, int]) -> dict[str, str]:
        """The label that each of a column's spellings stands for, given how many rows have it.

        A missing word has no entry, and nor has a new label that is too rare.
        """
        missing = set(map(canonical_label, self.missing_words))
        counts = {name: count for name, count in counts.items() if name not in missing}
        labels = self.labels or frequent_labels(counts, self.min_count, self.merge_spellings)
        finder, known = LabelFinder(labels), set(labels)
        return {
            name: label
            for name, count in counts.items()
            if (label := finder.spelling(name)) in known or count >= self.min_count
        }


class ClassHead(LabelledHead):
    """Its targets are the labels' positions. One unit gives the second of two labels."""

    reads = "label"
    takes_sequences = False

    decoder: ClassDecoder

    def relate(self, shape: Shape, data: Expectation | None) -> Expectation:
        count, origin = len(self.labels), self.label_origin
        claim = origin.claim
        if count > 2 and self.decoder.threshold is not None:
            message = f"{claim}, but a threshold decides between two. Remove it."
            raise NetcliError(message, self.decoder.place("threshold"))
        if count and self.ending == "sigmoid":
            if count > 2:
                fix = (
                    "End the net with softmax, or give a 0/1 column for each label. For cells "
                    'such as a|b, set output.decoder: {type: multi_label, separator: "|"}.'
                )
                raise NetcliError(f"{claim}, but sigmoid tells only two apart. {fix}", origin.place)
            shape.fix_count(1, origin._replace(claim=f"{claim}, for which sigmoid needs one unit"))
        elif count and (self.ending == "softmax" or count > 2 or (shape.known("count") or 1) > 1):
            shape.fix([count], origin)
        return Expectation((count,) if count else None, Origin("the labels give its size"))

    def survey(self, batches: Iterable[Cells], is_new: bool) -> Survey:
        spellings: dict[str, int] = {}
        counts, rows, cells = Counter[str](), [np.empty(0, np.int32)], None
        for cells in batches:
            if len(cells.columns) > 1:
                message = "a class decoder takes one label for each row. Name one target column."
                raise NetcliError(message, cells.source.name)
            column = cells.batch.labels(cells.columns[0])
            counts.update(label_counts(column))
            found = [spellings.setdefault(name, len(spellings)) for name in column.names]
            rows.append(np.array(found, np.int32)[column.codes])
        meanings = self.decoder.meanings(counts)
        labels = {label: at for at, label in enumerate(dict.fromkeys(meanings.values()))}
        table = [labels[meanings[name]] if name in meanings else -1 for name in spellings]
        codes, head = np.array(table, np.int32)[np.concatenate(rows)], self
        if cells and labels and not self.labels:
            learned = self.labels_from(list(labels), cells, is_new)
            head = replace(self, decoder=self.decoder.replace(labels=learned))
        return Survey(head, codes >= 0, codes)

    @property
    def absence(self) -> str:
        count = self.decoder.min_count
        return f" (or a label that fewer than {count} rows have)" * (count > 1)

    def labels_from(self, found: Sequence[str], cells: Cells, is_new: bool) -> list[str]:
        """Those found or, where the weights are already there, the outputs' positions."""
        column, place = cells.name(0), cells.source.name
        if not is_new and self.sizes:
            positions = [str(position) for position in range(max(self.width, 2))]
            if not set(map(canonical_label, found)) <= set(positions):
                raise self.unknown_order(cells, listed(found, 5))
            return positions
        if len(found) < 2:
            raise NetcliError(
                f"the target {quoted(column)} is {listed(found)} in every row, so there is nothing "
                "to learn. Give data with two labels or more.",
                place,
            )
        if are_continuous(found):
            raise NetcliError(
                f"the target {quoted(column)} holds {len(found):,} different numbers, and each "
                "would be a label. To predict a number, end the net with a linear layer.",
                place,
            )
        return learned_labels(found, column)

    def encode(self, cells: Cells, notices: ColumnNotices) -> Values:
        column = cells.batch.labels(cells.columns[0])
        positions = self.decoder.finder.positions(column)
        for row in np.flatnonzero(positions == UNSEEN)[:1]:
            raise self.unknown_label(cells, int(row), column.names[column.codes[row]])
        return positions

    def default_loss(self) -> Loss:
        is_binary = self.ending == "sigmoid" or self.width == 1
        return BinaryCrossEntropy() if is_binary else CrossEntropy()

    @property
    def takes_logits(self) -> bool:
        return True

    def count_labels(self, targets: Values) -> Array:
        if self.width > 1 and not isinstance(self.loss, CrossEntropy):
            return super().count_labels(targets)
        return np.bincount(steps_of(targets), minlength=len(self.labels))

    def _wanted(self, targets: Values) -> Array:
        """Cross-entropy takes a label's position as it is. Any other loss needs it spelled out."""
        positions = steps_of(targets)
        if self.loss.includes == "softmax":
            return positions
        one_hot: Array = positions[:, None] == np.arange(len(self.labels))[-self.width :]
        return one_hot.astype(np.float32).reshape(-1, *self.sizes)

    def weight(self, targets: Values, weights: Array | None = None) -> float:
        return self.loss.weight(self._wanted(targets), weights)

    def measure(
        self,
        outputs: Values,
        targets: Values,
        scale: float,
        buffers: Buffers,
        weights: Array | None,
    ) -> tuple[float, Array]:
        return self.loss.measure(steps_of(outputs), self._wanted(targets), scale, buffers, weights)

    def link(self, outputs: Array) -> Array:
        if self.ending in ("softmax", "sigmoid"):
            return outputs
        return softmax_rows(outputs) if self.width > 1 else probability(outputs)

    @property
    def _current_calibration(self) -> Mapping[str, Any]:
        """Its `calibration`, unless `calibrate` has been turned off since that was learned."""
        is_stale = "probabilities" in self.calibration and not self.decoder.calibrate
        return {} if is_stale else self.calibration

    @cached_property
    def _correction(self) -> Calibration | None:
        learned = self._current_calibration.get("probabilities")
        return Calibration(**learned) if learned else None

    @property
    def threshold(self) -> float | None:
        stated, learned = self.decoder.threshold, self._current_calibration.get("threshold")
        return stated if stated != "f1" else Threshold(**learned).level if learned else None

    def with_threshold(self, threshold: float) -> Self:
        if len(self.labels) != 2 or self.decoder.axis is not None:
            return self
        return replace(self, decoder=self.decoder.replace(threshold=threshold))

    def averaged(self, members: Sequence[Array] | Array) -> Array:
        """Members are calibrated one by one, since that is how held-out rows are answered."""
        if not self._correction:
            return super().averaged(members)
        table = self._correction.averaged(list(map(self.table, members)))
        return table[:, -self.width :].reshape(members[0].shape)

    def calibrated(self, held_out: Sequence[Estimates]) -> Self:
        calibrates, chooses = self.decoder.calibrate, self.decoder.threshold == "f1"
        if not calibrates and not chooses:
            return self
        by_label = self.loss.label_weights if isinstance(self.loss, ClassLoss) else None
        floor = _SOFTMAX_FLOOR if self.width > 1 else _SIGMOID_FLOOR
        correction = undoing(np.ones(len(self.labels)) if by_label is None else by_label, floor)
        parts = self._outcomes(held_out)
        correction = fitted(correction, parts)
        learned: dict[str, Any] = {"probabilities": correction._asdict()} if calibrates else {}
        if calibrates and not parts:
            learned["held_out"] = False
        if chooses and parts:
            learned["threshold"] = f1_threshold(
                correction, parts, is_corrected=calibrates
            )._asdict()
        return replace(self, calibration=learned)

    def _outcomes(self, rows: Iterable[Estimates]) -> list[Outcomes]:
        return [
            Outcomes(list(map(self.table, members or [answers])), truth, or_ones(weights, truth))
            for answers, truth, weights, members in rows
            if weights is None or weights.any()
        ]

    def refitted(self, training: Iterable[Estimates], newest: Iterable[Estimates] | None) -> Self:
        if not self._correction or not (parts := self._outcomes(newest or ())):
            return self
        correction = recentred(self._correction, parts)._asdict()
        return replace(self, calibration={**self.calibration, "probabilities": correction})

    @property
    def needs_saved_epoch(self) -> bool:
        """How sure a net is changes much from one epoch to another."""
        return self.decoder.calibrate or self.decoder.threshold == "f1"

    def for_ensemble(self, rows: Iterable[Estimates]) -> Self:
        if not (learned := self._current_calibration.get("threshold")):
            return self
        chances = np.concatenate([self.table(self.averaged(own.members))[:, 1] for own in rows])
        threshold = Threshold(**learned).within_reach(chances)._asdict()
        return replace(self, calibration={**self.calibration, "threshold": threshold})

    def notes(self) -> list[str]:
        notes = []
        if not self._current_calibration.get("held_out", True):
            notes.append("Probabilities are not calibrated, since that takes held-out rows.")
        elif self._correction:
            notes.append(
                f"Probabilities are calibrated (temperature {1 / self._correction.scale:.3g})."
            )
        elif self.decoder.calibrate:
            notes.append("Probabilities are not calibrated yet. Training does that.")
        if self.threshold is not None and self.labels:
            how = ", chosen for the best F1" * (self.decoder.threshold == "f1")
            where = f"where its probability reaches the threshold of {self.threshold:.4g}"
            notes.append(f"The answer is {quoted(self.labels[1])} {where}{how}.")
        elif self.decoder.threshold == "f1":
            notes.append(
                "No held-out rows have chosen a threshold, so the likelier label is answered."
            )
        return notes

    def table(self, answers: Array) -> Array:
        """[rows, labels] probabilities, even from a single unit."""
        return answers if self.width > 1 else np.stack([1 - answers.ravel(), answers.ravel()], 1)

    def fields(self, answers: Values, inputs: Sequence[Values]) -> Fields:
        if not self.labels:
            return super().fields(answers, inputs)
        table = self.table(steps_of(answers))
        probabilities = dict(zip(self.labels, table.T, strict=True))
        prediction = Categories(chosen_labels(table, self.threshold), self.labels)
        return {"prediction": prediction, "probabilities": probabilities}

    @property
    def explained_names(self) -> Sequence[str]:
        return ()

    def explained(self, answers: Array, inputs: Sequence[Values], actual: Array) -> Array:
        """The log-odds of the second of two labels, or else of the one that the row was given."""
        if self.width == 1:
            return log_odds(answers.reshape(-1, 1))
        label = actual.argmax(axis=1, keepdims=True) if self.width > 2 else 1
        is_it = np.arange(self.width) == label
        # The others are summed, since 1 - p loses every digit where the net is sure.
        sums = (answers.sum(1, float, keepdims=True, where=side) for side in (is_it, ~is_it))
        own, others = (np.log(np.maximum(each, np.finfo(np.float32).tiny)) for each in sums)
        return np.asarray(own - others)

    def scorer(self, rows: int, targets: Values) -> Scorer:
        return ClassScorer(self.labels, rows)

    def estimates(
        self, members: Sequence[Values], targets: Values, weights: Array | None
    ) -> Estimates:
        return Head.estimates(replace(self, calibration={}), members, targets, weights)

    def score(self, scorer: Scorer, estimates: Estimates) -> None:
        if isinstance(scorer, ClassScorer):
            table = self.table(self.averaged(estimates.members or [estimates.answers]))
            scorer.add(table, estimates.targets, estimates.weights, self.threshold)
        else:
            super().score(scorer, estimates)

    def truth(self, targets: Values) -> Array:
        return steps_of(targets)

    def export_link(self, outputs: "Value") -> "Value":
        if self.ending in ("softmax", "sigmoid"):
            return outputs
        return outputs.op("Softmax" if self.width > 1 else "Sigmoid")

    def _export_table(self, answers: "Value") -> "Value":
        """As `table`."""
        graph, table = answers.graph, answers.shaped((self.width,))
        return table if self.width > 1 else graph.join([graph.op("Sub", 1.0, table), table], 1)

    def export_answers(self, members: "Sequence[Value]") -> "Value":
        if not self._correction:
            return super().export_answers(members)
        table = self._correction.export(list(map(self._export_table, members)))
        return table if self.width > 1 else table.op("Gather", [1], axis=1)

    def export_fields(
        self, answers: "Flow", inputs: "Sequence[Flow]"
    ) -> "Iterator[tuple[Port, Value]]":
        if not self.labels:
            yield from super().export_fields(answers, inputs)
            return
        labels, table = list(self.labels), self._export_table(answers.x)
        if self.threshold is None:
            positions = table.op("ArgMax", axis=1, keepdims=0)
            rule, facts = "The likeliest label", {}
        else:
            positions = table.op("Gather", 1, axis=1).op("GreaterOrEqual", self.threshold)
            rule = f"{quoted(labels[1])} where its probability reaches `threshold`"
            positions, facts = positions.cast(np.int64), {"threshold": self.threshold}
        chosen = table.graph.op("Gather", np.array(labels, object), positions)
        yield from answers._replace(x=chosen, sizes=()).ports("prediction", "string", rule, **facts)
        meaning = f"Those of {listed(labels, 3)}, in the order of `labels`"
        yield from answers._replace(x=table, sizes=(len(labels),)).ports(
            "probabilities", "float32", meaning, labels=labels
        )


def are_continuous(labels: Iterable[str]) -> bool:
    """Whether so many of these labels are fractions that they look like a regression's target."""
    return sum(is_number(label) and "." in label for label in labels) > _MOST_FRACTIONS
