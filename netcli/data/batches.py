"""The batch and the source that the readers share: they only need to supply columns."""

import binascii
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from netcli.data.columns import BatchColumn, categories, first_row, has_infinity
from netcli.data.dates import days_and_months, is_date, order_shown, read_date
from netcli.data.images import image_path
from netcli.data.names import canonical_label
from netcli.data.notation import CellError, Notation, first_mark_shown
from netcli.data.source import Batch, Categories, DateOrder, Dates, ImageFile, Lists, Source
from netcli.data.text_lists import lists_of
from netcli.errors import NetcliError, Place, quoted

Result = TypeVar("Result")
_DATA_URL = re.compile(r"^data:[^,]*;base64,")


class ColumnSource(Source):
    """A source of `ColumnBatch`es. It remembers how each column writes its numbers and dates."""

    folder: Path | None = Path()  # Paths in cells are relative to it. With None, they are refused.
    favours_commas = False

    def __init__(self) -> None:
        self.fraction: float | None = None
        self.is_answering = False
        self._notations: dict[int, Notation] = {}
        self._presumed_marks: dict[int, str] = {}
        self._marks_ahead: dict[int, str | None] = {}
        self._date_orders: dict[int, DateOrder | None] = {}

    def fraction_read(self) -> float | None:
        return self.fraction

    def describe(self, column: int) -> str:
        """`column "price"`, or `column 3` for one with no name."""
        name = self.names[column] if self.names else ""
        return f"column {quoted(name) if name else column + 1}"

    def notation(self, column: int) -> Notation:
        if column not in self._notations:
            self._notations[column] = Notation(self, column, self._presumed_marks.get(column))
        return self._notations[column]

    def share_notation(self, column: int, notation: Notation) -> None:
        """Read the column as the larger table that this source is a part of does."""
        self._notations[column] = notation

    def decimal_mark(self, column: int) -> str | None:
        notation = self.notation(column)
        return notation.mark or ("." if notation.has_amounts else None)

    def presume_decimal_marks(self, marks: Mapping[int, str]) -> None:
        self.is_answering = True
        self._presumed_marks |= marks
        for column in marks.keys() & self._notations.keys():
            self._notations[column].presumed = marks[column]

    def mark_beside(self) -> str | None:
        return None

    def mark_ahead(self, column: int) -> str | None:
        """One pass serves all the open columns, so that many cost no more than one."""
        if column not in self._marks_ahead:
            known = {*self._notations, *self._presumed_marks}
            marks = {at: None for at in sorted(known) if not self.notation(at).mark}
            self._marks_ahead |= marks
            for batch in self._read_ahead(list(marks)):
                for at in marks:
                    with suppress(NetcliError):  # A column of lists has no text.
                        texts = dict.fromkeys(() if self._marks_ahead[at] else batch.texts(at))
                        self._marks_ahead[at] = self._marks_ahead[at] or first_mark_shown(texts)
        return self._marks_ahead[column]

    def date_order(self, column: int, batch: Batch, usual: DateOrder | None) -> DateOrder | None:
        """The order that the column shows anywhere, else `usual`. It never changes later."""
        if column not in self._date_orders:
            batches = chain([batch], () if usual else self._read_ahead([column]))
            shown = (order_shown(days_and_months(each.texts(column))) for each in batches)
            if (order := next(filter(None, shown), usual)) or self.rereadable:
                self._date_orders[column] = order  # In a pipe, a later batch may yet decide.
        return self._date_orders.get(column) or usual

    def _read_ahead(self, columns: Sequence[int]) -> Iterator[Batch]:
        """Every row, where they can be read again, with no effect on the progress."""
        fraction = self.fraction
        for batch in self.batches(columns) if self.rereadable else ():
            self.fraction = fraction
            yield batch

    def values_per_row(self, columns: Sequence[int]) -> int:
        """About how many these columns hold, with a guess for lists that vary in length."""
        return sum(math.prod(n or 64 for n in self.cell_shapes[index]) for index in columns)

    def row_slices(self, rows: int, step: int) -> Iterator[slice]:
        """Split a known number of rows into batches, keeping count of the progress."""
        for start in range(0, rows, step):
            self.fraction = min((start + step) / rows, 1.0)
            yield slice(start, min(start + step, rows))


