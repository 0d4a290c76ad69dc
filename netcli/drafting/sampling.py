"""Reading the columns: a scan of every row, then the same seeded sample of rows from each."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from netcli.arrays import Array
from netcli.data.columns import categories
from netcli.data.dates import is_date
from netcli.data.numerals import is_missing, is_number
from netcli.data.source import Batch, CellShape, Source
from netcli.encoders.numbers import numbers_among
from netcli.errors import NetcliError
from netcli.training.progress import Observer

_MOST_WORDS = 10
_MOST_ROWS = 50_000
_MOST_VALUES = 4_000_000
_FEWEST_ROWS = 100
_GUESSED_LENGTH = 100  # Of an array whose length varies.
_KEPT_CHARACTERS = 1000
_SPELLINGS_CHECKED = 200
_COMPACT_DATES = (19000101, 21001231)


class ColumnScan:
    """One pass over every row, for what a sample could miss and training would trip on.

    A column of single values counts as `numeric` until its words say otherwise.
    """

    def __init__(self, source: Source, columns: Sequence[int], observer: Observer) -> None:
        self.rows = 0
        self.numeric = dict.fromkeys(at for at in columns if not source.cell_shapes[at])
        self.words: dict[int, list[str]] = {}
        self.low, self.high = np.full((2, source.width), np.nan)
        # For each of the other columns: some of its labels, and two if it has two.
        self.labels: dict[int, set[str]] = defaultdict(set)
        self.dated: set[int] = set()
        self.date_errors: dict[int, NetcliError] = {}
        for batch in source.batches(columns):
            observer.reading(f"Reading {source.name}", source.fraction_read())
            self.rows += batch.rows
            if batch.rows:
                self._add_numbers(batch)
                self._add_others(batch)

    def varies(self, column: int) -> bool:
        labels = {*self.labels.get(column, ()), *self.words.get(column, ())}
        has_numbers = not np.isnan(self.low[column])
        return bool(self.low[column] < self.high[column]) or len(labels) + has_numbers > 1

    def _add_numbers(self, batch: Batch) -> None:
        try:
            values = read_numbers(batch, list(self.numeric), self.words)
        except NetcliError:
            for column in list(self.numeric):
                self._find_words(batch, column)
            values = read_numbers(batch, list(self.numeric), self.words)
        columns = list(self.numeric)
        self.low[columns] = np.fmin(self.low[columns], np.fmin.reduce(values))
        self.high[columns] = np.fmax(self.high[columns], np.fmax.reduce(values))

    def _find_words(self, batch: Batch, column: int) -> None:
        with suppress(NetcliError):
            batch.numbers([column])
            return
        words = dict.fromkeys(self.words.pop(column, []))
        has_numbers = not np.isnan(self.low[column])
        with or_ignore():
            names = batch.labels(column).names
        for name in names:
            if is_number(name):
                has_numbers = True
            elif not is_missing(name):
                words[name] = None
            if len(words) > _MOST_WORDS:
                break
        if has_numbers and len(words) <= _MOST_WORDS:
            self.words[column] = list(words)
            return
        del self.numeric[column]
        self.labels[column].update(words)
        if not has_numbers and is_date(next(iter(words), "")):
            self.dated.add(column)

    def _add_others(self, batch: Batch) -> None:
        for column, labels in self.labels.items():
            if len(labels) < 2:
                labels.update(filter(None, batch.labels(column).names[:3]))
        for column in sorted(self.dated):
            try:
                batch.dates(column, None, None)
            except NetcliError as error:
                self.dated.remove(column)
                self.date_errors[column] = error


@contextmanager
def or_ignore() -> Iterator[None]:
    """Add the way out to an error about cells that no encoder reads."""
    try:
        yield
    except NetcliError as error:
        raise NetcliError(f"{error} Or leave the column out, with --ignore.") from error


def read_numbers(batch: Batch, columns: Sequence[int], words: Mapping[int, list[str]]) -> Array:
    """[rows, columns] in float64, with NaN for each column's `words`."""
    values = np.empty((batch.rows, len(columns)))
    plain = [at for at, column in enumerate(columns) if column not in words]
    values[:, plain] = batch.numbers([columns[at] for at in plain])
    for at, column in enumerate(columns):
        if column in words:
            values[:, at] = numbers_among(words[column], batch, column)
    return values


