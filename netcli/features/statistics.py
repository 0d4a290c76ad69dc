"""Per-column statistics, gathered batch by batch in float64."""

from functools import cached_property

import numpy as np

from netcli.arrays import Array

_SAMPLE_ROWS = 100_000
_SAMPLE_VALUES = 2**22  # Wide data gets fewer rows, to bound memory.
_MIN_SAMPLE_ROWS = 101
# The robust scale is used where the standard deviation is this many times this quantile's distance.
_MAX_STD_RATIO, _ROBUST_QUANTILE = 3, 0.97


class RowSample:
    """Each column's range, and a seeded sample of a stream of `rows` rows, ignoring NaN.

    Read it only once every row has been added. A column with nothing but NaN gets zeros.
    """

    def __init__(self, rows: int) -> None:
        self._rows, self._seen = rows, 0
        self._random = np.random.default_rng(0)
        self._sample: list[Array] = []
        self._low = self._high = np.full(1, np.nan)

    def add(self, values: Array, rows: int | None = None) -> None:
        """Add [values, columns], which come from `rows` rows if they are the steps of sequences."""
        if not len(values):
            return
        wanted = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // values.shape[1], _MIN_SAMPLE_ROWS))
        expected = self._rows * len(values) / (len(values) if rows is None else rows)
        if wanted >= expected:
            self._sample.append(values.copy("K"))
        else:
            self._sample.append(values[self._random.random(len(values)) < 0.98 * wanted / expected])
        self._low = np.fmin(self._low, np.fmin.reduce(values))
        self._high = np.fmax(self._high, np.fmax.reduce(values))
        self._seen += len(values)

    @cached_property
    def values(self) -> Array:
        """The sampled rows in column-major order, which is the quickest to sort."""
        table = np.empty((sum(map(len, self._sample)), len(self._low)), order="F")
        return np.concatenate([table[:0], *self._sample], out=table)

    @property
    def share(self) -> float:
        """The share of the rows that are in the sample."""
        return len(self.values) / max(self._seen, 1)

    @property
    def low(self) -> Array:
        return np.where(np.isnan(self._low), 0, self._low)

    @property
    def high(self) -> Array:
        return np.where(np.isnan(self._high), 0, self._high)

    @property
    def centre(self) -> Array:
        """The midrange, which replaces the median of a column that the sample has no value for."""
        return self.low / 2 + self.high / 2

    @cached_property
    def median(self) -> Array:
        return self.quantile(0.5)

    def quantile(self, level: float) -> Array:
        found = quantiles(self.values, level)
        return np.where(np.isnan(found), self.centre, found)


class Statistics(RowSample):
    """A row sample together with the exact mean and standard deviation of every row."""

    def __init__(self, rows: int) -> None:
        super().__init__(rows)
        self.count = self.mean = self._squares = np.zeros(1)

    def add(self, values: Array, rows: int | None = None) -> None:
        """Add a batch to the sample, and update the running moments."""
        if not len(values):
            return
        values, count = values.astype(np.float64, copy=False), np.full(values.shape[1], len(values))
        super().add(values, rows)
        if has_missing := (missing := np.isnan(values)).any():
            values, count = np.where(missing, 0, values), count - missing.sum(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = values.sum(axis=0) / np.maximum(count, 1)
            values = values - mean
            if has_missing:
                values[missing] = 0
            # Chan's rule for merging two groups' means and sums of squared deviations.
            gap, share = mean - self.mean, count / np.maximum(self.count + count, 1)
            squares = np.einsum("ij,ij->j", values, values)
            self._squares = self._squares + squares + gap * (gap * share * self.count)
            self.mean, self.count = self.mean + gap * share, self.count + count

    @property
    def has_missing(self) -> Array:
        return self.count < self._seen

    @property
    def centre(self) -> Array:
        """The mean, and exactly the value of a constant column."""
        return np.where(self.low == self.high, self.low, self.mean)

    @property
    def std(self) -> Array:
        """The standard deviation, and 1 for a constant column."""
        deviation = np.sqrt(self._squares / np.maximum(self.count, 1))
        return np.where((self.low == self.high) | (deviation == 0), 1.0, deviation)

    @property
    def robust_std(self) -> Array:
        """The standard deviation, or a quantile-based scale where a few values dominate that."""
        distances = np.abs(self.values - self.median)
        usual = quantiles(np.where(distances > 0, distances, np.nan), _ROBUST_QUANTILE)
        return np.where(self.std > _MAX_STD_RATIO * usual, usual / 2, self.std)


def quantiles(values: Array, level: float) -> Array:
    """Compute a quantile of each column, ignoring NaN. NumPy's would take one column at a time."""
    if not len(values):
        return np.full(values.shape[1], np.nan)
    ordered, columns = np.sort(values, axis=0), np.arange(values.shape[1])
    position = level * np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
    below, above = (ordered[way(position).astype(int), columns] for way in (np.floor, np.ceil))
    return np.asarray(below * (1 - position % 1) + above * (position % 1))
