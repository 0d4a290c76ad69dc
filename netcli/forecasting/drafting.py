"""Drafting a spec that forecasts, for `netcli new --horizon`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netcli.data.dates import DAY
from netcli.data.source import Source
from netcli.drafting import labels
from netcli.drafting.column import ColumnSample, shared_sentinels
from netcli.drafting.inputs import component
from netcli.drafting.request import NamedTypes, SeriesRequest, find_types, require_types, type_flag
from netcli.drafting.roles import COUNTS_ROWS, Role, role_of, unused_columns
from netcli.drafting.samples import candidate_inputs, target_columns
from netcli.drafting.scanning import ColumnScan, choose_rows, sample
from netcli.drafting.writer import Commented, DraftWriter
from netcli.errors import NetcliError, counted, listed, quoted
from netcli.forecasting.encoder import (
    MOST_LABELS,
    WindowEncoder,
    choose_fourier_periods,
    choose_recent,
    find_season,
    with_history,
)
from netcli.forecasting.table import Grid, SeriesTable, read_targets
from netcli.forecasting.times import has_clock, time_of_day
from netcli.heads.numbers import NumberDecoder
from netcli.model.columns import find_columns, names_of
from netcli.notices import notify
from netcli.spec.reading import spec_from_data
from netcli.spec.sections import Series
from netcli.training.dataset import Data

_HOUR_NAME = re.compile(r"(?i)h(ou)?r?s?|hour.*|time.*|clock|stunde|(uhr)?zeit|heure|h?ora")
# What training may cost, in values of windows: in one epoch, and in all.
_EPOCH_VALUES, _RUN_VALUES = 2**28, 2**30
_MIN_WINDOWS, _MIN_EPOCHS, _MAX_EPOCHS = 20_000, 3, 20


def draft_series(
    data: Data,
    targets: Sequence[str],
    ignore: Sequence[str],
    asked: SeriesRequest,
    types: NamedTypes,
    command: str,
) -> str:
    """Write the spec of a forecasting net, and give its most important comments as notices too."""
    source, names = data.source, names_of(data.source)
    if data.targets:
        raise NetcliError("a series has its targets beside its times, so give one file.")
    outputs = target_columns(data, targets)
    times, groups, known = (
        [names[index] for index in find_columns(asked.keys.get(key, ()), source)]
        for key in ("time", "group", "known")
    )
    series = _checked({**asked.keys, "time": times, "group": groups, "known": known})
    series.require_other_than([names[index] for index in outputs])
    ignored = dict.fromkeys(find_columns(ignore, source), "as --ignore asks")
    declared = find_types(types, source)
    require_types(declared, source, ignored, "--ignore")
    require_types(declared, source, outputs, "--horizon", ["number"])
    require_types(declared, source, find_columns(groups, source), "--group", ["class"])
    require_types(declared, source, clocks := find_columns(times, source), "--time", ["date"])
    require_types(declared, source, declared.keys() - clocks, "--horizon", ["number", "class"])
    columns, left_out = candidate_inputs(source, outputs, ignored)
    scan = ColumnScan(source, [*outputs, *columns], [], declared)
    if not scan.rows:
        raise NetcliError("there are no rows of data here.", source.name)
    samples = sample(scan, choose_rows(scan))
    target_samples, others = samples[: len(outputs)], samples[len(outputs) :]
    decoder, table = _decoder(target_samples, source), _table(source, series, outputs, others)
    series, keys = table.series, {*table.series.times, *groups}
    _check_counter(others, series, scan.rows)
    roles = [_role(column, scan.rows, known) for column in others if column.name not in keys]
    left_out += unused_columns(roles)
    roles = [role for role in roles if role.kind != "unused"]

    values = read_targets(
        table, [column.name for column in target_samples], NumberDecoder(**decoder)
    )
    if not table.step.are_dates:
        series = series.replace(season=find_season(Grid(table, values, 1, 1).targets))
    encoder = with_history(WindowEncoder(series=series, inputs=[]), table, values)
    grid = encoder.grid(table, values)
    windows = len(grid.require_origins(encoder.history, source.name))

    spec = DraftWriter(counted(scan.rows, "row"), command)
    spec.line()
    spec.left_out(left_out)
    past = len(target_samples) + sum(_width(r) for r in roles if r.column.name not in known)
    channels = len(target_samples) + sum(map(_width, roles))
    channels += 2 * len(choose_fourier_periods(table.step, grid, encoder.history))
    size = channels * (encoder.history + series.horizon)
    most = max(_EPOCH_VALUES // size, _MIN_WINDOWS)
    spec.section("series", _series_keys(encoder, table, most if most < windows else None))
    spec.line()
    _write_inputs(spec, roles, target_samples, known)
    spec.line()
    spec.comment(
        "A linear forecast, which starts from a ridge regression; and beside it one from learned "
        "features of each step, which starts at 0 and adds what is not linear."
    )
    for line in _layers(encoder, past):
        spec.line(line)
    spec.line()
    spec.line("output:")
    spec.names("  target:", [column.name for column in target_samples])
    spec.entry("  decoder:", component("number", decoder))
    spec.line()
    spec.section("training", _training(min(windows, most), size, asked.refit is not False))
    return spec.finish()


def _checked(keys: dict[str, Any]) -> Series:
    """Validate the command's options as a `series` section."""
    given = {key: value for key, value in keys.items() if value != []}
    series = spec_from_data({"series": given, "layers": []}, "options").series
    assert series
    return series


