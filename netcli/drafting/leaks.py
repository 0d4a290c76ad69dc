"""Columns that give the target away.

An exact copy, recoding or sum is bookkeeping, and is left out. So is a column that is filled in for
some targets and never for the others. Anything else that predicts the target almost perfectly may
be a law of nature, so it is only pointed out.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.numerals import is_missing
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.thinning import evenly
from netcli.errors import quoted

_ENOUGH_ROWS = 30
_ROWS_PER_LABEL = 5
_EXACT = 1e-4  # What is left unexplained, in standard deviations of the target.
_NEARLY = 0.999
_MOSTLY, _LEAST_RECALL = 0.95, 0.25
_MOST_TERMS = 6
_ROWS_FITTED = 2000


class Leak(NamedTuple):
    columns: Sequence[ColumnSample]
    reason: str
    is_exact: bool


def find_leaks(
    columns: Sequence[ColumnSample], target: ColumnSample, *, is_class: bool
) -> Iterator[Leak]:
    """`target` has a value in every row."""
    if len(target.cells) < _ENOUGH_ROWS or target.shape or len(target.distinct) < 2:
        return
    addends = []
    for column in columns:
        if leak := _by_missing_values(column, target):
            yield leak
            if leak.is_exact:
                continue
        # A column that is mostly blank cannot answer for the table.
        if column.present.mean() < 0.5 or len(column.distinct) < 2:
            continue
        beside = target if column.present.all() else target.take(column.present)
        if leak := _alone(column, beside, is_class):
            yield leak
        if column.is_numeric and column.present.all() and not (leak and leak.is_exact):
            addends.append(column)
    if target.is_numeric and len(addends) > 1 and (leak := _sum(addends, target)):
        yield leak


def _alone(column: ColumnSample, target: ColumnSample, is_class: bool) -> Leak | None:
    (_, ours, our_counts), (_, theirs, their_counts) = column.tally, target.tally
    if len(their_counts) < 2:
        return None
    if column.is_numeric and target.is_numeric:
        if _correlation(column.cells[column.present], target.cells) ** 2 > 1 - _EXACT**2:
            return Leak([column], "it is the target again, perhaps in other units", True)
        if not is_class and abs(_correlation(ours, theirs)) > _NEARLY:
            return Leak([column], "it rises or falls with the target almost exactly", False)
    if (partners := _mapping(ours, theirs)) is None:
        return None
    if our_counts.mean() >= _ROWS_PER_LABEL:
        if is_class and len(our_counts) == len(their_counts):
            return Leak([column], "it is the target again, under other labels", True)
        return Leak([column], "each of its values goes with just one target", False)
    changes = np.count_nonzero(np.diff(partners))
    if is_class and column.is_numeric and changes < len(their_counts):
        return Leak([column], "its size splits the classes perfectly", False)
    return None


def _by_missing_values(column: ColumnSample, target: ColumnSample) -> Leak | None:
    """Test whether the target decides in which rows the column is missing."""
    missing = ~column.present
    if column.cells.dtype == object:  # A class encoder reads NA as a label.
        missing[column.present] = np.array(list(map(is_missing, column.distinct)), bool)[
            column.tally[1]
        ]
    _, targets, counts = target.tally
    if min(missing.sum(), (~missing).sum()) < _ROWS_PER_LABEL:
        return None
    if (is_missing_at := _mapping(targets, missing)) is None:
        # Real records have gaps: not every death has its cause filled in.
        for rows, state in ((~missing, "filled in"), (missing, "missing")):
            is_usual = targets == np.bincount(targets[rows]).argmax()
            is_telling = is_usual[rows].mean() >= _MOSTLY and is_usual[~rows].mean() < 0.5
            if is_telling and rows.sum() >= max(_ENOUGH_ROWS, _LEAST_RECALL * is_usual.sum()):
                return Leak([column], f"nearly all rows where it is {state} have one target", False)
        return None
    # Where targets seldom repeat, any column passes that test. So the missing rows, or the others,
    # must then have one target, such as a claim of 0, or lie on one side of a threshold.
    is_one_value = is_missing_at.sum() in (1, len(counts) - 1)
    is_threshold = target.is_numeric and np.count_nonzero(np.diff(is_missing_at)) == 1
    if is_one_value or is_threshold or np.median(counts) >= _ROWS_PER_LABEL:
        return Leak([column], "the target decides in which rows it is missing", True)
    return None


def _mapping(keys: Array, values: Array) -> Array | None:
    """Return the value of each key from 0, or None if a key has several."""
    found = np.empty(keys.max() + 1, values.dtype)
    found[keys] = values
    return found if (found[keys] == values).all() else None


def _correlation(first: Array, second: Array) -> float:
    return float(np.mean(_standardised(first) * _standardised(second)))


def _standardised(values: Array) -> Array:
    centred = values - values.mean(axis=0)
    return np.asarray(np.nan_to_num(centred / centred.std(axis=0)))


def _sum(columns: Sequence[ColumnSample], target: ColumnSample) -> Leak | None:
    """Fit the target by least squares, taking in the most telling column each time."""
    rows = evenly(target.cells, _ROWS_FITTED)
    table = np.stack([column.cells[rows] for column in columns], axis=1)
    remainders, left = _standardised(table), _standardised(target.cells[rows])
    chosen: list[int] = []
    while left.std() > _EXACT:
        lengths = np.linalg.norm(remainders, axis=0)
        gains = np.where(lengths > _EXACT, np.abs(left @ remainders) / lengths, 0)
        if len(chosen) == _MOST_TERMS or not gains.any():
            return None
        chosen.append(int(gains.argmax()))
        direction = remainders[:, chosen[-1]] / lengths[chosen[-1]]
        left -= direction * (direction @ left)
        remainders -= np.outer(direction, direction @ remainders)
    chosen.sort()
    terms = table[:, chosen] - table[:, chosen].mean(axis=0)
    factors = np.linalg.lstsq(terms, target.cells[rows] - target.cells[rows].mean())[0]
    matter = np.abs(factors) * terms.std(axis=0) > 10 * _EXACT * target.cells[rows].std()
    used, factors = [columns[at] for at in np.array(chosen, int)[matter]], factors[matter]
    if len(used) < 2:
        return None
    if not np.allclose(np.abs(factors), 1, atol=0.01):
        return Leak(used, "a linear formula of them is exact", False)
    signed = (
        f"{'+' if f > 0 else '-'} {quoted(c.name)}" for f, c in zip(factors, used, strict=True)
    )
    return Leak(used, f"the target is {' '.join(signed).removeprefix('+ ')}", True)