@dataclass
class ColumnSample:
    """`cells` holds a number, a label, seconds or a flat array for each sampled row.

    A missing number or date is NaN, and a missing label is "".
    """

    name: str
    shape: CellShape
    cells: Array
    varies: bool  # Anywhere in the file.
    is_dated: bool = False
    words: list[str] = field(default_factory=list)  # Those among its numbers.
    date_error: NetcliError | None = None
    pictures: Sequence[str | bytes] = ()  # A few of them, where the cells hold picture files.

    @property
    def is_numeric(self) -> bool:
        return not self.shape and not self.is_dated and self.cells.dtype.kind == "f"

    @cached_property
    def present(self) -> Array:
        if self.shape:
            return np.ones(len(self.cells), bool)
        return np.asarray(self.cells != "" if self.cells.dtype == object else ~np.isnan(self.cells))

    @cached_property
    def tally(self) -> tuple[Array, Array, Array]:
        """Of the present cells: the distinct values in order, each cell's index, their counts."""
        cells = self.cells[self.present]
        if cells.dtype != object:
            return np.unique(cells, return_inverse=True, return_counts=True)
        codes, names = categories(cells)  # Sorting every cell would take several times as long.
        values, order = np.unique(np.array(names, object), return_inverse=True)
        return values, order[codes], np.bincount(order[codes])

    @property
    def distinct(self) -> Array:
        return self.tally[0]

    @property
    def is_whole(self) -> bool:
        return self.is_numeric and not (self.distinct % 1).any()

    def take(self, rows: Array) -> "ColumnSample":
        return replace(self, cells=self.cells[rows])


def choose_rows(rows: int, shapes: Sequence[CellShape]) -> Array:
    width = sum(math.prod(size or _GUESSED_LENGTH for size in shape) for shape in shapes)
    count = min(rows, _MOST_ROWS, max(_MOST_VALUES // width, _FEWEST_ROWS))
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


def sample(
    source: Source, columns: Sequence[int], scan: ColumnScan, rows: Array
) -> list[ColumnSample]:
    numeric, numbers = list(scan.numeric), []
    seconds: dict[int, list[Array]] = {at: [] for at in _maybe_dates(scan)}
    others: dict[int, list[Array]] = {}
    for batch in _batches(source, columns, rows):
        numbers.append(read_numbers(batch, numeric, scan.words))
        if len(numbers) == 1:
            coded = set() if source.is_array else _zero_padded(batch, numeric, numbers[0])
            converted = (scan.numeric.keys() - coded) | scan.dated
            others = {at: [] for at in columns if at not in converted}
        for at, parts in others.items():
            parts.append(_objects(batch, at, source.cell_shapes[at]))
        for at, parts in seconds.items():
            with suppress(NetcliError):  # Eight digits need not be a date.
                parts.append(batch.dates(at, None, None).seconds)
    seconds = {at: parts for at, parts in seconds.items() if len(parts) == len(numbers)}
    cells = dict(zip(numeric, np.concatenate(numbers).T, strict=True))
    cells |= {at: np.concatenate(parts) for at, parts in (others | seconds).items()}
    return [
        ColumnSample(
            source.column_name(at),
            source.cell_shapes[at],
            cells[at],
            scan.varies(at),
            at in seconds,
            scan.words.get(at, []),
            scan.date_errors.get(at),
            next(source.batches([at])).pictures(at)[:16] if source.embeds_pictures(at) else (),
        )
        for at in columns
    ]


def _maybe_dates(scan: ColumnScan) -> set[int]:
    first, last = _COMPACT_DATES
    is_compact = (scan.low >= first) & (scan.high <= last)
    return scan.dated | {column for column in scan.numeric if is_compact[column]}


def _batches(source: Source, columns: Sequence[int], rows: Array) -> Iterator[Batch]:
    start = 0
    for batch in source.batches(columns):
        first, last = rows.searchsorted([start, start + batch.rows])
        if first < last:
            yield batch if last - first == batch.rows else batch.take(rows[first:last] - start)
        start += batch.rows


def _zero_padded(batch: Batch, columns: Sequence[int], values: Array) -> set[int]:
    """Those of the number columns that are written as codes are, like 02116."""
    first = batch.take(np.arange(min(batch.rows, _SPELLINGS_CHECKED)))
    whole = np.array(columns, int)[~(values % 1 > 0).any(axis=0)].tolist()
    return {at for at in whole if any(re.fullmatch(r"0\d+", text) for text in first.texts(at))}


def _objects(batch: Batch, column: int, shape: CellShape) -> Array:
    if shape:
        with or_ignore():
            arrays = [array.ravel().copy() for array in batch.arrays(column)]
        return np.fromiter(arrays, object, batch.rows)
    codes, names = batch.labels(column)
    return np.array([name[:_KEPT_CHARACTERS] for name in names], object).take(codes)
