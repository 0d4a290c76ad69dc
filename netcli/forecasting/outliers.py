"""Outliers among a series' targets, which count as missing values wherever it is read."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from netcli.arrays import Array
from netcli.errors import NetcliError
from netcli.features import outliers
from netcli.features.outliers import Evidence, Extreme, Fences, Policy
from netcli.forecasting.table import SeriesTable


def without_outliers(
    table: SeriesTable,
    targets: Array,
    names: Sequence[str],
    others: Sequence[str],
    policy: Policy,
    trained: Sequence[Sequence[float]],
) -> Array:
    """Give [rows, targets] with NaN for each outlier, which a notice names.

    The columns in `others` may explain a value. `trained` is a model's `relative_range`, if any.
    """
    if policy == "keep":
        return targets
    relative = relative_to_level(table, targets)
    # A code may fill a long outage, and is then still not part of the tail.
    codes = np.where(is_code := outliers.is_placeholder(targets), np.abs(relative), 0)
    is_code[codes.argmax(axis=0), np.arange(len(names))] = False
    fences = Fences.of(np.where(is_code, np.nan, relative), trained)
    found = [
        Extreme(row, names[at], targets[row, at], excess, known, table.place(row))
        for row, at, excess, known in fences.beyond(relative)
    ]
    if not found:
        return targets
    times = [table.times.values] * table.times.are_dates
    columns = [_as_numbers(table, name) for name in others if name not in table.series.times]
    # Equal values at different times are not duplicates.
    columns += [] if times else [table.times.values]
    evidence = Evidence(columns, times, np.flatnonzero(~np.isnan(targets).all(axis=1)))
    found = outliers.judged(found, evidence, policy, is_history=True)
    again = ", and train again" * bool(trained)
    outliers.require_clear(found, again)
    found, targets = [each for each in found if each.verdict == "outlier"], targets.copy()
    fix = f"Correct it or, if it is true, set outliers: keep{again}."
    outliers.report(found, f"so it counts as a missing value. {fix}")
    for each in found:
        targets[each.row, names.index(each.name)] = np.nan
    return targets


def relative_range(
    table: SeriesTable, targets: Array, earlier: Sequence[Sequence[float]]
) -> list[list[float]]:
    """Find each target's lowest and highest value, in multiples of its own series' level."""
    values = np.vstack([relative_to_level(table, targets), *earlier])
    return [np.nan_to_num(end.reduce(values)).tolist() for end in (np.fmin, np.fmax)]


def relative_to_level(table: SeriesTable, targets: Array) -> Array:
    """Divide by each series' median size, so that large and small series share one tail."""
    sizes = np.where((targets == 0) | outliers.is_placeholder(targets), np.nan, np.abs(targets))
    groups, levels = np.arange(table.groups[-1] + 1), []
    for own in sizes.T:
        is_given = ~np.isnan(own)
        # The overall median counts as one value of each, lest a typo be its series' only one.
        overall = np.median(own[is_given]) if is_given.any() else 1.0
        values = np.append(own[is_given], np.full(len(groups), overall))
        counts = np.bincount(keys := np.append(table.groups[is_given], groups))
        levels.append(values[np.lexsort([values, keys])][counts.cumsum() - 1 - counts // 2])
    with np.errstate(over="ignore"):
        return np.asarray(targets / np.column_stack(levels)[table.groups])


def _as_numbers(table: SeriesTable, name: str) -> Array:
    with suppress(NetcliError):
        return table.read([name], lambda cells: cells.batch.numbers(cells.columns))[:, 0]
    return table.read([name], partial(outliers.numbered_labels, numbers={}))[:, 0]
