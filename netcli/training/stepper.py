"""One step of training: forward, loss, backward, update."""

from collections.abc import Mapping, Sequence

import numpy as np

from netcli.arrays import Array, Values, select
from netcli.engine.network import Network
from netcli.engine.parameters import Parameters
from netcli.engine.runner import Runner
from netcli.kernels.buffers import Buffers
from netcli.optimization.updater import Updater
from netcli.spec.sections import Training
from netcli.training.cluster import ALONE, Cluster
from netcli.training.examples import Examples
from netcli.training.objective import Objective


class Stepper:
    """Trains a copy of `tensors`. The processes of `cluster` share each batch."""

    def __init__(
        self,
        network: Network,
        tensors: Mapping[str, Array],
        objective: Objective,
        training: Training,
        member: int = 0,
        cluster: Cluster = ALONE,
    ) -> None:
        self.network = objective.cut(network)[0]
        self.parameters = Parameters(self.network, tensors, np.float32)
        # Clipping, and summing over processes, need the whole gradient before any update.
        may_factor = not training.clip_norm and cluster.size == 1
        self._runner = Runner(
            self.network, self.parameters.tensors, self.parameters, may_factor=may_factor
        )
        self.updater = Updater(training.optimizer, self.parameters, training.clip_norm)
        self._objective, self._cluster, self._buffers = objective, cluster, Buffers(np.float32)
        self._seed, self._member = training.seed, member

    def step(self, examples: Examples, rows: Array, rate: float, step: int) -> tuple[float, float]:
        """Take step number `step`, from 1. Returns the summed loss and what to divide it by."""
        targets = select(examples.targets, rows)
        weight = self._objective.weight(targets)
        scale = 1 / weight if weight else 0.0
        if self._cluster.size > 1:
            total = self._shared_gradient(examples, rows, scale, step)
        else:
            self._runner.context.seed = self._seed, self._member, step, 0
            total = self._gradient([select(x, rows) for x in examples.inputs], targets, scale)
        self.updater.step(rate, step)
        return total, weight

    def _gradient(self, inputs: Sequence[Values], targets: Values, scale: float) -> float:
        (outputs,) = self._runner.forward(inputs)
        total, gradient = self._objective.measure(outputs, targets, scale, self._buffers)
        self._runner.backward([gradient])
        return total

    def _shared_gradient(self, examples: Examples, rows: Array, scale: float, step: int) -> float:
        cluster, context = self._cluster, self._runner.context
        # With too few rows to go round, every process takes them all, and counts for a fraction.
        sharers, copies = (cluster, 1) if len(rows) >= cluster.size else (ALONE, cluster.size)
        context.seed, context.total = (self._seed, self._member, step, sharers.rank), sharers.total
        total = self._gradient(*examples.select(rows[sharers.rank :: sharers.size]), scale / copies)
        cluster.add_up(self.parameters.gradient)
        for own in self.parameters.sparse_gradients.values():
            parts = zip(*cluster.gather((own.rows, own.values)), strict=True)
            own.set(*map(np.concatenate, parts))
        return float(cluster.total(np.array([total / copies]))[0])
