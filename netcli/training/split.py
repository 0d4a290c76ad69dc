"""Which rows each member trains on, and which it holds out."""

from typing import Literal, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.errors import NetcliError, counted, quoted
from netcli.notices import listening, notify
from netcli.spec.sections import Training
from netcli.system.spill import GrowingArray

NOBODY = -1
EVERYBODY = -2
BLOCKS = 10
_HANDFUL = 50
_MOST_HELD_OUT = 100_000
_ROWS_AT_ONCE = 2**20  # So that no step needs much memory.


class Times(NamedTuple):
    """Each row's time, with NaN where it is missing."""

    values: Array
    are_dates: bool  # Then they are in seconds.


class Reach(NamedTuple):
    """How far the newest validation row lies past the newest training row."""

    amount: float
    unit: Literal["second", "row", "step"] | None  # None for a column of numbers.


class Split(NamedTuple):
    folds: Array  # For each row: the fold that holds it out, or NOBODY or EVERYBODY.
    blocks: (
        Array  # For each held-out row: one of BLOCKS, which a group or a stretch of time shares.
    )
    seed: int
    # What is new about the held-out rows, and so what their score estimates.
    by: Literal["rows", "groups", "time"] = "rows"
    fold_count: int = 1
    copies: int = 0  # The rows that repeat another, and follow it into its fold.
    reach: Reach | None = None  # Of a split by time.
    outliers: int = 0  # Those that were set aside, and so are missing from the scores.
    has_peaks: bool = False  # Whether an input explains some extreme targets.

    def rows(self, member: int | None, *, held_out: bool) -> Array:
        """With no `member`, those that all hold out, or the rest."""
        rows, own = GrowingArray(), EVERYBODY if member is None else member % self.fold_count
        for start in range(0, len(self.folds), _ROWS_AT_ONCE):
            folds = self.folds[start : start + _ROWS_AT_ONCE]
            is_held = (folds == own) | (folds == EVERYBODY)
            rows.append(start + np.flatnonzero(is_held == held_out))
        return rows.finish()

    @property
    def teaching(self) -> Array:
        """Which rows the encoders may learn from: those that some member trains on."""
        return np.asarray(self.folds != EVERYBODY if self.fold_count > 1 else self.folds == NOBODY)


def unsplit(rows: int, seed: int) -> Split:
    return Split(np.full(rows, NOBODY, np.int8), np.zeros(rows, np.int8), seed)


