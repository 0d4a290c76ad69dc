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

    holders: Array
    seed: int

    def rows(self, member: int, *, held_out: bool) -> Array:
        rows = GrowingArray()
        for start in range(0, len(self.holders), _BLOCK):
            holders = self.holders[start : start + _BLOCK]
            is_held = (holders == member) | (holders == EVERYBODY)
            rows.append(start + np.flatnonzero(is_held == held_out))
        return rows.finish()


def split_rows(
    rows: int, codes: Array | None, training: Training, members: int, seed: int
) -> Split:
    """`codes` gives each row's class, where there are classes to keep in proportion."""
    folds = members if training.split == "random" else 1
    fraction = (
        _default_fraction(rows, folds) if training.validation is None else training.validation
    )
    holders = np.full(rows, NOBODY, np.int8)
    if not fraction:
        return Split(holders, seed)
    if rows < max(folds, 2):
        raise NetcliError(f"{counted(rows, 'row')} cannot be split. Pass --validation 0.")
    if training.split == "last":
        holders[-min(max(round(fraction * rows), 1), rows - 1) :] = EVERYBODY
        return Split(holders, seed)
    if fraction * folds > 1 + 1e-9:
        notify(f"each of the {folds} members holds out its own fold, 1/{folds} of the rows.")
    share = min(max(fraction * folds, folds / rows), 1 if folds > 1 else 1 - 1 / rows)
    random = np.random.default_rng([seed, rows])
    for start in range(0, rows, _BLOCK):
        block = slice(start, start + _BLOCK)
        _deal(holders[block], None if codes is None else codes[block], share, folds, random)
    return Split(holders, seed)


def _default_fraction(rows: int, folds: int) -> float:
    if rows < max(_HANDFUL, folds):
        return 0.0
    if folds > 1:
        return 1 / folds
    return min(0.2 if rows < 2000 else 0.1, _MOST_HELD_OUT / rows)


def _deal(
    holders: Array, codes: Array | None, share: float, folds: int, random: "np.random.Generator"
) -> None:
    """Shuffle, line the rows up by class, and deal every so many to the folds in turn."""
    order = random.permutation(len(holders))
    if codes is not None:
        # Classes are numbered as the file happens to meet them, so rank them by their first row.
        _, first, classes = np.unique(codes, return_index=True, return_inverse=True)
        order = order[np.argsort(first[classes[order]], kind="stable")]
    count = round(share * len(order))
    held = order[((np.arange(count) + 0.5) * len(order) / max(count, 1)).astype(np.intp)]
    holders[held] = np.arange(count) % folds
    if codes is not None and folds == 1:
        # A label with no row left to train on could never be predicted.
        starved = np.bincount(classes[holders == NOBODY], minlength=len(first)) == 0
        holders[first[starved]] = NOBODY
