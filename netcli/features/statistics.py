"""Per-column statistics, gathered batch by batch in float64."""

import warnings

import numpy as np

from netcli.arrays import Array

_SAMPLE_ROWS = 100_000
_SAMPLE_VALUES = 2**22  # Wide data gets fewer rows, to bound memory.
_FEWEST_SAMPLE_ROWS = 101


class Statistics:
    """Of `rows` rows in all. NaN is left out, and a column with nothing else gets zeros."""

    def __init__(self, rows: int) -> None:
        self._rows, self._seen = rows, 0
        self._random = np.random.default_rng(0)
        self._sample: list[Array] = []
        self.count = self.mean = self._squares = np.zeros(1)
        self._low = self._high = np.full(1, np.nan)

    def add(self, values: Array, rows: int | None = None) -> None:
        """Take [values, columns], from `rows` rows if they are the steps of sequences."""
        if not len(values):
            return
        values = values.astype(np.float64)
        self._keep_sample(values, len(values) if rows is None else rows)
        self._low = np.fmin(self._low, np.fmin.reduce(values))
        self._high = np.fmax(self._high, np.fmax.reduce(values))
        missing = np.isnan(values)
        count = len(values) - missing.sum(axis=0)
        values[missing] = 0
        with np.errstate(over="ignore", invalid="ignore"):
            mean = values.sum(axis=0) / np.maximum(count, 1)
            values -= mean
            values[missing] = 0
            # Chan's rule for merging two groups' means and sums of squared deviations.
            gap, share = mean - self.mean, count / np.maximum(self.count + count, 1)
            own = np.einsum("ij,ij->j", values, values)
            self._squares = self._squares + own + gap * (gap * share * self.count)
            self.mean, self.count = self.mean + gap * share, self.count + count
        self._seen += len(values)

    def _keep_sample(self, values: Array, rows: int) -> None:
        wanted = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // values.shape[1], _FEWEST_SAMPLE_ROWS))
        expected = self._rows * len(values) / rows
        if wanted >= expected:
            self._sample.append(values.copy())
        else:
            self._sample.append(values[self._random.random(len(values)) < 0.98 * wanted / expected])

    @property
    def low(self) -> Array:
        return np.where(self.count, self._low, 0)

    @property
    def high(self) -> Array:
        return np.where(self.count, self._high, 0)

    @property
    def has_missing(self) -> Array:
        return self.count < self._seen

    @property
    def centre(self) -> Array:
        """The mean, and exactly the value of a constant column."""
        return np.where(self.low == self.high, self.low, self.mean)

    @property
    def spread(self) -> Array:
        """The standard deviation, and 1 for a constant column."""
        deviation = np.sqrt(self._squares / np.maximum(self.count, 1))
        return np.where((self.low == self.high) | (deviation == 0), 1.0, deviation)

    @property
    def median(self) -> Array:
        if not self._sample:
            return self.centre
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All NaN.
            median = np.nanmedian(np.concatenate(self._sample), axis=0)
        return np.where(np.isnan(median), self.centre, median)
