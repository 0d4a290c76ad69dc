"""Reading the columns: a scan of every row, then the same seeded sample of rows from each."""

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from netcli import progress
from netcli.arrays import Array, Packed
from netcli.data.cells import factorize
from netcli.data.dates import is_date
from netcli.data.images import IMAGE_SUFFIXES
from netcli.data.numerals import is_missing, is_number, may_be_number
from netcli.data.source import Batch, CellShape, ImageFile, Source
from netcli.drafting.column_types import ColumnType, misfit
from netcli.drafting.structure import is_interval
from netcli.errors import NetcliError, quoted
from netcli.features.base import MissingWords
from netcli.features.dates import dates_among
from netcli.features.labels import label_counts
from netcli.features.numbers import numbers_among

MOST_WORDS = 10  # Different ones, among numbers or dates.
MOST_HEADS = 50
_ROWS_PER_WORD = 20  # With more words than that, the share of rows that may have one.
_MOST_TARGET_LABELS = 20_000
_MOST_ROWS = 50_000
_MOST_VALUES = 4_000_000
_FEWEST_ROWS = 100
_GUESSED_LENGTH = 100  # Of an array whose length varies.
_KEPT_CHARACTERS = 1000
_SPELLINGS_CHECKED = 200
_IMAGES_HELD = 16
_COMPACT_DATES = (19000101, 21001231)


