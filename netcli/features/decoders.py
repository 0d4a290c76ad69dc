"""Decoders: targets into what a net trains on, and its outputs into answers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from netcli.arrays import Array, Packed, Sizes, Values, describe, steps_of, with_steps
from netcli.data.names import canonical_label
from netcli.data.numerals import MISSING
from netcli.data.source import Categories
from netcli.errors import NetcliError, counted, listed, quoted, suggestion
from netcli.features.base import Cells, Codec, Reads
from netcli.features.labels import (
    BLANK,
    MERGE_SPELLINGS,
    UNSEEN,
    LabelFinder,
    frequent_labels,
    require_distinct,
)
from netcli.features.numbers import Scaling
from netcli.features.plain import Plain, natural_sizes, refuse_first
from netcli.features.remarks import Remarks
from netcli.layers.activations import sigmoid
from netcli.layers.softmax import softmax_rows
from netcli.options import Count, Labels, option
from netcli.shapes import Origin, Shape

# Named columns of results, as the writers take them.
Fields = dict[str, Any]
_FLAGS = dict.fromkeys(MISSING, np.nan) | {"0": 0, "no": 0, "false": 0, "1": 1, "yes": 1, "true": 1}


class Decoder(Codec, family="decoder"):
    """How a net's outputs become answers. On its own, it leaves them as they are."""

    reads: ClassVar[Reads] = "number"
    takes_sequences: ClassVar[bool] = True

    def relate(self, shape: Shape, last_layer: str | None) -> None:
        """State what must hold of the output, given the type of the net's last layer."""

    def natural_shape(self) -> Sizes | None:
        """The output's shape if nothing else fixes it."""
        return None

    def present(self, cells: Cells) -> Array:
        """Which rows have a whole target."""
        if any(None in shape for shape in cells.shapes):
            return np.array(
                [not np.isnan(a).any() for a in cells.batch.arrays(cells.columns[0])], bool
            )
        return _complete(cells.batch.numbers(cells.columns))

    def encode(self, cells: Cells, sizes: Sizes, remarks: Remarks) -> Values:
        return Plain().encode(cells, sizes, remarks)

    def answers(self, outputs: Array, last_layer: str | None) -> Array:
        """Outputs as probabilities, or in the target's units: what an ensemble averages."""
        return outputs

    def predictions(self, answers: Array, targets: Sequence[str]) -> Fields:
        """The answers proper, by the names of their columns."""
        return {"output": answers}

    def probabilities(self, answers: Array, targets: Sequence[str]) -> dict[str, Array]:
        """How likely each label is, where that applies."""
        return {}


class ClassDecoder(Decoder, type="class"):
    """One label for each row, with the probability of every label."""

    reads = "label"
    takes_sequences = False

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

    def check(self) -> None:
        if both := [word for word in self.missing_words if word in (self.labels or [])]:
            message = f"{quoted(both[0])} is both a label and a missing word. Remove one."
            raise NetcliError(message, self.place("missing_words"))
        require_distinct(self.labels or [], self.place("labels"))
        if self.labels is not None and len(self.labels) < 2:
            raise NetcliError("a class decoder needs two labels or more.", self.place("labels"))

    def unstated(self) -> str | None:
        return None if self.labels else "`labels`"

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

    def relate(self, shape: Shape, last_layer: str | None) -> None:
        if self.labels is None:
            return
        count = len(self.labels)
        claim = f"the target has {counted(count, 'label')} ({listed(self.labels, 3)})"
        origin = Origin(claim, self.place("labels"))
        if last_layer == "sigmoid":
            if count > 2:
                fix = "End the net with softmax, or give a 0/1 column for each label."
                raise NetcliError(f"{claim}, but sigmoid tells only two apart. {fix}", origin.place)
            shape.fix_count(1, origin._replace(claim=f"{claim}, for which sigmoid needs one unit"))
        elif last_layer == "softmax" or count > 2 or shape.known("count") not in (None, 1):
            shape.fix([count], origin)

    def natural_shape(self) -> Sizes | None:
        return (len(self.labels),) if self.labels else None

    def encode(self, cells: Cells, sizes: Sizes, remarks: Remarks) -> Values:
        labels, column = self.labels or [], cells.batch.labels(cells.columns[0])
        positions = LabelFinder(labels).positions(column)
        for row in np.flatnonzero(positions == UNSEEN)[:1]:
            found = column.names[column.codes[row]]
            raise cells.error(
                int(row),
                0,
                f"holds {quoted(found)}, a label that the model does not have."
                f"{suggestion(found, labels)} Its labels are {listed(labels)}. Correct the cell, "
                "or list the labels in output.decoder.",
            )
        assert BLANK not in positions, "rows with no target are left out beforehand"
        return positions

    def answers(self, outputs: Array, last_layer: str | None) -> Array:
        if last_layer in ("softmax", "sigmoid"):
            return outputs
        if math.prod(outputs.shape[1:]) > 1:
            return softmax_rows(outputs)
        with np.errstate(over="ignore"):
            return sigmoid(outputs, np.empty_like(outputs))

    def table(self, answers: Array) -> Array:
        """[rows, labels] probabilities, even from a single unit."""
        if math.prod(answers.shape[1:]) > 1:
            return answers
        return np.stack([1 - answers.ravel(), answers.ravel()], axis=1)

    def predictions(self, answers: Array, targets: Sequence[str]) -> Fields:
        return {"prediction": Categories(self.table(answers).argmax(axis=1), self.labels or [])}

    def probabilities(self, answers: Array, targets: Sequence[str]) -> dict[str, Array]:
        if self.labels is None:
            return {}
        return dict(zip(self.labels, self.table(answers).T, strict=True))


