"""Labels that lose their spelling on the way into a data frame, and how it is restored.

`pandas.read_csv` makes NaN of `NA` and `None`, and numbers of `02116` and `1.10`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from netcli.data.names import DECIMAL, canonical_label
from netcli.data.source import LabelGrid
from netcli.errors import listed, quoted
from netcli.features.base import Cells, ColumnNotices

# The labels that each parsed cell may have been, commonest first. NaN and a blank are "".
Spellings = Mapping[str, Sequence[str]]

_NAN_WORDS = frozenset(
    {"NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "None", "NULL", "null"}
    | {sign + word for sign in ("", "-") for word in ("NaN", "nan", "1.#IND", "1.#QNAN")}
)
_LONGEST_NUMBER = 40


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
