"""Telling sets of labels in a cell from prose, names and addresses, which have commas too."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain

import numpy as np

from netcli.arrays import Array
from netcli.data.names import canonical_label
from netcli.data.numerals import is_number
from netcli.data.text_lists import SEPARATORS, split_text, written_list
from netcli.drafting import labels
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.structure import structure_of
from netcli.drafting.thinning import evenly

_MOST_LABELS = 1000  # Each takes a value in every row.
_CELLS_WEIGHED = 2000
_MOST_WORDS = 3  # In a label, on average.
# Shares: of the cells, those with several labels; of the labels in those, the ones that another
# cell has too, and the ones that are found at both ends of a cell.
_SEVERAL, _SHARED, _AT_BOTH_ENDS = 0.1, 0.5, 0.25


class SetColumn:
    """A column whose cells are sets of labels."""

    def __init__(self, column: ColumnSample, separator: str | None) -> None:
        self.column, self.separator = column, separator
        self._lists = {cell: _items(cell, separator) for cell in column.distinct}

    @cached_property
    def counts(self) -> Counter[str]:
        """How many of the sampled rows have each label."""
        counts = Counter[str]()
        for items, rows in zip(self._lists.values(), self.column.tally[2].tolist(), strict=True):
            counts.update(dict.fromkeys(items, rows))
        return counts

    @property
    def are_sequences(self) -> bool:
        """Whether most cells repeat a label, as the tags of a sentence do."""
        return 2 * sum(len(set(own)) < len(own) for own in self._lists.values()) > len(self._lists)

    def options(self, rows: int) -> labels.Options:
        """Those of its encoder or decoder, for a file of `rows` rows."""
        merges = labels.has_stray_spellings(self.counts)
        may_have_one_offs = self.column.is_partial or labels.one_offs(self.counts, merges=merges)
        least = labels.MIN_COUNT if may_have_one_offs else 0
        for _, count in self.counts.most_common()[_MOST_LABELS:][:1]:
            least = max(least, (count + 1) * max(rows // len(self.column.cells), 1))
        options = {"separator": self.separator, "merge_spellings": merges, "min_count": least}
        return {key: value for key, value in options.items() if value}

    def flags(self, count: int) -> Array:
        """[rows, count or fewer]: a 0/1 value for each of the commonest labels."""
        common = [label for label, _ in self.counts.most_common(count)]
        sets = (self._lists.get(cell, ()) for cell in self.column.cells)
        return np.array([[label in own for label in common] for own in sets], float)


def sets_in(column: ColumnSample) -> SetColumn | None:
    if column.shape or column.cells.dtype != object or not column.present.any():
        return None
    if column.declared not in (None, "set"):
        return None
    cells = column.distinct[evenly(column.distinct, _CELLS_WEIGHED)].tolist()
    lists = [items for items in map(written_list, cells) if items is not None]
    are_labels = column.declared or not all(map(is_number, filter(None, chain(*lists))))
    if 2 * len(lists) > len(cells) and are_labels:
        others = "".join(cell for cell in cells if not cell.startswith(("[", "{", "(")))
        return SetColumn(column, next(filter(others.__contains__, SEPARATORS), None))
    if column.declared:
        return SetColumn(column, _commonest_separator(column.distinct))
    for separator in () if structure_of(cells) else SEPARATORS:
        if _are_sets([_items(cell, separator) for cell in cells]):
            return SetColumn(column, separator)
    return None


def _commonest_separator(cells: Array) -> str:
    return max(SEPARATORS, key=lambda separator: sum(separator in cell for cell in cells))


def _items(cell: str, separator: str | None) -> list[str]:
    with suppress(ValueError):  # A long cell was cut when it was sampled.
        return [canonical_label(item) for item in split_text(cell, separator) or () if item]
    return []


def _are_sets(cells: Sequence[Sequence[str]]) -> bool:
    """Labels are short, recur, and come in any number and at any place in a cell.

    A surname always comes first and a country last, and the clauses of prose do not recur.
    """
    several = [items for items in cells if len(items) > 1]
    if len(several) < max(_SEVERAL * len(cells), 3) or {len(items) for items in cells} == {2}:
        return False
    counts = Counter(chain.from_iterable(several))
    at_both_ends = {items[0] for items in several} & {items[-1] for items in several}
    words = sum(len(label.split()) * n for label, n in counts.items())
    is_prose = 2 * sum(items[-1].endswith((".", "!", "?")) for items in several) > len(several)
    return (
        not is_prose
        and not all(map(is_number, counts))
        and words <= _MOST_WORDS * counts.total()
        and sum(n for n in counts.values() if n > 1) >= _SHARED * counts.total()
        and sum(counts[label] for label in at_both_ends) >= _AT_BOTH_ENDS * counts.total()
    )