class ColumnScan:
    """One pass over every row, for what a sample could miss and training would trip on.

    A column of single values counts as `numeric` until its words, or `types`, say otherwise.
    """

    def __init__(
        self,
        source: Source,
        columns: Sequence[int],
        targets: Sequence[int],
        types: Mapping[int, ColumnType],
    ) -> None:
        self.rows = 0
        self.types = {at: types[at] for at in columns if at in types}
        self.numeric = dict.fromkeys(at for at in columns if not source.cell_shapes[at])
        self.dated: set[int] = set()
        self.listed: set[int] = set()  # Their cells are lists of words.
        self.shapes = {at: source.cell_shapes[at] for at in columns}
        self.date_errors: dict[int, NetcliError] = {}
        # The words among a column's numbers or dates, each with a least number of its rows.
        self.words: dict[int, Counter[str]] = {}
        self.low, self.high = np.full((2, source.width), np.nan)
        # For each column that is not numeric: some of its labels, and two if it has two.
        self._labels: dict[int, set[str]] = defaultdict(set)
        # For each of a few targets, until it has too many: the rows of each of its labels.
        counted = [at for at in targets if at in self.numeric] if len(targets) <= MOST_HEADS else []
        self.label_counts = {at: Counter[str]() for at in counted}
        for column, kind in self.types.items():
            self._declare(column, kind)
        for batch in source.batches(columns):
            progress.observer().reading(f"Reading {source.name}", source.fraction_read())
            self.rows += batch.rows
            if batch.rows:
                if self.rows == batch.rows:
                    self._find_lists_of_words(batch)
                for column, kind in self.types.items():
                    self._require_type(batch, column, kind, source.column_name(column))
                self._add_numbers(batch)
                self._add_labels(batch)
                for column in sorted(self.dated):
                    self._add_dates(batch, column)

    def varies(self, column: int) -> bool:
        labels = {*self._labels.get(column, ()), *self.words.get(column, ())}
        has_numbers = not np.isnan(self.low[column])
        return bool(self.low[column] < self.high[column]) or len(labels) + has_numbers > 1

    def read_numbers(self, batch: Batch) -> Array:
        """[rows, numeric columns] in float64, with NaN for their words."""
        columns = list(self.numeric)
        values = np.empty((batch.rows, len(columns)))
        plain = [at for at, column in enumerate(columns) if column not in self.words]
        values[:, plain] = batch.numbers([columns[at] for at in plain])
        for at, column in enumerate(columns):
            if column in self.words:
                values[:, at] = numbers_among(self._missing_words(column), batch, column)
        return values

    def read_dates(self, batch: Batch, column: int) -> Array:
        """Seconds since 1970, with NaN for the column's words."""
        return dates_among(self._missing_words(column), batch, column, None, None).seconds

    def _missing_words(self, column: int) -> MissingWords:
        words = self.words.get(column, ())
        return "any" if len(words) > MOST_WORDS else list(words)

    def _declare(self, column: int, kind: ColumnType) -> None:
        """Numeric classes stay `numeric`, so that a year can still order the rows."""
        if self.shapes[column] and kind in ("number", "image"):
            return
        if self.shapes[column] and kind == "set":
            self.listed.add(column)
        elif self.shapes[column] or kind not in ("number", "class"):
            self.numeric.pop(column, None)
            self._labels[column] = set()
        if kind == "date":
            self.dated.add(column)
        self.shapes[column] = ()

    def _require_type(self, batch: Batch, column: int, kind: ColumnType, name: str) -> None:
        try:
            if self.shapes[column]:
                batch.arrays(column)
            elif kind == "number":
                batch.numbers([column])
            elif kind == "date":
                batch.dates(column, None, None)
            elif kind == "set":
                batch.lists(column, ",")
            elif kind == "image":
                _require_images(batch, column, name)
            else:
                batch.labels(column)
        except NetcliError as error:
            raise misfit(name, kind, str(error)) from error

    def _find_lists_of_words(self, batch: Batch) -> None:
        """They are sampled as the text that would spell them in a CSV file.

        Intervals only look like lists, and are labels.
        """
        first = batch.take(np.arange(min(batch.rows, _SPELLINGS_CHECKED)))
        for column in [at for at, shape in self.shapes.items() if len(shape) == 1]:
            with suppress(NetcliError):
                names = [name for name in first.lists(column, ",").items.names if name]
                words = [name for name in names if not is_number(name) and not is_missing(name)]
                if 2 * len(words) > len(names) and not {"true", "false"}.issuperset(words):
                    self.shapes[column] = ()
                    if _holds_intervals(first, column):
                        self._labels[column] = set()
                    else:
                        self.listed.add(column)

    def _add_numbers(self, batch: Batch) -> None:
        try:
            values = self.read_numbers(batch)
        except NetcliError:
            for column in list(self.numeric):
                self._check_numeric(batch, column)
            with or_ignore():
                values = self.read_numbers(batch)
        columns = list(self.numeric)
        self.low[columns] = np.fmin(self.low[columns], np.fmin.reduce(values))
        self.high[columns] = np.fmax(self.high[columns], np.fmax.reduce(values))

    def _check_numeric(self, batch: Batch, column: int) -> None:
        with suppress(NetcliError):
            batch.numbers([column])
            return
        if self.types.get(column) == "class":
            del self.numeric[column]
            self._labels[column] = set()
            return
        counts, earlier = _count_labels(batch, column), self.words.get(column, Counter())
        # First with the likes of 50M as amounts, and then as words.
        for is_value in (may_be_number, is_number):
            self.words[column] = earlier.copy()
            has_numbers = not np.isnan(self.low[column]) or any(map(is_value, counts))
            if not has_numbers or not self._add_words(column, counts, is_value):
                break
            with suppress(NetcliError):
                numbers_among(self._missing_words(column), batch, column)
                return
        else:
            if not self.words[column] or len(counts) > 2 * MOST_WORDS:
                return  # Numbers that are written in two ways, which the reader refuses.
        del self.numeric[column]
        self._labels[column].update(earlier)
        self.words.pop(column, None)
        commonest = [label for label, _ in counts.most_common(2 * MOST_WORDS + 1)]
        dates = sum(map(is_date, commonest)) - sum(map(is_number, commonest))
        if dates > 0 and 2 * dates >= sum(not is_missing(label) for label in commonest):
            self.dated.add(column)

    def _add_words(
        self, column: int, counts: Counter[str], is_value: Callable[[str], bool]
    ) -> bool:
        """Note the cells that are no values, and tell whether they can all pass for blanks."""
        words, rows, has_digits = self.words.setdefault(column, Counter()), 0, False
        for label, count in counts.items():
            if is_missing(label) or is_value(label):
                continue
            if label in words or len(words) <= MOST_WORDS:
                words[label] += count
            rows += count
            has_digits |= any(map(str.isdigit, label))
            if len(words) > MOST_WORDS and (has_digits or _ROWS_PER_WORD * rows > self.rows):
                return False
        return True

    def _add_labels(self, batch: Batch) -> None:
        for column, labels in self._labels.items():
            if len(labels) < 2:
                labels.update(filter(None, batch.labels(column).names[:3]))
        for column, counts in list(self.label_counts.items()):
            counts.update(_count_labels(batch, column))
            if len(counts) > _MOST_TARGET_LABELS:
                del self.label_counts[column]

    def _add_dates(self, batch: Batch, column: int) -> None:
        with suppress(NetcliError):
            self.read_dates(batch, column)
            return
        if not self._add_words(column, _count_labels(batch, column), is_date):
            del self.words[column]  # So the error is about the first of them.
        try:
            self.read_dates(batch, column)
        except NetcliError as error:
            self.dated.remove(column)
            self.words.pop(column, None)
            self.date_errors[column] = error


