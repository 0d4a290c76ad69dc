"""Finding the few rows in which one number would swamp all the others of its column."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Sizes, example_of
from netcli.errors import counted, quoted
from netcli.features.base import Cells
from netcli.features.numbers import Scaling
from netcli.features.outliers import fences, most_rows
from netcli.features.statistics import RowSample
from netcli.notices import notify

# Starts a pass that gives the cells of the readers with these keys.
Pass = Callable[[list[int]], Iterator[tuple[int, Cells]]]

_NAMED = 10


class Outlier(NamedTuple):
    excess: float  # In distances from the median to the fence.
    row: int
    description: str


def find_outliers(
    readers: Mapping[int, tuple[Scaling, Sizes | None]], scan: Pass, rows: int
) -> list[Outlier]:
    """The worst in each row that has any, for a small share of the rows at most."""
    samples = {at: RowSample(rows) for at in readers}
    for at, cells in scan(list(readers)):
        codec, sizes = readers[at]
        samples[at].add(codec.read_unsolved(cells, sizes)[1], cells.batch.rows)
    limits = {at: both for at in readers if np.isfinite(both := fences(samples[at])).any()}
    found, seen = dict[int, Outlier](), dict.fromkeys(limits, 0)
    for at, cells in scan(list(limits)):
        (codec, sizes), (low, high), median = readers[at], limits[at], samples[at].median
        values, table = codec.read_unsolved(cells, sizes)
        for step, column in np.argwhere((table < low) | (table > high)).tolist():
            row, value = example_of(values, step), table[step, column]
            description = (
                f"{cells.batch.place(row)}: column {quoted(cells.name(column))} holds "
                f"{value:.10g}, far from all its other values"
            )
            excess = abs(value - median[column]) / (high[column] - median[column])
            outlier = Outlier(excess, seen[at] + row, description)
            found[outlier.row] = max(outlier, found.get(outlier.row, outlier))
        seen[at] += cells.batch.rows
    return sorted(sorted(found.values())[-most_rows(rows) :], key=lambda outlier: outlier.row)


def leave_out(outliers: list[Outlier], strata: Array | None, rows: int) -> Array:
    """Which of the rows are kept. `strata` has each row's class, if any."""
    if strata is not None and outliers:
        # Where most rows of a class have such values, they are what marks that class.
        classes = strata[[outlier.row for outlier in outliers]].tolist()
        is_minor = {c: 2 * classes.count(c) <= np.count_nonzero(strata == c) for c in {*classes}}
        outliers = [each for each, own in zip(outliers, classes, strict=True) if is_minor[own]]
    report(outliers, "so the row is left out. Correct it or, if it is true, set outliers: keep.")
    kept = np.ones(rows, bool)
    kept[[outlier.row for outlier in outliers]] = False
    return kept


def report(outliers: list[Outlier], consequence: str) -> None:
    for outlier in outliers[:_NAMED]:
        notify(f"{outlier.description}, {consequence}")
    if len(outliers) > _NAMED:
        notify(f"likewise in {counted(len(outliers) - _NAMED, 'more row')}.")