class ColumnBatch(Batch):
    """Rows whose columns come from `column` and whose places come from `locate`.

    `at_once` is a shortcut that converts many columns to numbers in one step, or gives None.
    """

    def __init__(
        self,
        source: ColumnSource,
        rows: int,
        column: Callable[[int], BatchColumn],
        locate: Callable[[int], Place | str],
        at_once: Callable[[Sequence[int]], NDArray[Any] | None] = lambda columns: None,
    ) -> None:
        self.rows = rows
        self._source, self.folder = source, source.folder
        self.column = column
        self._locate = locate
        self.at_once = at_once
        self._whole: ColumnBatch | None = None  # The batch that these rows were taken from.

    def numbers(self, columns: Sequence[int]) -> NDArray[Any]:
        if not len(columns):
            return np.empty((self.rows, 0))
        values = self.at_once(columns)
        if values is not None and not has_infinity(values):
            return values
        notations = list(map(self._source.notation, columns))
        parts = [
            self._convert(column, methodcaller("numbers", notation))
            for column, notation in zip(columns, notations, strict=True)
        ]
        # Joining the transposes copies each column in one contiguous run.
        return np.concatenate([part.T for part in parts]).T if len(parts) > 1 else parts[0]

    def numbers_at(self, rows: NDArray[np.intp], column: int) -> NDArray[Any]:
        convert = methodcaller("numbers", self._source.notation(column))
        return np.asarray(self.take(rows)._convert(column, convert))

    def labels(self, column: int) -> Categories:
        return self._convert(column, _labels)

    def are_parsed(self, column: int) -> NDArray[np.bool_]:
        return np.full(self.rows, self.column(column).are_parsed())

    def texts(self, column: int) -> list[str]:
        codes, names = self._convert(column, lambda cells: cells.strings())
        return [names[code] for code in codes.tolist()]

    def lists(self, column: int, separator: str | None) -> Lists:
        return self._convert(column, lambda cells: lists_of(cells.python_values(), separator))

    def images(self, column: int) -> Iterator[ImageFile | None]:
        for row, cell in enumerate(self.column(column).files() or self.texts(column)):
            if isinstance(cell, bytes):
                yield cell
            elif not (text := cell.strip()):
                yield None
            elif self.folder is not None and not _DATA_URL.match(text):
                yield image_path(self.folder, text)
            else:
                yield self._decoded(text, row, column)

    def _decoded(self, text: str, row: int, column: int) -> bytes:
        try:
            return binascii.a2b_base64("".join(_DATA_URL.sub("", text).split()), strict_mode=True)
        except ValueError:
            raise NetcliError(
                f"{self._source.describe(column)} holds {quoted(text)}, which is not base64. Give "
                "an image's bytes that way: here a cell cannot name a file.",
                self.place(row),
            ) from None

    def arrays(self, column: int) -> list[NDArray[Any]]:
        return self._convert(column, lambda cells: cells.arrays(self._source.notation(column)))

    def dates(self, column: int, format: str | None, usual: DateOrder | None) -> Dates:
        if (day_first := self._source.options.day_first) is not None:
            usual = "day_first" if day_first else "month_first"

        def settle() -> DateOrder | None:
            if day_first is not None:
                return usual
            return self._source.date_order(column, self._whole or self, usual)

        return self._convert(column, lambda cells: _dates(cells, format, usual, settle))

    def verbatim(self, column: int) -> Any:
        return self.column(column).verbatim()

    def take(self, rows: NDArray[np.intp]) -> "ColumnBatch":
        """The parts share the work on the whole, whose every row has its say in a notation."""
        whole_column, whole_numbers = self._shared

        def at_once(columns: Sequence[int]) -> NDArray[Any] | None:
            values = whole_numbers(tuple(columns))
            return None if values is None else values[rows]

        part = ColumnBatch(
            self._source,
            len(rows),
            lambda column: whole_column(column).take(rows),
            lambda row: self._locate(int(rows[row])),
            at_once,
        )
        part._whole, part.folder = self._whole or self, self.folder
        return part

    def extended(self, other: "ColumnBatch") -> "ColumnBatch | None":
        """These rows and then those, where they are few and alike enough to convert as one."""
        return None

    @cached_property
    def _shared(self) -> tuple[Callable[[int], BatchColumn], Callable[[tuple[int, ...]], Any]]:
        # A copy, since a cycle of references would keep every batch until the collector runs.
        whole = ColumnBatch(self._source, self.rows, cache(self.column), self._locate, self.at_once)

        def numbers(columns: tuple[int, ...]) -> NDArray[Any] | None:
            with suppress(NetcliError):  # The bad cell may be in a row that is left out.
                return whole.numbers(columns)
            return None

        return whole.column, cache(numbers)

    def place(self, row: int) -> Place | str:
        return self._locate(int(row))

    def _convert(self, column: int, convert: Callable[[BatchColumn], Result]) -> Result:
        try:
            return convert(self.column(column))
        except CellError as error:
            message = f"{self._source.describe(column)} {error}"
            raise NetcliError(message, self.place(error.row)) from None


