"""Combining the rows of a log into a row for each series and step, in one pass.

Memory follows the steps: rows are kept only until there are as many as there are steps so far.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.columns import ArrayColumn, Column, ObjectColumn
from netcli.data.numerals import is_missing
from netcli.data.source import Batch, Categories, Source
from netcli.errors import NetcliError, Place, counted, listed, quoted
from netcli.features.base import Cells
from netcli.features.numbers import Number, Scaling
from netcli.forecasting.time_cells import (
    cell_texts,
    ends_with_clock,
    format_times,
    read_times,
    times_of_day,
    without_clock,
)
from netcli.forecasting.times import STEPS, Notation, Times, step_starts
from netcli.forecasting.unfinished import idle_ends, short_ends, usual_count
from netcli.notices import notify
from netcli.spec.sections import Series

_ROWS_AT_ONCE = 2**17
FORMAT_SAMPLES = 48  # The rows from which the times' format is inferred.

# How a column is read: as numbers by a codec, as labels, or as whichever its first cells are.
Reader = Scaling | type[str] | None


class Rows(NamedTuple):
    """Batches with at most one row for each series and step, and the times of those rows."""

    source: Source
    batches: Sequence[Batch]
    columns: Mapping[str, int]  # The source's positions, by name.
    times: Times
    varying: Sequence[str] = ()  # The columns that differ among the rows of some step.
    are_readings: bool = False  # Whether the rows that were combined came at a steady pace.


class _Totals(NamedTuple):
    """What is kept of some rows, each of which is one row of the log or many combined."""

    keys: Array  # [rows, groups + 1]: the codes of the series' labels, and the step's instant.
    sums: Array  # [rows, 2 * columns + 1]: the values, their counts, and the count of rows.
    highs: Array  # [rows, 2 * columns + 3]: the values and the time, those negated, the offset.
    instants: Array  # [rows, columns]: when each column last had a value,
    lasts: Array  # and that value.


def _combined(parts: Sequence[_Totals]) -> _Totals:
    """Merge the rows that have the same keys. Of two with one time, the later row is the last."""
    order = np.lexsort(np.concatenate([part.keys for part in parts]).T[::-1])
    keys, sums, highs, instants, lasts = (
        np.concatenate(f)[order] for f in zip(*parts, strict=True)
    )
    is_first = np.append(True, (keys[1:] != keys[:-1]).any(axis=1))
    starts = np.flatnonzero(is_first)
    latest = np.maximum.reduceat(instants, starts)
    is_last = instants == latest[is_first.cumsum() - 1]
    rows = np.maximum.reduceat(is_last * np.arange(len(keys))[:, None], starts)
    sums, highs = np.add.reduceat(sums, starts), np.fmax.reduceat(highs, starts)
    return _Totals(keys[starts], sums, highs, latest, np.take_along_axis(lasts, rows, 0))


class Aggregator:
    """Combines rows into steps: targets by `aggregate`, numbers by their mean, labels by the last.

    `readers` has the targets, and then the other columns apart from the times and the groups. A
    target that `columns` lacks counts every row.
    """

    def __init__(
        self,
        source: Source,
        columns: Mapping[str, int],
        series: Series,
        readers: Mapping[str, Reader],
        targets: int,
    ) -> None:
        self._source, self._columns, self._series = source, columns, series
        self._readers, self._targets = dict(readers), targets
        self._optional = {name for name, reader in readers.items() if reader is None}
        self._codes: dict[str, dict[str, int]] = {name: {} for name in (*series.groups, *readers)}
        self._varying: list[str] = []
        self._examples: list[tuple[float, float, list[str]]] = []  # Times, offsets and their text.
        self._ends: list[tuple[float, Place | str]] = []  # The earliest and the latest row.
        self._undated = 0
        self._times = series.times  # The columns that name a step, which a day's clock does not.

    def rows(self, batches: Iterable[Batch], are_dates: bool, notation: Notation | None) -> Rows:
        """Read all the batches, and give a row for each series and step that they have."""
        series, name = self._series, self._source.name
        if not are_dates and series.every not in (None, "year"):
            raise NetcliError(
                f"column {listed(series.times)} holds plain numbers, which have no "
                f"{series.every}s. Give it dates or, to combine the rows that have the same "
                "number, leave out --every.",
                name,
            )
        is_daily = series.every and not STEPS[series.every].is_within_days
        if is_daily and ends_with_clock(len(series.times), notation):
            self._times = series.times[:-1]
        parts: list[_Totals] = []
        pending = 0
        for batch in batches:
            cells = Cells(self._source, batch, [self._columns[time] for time in self._times])
            times = read_times([cells], are_dates, notation)
            notation, dated = times.order, np.flatnonzero(~np.isnan(times.values))
            self._undated += batch.rows - len(dated)
            if len(dated):
                batch = batch if len(dated) == batch.rows else batch.take(dated)
                parts.append(self._totals(batch, times.take(dated)))
                pending += len(dated)
            if pending > _ROWS_AT_ONCE and pending > 2 * len(parts[0].keys):
                parts = [self._merged(parts)]
                pending = len(parts[0].keys)
        if not parts:
            raise NetcliError(f"no row has a time in column {listed(series.times)}.", name)
        if self._undated:
            notify(f"{name}: left out {counted(self._undated, 'row')} with no time.")
        return self._finish(self._merged(parts), times)

    def _starts(self, times: Times) -> Times:
        """Name each time by the start of its step. Days and longer steps have no zone."""
        if not (every := self._series.every) or not times.are_dates:
            return times
        times = times._replace(values=step_starts(times.values, every))
        if STEPS[every].is_within_days:
            return times
        return times._replace(offsets=np.zeros(len(times.values)), zone=None)

    def _totals(self, batch: Batch, times: Times) -> _Totals:
        """Read a batch's rows as totals of one row each."""
        self._note_examples(batch, times)
        starts = self._starts(times)
        if self._times != self._series.times:
            clocks = times_of_day(
                Cells(self._source, batch, [self._columns[self._series.times[-1]]])
            )
            times = times._replace(values=times.values + np.nan_to_num(clocks))
        self._note_ends(batch, times)
        groups = [self._label_codes(batch, name) for name in self._series.groups]
        values = np.column_stack([self._values(batch, name) for name in self._readers])
        is_given = ~np.isnan(values)
        spans = np.column_stack(
            [values, np.where(is_given[:, : self._targets].any(axis=1), times.values, np.nan)]
        )
        return _Totals(
            np.column_stack([*groups, starts.instants]),
            np.column_stack([np.where(is_given, values, 0), is_given, np.ones(batch.rows)]),
            np.column_stack([spans, -spans, starts.offsets]),
            np.where(is_given, times.instants[:, None], -np.inf),
            values,
        )

    def _note_ends(self, batch: Batch, times: Times) -> None:
        """Keep the places of the earliest and the latest row, either of which may be mistyped."""
        rows = np.array([times.values.argmin(), times.values.argmax()])
        found = [(times.values[row], batch.place(row)) for row in rows]
        ends = sorted([*self._ends, *found], key=lambda end: end[0])
        self._ends = [ends[0], ends[-1]]

    def _note_examples(self, batch: Batch, times: Times) -> None:
        """Keep the text of a few times, for their format."""
        if len(self._examples) < 4 * FORMAT_SAMPLES:
            rows = np.unique(np.linspace(0, batch.rows - 1, FORMAT_SAMPLES).astype(int))
            texts = [cell_texts(batch.take(rows), self._columns[t]) for t in self._times]
            cells = map(list, zip(*texts, strict=True))
            self._examples += zip(times.values[rows], times.offsets[rows], cells, strict=True)

    def _label_codes(self, batch: Batch, name: str) -> Array:
        codes, labels = batch.labels(self._columns[name])
        known = self._codes[name]
        return np.array([known.setdefault(label, len(known)) for label in labels], float).take(
            codes
        )

    def _values(self, batch: Batch, name: str) -> Array:
        """Read a column as numbers or as codes of labels, with NaN for missing values."""
        if name not in self._columns:
            return np.ones(batch.rows)
        cells = Cells(self._source, batch, [column := self._columns[name]])
        if self._series.aggregate == "count" and name in list(self._readers)[: self._targets]:
            codes, labels = batch.labels(column)
            return np.where(list(map(is_missing, labels)), np.nan, 1.0).take(codes)
        if self._readers[name] is None:
            self._readers[name] = Number() if _holds_numbers(cells) else str
        if isinstance(reader := self._readers[name], Scaling):
            return reader.read(cells, (1,))[1][:, 0]
        if name in self._optional and (name in self._varying or any(cells.shapes)):
            return np.full(batch.rows, np.nan)  # It is left out, and may have a label for each row.
        found = self._label_codes(batch, name)
        return np.where(found == self._codes[name].get("", -1), np.nan, found)

    def _merged(self, parts: Sequence[_Totals]) -> _Totals:
        totals, count = _combined(parts), len(self._readers)
        varies = (totals.highs[:, :count] > -totals.highs[:, count + 1 : -2]).any(axis=0)
        self._varying = [list(self._readers)[index] for index in np.flatnonzero(varies)]
        return totals

    def _finish(self, totals: _Totals, like: Times) -> Rows:
        """Turn the totals into a table, as it would be if it had been prepared by hand."""
        series, count, offsets = self._series, len(self._readers), totals.highs[:, -1]
        times = self._starts(like)._replace(values=totals.keys[:, -1] + offsets, offsets=offsets)
        texts = self._format(times)
        cells: dict[str, Column] = dict(zip(self._times, map(_column, texts), strict=True))
        for name, codes in zip(series.groups, totals.keys.T, strict=False):
            cells[name] = _column(Categories(codes.astype(np.intp), list(self._codes[name])))

        def describe(row: int) -> str:
            names = (*series.groups, *self._times)
            shown = (cells[name].take(slice(row, row + 1)).strings().names[0] for name in names)
            return ", ".join(f"{n} {quoted(text)}" for n, text in zip(names, shown, strict=True))

        sums, counts, rows = totals.sums[:, :count], totals.sums[:, count:-1], totals.sums[:, -1]
        if not series.aggregate and rows.max() > 1:
            raise NetcliError(
                f"{describe(int(rows.argmax()))} has {counted(int(rows.max()), 'row')} in one "
                f"{series.every}. Say how they combine, with --aggregate or series.aggregate: sum "
                "for amounts such as sales, mean for readings, last for a balance, or count.",
                self._source.name,
            )
        highs, lows = totals.highs[:, : count + 1], -totals.highs[:, count + 1 : -1]
        # A constant stays exactly itself, which its sum over its count would not.
        values = np.where(highs > lows, np.nan, highs)[:, :count]
        np.divide(sums, counts, values, where=(highs > lows)[:, :count])
        targets = slice(self._targets)
        is_partial, are_readings = self._unfinished(totals, times, describe)
        if series.aggregate in ("sum", "count"):
            values[:, targets] = np.where(counts > 0, sums, np.nan)[:, targets]
            self._report_missing(counts[~is_partial, targets], rows[~is_partial])
        elif series.aggregate == "last":
            values[:, targets] = totals.lasts[:, targets]
        values[is_partial, targets] = np.nan
        for index, (name, reader) in enumerate(self._readers.items()):
            if reader is str and index >= self._targets:
                codes = np.nan_to_num(totals.lasts[:, index], nan=-1).astype(np.intp)
                cells[name] = _column(Categories(codes, [*self._codes[name], ""]))
            else:
                cells[name] = ArrayColumn(values[:, index])

        def place(row: int) -> Place | str:
            lines = (line for time, line in self._ends if lows[row, -1] == time == highs[row, -1])
            return next(lines, f"{self._source.name}: {describe(row)}")

        source = _Steps(self._source.name, cells, place)
        varying = [name for name in self._varying if name not in list(self._readers)[targets]]
        columns = {name: index for index, name in enumerate(cells)}
        return Rows(source, list(source.batches([])), columns, times, varying, are_readings)

    def _format(self, times: Times) -> list[Any]:
        """Write the steps' starts as the log writes its times, less any clock that is of no use."""
        values, offsets, cells = zip(*self._examples, strict=True)
        texts = list(zip(*cells, strict=True))
        if (every := self._series.every) and not STEPS[every].is_within_days:
            texts[0] = tuple(map(without_clock, texts[0]))
        like = times._replace(values=np.array(values), offsets=np.array(offsets))
        return format_times(times, like, texts)

    def _report_missing(self, counts: Array, rows: Array) -> None:
        """Count the missing targets that a sum passes over, in steps that have others."""
        lacking = np.where(counts > 0, rows[:, None] - counts, 0).sum(axis=0)
        for name, count in zip(self._readers, lacking.astype(int).tolist(), strict=False):
            if count:
                fact = f"column {quoted(name)} is missing in {counted(count, 'row')}"
                notify(f"{self._source.name}: {fact}, for which nothing is added to the step.")

    def _unfinished(
        self, totals: _Totals, times: Times, describe: Callable[[int], str]
    ) -> tuple[Array, bool]:
        """Mark the steps that the log covers only in part, and tell whether its pace is steady."""
        count, series = len(self._readers), self._series
        is_partial = np.zeros(len(totals.keys), bool)
        if not len(rows := np.flatnonzero(~np.isnan(totals.highs[:, count]))):
            return is_partial, False
        firsts, lasts = -totals.highs[rows, -2], totals.highs[rows, count]
        counts = totals.sums[rows, -1]
        paces = ((lasts - firsts) / np.maximum(counts - 1, 1))[counts > 2].round()
        is_even = 2 * len(paces) > len(rows) and 0 < np.median(paces) == np.quantile(paces, 0.1)
        usual = usual_count(counts)
        # In a ledger, a step with fewer rows may have sold on fewer days.
        found = list(short_ends(totals.keys[rows, :-1], counts, usual * (series.gaps != "zero")))
        if series.every and times.are_dates:
            found += idle_ends(times.take(rows), series.every, firsts, lasts, counts)
        for is_last, steps in found:
            if len(new := rows[steps][~is_partial[rows[steps]]]):
                is_partial[new] = True
                more = f", in {len(new):,} series" * (len(new) > 1)
                notify(
                    f"{self._source.name} {'ends' if is_last else 'begins'} part-way through one "
                    f"{series.every or 'step'} ({describe(new[0])}), so it is "
                    + ("forecast, and not learned from" if is_last else "left out")
                    + f"{more}."
                )
        return is_partial, bool(is_even or usual)


def _holds_numbers(cells: Cells) -> bool:
    try:
        return bool(cells.batch.numbers(cells.columns).shape[1] == 1)
    except NetcliError:
        return False


def _column(values: Categories | Array) -> Column:
    if isinstance(values, Categories):
        return ObjectColumn(list(values.names), ()).take(values.codes.astype(np.intp))
    return ArrayColumn(values)


class _Steps(Source):
    """The combined rows, as a source of one batch."""

    def __init__(
        self, name: str, cells: Mapping[str, Column], place: Callable[[int], Place | str]
    ) -> None:
        super().__init__(name)
        self.names, self.cell_shapes = list(cells), [()] * len(cells)
        self._cells, self._place = list(cells.values()), place

    def _read_batches(self, columns: Sequence[int]) -> Any:
        yield Batch(self, len(self._cells[0]), self._cells.__getitem__, self._place)
