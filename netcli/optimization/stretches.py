"""Updating a flat stretch of values: in chunks that stay in cache, on several threads."""

import math
from functools import partial

import numpy as np

from netcli.arrays import Array
from netcli.kernels.buffers import LINE_VALUES
from netcli.kernels.gradients import FactoredGradient
from netcli.kernels.threads import PASS, workers
from netcli.optimization.optimizers import Optimizer

# An update makes ten passes over four arrays. In chunks of this size, all but one hit the cache.
_CHUNK = 2**16
_WORK_PER_VALUE = 10 * PASS
# The moments of a dead unit decay towards denormal numbers, which are slow. Adding and then
# subtracting _TINY rounds anything under 1e-27 to 0, well before it gets there.
_FLUSH_EVERY = 32
_TINY = 1e-20


class Stretch:
    """Values that share a learning rate, with their gradient and moments, all flat.

    With `factors`, the gradient is yet to be multiplied out. Each thread then does so for its own
    rows and goes on to update them, which saves waking it twice.
    """

    def __init__(
        self, optimizer: Optimizer, arrays: list[Array], factors: FactoredGradient | None = None
    ) -> None:
        self._optimizer, self._arrays, self.factors = optimizer, arrays, factors
        self._count = len(arrays[0])
        # NumPy takes an array of no dimensions faster than it converts a Python number.
        self._numbers = np.zeros(len(optimizer.coefficients(1.0, 1)), arrays[0].dtype)
        self._coefficients = [self._numbers[index, ...] for index in range(len(self._numbers))]

    @property
    def work(self) -> int:
        return self._count * (_WORK_PER_VALUE + (len(self.factors.right) if self.factors else 0))

    def update(self, rate: float, step: int) -> None:
        self._numbers[:] = self._optimizer.coefficients(rate, step)
        if self.factors is None and self._count <= _CHUNK:
            self._update_chunk(self._arrays, rate, step)
        else:
            # Threads take whole rows of the product, or else whole cache lines.
            width = self.factors.right.shape[1] if self.factors else LINE_VALUES
            rows = len(self.factors.left) if self.factors else math.ceil(self._count / width)
            workers.split(partial(self._update_rows, width, rate, step), rows, self.work)

    def _update_rows(self, width: int, rate: float, step: int, rows: slice) -> None:
        first, last = rows.start * width, rows.stop * width
        if self.factors:
            gradient = self._arrays[1][first:last].reshape(-1, width)
            np.matmul(self.factors.left[rows], self.factors.right, gradient)
        for start in range(first, last, _CHUNK):
            stop = min(start + _CHUNK, last)
            self._update_chunk([array[start:stop] for array in self._arrays], rate, step)

    def _update_chunk(self, arrays: list[Array], rate: float, step: int) -> None:
        values, gradient, *moments = arrays
        if self._optimizer.weight_decay:
            self._optimizer.decay(values, gradient, rate)
        self._optimizer.update(values, gradient, moments, self._coefficients)
        if step % _FLUSH_EVERY == 0:
            for moment in moments:
                moment += _TINY
                moment -= _TINY
