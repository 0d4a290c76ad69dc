"""Keep a small table's batches and their conversions, so that later passes cost nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netcli.arrays import offsets_of, runs
from netcli.data.source import Batch, Categories, DateOrder, Dates, ImageFile, Lists, Source
from netcli.data.streams import Stream
from netcli.errors import NetcliError, Place

# Parsed and converted, a table takes several times the size of its text.
_MAX_TEXT_BYTES = 32 << 20
_WORTH_THE_WHOLE = 0.25  # A smaller share of a batch's lists is converted alone.


class CacheBudget:
    """Room for the text of one table, in one file or several."""

    def __init__(self) -> None:
        self._room = _MAX_TEXT_BYTES

    def count(self, stream: Stream, may_keep: bool) -> None:
        """Take this file's text off the room. One that may not be kept leaves none."""
        fits = may_keep and (stream.size or 0) < self._room
        self._room = self._room - len(stream.peek(self._room)) if fits else 0

    def cached(self, source: Source) -> Source:
        """`source` with a cache if all that was counted may be kept and fits, else as it is."""
        return _CachedSource(source) if self._room else source


class _CachedSource(Source):
    def __init__(self, source: Source) -> None:
        self.name, self.names, self.cell_shapes = source.name, source.names, source.cell_shapes
        self._source, self.declared_types = source, source.declared_types
        self._batches: list[Batch] | None = None
        self._fraction = 0.0

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        if self._batches is None:
            # The sources that are cached can read any column, asked for or not.
            self._batches = [_CachedBatch(b, {}) for b in self._source.batches(columns)]
        for count, batch in enumerate(self._batches, 1):
            self._fraction = count / len(self._batches)
            yield batch

    def decimal_mark(self, column: int) -> str | None:
        return self._source.decimal_mark(column)

    def expect_use(self, columns: Iterable[int]) -> None:
        self._source.expect_use(columns)

    def presume_decimal_marks(self, marks: Mapping[int, str]) -> None:
        self._source.presume_decimal_marks(marks)

    def fraction_read(self) -> float:
        return self._fraction


class _CachedBatch(Batch):
    """Some `chosen` rows of a batch, or all. Each conversion is of the whole, and is done once."""

    def __init__(
        self, whole: Batch, results: dict[object, Any], chosen: NDArray[np.intp] | None = None
    ) -> None:
        self._whole, self._results = whole, results
        self._is_whole = chosen is None
        self._chosen = np.arange(whole.rows) if chosen is None else chosen
        self.rows = len(self._chosen)

    def numbers(self, columns: Sequence[int]) -> NDArray[Any]:
        values, rows = self._converted(("numbers", *columns), lambda batch: batch.numbers(columns))
        return np.asarray(values[rows])

    def numbers_at(self, rows: NDArray[np.intp], column: int) -> NDArray[Any]:
        return self._whole.numbers_at(self._chosen[rows], column)

    def labels(self, column: int) -> Categories:
        (codes, names), rows = self._converted(
            ("labels", column), lambda batch: batch.labels(column)
        )
        occurs = np.bincount(codes[rows], minlength=len(names)) > 0
        renumbered = np.cumsum(occurs) - 1
        return Categories(renumbered[codes[rows]], [names[i] for i in np.flatnonzero(occurs)])

    def are_parsed(self, column: int) -> NDArray[np.bool_]:
        return self._whole.are_parsed(column)[self._chosen]

    def texts(self, column: int) -> list[str]:
        texts, rows = self._converted(("texts", column), lambda batch: batch.texts(column))
        return [texts[row] for row in rows.tolist()]

    def lists(self, column: int, separator: str | None) -> Lists:
        if self.rows < _WORTH_THE_WHOLE * self._whole.rows:
            return self._whole.take(self._chosen).lists(column, separator)
        key = ("lists", column, separator)
        whole, rows = self._converted(key, lambda batch: batch.lists(column, separator))
        offsets = offsets_of(np.diff(whole.offsets)[rows])
        codes = whole.items.codes[runs(whole.offsets[rows], offsets)]
        return Lists(Categories(codes, whole.items.names), offsets, whole.is_blank[rows])

    def arrays(self, column: int) -> list[NDArray[Any]]:
        arrays, rows = self._converted(("arrays", column), lambda batch: batch.arrays(column))
        return [arrays[row] for row in rows.tolist()]

    def dates(self, column: int, format: str | None, usual: DateOrder | None) -> Dates:
        key = ("dates", column, format, usual)
        (seconds, order), rows = self._converted(
            key, lambda batch: batch.dates(column, format, usual)
        )
        return Dates(seconds[rows], order)

    def images(self, column: int) -> Iterator[ImageFile | None]:
        return self._whole.take(self._chosen).images(column)

    def verbatim(self, column: int) -> Any:
        return self._whole.take(self._chosen).verbatim(column)

    def take(self, rows: NDArray[np.intp]) -> Batch:
        return _CachedBatch(self._whole, self._results, self._chosen[rows])

    def place(self, row: int) -> Place | str:
        return self._whole.place(int(self._chosen[row]))

    def _converted(
        self, key: object, convert: Callable[[Batch], Any]
    ) -> tuple[Any, NDArray[np.intp]]:
        """A conversion, and which of its rows are the chosen ones."""
        if key not in self._results:
            try:
                self._results[key] = convert(self._whole)
            except NetcliError:
                if self._is_whole:
                    raise
                # The bad cell may be in a row that was left out.
                return convert(self._whole.take(self._chosen)), np.arange(self.rows)
        return self._results[key], self._chosen
