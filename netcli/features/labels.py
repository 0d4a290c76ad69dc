"""Learning a list of labels, and finding cells in it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from netcli.arrays import Array
from netcli.data.names import DECIMAL, LabelIndex, canonical_label, near_twins, sorted_labels
from netcli.data.source import Categories, LabelGrid
from netcli.errors import NetcliError, Place, listed, quoted
from netcli.features.base import Cells, ColumnNotices
from netcli.notices import notify

BLANK = -1
UNSEEN = -2
MERGE_SPELLINGS = (
    "Learn labels that differ only in case, spaces or a final full stop as one, in the commonest "
    "spelling."
)
# The labels that each parsed cell may have been, commonest first. NaN and a blank are "".
Spellings = Mapping[str, Sequence[str]]

_NAN_WORDS = frozenset(
    {"NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "None", "NULL", "null"}
    | {sign + word for sign in ("", "-") for word in ("NaN", "nan", "1.#IND", "1.#QNAN")}
)
_LONGEST_NUMBER = 40


def label_counts(column: Categories) -> Counter[str]:
    """How many rows have each label, blanks aside."""
    counts = np.bincount(column.codes, minlength=len(column.names)).tolist()
    return Counter({name: n for name, n in zip(column.names, counts, strict=True) if name and n})


def frequent_labels(counts: Mapping[str, int], min_count: int, merge_spellings: bool) -> list[str]:
    """The labels that `min_count` rows have, in the order of `counts`."""
    totals = dict(counts)
    for twins in near_twins(counts) if merge_spellings else ():
        commonest = max(sorted(twins), key=counts.__getitem__)
        totals[commonest] += sum(totals.pop(twin) for twin in twins if twin != commonest)
    return [label for label, count in totals.items() if count >= min_count]


def labels_to_learn(
    counts: Mapping[str, int], column: str, min_count: int, merges: bool, place: Place | None
) -> list[str]:
    """The `frequent_labels` of a column, in order. It is an error if there are none."""
    if labels := frequent_labels(counts, min_count, merges):
        return learned_labels(labels, column)
    if not counts:
        raise NetcliError(
            f"column {quoted(column)} is empty in every training row. Leave it out.", place
        )
    raise NetcliError(
        f"column {quoted(column)} has no label that {min_count} training rows share. "
        "Leave it out, or lower min_count: at 1, the model stores every label.",
        place,
    )


def learned_labels(found: Collection[str], column: str) -> list[str]:
    """In the order in which they are stored, with a notice of any that are nearly the same."""
    labels = sorted_labels([label for label in found if label])
    if twins := near_twins(labels):
        notify(
            f"column {quoted(column)} has labels that differ only in case, spaces or a full stop, "
            f"and they are kept apart: {'; '.join(map(listed, twins[:3]))}. "
            "To learn them as one, set merge_spellings: true."
        )
    return labels


def count_unseen(
    notices: ColumnNotices, column: str, unseen: Categories, min_count: int, fate: str
) -> None:
    """Count these cells, whose labels were not learned, and name a few."""
    examples = [unseen.names[code] for code in dict.fromkeys(unseen.codes[:100].tolist())]
    noun = "unseen label" if min_count == 1 else "rare or unseen label"
    notices.count(column, len(unseen.codes), noun, fate, examples)


def require_distinct(labels: Sequence[str], place: Place | None) -> None:
    seen: dict[str, int] = {}
    for position, label in enumerate(labels):
        earlier = seen.setdefault(canonical_label(label), position)
        if earlier != position:
            pair = f"{quoted(labels[earlier])} and {quoted(label)}"
            raise NetcliError(f"{pair} are one label. List it once.", place)


class LabelFinder:
    """Finds cells in a list of labels, however either is spelled."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._index = LabelIndex([canonical_label(label) for label in labels])
        self._labels = labels

    def spelling(self, name: str) -> str:
        """The label that a cell means, or else the cell."""
        position = self._index.find(name) if name else None
        return name if position is None else self._labels[position]

    def share_known(self, column: Categories, missing_words: Collection[str] = ()) -> float:
        """Of the rows: those with a label, a blank or one of these words."""
        is_missing = np.array([name in missing_words for name in column.names])[column.codes]
        return float(np.mean(is_missing | (self.positions(column) != UNSEEN)))

    def position(self, name: str) -> int:
        """In the labels, or BLANK or UNSEEN."""
        found = self._index.find(name) if name else BLANK
        return UNSEEN if found is None else found

    def positions(self, column: Categories) -> Array:
        """Each row's `position`."""
        return np.array(list(map(self.position, column.names)), np.intp).take(column.codes)


def parsed(label: str) -> str:
    """The label of the cell that pandas makes of this one."""
    if label in _NAN_WORDS:
        return ""
    if len(label) > _LONGEST_NUMBER or not DECIMAL.fullmatch(label):
        return label
    return str(int(label)) if label.lstrip("+-").isdigit() else canonical_label(repr(float(label)))


def spellings_of(counts: Mapping[str, int], labels: Sequence[str]) -> Spellings:
    """For a column with these `counts`: those where a learned label is the likeliest."""
    found, learned = defaultdict[str, list[str]](list), set(labels)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        found[parsed(label)].append(label)
    return {cell: own for cell, own in found.items() if cell not in learned and own[0] in learned}


def restored(
    grid: LabelGrid, cells: Cells, spellings: Sequence[Spellings], notices: ColumnNotices
) -> LabelGrid:
    """With each cell that is a number or NaN, and not text, spelled as it was in training."""
    codes, names, owners = grid
    lost = {
        code: spellings[at][name]
        for code, (at, name) in enumerate(zip(owners, names, strict=True))
        if name in spellings[at]
    }
    if not lost:
        return grid
    new_codes = np.arange(len(names))
    new_codes[list(lost)] = range(len(names), len(names) + len(lost))
    for at in {owners[code] for code in lost}:
        rows = cells.batch.are_parsed(cells.columns[at])
        codes[rows, at] = new_codes[codes[rows, at]]
    for code, (likeliest, *others) in lost.items():
        if others:
            count = int(np.count_nonzero(codes[:, owners[code]] == new_codes[code]))
            remark = (
                f"read as {quoted(likeliest)}, which pandas parses as it does {listed(others, 3)}"
            )
            notices.count(cells.name(owners[code]), count, "cell", remark)
    return LabelGrid(
        codes,
        [*names, *(labels[0] for labels in lost.values())],
        [*owners, *(owners[code] for code in lost)],
    )
