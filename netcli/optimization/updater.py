"""Applies an optimiser to a net's parameters."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from netcli.engine.parameters import Parameters, Tensors
from netcli.kernels.buffers import aligned_zeros
from netcli.kernels.gradients import SparseGradient
from netcli.kernels.threads import workers
from netcli.optimization.optimizers import Optimizer
from netcli.optimization.stretches import Stretch

# Each group's stretch, and its learning-rate multiplier.
Groups = list[tuple[Stretch, float]]


class Updater:
    def __init__(
        self, optimizer: Optimizer, parameters: Parameters, clip_norm: float | None
    ) -> None:
        self._optimizer, self._parameters, self._clip_norm = optimizer, parameters, clip_norm
        tables = {name: parameters.tensors[name] for name in parameters.sparse_gradients}
        self._moments = {
            name: [
                aligned_zeros(array.size, array.dtype).reshape(array.shape)
                for _ in range(optimizer.moments)
            ]
            for name, array in ({"values": parameters.values} | tables).items()
        }
        self._groups = groups = list(self._grouped())
        self._plain = [group for group in groups if not group[0].factors]
        self._factored = [group for group in groups if group[0].factors]

    def _grouped(self) -> Iterator[tuple[Stretch, float]]:
        """Neighbours that share a multiplier are updated as one, and a factored tensor alone."""
        parameters = self._parameters
        arrays = [parameters.values, parameters.gradient, *self._moments["values"]]
        for (multiplier, factors), names in itertools.groupby(
            parameters.spans,
            lambda name: (parameters.multipliers[name], parameters.factored_gradients.get(name)),
        ):
            spans = [parameters.spans[name] for name in names]
            parts = [array[spans[0].start : spans[-1].stop] for array in arrays]
            yield Stretch(self._optimizer, parts, factors), multiplier

    def state(self) -> Tensors:
        """The arrays that a checkpoint must keep."""
        return {
            f"{index}.{name}": moment
            for name, moments in self._moments.items()
            for index, moment in enumerate(moments)
        }

    def step(self, rate: float, step: int) -> None:
        """Take step number `step`, counted from 1. It uses up the gradients."""
        if self._clip_norm:
            self._clip(self._clip_norm)
        if self._factored and self._are_even_halves():
            plain = partial(_update, self._plain, rate, step)
            workers.run([plain, partial(_update, self._factored, rate, step)])
        else:
            _update(self._groups, rate, step)
        for name, gradient in self._parameters.sparse_gradients.items():
            self._update_table(name, gradient, rate * self._parameters.multipliers[name], step)

    def _are_even_halves(self) -> bool:
        """Whether two threads can take the two kinds of group, and so be woken only once."""
        works = [sum(stretch.work for stretch, _ in half) for half in (self._plain, self._factored)]
        return workers.threads_for(sum(works)) == 2 and max(works) < 2 * min(works)

    def _update_table(self, name: str, gradient: SparseGradient, rate: float, step: int) -> None:
        arrays = [self._parameters.tensors[name], *self._moments[name]]
        touched = [array.take(gradient.rows, axis=0) for array in arrays]
        values, *moments = (part.ravel() for part in touched)
        Stretch(self._optimizer, [values, gradient.values.ravel(), *moments]).update(rate, step)
        for array, part in zip(arrays, touched, strict=True):
            array[gradient.rows] = part

    def _clip(self, limit: float) -> None:
        sparse = self._parameters.sparse_gradients
        gradients = [self._parameters.gradient, *(each.values for each in sparse.values())]
        norm = math.sqrt(sum(float(np.vdot(gradient, gradient)) for gradient in gradients))
        if norm > limit:
            for gradient in gradients:
                gradient *= limit / (norm + 1e-6)


def _update(groups: Groups, rate: float, step: int) -> None:
    for stretch, multiplier in groups:
        stretch.update(rate * multiplier, step)
