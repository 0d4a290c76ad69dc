"""The batch and the source that the readers share: they only need to supply columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from netcli.data.columns import CellError, Column, categories, first_row
from netcli.data.dates import days_and_months, is_date, order_shown, read_date
from netcli.data.source import Batch, Categories, DateOrder, Dates, Source
from netcli.errors import NetcliError, Place, quoted

Result = TypeVar("Result")


class ColumnSource(Source):
    """A source of `ColumnBatch`es. It remembers each date column's order of day and month."""

    def __init__(self) -> None:
        self.fraction: float | None = None
        self._date_orders: dict[int, DateOrder | None] = {}

    def fraction_read(self) -> float | None:
        return self.fraction

    def describe(self, column: int) -> str:
        """`column "price"`, or `column 3` for one with no name."""
        name = self.names[column] if self.names else ""
        return f"column {quoted(name) if name else column + 1}"

    def date_order(self, column: int, batch: Batch, usual: DateOrder | None) -> DateOrder | None:
        """The order that the column shows anywhere, else `usual`. It never changes later."""
        if column not in self._date_orders:
            shown = order_shown(days_and_months(batch.texts(column)))
            self._date_orders[column] = shown or (
                self._order_ahead(column) if self.rereadable else usual
            )
        order = self._date_orders[column] or usual
        if order is None and not self.rereadable:
            del self._date_orders[column]  # Nothing was decided, so a later batch still may.
        return order

    def _order_ahead(self, column: int) -> DateOrder | None:
        fraction = self.fraction
        shown = (order_shown(days_and_months(b.texts(column))) for b in self.batches([column]))
        order = next(filter(None, shown), None)
        self.fraction = fraction
        return order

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
        column: Callable[[int], Column],
        locate: Callable[[int], Place | str],
        at_once: Callable[[Sequence[int]], NDArray[Any] | None] = lambda columns: None,
        whole: "ColumnBatch | None" = None,
    ) -> None:
        self.rows = rows
        self._source = source
        self._column = column
        self._locate = locate
        self._at_once = at_once
        self._whole = whole  # The batch that these rows were taken from.

    def numbers(self, columns: Sequence[int]) -> NDArray[Any]:
        if not len(columns):
            return np.empty((self.rows, 0))
        values = self._at_once(columns)
        if values is not None and not (values.dtype.kind == "f" and np.isinf(values).any()):
            return values
        parts = [self._convert(column, lambda cells: cells.numbers()) for column in columns]
        # Joining the transposes copies each column in one contiguous run.
        return np.concatenate([part.T for part in parts]).T if len(parts) > 1 else parts[0]

    def labels(self, column: int) -> Categories:
        return self._convert(column, _labels)

    def texts(self, column: int) -> list[str]:
        codes, names = self._convert(column, lambda cells: cells.strings())
        return [names[code] for code in codes.tolist()]

    def pictures(self, column: int) -> Sequence[str | bytes]:
        return self._column(column).files() or self.texts(column)

    def arrays(self, column: int) -> list[NDArray[Any]]:
        return self._convert(column, lambda cells: cells.arrays())

    def dates(self, column: int, format: str | None, usual: DateOrder | None) -> Dates:
        def settle() -> DateOrder | None:
            return self._source.date_order(column, self._whole or self, usual)

        return self._convert(column, lambda cells: _dates(cells, format, settle))

    def verbatim(self, column: int) -> Any:
        return self._column(column).verbatim()

    def take(self, rows: NDArray[np.intp]) -> Batch:
        def at_once(columns: Sequence[int]) -> NDArray[Any] | None:
            values = self._at_once(columns)
            return None if values is None else values[rows]

        return ColumnBatch(
            self._source,
            len(rows),
            lambda column: self._column(column).take(rows),
            lambda row: self._locate(int(rows[row])),
            at_once,
            self._whole or self,
        )

    def place(self, row: int) -> Place | str:
        return self._locate(int(row))

    def _convert(self, column: int, convert: Callable[[Column], Result]) -> Result:
        try:
            return convert(self._column(column))
        except CellError as error:
            message = f"{self._source.describe(column)} {error}"
            raise NetcliError(message, self.place(error.row)) from None


def numbered_rows(name: str, start: int) -> Callable[[int], str]:
    """Places for a batch that begins `start` rows into a source that has no lines."""
    return lambda row: f"{name}: row {start + row + 1}"


def _labels(cells: Column) -> Categories:
    codes, names = cells.strings()
    merged = categories(map(cells.label, names))
    return Categories(merged.codes[codes], merged.names)


def _dates(cells: Column, format: str | None, settle: Callable[[], DateOrder | None]) -> Dates:
    if (seconds := cells.seconds(format)) is not None:
        return Dates(seconds, None)
    strings = cells.strings()
    pairs = {} if format else days_and_months(strings.names)
    order = settle() if pairs else None
    if order is None:
        for (first, second), index in pairs.items():
            if first != second and is_date(strings.names[index]):
                raise CellError(first_row(strings, index), strings.names[index], _EITHER_ORDER)
    values = [read_date(text, format, order) for text in strings.names]
    if None in values:
        index = values.index(None)
        text = strings.names[index]
        raise CellError(first_row(strings, index), text, _why_not_a_date(text, format, order))
    return Dates(np.array(values, dtype=np.float64)[strings.codes], order)


_EITHER_ORDER = (
    "and the column does not tell whether the day or the month comes first. "
    'Give the date encoder a format, such as "%d/%m/%Y" or "%m/%d/%Y".'
)


def _why_not_a_date(text: str, format: str | None, order: DateOrder | None) -> str:
    if format:
        return f"which does not fit the format {quoted(format)}. Correct the cell or the format."
    if order and is_date(text):
        return (
            f"but its other dates were read {order.replace('_', ' ')}. "
            "Write them all one way, or give the date encoder a format."
        )
    return "which is not a date. Write it like 2024-01-31, or give the date encoder a format."