def numbered_rows(name: str, start: int) -> Callable[[int], str]:
    """Places for a batch that begins `start` rows into a source that has no lines."""
    return lambda row: f"{name}: row {start + row + 1}"


def _labels(cells: BatchColumn) -> Categories:
    codes, names = cells.strings()
    merged = categories(map(cells.label, names))
    return Categories(merged.codes[codes], merged.names)


def _dates(
    cells: BatchColumn,
    format: str | None,
    usual: DateOrder | None,
    settle: Callable[[], DateOrder | None],
) -> Dates:
    if (seconds := cells.seconds(format)) is not None:
        return Dates(seconds, None)
    codes, names = cells.strings()
    if format and np.any(typed := cells.are_dates()):  # A format applies only to text.
        seconds = np.empty(len(codes))
        for rows, own in (
            (np.flatnonzero(typed), None),
            (np.flatnonzero(np.logical_not(typed)), format),
        ):
            try:
                seconds[rows] = _dates(cells.take(rows), own, usual, settle).seconds
            except CellError as error:
                error.row = rows[error.row]
                raise
        return Dates(seconds, None)
    # As labels, since one blank turns a data frame's 20240131 into 20240131.0.
    strings = Categories(codes, [canonical_label(name.strip()) for name in names])
    pairs = {} if format else days_and_months(strings.names)
    order = settle() if pairs else None
    # Alone, such a date would be read in the usual order: it must not depend on other rows.
    if order is None or usual not in (None, order):
        problem = _other_order(order) if order else _EITHER_ORDER
        for (first, second), index in pairs.items():
            if first != second and max(first, second) <= 12 and is_date(strings.names[index]):
                raise CellError(first_row(strings, index), strings.names[index], problem)
    values = [read_date(text, format, order) for text in strings.names]
    if None in values:
        index = values.index(None)
        text = strings.names[index]
        raise CellError(first_row(strings, index), text, _why_not_a_date(text, format, order))
    return Dates(np.array(values, dtype=np.float64)[strings.codes], order)


_EITHER_ORDER = (
    "and the column does not tell whether the day or the month comes first. "
    'Use --day-first or --month-first, or give the date encoder a format such as "%d/%m/%Y".'
)


def _other_order(order: DateOrder) -> str:
    return (
        f"which can be read two ways: its column is {order.replace('_', ' ')}, and the model's "
        "dates were not. Use --day-first or --month-first."
    )


def _why_not_a_date(text: str, format: str | None, order: DateOrder | None) -> str:
    if format:
        return f"which does not fit the format {quoted(format)}. Correct the cell or the format."
    if order and is_date(text):
        return (
            f"but its other dates were read {order.replace('_', ' ')}. "
            "Write them all one way, or use --day-first or --month-first."
        )
    return "which is not a date. Write it like 2024-01-31, or give the date encoder a format."
