"""Permutation importance: how far the loss rises when a column is shuffled among the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Packed, Values, is_varying, select
from netcli.engine.inference import Inference
from netcli.kernels.buffers import Buffers
from netcli.model.model import Model
from netcli.report.effort import Effort
from netcli.report.sampling import count_rows, sampled
from netcli.training.evaluate import Trial
from netcli.training.objective import Objective


class Group(NamedTuple):
    """Columns that move together, and their values in an input: all of it, if None."""

    columns: Sequence[str]
    input: int
    values: Array | None


class Importance(NamedTuple):
    groups: list[Group]
    rises: Array  # [groups, repeats]
    loss: float
    rows: int


def measure_importance(model: Model, objective: Objective, trials: Sequence[Trial]) -> Importance:
    """Rows are shuffled within their trial, so no member meets a row that it trained on."""
    effort = Effort(model.network, trials)
    positions = range(len(model.spec.inputs))
    groups = [group for at in positions for group in _groups(model, at, effort.groups())]
    trials = sampled(trials, effort.rows(len(groups)))
    rows, random = count_rows(trials), np.random.default_rng(0)
    rises = np.zeros((len(groups), effort.repeats(len(groups), rows)))
    total = weight = 0.0
    for trial in trials:
        shuffler = _Shuffler(model, objective, trial)
        intact = shuffler.loss(shuffler.inputs)
        for repeat in range(rises.shape[1]):
            order = _derangement(len(shuffler.targets), random)
            for at, group in enumerate(groups):
                rises[at, repeat] += shuffler.loss(shuffler.shuffled(group, order, random)) - intact
        total += intact
        weight += objective.weight(shuffler.targets)
    return Importance(groups, rises / (weight or 1), total / (weight or 1), rows)


def _groups(model: Model, position: int, most: int) -> list[Group]:
    """One for each column of an input, or `most` runs of neighbours if there are more."""
    input, sizes = model.spec.inputs[position], model.network.inputs[position].input
    names = input.column_names
    behind = None if is_varying(sizes) else model.encoders[position].columns_behind(sizes)
    count = 0 if behind is None else int(behind.max()) + 1
    if not names and len(sizes) == 1:
        names = [f"column {at + 1}" for at in range(count)]
    if behind is None or count != len(names):
        return [Group(names or [input.name or "the whole input"], position, None)]
    bounds = ((run[0], run[-1] + 1) for run in np.array_split(np.arange(count), min(count, most)))
    return [
        Group(names[start:stop], position, np.flatnonzero((behind >= start) & (behind < stop)))
        for start, stop in bounds
    ]


def _derangement(count: int, random: np.random.Generator) -> Array:
    """An order in which no row keeps its place, which would understate the rise on few rows."""
    cycle, order = random.permutation(count), np.empty(count, np.intp)
    order[cycle] = np.roll(cycle, 1)
    return order


class _Shuffler:
    """One trial's rows, and its members' loss on them."""

    def __init__(self, model: Model, objective: Objective, trial: Trial) -> None:
        self.inputs, self.targets = trial.rows.examples.select(trial.rows.positions)
        body = objective.cut(model.network)[0]
        self._nets = [Inference(body, tensors) for tensors in trial.members]
        self._objective, self._buffers = objective, Buffers(np.float32)

    def loss(self, inputs: Sequence[Values]) -> float:
        """Summed over the rows, and averaged over the members."""
        measure = self._objective.measure
        with np.errstate(all="ignore"):
            outputs = (net(inputs)[0] for net in self._nets)
            losses = [measure(each, self.targets, 0, self._buffers)[0] for each in outputs]
        return sum(losses) / len(losses)

    def shuffled(self, group: Group, order: Array, random: np.random.Generator) -> list[Values]:
        inputs = list(self.inputs)
        values = inputs[group.input]
        if isinstance(values, Packed) and isinstance(self.targets, Packed):
            # Each sequence must stay as long as its target, so the steps move instead.
            inputs[group.input] = Packed(random.permutation(values.steps), values.offsets)
        elif isinstance(values, Packed) or group.values is None:
            inputs[group.input] = select(values, order)
        else:
            table = values.reshape(len(values), -1).copy()
            table[:, group.values] = table[np.ix_(order, group.values)]
            inputs[group.input] = table.reshape(values.shape)
        return inputs