def _require_images(batch: Batch, column: int, name: str) -> None:
    for row, file in enumerate(batch.images(column)):
        if not (isinstance(file, bytes) or (file and os.path.isfile(file))):  # noqa: PTH113 (is_file raises on a long name)
            found = f"names {quoted(file)}, which is no file" if file else "is empty"
            raise NetcliError(f"column {quoted(name)} {found}. Name an image.", batch.place(row))


def _holds_intervals(batch: Batch, column: int) -> bool:
    with suppress(NetcliError):  # True lists have no text.
        return any(map(is_interval, batch.texts(column)))
    return False


def _count_labels(batch: Batch, column: int) -> Counter[str]:
    with or_ignore():
        return label_counts(batch.labels(column))


@contextmanager
def or_ignore() -> Iterator[None]:
    """Add the way out to an error about cells that no encoder reads."""
    try:
        yield
    except NetcliError as error:
        raise NetcliError(f"{error} Or leave the column out, with --ignore.") from error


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
    words: Counter[str] = field(default_factory=Counter)  # Those among its numbers or dates.
    date_error: NetcliError | None = None
    images: Sequence[ImageFile] = ()  # The files that the cells name, or a few that they hold.
    is_partial: bool = False  # Whether the file has more rows.
    all_labels: Counter[str] | None = None  # From every row, for a target.
    lowest: float = math.nan  # In the whole file.
    declared: ColumnType | None = None  # By --type, or else by the file.
    is_kept: bool = False  # Whether --type names it, so that no guess leaves it out.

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
        codes, names = factorize(cells)  # Sorting every cell would take several times as long.
        values, order = np.unique(np.array(names, object), return_inverse=True)
        return values, order[codes], np.bincount(order[codes])

    @property
    def distinct(self) -> Array:
        return self.tally[0]

    @cached_property
    def codes(self) -> Array:
        """For every cell, a number from 0 that equal cells share. Blanks have the highest."""
        if self.shape:
            return np.unique([hash(cell.tobytes()) for cell in self.cells], return_inverse=True)[1]
        values, indices, _ = self.tally
        if len(indices) == len(self.cells):
            return indices
        codes = np.full(len(self.cells), len(values))
        codes[self.present] = indices
        return codes

    @cached_property
    def labels(self) -> Counter[str]:
        """How many rows have each label, if the column is read as labels."""
        if self.all_labels is not None:
            return self.all_labels
        return Counter(self._by_label(self.tally[2])) + self.words

    def weights_of_labels(self, weights: Array) -> dict[str, float]:
        """The sum of these weights, one for each cell, over each label's cells."""
        return self._by_label(np.bincount(self.tally[1], weights[self.present]))

    def _by_label(self, amounts: Array) -> dict[str, Any]:
        names = (f"{value:.15g}" for value in self.distinct) if self.is_numeric else self.distinct
        return dict(zip(names, amounts.tolist(), strict=True))

    @property
    def is_whole(self) -> bool:
        return self.is_numeric and np.array_equal(self.distinct, np.floor(self.distinct))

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
    declared: dict[int, ColumnType] = {**source.declared_types, **scan.types}
    seconds: dict[int, list[Array]] = {at: [] for at in _maybe_dates(scan, declared)}
    others: dict[int, list[Array]] = {}
    for batch in _batches(source, columns, rows):
        numbers.append(scan.read_numbers(batch))
        if len(numbers) == 1:
            coded = set() if source.is_array else _zero_padded(batch, numeric, numbers[0])
            coded -= {at for at, kind in declared.items() if kind == "number"}
            converted = (scan.numeric.keys() - coded) | scan.dated
            others = {at: [] for at in columns if at not in converted}
        for at, parts in others.items():
            parts.append(
                _spelled(batch, at) if at in scan.listed else _objects(batch, at, scan.shapes[at])
            )
        for at, parts in seconds.items():
            with suppress(NetcliError):  # Eight digits need not be a date.
                parts.append(scan.read_dates(batch, at))
    seconds = {at: parts for at, parts in seconds.items() if len(parts) == len(numbers)}
    cells = dict(zip(numeric, np.concatenate(numbers).T, strict=True))
    cells |= {at: np.concatenate(parts) for at, parts in (others | seconds).items()}
    return [
        ColumnSample(
            source.column_name(at),
            scan.shapes[at],
            cells[at],
            scan.varies(at) or (at in scan.listed and len(set(cells[at])) > 1),
            at in seconds,
            scan.words.get(at, Counter()),
            scan.date_errors.get(at),
            _images(source, at, cells[at], rows, scan.types.get(at)),
            len(rows) < scan.rows,
            scan.label_counts.get(at),
            scan.low[at],
            declared.get(at),
            at in scan.types,
        )
        for at in columns
    ]


