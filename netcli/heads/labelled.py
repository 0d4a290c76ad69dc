"""What the heads whose outputs stand for labels share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from netcli.arrays import Array, Values, steps_of
from netcli.errors import NetcliError, counted, listed, quoted, suggestion
from netcli.features.base import Cells
from netcli.heads.base import Head
from netcli.shapes import Origin

if TYPE_CHECKING:
    from netcli.heads.classes import ClassDecoder
    from netcli.heads.multi_label import MultiLabelDecoder


class LabelledHead(Head):
    """Its decoder lists the labels, in the order of the outputs, once they are known."""

    decoder: "ClassDecoder | MultiLabelDecoder"

    @property
    def labels(self) -> Sequence[str]:
        return self.decoder.labels or ()

    @property
    def label_origin(self) -> Origin:
        """Why the output must have room for every label."""
        claim = f"the target has {counted(len(self.labels), 'label')} ({listed(self.labels, 3)})"
        return Origin(claim, self.decoder.place("labels"))

    def means_the_same(self, other: Head) -> bool:
        return type(other) is type(self) and list(self.labels) == list(other.labels)

    def ranked(self, answers: Values, count: int) -> tuple[Array, Array]:
        if not self.labels:
            return super().ranked(answers, count)
        table, count = self.table(steps_of(answers)), min(count, len(self.labels))
        # Only the labels that reach each row's cut-off are sorted. Ties go to the earlier label.
        cut_off = np.partition(table, -count, axis=1)[:, -count, None]
        rows, labels = np.nonzero(table >= cut_off)
        labels = labels[np.lexsort((-table[rows, labels], rows))]
        order = labels[rows.searchsorted(np.arange(len(table)))[:, None] + np.arange(count)]
        return order, np.take_along_axis(table, order, axis=1)

    def unknown_label(self, cells: Cells, row: int, label: str) -> NetcliError:
        message = (
            f"holds {quoted(label)}, a label that the model does not have."
            f"{suggestion(label, self.labels)} Its labels are {listed(self.labels)}. "
            "Correct the cell, or list the labels in output.decoder."
        )
        return cells.error(row, 0, message)

    def unknown_order(self, cells: Cells, contents: str) -> NetcliError:
        """The error for weights from elsewhere, whose labels the spec does not list."""
        return NetcliError(
            f"column {quoted(cells.name(0))} holds {contents}, but the model does not know which "
            "of its outputs is which label. List them in order in the spec, as "
            f"output.decoder: {{type: {self.decoder.type}, labels: [...]}}.",
            cells.source.name,
        )
