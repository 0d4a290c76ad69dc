"""One step of training: forward, loss, backward, update."""

from collections.abc import Mapping, Sequence

import numpy as np

from netcli.arrays import Array, Values, select
from netcli.engine.network import Network
from netcli.engine.parameters import Parameters
from netcli.engine.runner import Runner
from netcli.kernels.randomness import StepKey
from netcli.optimization.updater import Updater
from netcli.spec.sections import Training
from netcli.training.augmenting import followers
from netcli.training.cluster import ALONE, Cluster
from netcli.training.examples import Examples, Targets
from netcli.training.objective import Objective

# Each head's summed loss, and what to divide it by.
Losses = tuple[list[float], list[float]]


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
        self.network = objective.body(network)
        self.parameters = Parameters(self.network, tensors, np.float32)
        # Clipping, and summing over processes, need the whole gradient before any update.
        may_factor = not training.clip_norm and cluster.size == 1
        self._runner = Runner(
            self.network, self.parameters.tensors, self.parameters, may_factor=may_factor
        )
        self.updater = Updater(
            training.optimizer, self.network, self.parameters, training.clip_norm
        )
        self._objective, self._cluster, self._buffers = objective, cluster, objective.buffers()
        self._seed, self._member = training.seed, member
        self._followers = list(followers(self.network, objective.heads))

    def step(self, examples: Examples, rows: Array, rate: float, step: int) -> Losses:
        """Take step number `step`, from 1."""
        if self._cluster.size > 1:
            losses = self._shared_gradient(examples, rows, step)
        else:
            self._runner.shared.random.start(StepKey(self._seed, self._member, step))
            losses = self._gradient(*self._forward(examples, rows))
        self.updater.step(rate, step)
        return losses

    def _forward(self, examples: Examples, rows: Array) -> tuple[list[Values], list[Targets]]:
        outputs = self._runner.forward([select(values, rows) for values in examples.inputs])
        targets = [own.select(rows) for own in examples.targets]
        for follower in self._followers:
            targets[follower.head] = follower.moved(targets[follower.head], self._runner.contexts)
        return outputs, targets

    def _gradient(
        self, outputs: list[Values], targets: list[Targets], divisors: Sequence[float] = ()
    ) -> Losses:
        totals, used, gradients = self._objective.measure(outputs, targets, self._buffers, divisors)
        self._runner.backward(gradients)
        return totals, used

    def _shared_gradient(self, examples: Examples, rows: Array, step: int) -> Losses:
        cluster, shared = self._cluster, self._runner.shared
        # With too few rows to go round, every process takes them all, and counts for a fraction.
        sharers, copies = (cluster, 1) if len(rows) >= cluster.size else (ALONE, cluster.size)
        shared.random.start(StepKey(self._seed, self._member, step, sharers.rank))
        shared.all_reduce = sharers.total
        outputs, targets = self._forward(examples, rows[sharers.rank :: sharers.size])
        if self._followers:  # A crop changes how many pixels of a mask have each label.
            divisors = sharers.total(np.array(self._objective.divisors(targets), float)).tolist()
        else:
            divisors = self._objective.divisors([own.select(rows) for own in examples.targets])
        totals, _ = self._gradient(outputs, targets, [divisor * copies for divisor in divisors])
        cluster.add_up(self.parameters.gradient)
        for own in self.parameters.sparse_gradients.values():
            parts = zip(*cluster.gather((own.rows, own.values)), strict=True)
            own.set(*map(np.concatenate, parts))
        return list(cluster.total(np.array(totals) / copies).tolist()), divisors
