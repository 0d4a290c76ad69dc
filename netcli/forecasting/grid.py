"""Series laid end to end, with a cell for every step, so that a window is a slice."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from netcli.arrays import Array
from netcli.errors import NetcliError, counted, listed
from netcli.features.base import Cells, ColumnNotices
from netcli.features.numbers import Scaling
from netcli.forecasting.table import SeriesTable
from netcli.notices import notify
from netcli.system import machine

_LEAST_UNIT = 0.02  # Of a series' standard deviation, lest one that repeats itself outweigh all.


def read_numbers(codec: Scaling, cells: Cells) -> Array:
    """[rows, columns] as they are, with NaN for whatever the codec takes for a blank."""
    return codec.read(cells, (len(cells.columns),))[1]


def read_targets(table: SeriesTable, names: Sequence[str], decoder: Scaling) -> Array:
    """[rows, targets], with NaN for a blank."""
    values = table.read(names, partial(read_numbers, decoder))
    if empty := [name for name, own in zip(names, values.T, strict=True) if np.isnan(own).all()]:
        message = f"the target {listed(empty)} is empty in every row. Fill it in, or name another."
        raise NetcliError(message, table.source.name)
    return values


class Grid:
    """A step with no row is a blank cell. So are `reach` before each series and `horizon` after.

    An origin is the last cell of a window's history.
    """

    def __init__(self, table: SeriesTable, targets: Array, reach: int, horizon: int) -> None:
        self.horizon = horizon
        # No window can tell a longer gap from this one.
        steps = np.minimum(table.steps, reach + horizon).astype(np.intp)
        self.cells = reach - 1 + np.append(0, steps.cumsum())  # Of each row.
        size = int(self.cells[-1]) + horizon + 1
        fix = "Make the history or the horizon shorter."
        machine.require_memory(8 * size * (8 + 4 * targets.shape[1]), "these series", fix)
        cells = np.arange(size)
        # A blank cell goes with the row before it if that can forecast it, or else with the next.
        rows = self.cells.searchsorted(cells, "right") - 1
        rows += (rows < 0) | (cells - self.cells[rows] > horizon)
        values = table.step.after(table.times.values, rows, cells - self.cells[rows])
        self.times, self.groups = table.times.take(rows)._replace(values=values), table.groups[rows]
        self.targets = self.spread(targets)
        self.has_target = np.asarray(~np.isnan(targets).all(axis=1))  # For each row.
        self.observed = np.unique(self.cells[self.has_target])
        self.group_count = int(table.groups[-1]) + 1
        # Each group's first and last cell with a target. With none, the last is -1.
        self.firsts, self.lasts = np.full(self.group_count, size), self.lasts_among(self.observed)
        np.minimum.at(self.firsts, self.groups[self.observed], self.observed)

    def spread(self, values: Array) -> Array:
        """[rows, columns] as [cells, columns]. Two rows of one cell are averaged."""
        result = np.full((len(self.groups), values.shape[1]), np.nan)
        result[self.cells] = values
        twins = np.flatnonzero(np.diff(self.cells) == 0)
        pairs = values[twins], values[twins + 1]
        result[self.cells[twins]] = (np.fmin(*pairs) + np.fmax(*pairs)) / 2
        return result

    def after(self, origins: Array) -> Array:
        """[origins, horizon]: the cells that they forecast."""
        return np.add.outer(origins, np.arange(1, self.horizon + 1))

    def lasts_among(self, cells: Array) -> Array:
        """Each group's last of these cells, or -1."""
        lasts = np.full(self.group_count, -1)
        np.maximum.at(lasts, self.groups[cells], cells)
        return lasts

    def origins(self, history: int) -> Array:
        """Of the windows that have a target to forecast, and end within their series.

        They have `history` steps behind them or, if that is less, half of their series.
        """
        cells, groups = self.observed[:-1], self.groups[self.observed[:-1]]
        latest = self.lasts[groups] - self.horizon
        ages, oldest = cells - self.firsts[groups] + 1, latest - self.firsts[groups] + 1
        is_usable = (cells <= latest) & (np.diff(self.observed) <= self.horizon)
        return np.extract(is_usable & (ages >= np.minimum(history, oldest // 2)), cells)

    def require_origins(self, history: int, place: str) -> Array:
        """As `origins`, which must not be empty."""
        if not len(origins := self.origins(history)):
            longest = counted(int((self.lasts - self.firsts).max()) + 1, "step")
            raise NetcliError(
                f"no series is long enough to learn from: the longest has {longest}, and the "
                f"horizon alone takes {self.horizon:,}. Give more rows, or a shorter horizon.",
                place,
            )
        return origins

    def means(self, cells: Array, table: Array) -> Array:
        """[groups, columns], from a row of `table` for each of these cells. 0 if all are blank."""
        sums, counts = (
            np.stack([np.bincount(self.groups[cells], own, self.group_count) for own in each.T], 1)
            for each in (np.nan_to_num(table), ~np.isnan(table))
        )
        return np.asarray(sums / np.maximum(counts, 1))

    def units(self, cells: Array, season: int) -> Array:
        """[groups, targets]: how far each series moves in a season, by these cells. 1 if never."""
        values = self.targets[cells]
        level = self.means(cells, values)
        deviations = np.sqrt(self.means(cells, np.square(values - level[self.groups[cells]])))
        changes = np.sqrt(self.means(cells, np.square(values - self.targets[cells - season])))
        units = np.where(changes > 0, np.maximum(changes, _LEAST_UNIT * deviations), deviations)
        return np.where(units > 1e-12 * np.abs(level), units, 1)


def report_gaps(
    table: SeriesTable, grid: Grid, names: Sequence[str], notices: ColumnNotices
) -> None:
    """Count the steps with no row and the blank targets, within each series."""
    is_inside = (grid.cells > grid.firsts[table.groups]) & (grid.cells <= grid.lasts[table.groups])
    if len(gaps := np.flatnonzero(is_inside[1:] & (table.steps > 1))):
        notify(
            f"{table.source.name}: {counted(int((table.steps[gaps] - 1).sum()), 'step')} of "
            f"{table.step} with no row, the first before {table.place(gaps[0] + 1)}. They count "
            "as blanks. If they stand for 0, add rows that say so."
        )
    blanks = np.isnan(grid.targets[grid.cells[is_inside]]).sum(axis=0)
    for name, count in zip(names, blanks, strict=True):
        notices.count(name, count, "blank", "filled in as history, and left out of the loss")
