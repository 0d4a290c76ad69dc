"""The parse format of each column: its decimal mark, its unit and its date order.

A format is inferred once, and then holds for every row of the column.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from netcli.data.cells import CellError, DateOrder
from netcli.data.dates import days_and_months, infer_order
from netcli.data.numerals import (
    BOOLEANS,
    Quantity,
    decimal_in,
    infer_decimal,
    is_ambiguous,
    is_missing,
    parse_quantity,
    why_not_a_number,
)
from netcli.errors import NetcliError

# Reads the columns again, and yields for each batch a function that gives a column's text.
Rescan = Callable[[Sequence[int]], Iterator[Callable[[int], list[str]]]]

_DECIMAL_ADVICE = 'Use --decimal "." or --decimal ",".'


class TableFormat:
    """The parse formats of a table's columns, and the evidence that they share.

    A number such as `1,234` is ambiguous. Its column's decimal mark is then the one from training,
    or else it is inferred from the delimiter, the column's other rows and the neighbouring columns.
    """

    def __init__(self, rescan: Rescan) -> None:
        self.rescan = rescan
        self.columns: dict[int, ParseFormat] = {}
        self.used: set[int] = set()  # The columns that some pass will read.
        self.prefers_comma = False  # Semicolon delimiters go with decimal commas.
        # Gives the decimal mark that some columns agree on in the first rows of a text table.
        self.sniff_decimal: Callable[[Sequence[int]], str | None] = lambda columns: None
        self.trained_decimals: dict[int, str] = {}
        self.is_inference = False
        self._sniffed: tuple[int, str | None] = 0, None  # The number of columns, and their mark.
        self._scanned: dict[int, str | None] = {}

    def start_inference(self, trained_decimals: Mapping[int, str]) -> None:
        """Default to a model's decimal marks, and refuse a cell whose value depends on others."""
        self.is_inference = True
        self.trained_decimals |= trained_decimals

    def shared_decimal(self) -> str | None:
        """Return the decimal mark that the numeric columns in use agree on, if any."""
        if len(self.used) != self._sniffed[0]:
            self._sniffed = len(self.used), self.sniff_decimal(sorted(self.used))
        return self._sniffed[1]

    def scan_decimal(self, column: int) -> str | None:
        """Search a whole column for its decimal mark, and all other undecided ones in that pass."""
        if column not in self._scanned:
            decided = {index for index, format in self.columns.items() if format.decimal}
            undecided = sorted({*self.columns, *self.trained_decimals} - decided)
            found: dict[int, str | None] = dict.fromkeys(undecided)
            for texts in self.rescan(undecided):
                for index in undecided:
                    with suppress(NetcliError):  # A column of lists has no text.
                        found[index] = found[index] or infer_decimal(dict.fromkeys(texts(index)))
            self._scanned |= found
        return self._scanned[column]


