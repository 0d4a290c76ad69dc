"""Building a vocabulary of labels, and looking up cells in it however they are spelled.

That includes labels that `pandas.read_csv` has parsed: it makes NaN of `NA` and `None`, and numbers
of `02116` and `1.10`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from netcli.arrays import Array
from netcli.data.names import DECIMAL, LabelIndex, canonical_label, label_variants, sorted_labels
from netcli.data.source import Categories, LabelGrid
from netcli.errors import NetcliError, Place, listed, quoted
from netcli.features.base import Cells, ColumnNotices
from netcli.notices import notify

MISSING = -1
UNSEEN = -2
MERGE_SPELLINGS = (
    "Learn labels that differ only in case, spaces or a final full stop as one, in the most "
    "frequent spelling."
)
# The labels that each parsed cell may have been, most frequent first. NaN is "".
Spellings = Mapping[str, Sequence[str]]

_NAN_WORDS = frozenset(
    {"NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "None", "NULL", "null"}
    | {sign + word for sign in ("", "-") for word in ("NaN", "nan", "1.#IND", "1.#QNAN")}
)
_LONGEST_NUMBER = 40


def label_counts(column: Categories) -> Counter[str]:
    """Count the rows that have each label, ignoring missing values."""
    counts = np.bincount(column.codes, minlength=len(column.names)).tolist()
    return Counter({name: n for name, n in zip(column.names, counts, strict=True) if name and n})


def frequent_labels(counts: Mapping[str, int], min_count: int, merge_spellings: bool) -> list[str]:
    """List the labels that at least `min_count` rows have, in the order of `counts`."""
    totals = dict(counts)
    for twins in label_variants(counts) if merge_spellings else ():
        most_frequent = max(sorted(twins), key=counts.__getitem__)
        totals[most_frequent] += sum(totals.pop(twin) for twin in twins if twin != most_frequent)
    return [label for label, count in totals.items() if count >= min_count]


def build_vocabulary(
    counts: Mapping[str, int], column: str, min_count: int, merges: bool, place: Place | None
) -> list[str]:
    """Sort a column's frequent labels, and raise an error if there are none."""
    if labels := frequent_labels(counts, min_count, merges):
        return sorted_vocabulary(labels, column)
    if not counts:
        raise NetcliError(
            f"column {quoted(column)} is empty in every training row. Leave it out.", place
        )
    raise NetcliError(
        f"column {quoted(column)} has no label that {min_count} training rows share. "
        "Leave it out, or lower min_count: at 1, the model stores every label.",
        place,
    )


def sorted_vocabulary(found: Collection[str], column: str) -> list[str]:
    """Sort labels for storage, with a notice of any that are nearly the same."""
    labels = sorted_labels([label for label in found if label])
    if twins := label_variants(labels):
        notify(
            f"column {quoted(column)} has labels that differ only in case, spaces or a full stop, "
            f"and they are kept apart: {'; '.join(map(listed, twins[:3]))}. "
            "To learn them as one, set merge_spellings: true."
        )
    return labels


def count_unseen(
    notices: ColumnNotices, column: str, unseen: Categories, min_count: int, fate: str
) -> None:
    """Count cells whose labels are not in the vocabulary, and name a few."""
    examples = [unseen.names[code] for code in dict.fromkeys(unseen.codes[:100].tolist())]
    noun = "unseen label" if min_count == 1 else "rare or unseen label"
    notices.count(column, len(unseen.codes), noun, fate, examples)


def require_distinct(labels: Sequence[str], place: Place | None) -> None:
    """Refuse a list in which two entries are spellings of one label."""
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
        """Give the label that a cell means, or else the cell itself."""
        position = self._index.find(name) if name else None
        return name if position is None else self._labels[position]

    def share_known(self, column: Categories, missing_words: Collection[str] = ()) -> float:
        """Measure the share of rows whose cell is a known label, missing, or one of these words."""
        is_missing = np.array([name in missing_words for name in column.names])[column.codes]
        return float(np.mean(is_missing | (self.positions(column) != UNSEEN)))

    def position(self, name: str) -> int:
        """Find a cell's index among the labels, or else give MISSING or UNSEEN."""
        found = self._index.find(name) if name else MISSING
        return UNSEEN if found is None else found

    def positions(self, column: Categories) -> Array:
        """Find every row's `position`."""
        return np.array(list(map(self.position, column.names)), np.intp).take(column.codes)


def parsed(label: str) -> str:
    """Give the label that this one becomes when pandas parses it."""
    if label in _NAN_WORDS:
        return ""
    if len(label) > _LONGEST_NUMBER or not DECIMAL.fullmatch(label):
        return label
    return str(int(label)) if label.lstrip("+-").isdigit() else canonical_label(repr(float(label)))


def spellings_of(counts: Mapping[str, int], labels: Sequence[str]) -> Spellings:
    """Map parsed cells back to a column's labels, where a known label is the likeliest."""
    found, learned = defaultdict[str, list[str]](list), set(labels)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        found[parsed(label)].append(label)
    return {
        cell: candidates
        for cell, candidates in found.items()
        if cell not in learned and candidates[0] in learned
    }


def restored(
    grid: LabelGrid, cells: Cells, spellings: Sequence[Spellings], notices: ColumnNotices
) -> LabelGrid:
    """Restore the training spelling of each cell that a data frame holds as a number or NaN."""
    codes, names, owners = grid
    lost = {
        code: spellings[column][name]
        for code, (column, name) in enumerate(zip(owners, names, strict=True))
        if name in spellings[column]
    }
    if not lost:
        return grid
    new_codes = np.arange(len(names))
    new_codes[list(lost)] = range(len(names), len(names) + len(lost))
    for column in {owners[code] for code in lost}:
        rows = cells.batch.are_parsed(cells.columns[column])
        codes[rows, column] = new_codes[codes[rows, column]]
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