def _table(
    source: Source, series: Series, targets: Sequence[int], others: Sequence[ColumnSample]
) -> SeriesTable:
    """Sort the rows by time, adding a column of hours if that explains why dates repeat."""

    def ordered(series: Series) -> SeriesTable:
        wanted = [*series.times, *series.groups, *map(source.column_name, targets)]
        columns = dict(zip(wanted, find_columns(wanted, source), strict=True))
        return SeriesTable(source, source.batches(sorted(columns.values())), columns, series)

    try:
        return ordered(series)
    except NetcliError:
        dates = next((column for column in others if [column.name] == series.times), None)
        are_days = dates and dates.is_dated and not (dates.distinct % DAY).any()
        hours = [
            column.name
            for column in others
            if column.name not in series.columns and _is_clock(column)
        ]
        if not are_days or not hours:
            raise
        table = ordered(series.replace(time=[*series.times, hours[0]]))
        if not table.step.is_within_days or np.median(table.steps) > 1:
            raise
    notify(
        f"each date has several rows, so {quoted(hours[0])} is taken as their time of day. "
        "To name another column, give --time a second time."
    )
    return table


def _is_clock(column: ColumnSample) -> bool:
    """Tell whether a column holds times of day, by its name or format and by its values."""
    if column.shape or column.is_dated or len(column.distinct) < 2:
        return False
    is_named = _HOUR_NAME.fullmatch(column.name) or has_clock(f" {column.distinct[0]}")
    return bool(is_named) and None not in map(time_of_day, column.labels)


def _check_counter(others: Sequence[ColumnSample], series: Series, rows: int) -> None:
    """Give a notice if the time column only numbers the rows, while another holds dates."""
    dates = [column.name for column in others if column.is_dated]
    for time in (column for column in others if dates and [column.name] == series.times):
        if role_of(time, rows).reason == COUNTS_ROWS:
            notify(
                f"{quoted(time.name)} numbers the rows, so it would hide any missing times, and it "
                f"has no calendar. --time {quoted(dates[0])} may do better."
            )


def _role(column: ColumnSample, rows: int, known: Sequence[str]) -> Role:
    """Decide whether a covariate is numeric, categorical or unused."""
    role = role_of(column, rows)
    is_flag = column.is_numeric and not column.words and set(column.distinct[:3]) <= {0, 1}
    if role.kind == "number" or (is_flag and role.kind == "class" and not column.declared):
        return Role(column, "number", sentinels=column.sentinels)
    if column.is_kept and role.kind == "embedded class":
        return role._replace(kind="class")
    if column.name in known and role.kind != "class":
        return Role(
            column, "number" if column.is_numeric and column.declared != "class" else "class"
        )
    if role.kind in ("class", "unused"):
        return role._replace(
            keep_as=role.keep_as and ("number" if role.keep_as == "number" else "class")
        )
    reason = f"a series reads numbers, and up to {MOST_LABELS} labels"
    return Role(column, "unused", reason, keep_as=None if column.shape else "class")


def _width(role: Role) -> int:
    """Count the channels that a covariate is encoded to."""
    return len(role.column.labels) if role.kind == "class" else 1


