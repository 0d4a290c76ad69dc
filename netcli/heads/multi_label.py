"""A yes or a no for each of several labels."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from netcli.arrays import Array, Values, describe, steps_of
from netcli.data.numerals import MISSING
from netcli.errors import NetcliError, listed
from netcli.features.base import Cells
from netcli.features.plain import refuse_first
from netcli.features.remarks import Remarks
from netcli.heads.base import Decoder, Expectation, Fields, Head, by_name, complete_rows
from netcli.heads.scores import MultiLabelScorer, Scorer
from netcli.shapes import Shape

if TYPE_CHECKING:
    from netcli.onnx_graph import Flow, Port, Value

_FLAGS = dict.fromkeys(MISSING, np.nan) | {"0": 0, "no": 0, "false": 0, "1": 1, "yes": 1, "true": 1}


class MultiLabelDecoder(Decoder, type="multi_label"):
    """A yes or no for each of several 0/1 target columns. A final sigmoid implies it."""

    def head_type(self) -> type[Head]:
        return MultiLabelHead


class MultiLabelHead(Head):
    takes_sequences = False

    decoder: MultiLabelDecoder

    def relate(self, shape: Shape, data: Expectation | None) -> Expectation:
        if self.ending != "sigmoid":
            message = "a multi_label decoder needs a final sigmoid. Add one."
            raise NetcliError(message, self.decoder.place())
        return super().relate(shape, data)

    def present(self, cells: Cells) -> Array:
        return complete_rows(read_flags(cells))

    def encode(self, cells: Cells, remarks: Remarks) -> Values:
        flags, message = read_flags(cells), "holds {}, but a multi-label target is 0 or 1."
        refuse_first(cells, flags, (flags != 0) & (flags != 1), message)
        if flags.shape[1] != self.width:
            raise NetcliError(
                f"there are {flags.shape[1]} targets, but the net gives {describe(self.sizes)}.",
                cells.source.name,
            )
        return flags.astype(np.float32).reshape(-1, *self.sizes)

    def fields(self, answers: Values, inputs: Sequence[Values]) -> Fields:
        probabilities = by_name(self.value_names(), steps_of(answers))
        chosen = {name: (each > 0.5).astype(np.int64) for name, each in probabilities.items()}
        return {"prediction": chosen, "probabilities": probabilities}

    def scorer(self, rows: int, targets: Values) -> Scorer:
        return MultiLabelScorer(self.value_names() or list(map(str, range(self.width))), rows)

    def export_fields(
        self, answers: "Flow", inputs: "Sequence[Flow]"
    ) -> "Iterator[tuple[Port, Value]]":
        table = answers.shaped((self.width,))
        chosen = table._replace(x=table.x.op("Greater", 0.5).cast(np.int64))
        named = f" for {listed(self.targets)}" if self.value_names() else ""
        yield from chosen.ports("prediction", "int64", f"0 or 1{named}", targets=list(self.targets))
        yield from table.ports("probabilities", "float32", "The probability of each 1")


def read_flags(cells: Cells) -> Array:
    """[rows, labels], with NaN for missing. A table may spell them as yes and no."""
    try:
        return cells.batch.numbers(cells.columns)
    except NetcliError:
        columns = [cells.batch.labels(column) for column in cells.columns]
        if not all(name.lower() in _FLAGS for each in columns for name in each.names):
            raise
    tables = (np.array([_FLAGS[name.lower()] for name in names])[codes] for codes, names in columns)
    return np.stack(list(tables), axis=1)