class ParseFormat:
    """How one column writes its numbers and dates, as far as its cells have shown it."""

    def __init__(self, table: TableFormat, column: int, decimal: str | None) -> None:
        self._table, self._column = table, column
        self.decimal, self._is_declared = decimal, decimal is not None
        self.kind: str | None = None  # The `Quantity.kind` of the cells.
        self._currency = ""
        self._suffixes: set[str] = set()
        self._has_amounts = False  # Whether a suffix such as M has been seen to mean millions.
        self.bulk_decimals: set[str] = set()  # The marks for which `allows_bulk` is already known.
        self._date_order: DateOrder | None = None
        self._is_order_final = False

    @property
    def stored_decimal(self) -> str | None:
        """The decimal mark for a model to store, if the column's numbers needed one."""
        return self.decimal or ("." if self._has_amounts else None)

    def parse_numbers(self, texts: Sequence[str]) -> list[float]:
        """Parse each text, with NaN for a missing value. An error's row is the text's index."""
        self.choose_decimal(texts)
        quantities = [self._quantity(text, index) for index, text in enumerate(texts)]
        for index, (text, quantity) in enumerate(zip(texts, quantities, strict=True)):
            if quantity.may_be_code and not self._confirms_suffix(quantity):
                raise CellError(index, text, why_not_a_number(text))
        return [quantity.value for quantity in quantities]

    def choose_decimal(self, texts: Sequence[str]) -> None:
        """Choose the decimal mark, if these cells need one and there is none yet."""
        self.decimal = self.decimal or infer_decimal(texts)
        if self.decimal is None and (ambiguous := "".join(filter(is_ambiguous, texts))):
            table = self._table
            self.decimal = self._default_decimal(ambiguous) or table.scan_decimal(self._column)
            # The prediction for a row must not depend on how other columns are written.
            if not (self.decimal or table.is_inference or self._decimal_in_isolation(ambiguous)):
                self.decimal = table.shared_decimal()

    def allows_bulk(self, decimal: str) -> bool:
        """Tell whether plain numbers with this decimal mark, or with none, can be cast in bulk."""
        if self.kind not in (None, "number") or (decimal and self._differs_in_isolation(decimal)):
            return False
        return not decimal or decimal == (self.decimal or self._default_decimal(decimal))

    def record_bulk(self, decimal: str) -> None:
        """Record that plain numbers with this decimal mark were cast, and not only zeros."""
        self.kind, self.decimal = "number", decimal or self.decimal
        self.bulk_decimals |= {"", decimal}

    def require_kind(self, kind: str, row: int, cell: object) -> None:
        """Refuse a column that mixes plain numbers, percentages and durations."""
        if kind != (earlier := self.kind or kind):
            problem = f"but other cells are {earlier.replace('number', 'plain number')}s."
            raise CellError(row, cell, f"{problem} Write them all one way.")
        self.kind = kind

    def date_order(
        self, texts: Callable[[int], list[str]], default: DateOrder | None, rereadable: bool
    ) -> DateOrder | None:
        """Infer whether the day or the month comes first, from this batch's `texts` or any row."""
        if not self._is_order_final:
            batches = chain([texts], () if default else self._table.rescan([self._column]))
            orders = (infer_order(days_and_months(batch(self._column))) for batch in batches)
            self._date_order = next(filter(None, orders), default)
            # In a pipe, a later batch may yet decide.
            self._is_order_final = rereadable or self._date_order is not None
        return self._date_order or default

    def _decimal_in_isolation(self, text: str) -> str | None:
        """Return the mark that `1.234` or `1,234` is parsed with if there is no other cell."""
        trained = self._table.trained_decimals.get(self._column)
        if "," in text:
            return None if trained == "." and self._table.prefers_comma else trained
        return trained or (None if self._table.prefers_comma else ".")

    def _default_decimal(self, text: str) -> str | None:
        """Return the mark for an ambiguous number, unless neighbouring columns contradict it."""
        decimal = self._decimal_in_isolation(text)
        is_trained = self._column in self._table.trained_decimals
        return decimal if is_trained or self._table.shared_decimal() in (None, decimal) else None

    def _differs_in_isolation(self, text: str) -> bool:
        """Tell whether inference would parse `1.234` one way here and another in a single row."""
        if self._is_declared or not self._table.is_inference or self.decimal is None:
            return False
        return self._decimal_in_isolation(text) not in (self.decimal, None)

    def _quantity(self, text: str, index: int) -> Quantity:
        """Parse one cell, and record its kind, currency and suffix."""
        if is_missing(text):
            return Quantity(math.nan)
        if self._table.is_inference and text.lower() in BOOLEANS:
            return Quantity(BOOLEANS[text.lower()])
        quantity = parse_quantity(text, self.decimal or ".")
        if problem := self._problem(text, quantity):
            raise CellError(index, text, problem)
        assert quantity is not None
        if quantity.value and not quantity.may_be_code:  # Zero is the same in any unit.
            self.require_kind(quantity.kind, index, text)
        self._currency = self._currency or quantity.currency
        self._suffixes.add(quantity.suffix)
        is_sure = bool(quantity.suffix) and not quantity.may_be_code
        self._has_amounts |= is_sure or self._suffixes >= {"K", "M"}
        return quantity

    def _problem(self, text: str, quantity: Quantity | None) -> str | None:
        """Explain why a cell does not fit this format, or return None if it does."""
        if quantity is None and decimal_in(text):
            return (
                f'but the column is being read with "{self.decimal}" as its decimal mark. '
                "Write its numbers one way, or set the mark with --decimal."
            )
        if quantity is None or math.isinf(quantity.value):
            return why_not_a_number(text)
        if quantity.currency and self._currency not in ("", quantity.currency):
            return f"but earlier cells are in {self._currency}. Convert them to one currency."
        if self.decimal is None and is_ambiguous(text):
            problem = "and nothing tells whether that mark is a decimal or groups thousands."
            return f"{problem} {_DECIMAL_ADVICE}"
        if self._differs_in_isolation(text) and is_ambiguous(text):
            problem = f'which alone is another number than beside cells with a "{self.decimal}".'
            return f"{problem} {_DECIMAL_ADVICE}"
        return None

    def _confirms_suffix(self, quantity: Quantity) -> bool:
        """Tell whether the column shows that `50M` is an amount, or `45m` a duration."""
        if quantity.kind == "duration":
            return self.kind == "duration"
        is_trained = self._column in self._table.trained_decimals
        return self.kind in (None, "number") and (self._has_amounts or is_trained)
