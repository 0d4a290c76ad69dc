"""Reading series for a model: their rows and targets, less outliers, with notices of gaps."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from netcli import progress
from netcli.arrays import Array
from netcli.data.source import Batch, Source
from netcli.errors import NetcliError, counted
from netcli.features import outliers
from netcli.features.base import ColumnNotices, Selection
from netcli.features.numbers import OutlierPolicy
from netcli.features.outliers import Evidence, Extreme, Fences
from netcli.forecasting.encoder import encoder_of
from netcli.forecasting.head import ForecastHead
from netcli.forecasting.table import (
    Grid,
    SeriesTable,
    read_targets,
    relative_to_level,
)
from netcli.forecasting.windows import Channels
from netcli.model.columns import Match, find_columns
from netcli.model.signature import Signature
from netcli.notices import notify


def head_of(signature: Signature) -> ForecastHead:
    """Get the one head of a forecasting model."""
    assert isinstance(signature.heads[0], ForecastHead)
    return signature.heads[0]


def read_series(
    signature: Signature, source: Source, others: Sequence[str] = (), *, is_training: bool = False
) -> tuple[SeriesTable, Array, Match, int]:
    """Read the sorted rows, their targets, the matched columns and the count of outliers."""
    feature, head = signature.features[0], head_of(signature)
    encoder, inputs = encoder_of(signature), [*feature.columns, *others]
    columns = find_columns([*inputs, *head.targets], source)
    match = Match(
        replace(signature, features=[replace(feature, columns=inputs)]),
        [Selection(source, columns[: len(inputs)])],
        [Selection(source, columns[len(inputs) :])],
        infers_decimal_marks=not encoder.is_fitted,
    )

    def batches() -> Iterator[Batch]:
        for batch in match.batches(source, [columns], 1):
            progress.observer().reading(f"Reading {source.name}", source.fraction_read())
            yield batch

    known = (encoder.step, encoder.state["order"]) if encoder.is_fitted else ()
    positions = dict(zip([*inputs, *head.targets], columns, strict=True))
    table = SeriesTable(source, batches(), positions, encoder.series, *known)
    targets = given = read_targets(table, head.targets, head.decoder)
    # Without the range that it was trained on, a model could take a true peak for an outlier.
    if (trained := encoder.state.get("range", ())) or is_training:
        policy = head.decoder.outliers
        targets = _without_outliers(table, given, head.targets, inputs, policy, trained)
    return table, targets, match, int(np.isnan(targets).sum() - np.isnan(given).sum())


def channels_of(signature: Signature, table: SeriesTable, grid: Grid) -> Channels:
    """Encode the rows as channels, with notices of gaps, missing values and unusual ones."""
    notices = ColumnNotices(table.source.name)
    _report_gaps(table, grid, signature.target_names, notices)
    channels = Channels(encoder_of(signature), table, grid, notices)
    notices.report()
    return channels


def _report_gaps(
    table: SeriesTable, grid: Grid, names: Sequence[str], notices: ColumnNotices
) -> None:
    """Count the steps with no row and the missing targets, within each series."""
    is_inside = (grid.cells > grid.firsts[table.groups]) & (grid.cells <= grid.lasts[table.groups])
    if len(gaps := np.flatnonzero(is_inside[1:] & (table.steps > 1))):
        notify(
            f"{table.source.name}: {counted(int((table.steps[gaps] - 1).sum()), 'step')} of "
            f"{table.step} with no row, the first before {table.place(gaps[0] + 1)}. They count "
            "as missing values. If they stand for 0, add rows that say so."
        )
    missing = np.isnan(grid.targets[grid.cells[is_inside]]).sum(axis=0)
    for name, count in zip(names, missing, strict=True):
        notices.count(name, count, "missing value", "imputed as history, and left out of the loss")


def _without_outliers(
    table: SeriesTable,
    targets: Array,
    names: Sequence[str],
    others: Sequence[str],
    policy: OutlierPolicy,
    trained: Sequence[Sequence[float]],
) -> Array:
    """Replace each outlier in [rows, targets] with NaN, and name it in a notice.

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
        Extreme(row, names[target], targets[row, target], excess, known, table.place(row))
        for row, target, excess, known in fences.beyond(relative)
    ]
    if not found:
        return targets
    times = [table.times.values] * table.times.are_dates
    columns = [_as_numbers(table, name) for name in others if name not in table.series.times]
    # Equal values at different times are not duplicates.
    columns += [] if times else [table.times.values]
    evidence = Evidence(columns, times, np.flatnonzero(~np.isnan(targets).all(axis=1)))
    found = outliers.judge_extremes(found, evidence, policy, is_history=True)
    again = ", and train again" * bool(trained)
    outliers.refuse_unclear(found, again)
    found, targets = [extreme for extreme in found if extreme.verdict == "outlier"], targets.copy()
    fix = f"Correct it or, if it is true, set outliers: keep{again}."
    outliers.report(found, f"so it counts as a missing value. {fix}")
    for extreme in found:
        targets[extreme.row, names.index(extreme.name)] = np.nan
    return targets


def relative_range(
    table: SeriesTable, targets: Array, earlier: Sequence[Sequence[float]]
) -> list[list[float]]:
    """Find each target's lowest and highest value, in multiples of its own series' level."""
    values = np.vstack([relative_to_level(table, targets), *earlier])
    return [np.nan_to_num(end.reduce(values)).tolist() for end in (np.fmin, np.fmax)]


def _as_numbers(table: SeriesTable, name: str) -> Array:
    """Read a column as numbers or, failing that, as codes for its labels."""
    with suppress(NetcliError):
        return table.read([name], lambda cells: cells.batch.numbers(cells.columns))[:, 0]
    return table.read([name], partial(outliers.numbered_labels, numbers={}))[:, 0]
