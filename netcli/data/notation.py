"""How one column writes its numbers. It is settled once, and holds for every row."""

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

from netcli.data.numerals import (
    TRUTHS,
    Quantity,
    is_ambiguous,
    is_missing,
    mark_shown,
    read_quantity,
    why_not_a_number,
)
from netcli.data.source import ReadOptions
from netcli.errors import quoted

_NAME_THE_MARK = 'Use --decimal "." or --decimal ",".'


class CellError(Exception):
    """A cell that cannot be converted. The batch puts the place and column before `problem`."""

    def __init__(self, row: int, value: object, problem: str) -> None:
        super().__init__(f"holds {quoted(value)}, {problem}")
        self.row = row


class Surroundings(Protocol):
    """What a column's source can tell of its decimal mark."""

    options: ReadOptions
    favours_commas: bool  # Semicolons go with decimal commas.
    is_answering: bool  # Whether a model is reading it, so that no row may sway another.

    def mark_beside(self) -> str | None:
        """The mark that the other number columns in use agree on."""

    def mark_ahead(self, column: int) -> str | None:
        """The mark that the column shows anywhere, if it can be read again."""


class Notation:
    """A column's decimal mark, its currency, and whether it holds percentages or durations."""

    def __init__(self, source: Surroundings, column: int, presumed: str | None = None) -> None:
        self._source, self._column = source, column
        self.presumed = presumed  # The mark that it had in training.
        self.mark = source.options.decimal
        self.kind: str | None = None
        self._currency = ""
        self._suffixes: set[str] = set()
        self.has_amounts = False
        self.proven_bare: set[str] = set()  # The marks for which `takes_bare` need not be asked.

    def takes_bare(self, mark: str) -> bool:
        """Whether ungrouped numbers with this mark, or with none, need no closer look."""
        if self.kind not in (None, "number") or (mark and self._differs_alone(mark)):
            return False
        return not mark or mark == (self.mark or self._mark_taken_for_granted(mark))

    def prove_bare(self, mark: str) -> None:
        """Record that such numbers were read, and not only zeros."""
        self.kind, self.mark = "number", mark or self.mark
        self.proven_bare |= {"", mark}

    def settle(self, texts: Sequence[str]) -> None:
        """Choose the decimal mark, if these cells need one and there is none yet."""
        self.mark = self.mark or first_mark_shown(texts)
        if self.mark is None and (unclear := "".join(filter(is_ambiguous, texts))):
            source = self._source
            self.mark = self._mark_taken_for_granted(unclear) or source.mark_ahead(self._column)
            # A model's answer for a row must not depend on how other columns are written.
            if not (self.mark or source.is_answering or self._mark_alone(unclear)):
                self.mark = source.mark_beside()

    def read(self, texts: Sequence[str]) -> list[float]:
        """Each text's value, with NaN for missing. An error's row is the text's index."""
        self.settle(texts)
        quantities = [self._quantity(text, index) for index, text in enumerate(texts)]
        for index, (text, quantity) in enumerate(zip(texts, quantities, strict=True)):
            if quantity.may_be_code and not self._vouches_for(quantity):
                raise CellError(index, text, why_not_a_number(text))
        return [quantity.value for quantity in quantities]

    def require_kind(self, kind: str, row: int, cell: object) -> None:
        if kind != (earlier := self.kind or kind):
            problem = f"but other cells are {earlier.replace('number', 'plain number')}s."
            raise CellError(row, cell, f"{problem} Write them all one way.")
        self.kind = kind

    def _mark_alone(self, text: str) -> str | None:
        """How the likes of 1.234 or 1,234 are read with no other cell to go by."""
        if "," in text:
            return None if self.presumed == "." and self._source.favours_commas else self.presumed
        return self.presumed or (None if self._source.favours_commas else ".")

    def _mark_taken_for_granted(self, text: str) -> str | None:
        mark = self._mark_alone(text)
        return mark if self.presumed or self._source.mark_beside() in (None, mark) else None

    def _differs_alone(self, text: str) -> bool:
        """Whether a model would read the likes of 1.234 one way here and another in a lone row."""
        if self._source.options.decimal or not self._source.is_answering or self.mark is None:
            return False
        return self._mark_alone(text) not in (self.mark, None)

    def _quantity(self, text: str, index: int) -> Quantity:
        if is_missing(text):
            return Quantity(math.nan)
        if self._source.is_answering and text.lower() in TRUTHS:
            return Quantity(TRUTHS[text.lower()])
        quantity = read_quantity(text, self.mark or ".")
        if problem := self._problem(text, quantity):
            raise CellError(index, text, problem)
        assert quantity is not None
        if quantity.value and not quantity.may_be_code:  # Zero is the same in any unit.
            self.require_kind(quantity.kind, index, text)
        self._currency = self._currency or quantity.currency
        self._suffixes.add(quantity.suffix)
        is_sure = bool(quantity.suffix) and not quantity.may_be_code
        self.has_amounts |= is_sure or self._suffixes >= {"K", "M"}
        return quantity

    def _problem(self, text: str, quantity: Quantity | None) -> str | None:
        if quantity is None and mark_shown(text):
            return (
                f'but the column is being read with "{self.mark}" as its decimal mark. '
                "Write its numbers one way, or set the mark with --decimal."
            )
        if quantity is None or math.isinf(quantity.value):
            return why_not_a_number(text)
        if quantity.currency and self._currency not in ("", quantity.currency):
            return f"but earlier cells are in {self._currency}. Convert them to one currency."
        if self.mark is None and is_ambiguous(text):
            problem = "and nothing tells whether that mark is a decimal or groups thousands."
            return f"{problem} {_NAME_THE_MARK}"
        if self._differs_alone(text) and is_ambiguous(text):
            problem = f'which alone is another number than beside cells with a "{self.mark}".'
            return f"{problem} {_NAME_THE_MARK}"
        return None

    def _vouches_for(self, quantity: Quantity) -> bool:
        """Whether the column shows that `50M` is an amount, or `45m` a duration."""
        if quantity.kind == "duration":
            return self.kind == "duration"
        return self.kind in (None, "number") and (self.has_amounts or self.presumed is not None)


def first_mark_shown(texts: Iterable[str]) -> str | None:
    marked = (text for text in texts if "." in text or "," in text)
    return next(filter(None, map(mark_shown, marked)), None)