def split_rows(
    rows: int,
    strata: Array | None,
    training: Training,
    members: int,
    groups: Array | None = None,
    times: Times | None = None,
) -> Split:
    """Each array has a value for each row: its class, its group from 0, or its time."""
    by_order = times is not None or training.split == "last"
    units = rows if groups is None or by_order else int(groups.max()) + 1
    count, fraction = 1 if by_order else min(members, units), training.validation
    if fraction is None:
        fraction = _default_fraction(rows, units, count)
    folds, blocks, *_ = whole = unsplit(rows, training.seed)
    if not fraction:
        return whole
    if rows < (2 if by_order else max(members, 2)):
        raise NetcliError(f"{counted(rows, 'row')} cannot be split. Pass --validation 0.")
    if by_order:
        newest = _newest(rows, times.values if times else None, fraction, training)
        folds[newest], blocks[newest] = EVERYBODY, np.arange(len(newest)) * BLOCKS // len(newest)
        return Split(folds, blocks, training.seed, "time", reach=_reach(folds, times))
    if units < 2:
        message = f"column {quoted(training.group)} names just one group, so none can be held out."
        raise NetcliError(f"{message} Remove `group`.", training.place("group"))
    if fraction * count > 1 + 1e-9:
        notify(f"each of the {count} members holds out its own fold, 1/{count} of the rows.")
    share = min(max(fraction * count, count / units), 1 if count > 1 else 1 - 1 / units)
    if groups is not None and strata is not None:
        strata = strata[np.unique(groups, return_index=True)[1]]
    folds, blocks = folds[:units], blocks[:units]
    random = np.random.default_rng([training.seed, units])
    for start in range(0, units, _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        classes = None if strata is None else strata[part]
        _deal(folds[part], blocks[part], classes, share, count, random)
    if groups is None:
        return Split(folds, blocks, training.seed, "rows", count)
    return Split(folds[groups], blocks[groups], training.seed, "groups", count)


def with_copies_together(
    split: Split, originals: Array, strata: Array | None, training: Training
) -> Split:
    """`originals` gives, for each row, the first row that it is a copy of, or itself."""
    copies = int(np.count_nonzero(originals != np.arange(len(originals))))
    if split.by != "rows" and (split.folds == split.folds[originals]).all():
        return split
    if split.by == "time":
        # A copy of an older row is not new, and training on it tells nothing of later times.
        is_old = np.isin(originals, originals[split.folds == NOBODY])
        folds = np.where(is_old, NOBODY, split.folds).astype(np.int8)
        if is_old.all():
            notify("every one of the newest rows repeats an older one, so the scores are too good.")
        return split if is_old.all() else split._replace(folds=folds, copies=copies)
    # One net's encoders have learned from its training rows, and groups are to stay in their folds,
    # so as few rows as possible move. A copy tells no more of its group than its original does.
    folds = split.folds[originals]
    is_whole = len(np.unique(folds)) == len(np.unique(split.folds))
    if is_whole and (split.fold_count == 1 or split.by == "groups"):
        return split._replace(folds=folds, blocks=split.blocks[originals], copies=copies)
    if split.fold_count == 1:
        return split
    groups = np.unique(originals, return_inverse=True)[1]
    with listening(lambda _: None):
        dealt = split_rows(len(groups), strata, training, split.fold_count, groups)
    return split._replace(
        folds=dealt.folds, blocks=dealt.blocks, fold_count=dealt.fold_count, copies=copies
    )


def random_blocks(rows: int) -> Array:
    return np.random.default_rng(0).permutation(rows) % BLOCKS


def _default_fraction(rows: int, units: int, fold_count: int) -> float:
    if rows < _HANDFUL:
        return 0.0
    if fold_count > 1:
        return 1 / fold_count
    return min(0.2 if units < 2000 else 0.1, _MOST_HELD_OUT / rows)


def _newest(rows: int, times: Array | None, fraction: float, training: Training) -> Array:
    """The last rows, from old to new. Rows of one time stay together, and a blank is old."""
    count = min(max(round(fraction * rows), 1), rows - 1)
    if times is None:
        return np.arange(rows - count, rows)
    times = np.nan_to_num(times.astype(float), nan=-np.inf)
    later = times[times > np.min(times, where=times > -np.inf, initial=np.inf)]
    if not len(later):
        raise NetcliError(
            f"column {quoted(training.time)} holds just one time, so no later rows can be held "
            "out. Remove `time`.",
            training.place("time"),
        )
    count = min(count, len(later))
    newest = np.flatnonzero(times >= np.partition(later, -count)[-count])
    return newest[np.argsort(times[newest], kind="stable")]


def _reach(folds: Array, times: Times | None) -> Reach:
    if times is None:
        return Reach(int(np.count_nonzero(folds != NOBODY)), "row")
    amount = float(np.nanmax(times.values)) - float(np.nanmax(times.values[folds == NOBODY]))
    return Reach(amount, "second" if times.are_dates else None)


def _deal(
    folds: Array,
    blocks: Array,
    strata: Array | None,
    share: float,
    fold_count: int,
    random: "np.random.Generator",
) -> None:
    """Shuffle, line the rows up by class, and deal every so many to the folds in turn."""
    order = random.permutation(len(folds))
    if strata is not None:
        # Classes are numbered as the file happens to meet them, so rank them by their first row.
        _, first, classes = np.unique(strata, return_index=True, return_inverse=True)
        order = order[np.argsort(first[classes[order]], kind="stable")]
    chosen = round(share * len(order))
    held = order[((np.arange(chosen) + 0.5) * len(order) / max(chosen, 1)).astype(np.intp)]
    turns, folds[held] = np.divmod(np.arange(chosen), fold_count)
    blocks[held] = (turns + folds[held]) % BLOCKS
    if strata is not None and fold_count == 1:
        # A label with no row left to train on could never be predicted.
        starved = np.bincount(classes[folds == NOBODY], minlength=len(first)) == 0
        folds[first[starved]] = NOBODY
