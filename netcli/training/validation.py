"""One member's loss on its held-out rows, epoch by epoch.

The epoch that does best on some rows owes part of that to luck, and on few rows, most of it. So the
outputs to score are kept apart: each half of the rows keeps its own from the epoch that was best
for the other half.
"""

from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array, Packed, Values, concatenate, select, steps_of
from netcli.engine.inference import Inference
from netcli.engine.parameters import Tensors
from netcli.training.cluster import Cluster
from netcli.training.examples import Rows
from netcli.training.objective import Objective

# With more rows or values than this, luck adds little to the best epoch's score.
_MOST_ROWS, _MOST_VALUES = 2000, 2**20
# Shares of a fitted start's loss. Luck can gain the last, over the root of the number of rows.
_LEAST_GAIN, _PLAIN_GAIN, _LUCK = 0.03, 0.5, 1.5


def mean_loss(objective: Objective, net: Inference, rows: Rows, cluster: Cluster) -> float:
    """The processes of `cluster` share the rows."""
    share = rows._replace(positions=rows.positions[cluster.rank :: cluster.size])
    sums = np.zeros((2, len(objective.heads)))
    for chunk in share.chunks(objective.width):
        sums += objective.sums(net(chunk.inputs), chunk.targets)
    return objective.value(cluster.total(sums))


class Validation:
    def __init__(
        self,
        objective: Objective,
        net: Inference,
        rows: Rows,
        blocks: Array,
        cluster: Cluster,
        *,
        stops_early: bool,
    ) -> None:
        self._objective, self._net, self._rows, self._cluster = objective, net, rows, cluster
        self._stops_early = stops_early  # Or else the latest epoch is the one to score.
        self._lowest = np.full(2, np.inf)  # The loss of each half.
        self.outputs: Sequence[Values] = ()  # For each head, unless the rows are many.
        count, targets = len(rows.positions), rows.examples._replace(inputs=[])
        values = count * max(objective.width, targets.values_per_row)
        if 0 < count <= _MOST_ROWS and values <= _MOST_VALUES:
            self._halves = [np.flatnonzero(blocks % 2 == half) for half in (0, 1)]
            self._targets = [targets.select(rows.positions[half]).targets for half in self._halves]
            self.outputs, self._parity = self._run(), blocks % 2

    def _run(self) -> list[Values]:
        parts = (self._net(chunk.inputs) for chunk in self._rows.chunks(self._objective.width))
        return [concatenate(each) for each in zip(*parts, strict=True)]

    def loss(self) -> float | None:
        """As the net stands. None if no rows are held out."""
        if not self.outputs:
            is_empty = not len(self._rows.positions)
            return (
                None
                if is_empty
                else mean_loss(self._objective, self._net, self._rows, self._cluster)
            )
        outputs, sums = self._run(), np.zeros((2, 2, len(self.outputs)))
        for half, (rows, targets) in enumerate(zip(self._halves, self._targets, strict=True)):
            if len(rows):
                sums[half] = self._objective.sums([select(y, rows) for y in outputs], targets)
        sums = self._cluster.agree(sums)  # Processors of different kinds may round apart.
        for half, loss in enumerate(map(self._objective.value, sums)):
            # An empty half chooses the latest epoch.
            if loss <= self._lowest[half] or not self._stops_early:
                self._lowest[half] = loss
                for kept, fresh in zip(self.outputs, outputs, strict=True):
                    others = self._parity != half
                    others = (
                        others.repeat(np.diff(kept.offsets)) if isinstance(kept, Packed) else others
                    )
                    steps_of(kept)[others] = steps_of(fresh)[others]
        return self._objective.value(sums.sum(axis=0))

    def favour_start(self) -> float:
        """The loss that an epoch must get below, to be better than the net as it stands."""
        if (loss := self.loss()) is None:
            return np.inf
        gain = np.clip(_LUCK / np.sqrt(len(self._rows.positions)), _LEAST_GAIN, _PLAIN_GAIN)
        self._lowest *= 1 - gain
        return float((1 - gain) * loss)

    def state(self) -> Tensors:
        """The arrays that a checkpoint must keep."""
        return {"lowest": self._lowest} | {
            str(at): steps_of(y) for at, y in enumerate(self.outputs)
        }
