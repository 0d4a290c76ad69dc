"""Which rows each member trains on, and which it holds out."""

from typing import NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.errors import NetcliError, counted
from netcli.notices import notify
from netcli.spec.sections import Training
from netcli.spill import GrowingArray

NOBODY = -1
EVERYBODY = -2
_HANDFUL = 50
_MOST_HELD_OUT = 100_000
_BLOCK = 2**20  # Rows are dealt a block at a time, so that no step needs much memory.


class Split(NamedTuple):
    """For each row: the member that holds it out, or NOBODY or EVERYBODY."""

    folds: Array
    seed: int

    def rows(self, member: int, *, held_out: bool) -> Array:
        rows = GrowingArray()
        for start in range(0, len(self.folds), _BLOCK):
            folds = self.folds[start : start + _BLOCK]
            is_held = (folds == member) | (folds == EVERYBODY)
            rows.append(start + np.flatnonzero(is_held == held_out))
        return rows.finish()


def split_rows(rows: int, strata: Array | None, training: Training, members: int) -> Split:
    """`strata` gives each row's class, where there are classes to keep in proportion."""
    seed = training.seed
    fold_count = members if training.split == "random" else 1
    fraction = (
        _default_fraction(rows, fold_count) if training.validation is None else training.validation
    )
    folds = np.full(rows, NOBODY, np.int8)
    if not fraction:
        return Split(folds, seed)
    if rows < max(fold_count, 2):
        raise NetcliError(f"{counted(rows, 'row')} cannot be split. Pass --validation 0.")
    if training.split == "last":
        folds[-min(max(round(fraction * rows), 1), rows - 1) :] = EVERYBODY
        return Split(folds, seed)
    if fraction * fold_count > 1 + 1e-9:
        notify(
            f"each of the {fold_count} members holds out its own fold, 1/{fold_count} of the rows."
        )
    share = min(
        max(fraction * fold_count, fold_count / rows), 1 if fold_count > 1 else 1 - 1 / rows
    )
    random = np.random.default_rng([seed, rows])
    for start in range(0, rows, _BLOCK):
        block = slice(start, start + _BLOCK)
        _deal(folds[block], None if strata is None else strata[block], share, fold_count, random)
    return Split(folds, seed)


def _default_fraction(rows: int, fold_count: int) -> float:
    if rows < max(_HANDFUL, fold_count):
        return 0.0
    if fold_count > 1:
        return 1 / fold_count
    return min(0.2 if rows < 2000 else 0.1, _MOST_HELD_OUT / rows)


def _deal(
    folds: Array, strata: Array | None, share: float, fold_count: int, random: "np.random.Generator"
) -> None:
    """Shuffle, line the rows up by class, and deal every so many to the folds in turn."""
    order = random.permutation(len(folds))
    if strata is not None:
        # Classes are numbered as the file happens to meet them, so rank them by their first row.
        _, first, classes = np.unique(strata, return_index=True, return_inverse=True)
        order = order[np.argsort(first[classes[order]], kind="stable")]
    chosen = round(share * len(order))
    held = order[((np.arange(chosen) + 0.5) * len(order) / max(chosen, 1)).astype(np.intp)]
    folds[held] = np.arange(chosen) % fold_count
    if strata is not None and fold_count == 1:
        # A label with no row left to train on could never be predicted.
        starved = np.bincount(classes[folds == NOBODY], minlength=len(first)) == 0
        folds[first[starved]] = NOBODY