def _decoder(targets: Sequence[ColumnSample], source: Source) -> dict[str, Any]:
    """Refuse targets that are not numbers, and choose their options for missing values."""
    for column in targets:
        if column.declared == "class":
            message = (
                f"a forecast is of numbers, and the target {quoted(column.name)} is categorical."
            )
            fix = f"To read it as numbers, pass {type_flag(column.name, 'number')}."
            raise NetcliError(f"{message} {fix}", source.name)
        if not column.is_numeric:
            message = (
                f"a forecast is of numbers, which the target {quoted(column.name)} does not hold."
            )
            raise NetcliError(f"{message} Correct it, or name another column.", source.name)
    options = labels.missing_options(targets, shared_sentinels(targets))
    if notice := labels.describe_missing(options, targets, may_be_labels=False):
        notify(f"in the target: {notice[0].lower()}{notice[1:]}")
    return options


def _series_keys(encoder: WindowEncoder, table: SeriesTable, most: int | None) -> dict[str, Any]:
    """Make the commented keys of the `series` section."""
    series, count = encoder.series, int(table.groups[-1]) + 1

    def lone(names: Sequence[str]) -> Any:
        return names[0] if len(names) == 1 else names

    keys = {
        "time": Commented(lone(series.times), f"a step is {table.step}"),
        "group": Commented(lone(series.groups), f"{count:,} series, in one net"),
        "history": Commented(encoder.history, "the steps that a forecast is made from"),
        "horizon": Commented(series.horizon, "the steps that it looks ahead"),
        "known": Commented(series.known_ahead, "`run` needs future rows that give these"),
        "holidays": Commented(series.holidays, "they and the days around them are known inputs"),
        "season": Commented(encoder.season, "for the seasonal naive forecast, and MASE"),
        "blend": Commented(
            ["smoothing", "seasonal_naive"], "a backtest weighs them against the net"
        ),
        "max_windows": Commented(most, "a sample of them, to train quickly"),
    }
    return {key: entry for key, entry in keys.items() if entry.value}


def _write_inputs(
    spec: DraftWriter,
    roles: Sequence[Role],
    targets: Sequence[ColumnSample],
    known: Sequence[str],
) -> None:
    """Write the `input` section, with covariates of the same encoder listed together."""
    spec.type_hint(["number", "class"])
    spec.line("input:")
    spec.comment("The target's own past. Dates bring their calendar with them.", "  ")
    spec.names("  - columns:", [target.name for target in targets])
    alike: dict[str, tuple[Any, list[str]]] = {}
    for role in roles:
        is_number = role.kind == "number"
        options = (
            labels.missing_options([role.column], role.sentinels) if is_number else role.options
        )
        encoder = component(role.kind, options)
        alike.setdefault(repr(encoder), (encoder, []))[1].append(role.column.name)
    if past := [role.column.name for role in roles if role.column.name not in known]:
        spec.comment("Other columns are read up to the forecast's origin, unless `known`.", "  ")
        notify(
            f"only the past of {listed(past)} is used. Name any whose future values you will have "
            "with --known."
        )
    for encoder, columns in alike.values():
        spec.names("  - columns:", columns)
        spec.entry("    encoder:", encoder)


def _layers(encoder: WindowEncoder, past: int) -> Iterator[str]:
    """Yield the `layers` section's lines. `past` counts the channels that end at the origin."""
    leads = f"recent: {recent}, " if (recent := choose_recent(encoder, past)) else ""
    yield "layers:"
    yield "  - type: parallel"
    yield "    join: sum"
    yield "    branches:"
    yield f"      - {{type: autoregression, {leads}lr_multiplier: 0.01}}"
    yield "      - - {type: linear, size: 16, last_axis: true}"
    yield "        - relu"
    yield "        - {type: autoregression, lr_multiplier: {weight: 0.05}}"


def _training(windows: int, size: int, refit: bool) -> dict[str, Any]:
    """Choose the `training` section, with as many epochs as the budget allows."""
    epochs = min(max(_RUN_VALUES // (windows * size), _MIN_EPOCHS), _MAX_EPOCHS)
    return {
        "epochs": epochs,
        "patience": 4,
        "learning_rate": 0.01,
        "refit": Commented(refit, "after the backtest, trains again on every window"),
    }