def _maybe_dates(scan: ColumnScan, declared: Mapping[int, ColumnType]) -> set[int]:
    first, last = _COMPACT_DATES
    is_compact = (scan.low >= first) & (scan.high <= last)
    return scan.dated | {at for at in scan.numeric if is_compact[at] and at not in declared}


def _batches(source: Source, columns: Sequence[int], rows: Array) -> Iterator[Batch]:
    start = 0
    for batch in source.batches(columns):
        first, last = rows.searchsorted([start, start + batch.rows])
        if first < last:
            yield batch if last - first == batch.rows else batch.take(rows[first:last] - start)
        start += batch.rows


def _images(
    source: Source, column: int, cells: Array, rows: Array, kind: ColumnType | None
) -> list[ImageFile]:
    if kind not in (None, "image") or source.cell_shapes[column]:
        return []
    if source.embeds_images(column):
        held = filter(None, next(source.batches([column])).images(column))
        return list(islice(held, _IMAGES_HELD))
    are_named = (
        isinstance(c, str) and (not c or c.lower().endswith(IMAGE_SUFFIXES)) for c in cells
    )
    if not kind and not all(are_named):
        return []
    named = (file for batch in _batches(source, [column], rows) for file in batch.images(column))
    return list(dict.fromkeys(filter(None, named)))


def _zero_padded(batch: Batch, columns: Sequence[int], values: Array) -> set[int]:
    """Those of the number columns that are written as codes are, like 02116."""
    first = batch.take(np.arange(min(batch.rows, _SPELLINGS_CHECKED)))
    whole = np.array(columns, int)[~(values % 1 > 0).any(axis=0)].tolist()
    return {at for at in whole if any(re.fullmatch(r"0\d+", text) for text in first.texts(at))}


def _spelled(batch: Batch, column: int) -> Array:
    with or_ignore():
        (codes, names), offsets, is_blank = batch.lists(column, ",")
    lists = Packed(np.array(names, object)[codes], offsets).unpacked()
    texts = [json.dumps(own.tolist(), ensure_ascii=False)[:_KEPT_CHARACTERS] for own in lists]
    return np.where(is_blank, "", np.array(texts, object))


def _objects(batch: Batch, column: int, shape: CellShape) -> Array:
    if shape:
        with or_ignore():
            arrays = [array.ravel().copy() for array in batch.arrays(column)]
        return np.fromiter(arrays, object, batch.rows)
    codes, names = batch.labels(column)
    return np.array([name[:_KEPT_CHARACTERS] for name in names], object).take(codes)
