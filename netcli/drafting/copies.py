"""Copies of a row, which would make every column look like a few values that repeat.

Training finds copies among encoded rows. Here no encoder is chosen yet, and the rows are a sample.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.drafting.roles import is_near_unique, role_of
from netcli.drafting.sampling import ColumnSample

_FEWEST_DISTINCT = 20
_NOTICEABLE = 1.05  # Rows for each distinct one.
_BEYOND_CHANCE = 4  # A factor.


class DistinctRows(NamedTuple):
    rows: Array  # Of the sample: the first of each set of copies.
    copies: float  # How many times the file has a row, on average.


def find_distinct_rows(
    inputs: Sequence[ColumnSample], targets: Sequence[ColumnSample], rows: int
) -> DistinctRows | None:
    """None unless many rows are copies, as opposed to alike by nature. The file has `rows` rows."""

    def is_usable(column: ColumnSample) -> bool:
        return role_of(column, rows).kind != "unused"

    def tells_rows_apart(column: ColumnSample) -> bool:
        """Sets of a few labels have many spellings, and yet repeat by nature."""
        return bool(column.shape) or (
            is_near_unique(column) and role_of(column, rows).kind not in ("unused", "set")
        )

    count, compared = len(targets[0].cells), []
    for column in inputs:
        if column.codes.max() < count - 1:
            compared.append(column)
        elif is_usable(column):  # Unlike an id, which each copy may have been given anew.
            return None
    if not compared:
        return None
    random = np.random.default_rng(0)
    ours, theirs = (_hashes((c.codes for c in each), random) for each in (compared, targets))
    first = np.sort(np.unique(ours + theirs, return_index=True)[1])
    copies = rows_per_value(len(first), count, rows)
    if len(first) < _FEWEST_DISTINCT or copies < _NOTICEABLE:
        return None

    # Rows that are merely alike often differ in their targets.
    alike, by_chance = len(np.unique(ours)), len(np.unique(ours + random.permutation(theirs)))
    if _BEYOND_CHANCE * (len(first) - alike) > by_chance - alike:
        return None
    # A few categories repeat just as often when each column is shuffled on its own.
    shuffled = _hashes((random.permutation(column.codes) for column in compared), random)
    is_like_chance = count - len(first) < _BEYOND_CHANCE * (count - len(np.unique(shuffled)))
    if is_like_chance and not any(tells_rows_apart(column.take(first)) for column in compared):
        return None
    return DistinctRows(first, copies)


def rows_per_value(distinct: int, sampled: int, rows: int) -> float:
    """In a file of `rows` rows, if a random sample of them has so many distinct values."""
    if sampled >= rows or distinct == sampled:
        return sampled / distinct
    # A value with k rows is missed with probability (1 - sampled / rows) ** k.
    k = np.geomspace(rows, 1, 1000)
    return float(np.interp(distinct, rows / k * (1 - (1 - sampled / rows) ** k), k))


def _hashes(columns: Iterable[Array], random: "np.random.Generator") -> Array:
    """For each row: the sum of a random number for each of its codes, modulo 2 ** 64."""
    return np.asarray(
        sum(random.integers(2**64, size=len(codes), dtype=np.uint64)[codes] for codes in columns)
    )
