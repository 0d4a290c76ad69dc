"""An output with no decoder: its values are the answer, and its ending tells how to score them."""

from typing import TYPE_CHECKING

import numpy as np

from netcli.arrays import Array, Values, is_varying, steps_of
from netcli.evaluation.metrics import ClassScorer, MultiLabelScorer, Scorer
from netcli.evaluation.step_metrics import flag_scorer
from netcli.heads.base import Head

if TYPE_CHECKING:
    from netcli.onnx_graph import Value


class PlainHead(Head):
    @property
    def _is_distribution(self) -> bool:
        return self.activation == "softmax" and self.sizes[-1] == self.width

    def scorer(self, rows: int, targets: Values) -> Scorer:
        names = self.names_or_positions()
        if self._is_distribution:
            return ClassScorer(names, rows)
        if self.activation == "sigmoid" and np.isin(steps_of(targets)[:10_000], (0, 1)).all():
            has_steps = len(self.sizes) > 1 or is_varying(self.sizes)
            return flag_scorer(self.sizes, rows) if has_steps else MultiLabelScorer(names, rows)
        return super().scorer(rows, targets)

    def finished(self, outputs: Values) -> Array:
        # A loss may read logits that no last layer turns into probabilities.
        return self.squashed(outputs) if self.loss.includes else steps_of(outputs)

    def link(self, outputs: Array) -> Array:
        return np.exp(outputs) if self.loss.takes_logs else outputs

    def export_link(self, outputs: "Value") -> "Value":
        return outputs.op("Exp") if self.loss.takes_logs else outputs

    def truth(self, targets: Values) -> Array:
        table = super().truth(targets)
        return table.argmax(axis=1) if self._is_distribution else table