class MultiLabelDecoder(Decoder, type="multi_label"):
    """A yes or no for each of several 0/1 target columns. A final sigmoid implies it."""

    takes_sequences = False

    def relate(self, shape: Shape, last_layer: str | None) -> None:
        if last_layer != "sigmoid":
            raise NetcliError("a multi_label decoder needs a final sigmoid. Add one.", self.place())

    def read(self, cells: Cells) -> Array:
        """[rows, labels], with NaN for missing. A table may spell them as yes and no."""
        try:
            return cells.batch.numbers(cells.columns)
        except NetcliError:
            columns = [cells.batch.labels(column) for column in cells.columns]
            if not all(name.lower() in _FLAGS for each in columns for name in each.names):
                raise
        tables = (
            np.array([_FLAGS[name.lower()] for name in names])[codes] for codes, names in columns
        )
        return np.stack(list(tables), axis=1)

    def present(self, cells: Cells) -> Array:
        return _complete(self.read(cells))

    def encode(self, cells: Cells, sizes: Sizes, remarks: Remarks) -> Values:
        flags, message = self.read(cells), "holds {}, but a multi-label target is 0 or 1."
        refuse_first(cells, flags, (flags != 0) & (flags != 1), message)
        if flags.shape[1] != math.prod(sizes):
            message = f"there are {flags.shape[1]} targets, but the net gives {describe(sizes)}."
            raise NetcliError(message, cells.source.name)
        return flags.astype(np.float32).reshape(-1, *sizes)

    def predictions(self, answers: Array, targets: Sequence[str]) -> Fields:
        columns = self.probabilities(answers, targets).items()
        return {f"prediction_{name}": (column > 0.5).astype(np.int64) for name, column in columns}

    def probabilities(self, answers: Array, targets: Sequence[str]) -> dict[str, Array]:
        return by_target(answers, targets)


class NumberDecoder(Scaling, Decoder, type="number"):
    """Numbers. Targets are standardised for training, and answers come back in their units."""

    def relate(self, shape: Shape, last_layer: str | None) -> None:
        if last_layer in ("relu", "sigmoid", "tanh", "softmax"):
            raise NetcliError(
                f"a number decoder standardises its targets, which a final {last_layer} cannot "
                "reach. End the net with a linear layer.",
                self.place(),
            )

    def present(self, cells: Cells) -> Array:
        values, table = self.read(cells, natural_sizes(cells.shapes))
        complete = with_steps(values, _complete(table))
        if isinstance(complete, Packed):
            return np.array([steps.all() for steps in complete.unpacked()], bool)
        return complete

    def encode(self, cells: Cells, sizes: Sizes, remarks: Remarks) -> Values:
        values, table = self.read(cells, sizes)
        mean, std = self.scaling(table.shape[1])
        return with_steps(values, ((table - mean) / std).reshape(steps_of(values).shape))

    def answers(self, outputs: Array, last_layer: str | None) -> Array:
        mean, std = (
            each.reshape(outputs.shape[1:]) for each in self.scaling(math.prod(outputs.shape[1:]))
        )
        answers: Array = outputs * std + mean
        # float32 prints just the digits that matter, unless the spread is tiny beside the mean.
        is_enough = outputs.dtype == np.float32 and (np.abs(mean) < 1000 * std).all()
        return answers.astype(np.float32) if is_enough and std.max() < 1e30 else answers

    def predictions(self, answers: Array, targets: Sequence[str]) -> Fields:
        if math.prod(answers.shape[1:]) == 1:
            return {"prediction": answers.ravel()}
        return {
            f"prediction_{name}": column for name, column in by_target(answers, targets).items()
        }


class ImageDecoder(Decoder, type="image"):
    """A picture, [channels, height, width] or [height, width] in 0..1, for `run -o out.png`."""

    takes_sequences = False

    def picture(self, answer: Array) -> Array:
        if answer.ndim == 2 or (answer.ndim == 3 and len(answer) in (1, 3)):
            return answer.reshape(-1, *answer.shape[-2:])
        raise NetcliError(
            f"the output {describe(answer.shape)} is not a picture of 1 or 3 channels. "
            "Set output.shape to [channels, height, width].",
            self.place(),
        )


def _complete(table: Array) -> Array:
    return np.asarray(~np.isnan(table).any(axis=1))


def by_target(values: Array, targets: Sequence[str]) -> dict[str, Array]:
    """Each value of a row under its target's name, or else under its position."""
    table = values.reshape(-1, math.prod(values.shape[1:]))
    names = targets if len(targets) == table.shape[1] else list(map(str, range(table.shape[1])))
    return dict(zip(names, table.T, strict=True))
