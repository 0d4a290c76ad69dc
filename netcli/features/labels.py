"""Learning a list of labels, and finding cells in it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from netcli.arrays import Array
from netcli.data.names import LabelIndex, canonical_label, near_twins, sorted_labels
from netcli.data.source import Categories
from netcli.errors import NetcliError, Place, listed, quoted
from netcli.features.base import ColumnNotices
from netcli.notices import notify

BLANK = -1
UNSEEN = -2
MERGE_SPELLINGS = (
    "Learn labels that differ only in case, spaces or a final full stop as one, in the commonest "
    "spelling."
)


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
