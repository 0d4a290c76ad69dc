"""What each column is, and so how it enters the net."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.numerals import is_number
from netcli.drafting import labels
from netcli.drafting.column_types import ColumnType
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.sets import sets_in
from netcli.drafting.structure import structure_of
from netcli.drafting.thinning import evenly
from netcli.errors import counted, quoted
from netcli.features.labels import frequent_labels
from netcli.features.tokens import WORD

RoleKind = Literal[
    "number", "class", "embedded class", "set", "text", "date", "image", "array", "unused"
]

_TYPES: Mapping[RoleKind, ColumnType] = {
    "number": "number",
    "array": "number",
    "class": "class",
    "embedded class": "class",
    "set": "set",
    "text": "text",
    "date": "date",
    "image": "image",
}
_STORED = "nothing that two rows share, so the model stores all of it."
COUNTS_ROWS = "numbers the rows, as an id does"
_MOST_ONE_HOT = 32
_FEW_NUMBERS = 10  # With words among them, this few numbers are labels too: 2, 4, more.
_ENOUGH_ROWS = 20  # With fewer, every column looks unique.
_TEXTS_WEIGHED = 2000
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id|key|code|zip|postcode)$|[a-z](?:Id|ID|Code)$")
_TIME_NAME = re.compile(
    r"(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))(?i:year|yr|quarter|month|week|day|hour|time|age)s?(?![a-z])"
)
_YEARS = range(1600, 2101)
# Kana, Chinese characters and Thai, which put no spaces between words.
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f]")
# With fewer values the numeric embedding has an edge at each, and with more they seldom repeat.
_LABEL_LIKE_VALUES = range(50, 500)
_ROWS_PER_VALUE = 5
_ENOUGH_VALUES = 8
_ROUGH = 5  # Times what chance would give.


class Role(NamedTuple):
    column: ColumnSample
    kind: RoleKind
    reason: str = ""  # Why it is unused, or what to check about its use.
    example: str = ""  # A cell that shows why, which is for the terminal and not for the spec.
    sentinels: Sequence[float] = ()  # `column` has NaN in their place.
    acts_as_label: bool = False
    is_trait: bool = False  # Fixed for each of a few subjects, so that it tells them apart.
    options: Mapping[str, Any] = {}  # Of its class, set or tokens encoder.
    keep_as: ColumnType | None = None  # If it is unused, the --type with which it would be used.


def role_of(column: ColumnSample, rows: int) -> Role:
    """For a file of `rows` rows."""
    if None in column.shape[1:]:
        return Role(column, "unused", "arrays that vary in more than their first size")
    if column.shape:
        return Role(column, "array")
    if not column.present.any():
        return Role(column, "unused", "almost always empty" if column.varies else "empty")
    if not column.varies and column.present.all():
        return Role(column, "unused", "the same in every row")
    if column.is_dated:
        return Role(column, "date")
    if sets := sets_in(column):
        options = sets.options(rows)
        if max(sets.counts.values(), default=0) >= options.get("min_count", 1):
            return Role(column, "set", options=options)
        if column.is_kept and sets.counts:
            return Role(column, "set", _STORED, options=options | {"min_count": 1})
        keep_as: ColumnType | None = "set" if sets.counts else None
        return Role(column, "unused", "lists with no label in common", keep_as=keep_as)
    if column.declared == "image":
        return Role(column, "image")
    if column.declared == "text":
        return _text_role(column)
    # A file may store texts or paths as categories only to save space.
    is_class = column.is_kept or column.is_numeric or not (column.images or is_near_unique(column))
    if column.declared == "class" and is_class:
        return code_role(column)
    return _number_role(column, rows) if column.is_numeric else _label_role(column)


def type_of(role: Role) -> ColumnType:
    """Return the --type that reads a column as this role does."""
    return _TYPES[role.kind]


def is_near_unique(column: ColumnSample) -> bool:
    present = column.present.sum()
    return bool(present >= _ENOUGH_ROWS and len(column.distinct) > present / 2)


def is_unspaced(column: ColumnSample) -> bool:
    text = "".join(column.distinct[:_TEXTS_WEIGHED])
    return 2 * len(_UNSPACED.findall(text)) > len(text)


def _number_role(column: ColumnSample, rows: int) -> Role:
    values, present = column.distinct, column.present.sum()
    if column.is_kept:
        return Role(column, "number")
    if column.is_whole and _ID_NAME.search(column.name):
        role = code_role(column)
        return Role(column, "number") if column.declared and role.kind != "unused" else role
    # Measurements in so narrow a range would repeat.
    is_dense = values[-1] <= values[0] + 2 * rows
    is_time = bool(_TIME_NAME.search(column.name)) or all(
        year in _YEARS for year in values[[0, -1]]
    )
    if column.is_whole and is_dense and len(values) == present >= _ENOUGH_ROWS and not is_time:
        return Role(column, "unused", COUNTS_ROWS, keep_as="number")
    few = max(_FEW_NUMBERS, 3 * len(column.words))
    are_labels = (column.words and len(values) <= few) or set(values[:3]) <= {0, 1}
    if are_labels and not column.declared:
        return _class_role(column)
    return Role(column, "number")


def _label_role(column: ColumnSample) -> Role:
    distinct = column.distinct.tolist()
    if column.images:
        return _image_role(column)
    if column.date_error and len(distinct) > _MOST_ONE_HOT:
        reason = "looks like dates, but they cannot all be read"
        return Role(column, "unused", reason, str(column.date_error), keep_as="class")
    if len(distinct) > 2 and (structure := structure_of(distinct)):
        role = code_role(column)
        if role.kind == "unused":
            return role._replace(reason=f"{structure.name}; to use them, {structure.fix}")
        reason = f"{structure.name}, which are read as labels with no order. Or {structure.fix}."
        return role._replace(reason=reason)
    if len(distinct) <= _MOST_ONE_HOT and not _is_sentences(column):
        return code_role(column)
    if _is_text(column):
        return _text_role(column)
    weighed = distinct[:_TEXTS_WEIGHED]
    others = [label for label in weighed if not is_number(label)]
    if others and len(others) < len(weighed) / 10:
        return Role(
            column, "unused", "numbers mixed with many words", quoted(others[0]), keep_as="class"
        )
    return code_role(column)


def _text_role(column: ColumnSample) -> Role:
    if _shares_words(column):
        return Role(column, "text")
    if column.is_kept:
        return Role(column, "text", _STORED, options={"min_count": 1})
    reason = "texts with no word in common, which a model must not store"
    return Role(column, "unused", reason, keep_as="text")


def code_role(column: ColumnSample) -> Role:
    if is_near_unique(column) and not column.is_kept:
        share = f"{counted(len(column.distinct), 'value')} in {column.present.sum():,} cells"
        return Role(column, "unused", f"nearly unique, as an id is ({share})", keep_as="class")
    return _class_role(column)


def _class_role(column: ColumnSample) -> Role:
    has_many_labels = len(column.distinct) > _MOST_ONE_HOT
    options = labels.input_options(column, has_many_labels=has_many_labels)
    role = Role(column, "embedded class" if has_many_labels else "class", options=options)
    if frequent_labels(column.labels, options.get("min_count", 1), "merge_spellings" in options):
        return role
    if column.is_kept:
        del options["min_count"]
        return role._replace(reason=_STORED)
    return Role(column, "unused", "no two rows have the same label", keep_as="class")


def _image_role(column: ColumnSample) -> Role:
    if not column.present.all():
        return Role(column, "unused", "paths of images, but some rows have none")
    for path in column.images:
        if isinstance(path, Path) and not os.path.isfile(path):  # noqa: PTH113 (is_file raises on a long name)
            return Role(column, "unused", "paths of images, but one is not there", quoted(path))
    return Role(column, "image")


def _is_sentences(column: ColumnSample) -> bool:
    """Whether so few labels are texts all the same, because they seldom repeat."""
    repeats = column.present.sum() / len(column.distinct)
    return bool(repeats < 2 and np.mean([len(label.split()) for label in column.distinct]) >= 3)


def _is_text(column: ColumnSample) -> bool:
    """Texts have several words, and share some with a few other texts. Ids and labels do not."""
    weighed = column.distinct[evenly(column.distinct, _TEXTS_WEIGHED)]
    unspaced = is_unspaced(column)
    texts = [set(text if unspaced else text.lower().split()) for text in weighed]
    counts = Counter(word for words in texts for word in words)
    shared = sum(count for count in counts.values() if 1 < count < 0.9 * len(texts))
    length = counts.total() / len(texts)
    is_repeated = column.present.sum() >= 5 * len(column.distinct)
    return length >= 5 or (length >= 2 and shared >= len(texts) / 2 and not is_repeated)


def _shares_words(column: ColumnSample) -> bool:
    """Whether two different texts have a word in common, from which a vocabulary can start."""
    pattern, seen_in = r"\S" if is_unspaced(column) else WORD, dict[str, list[str]]()
    for text in column.distinct:
        words = re.findall(pattern, text.casefold())
        if any(seen_in.setdefault(word, words) != words for word in words):
            return True
    return False


def acts_as_label(column: ColumnSample, targets: Array) -> bool:
    """Whether the mean target at each value strays from that at the values on either side."""
    values, indices, counts = column.tally
    common = counts >= _ROWS_PER_VALUE
    if len(values) not in _LABEL_LIKE_VALUES or common.sum() < _ENOUGH_VALUES:
        return False
    targets = targets[column.present]
    means = np.stack([np.bincount(indices, each) / counts for each in targets.T], axis=1)
    noise = np.square(targets - means[indices]).sum() / (len(targets) - len(values))
    means, spreads = means[common], noise / counts[common]
    bends = np.square(np.diff(means, 2, axis=0)).sum(axis=1)
    by_chance = spreads[:-2] + 4 * spreads[1:-1] + spreads[2:]
    # With no noise, the bends of a smooth curve would count too.
    return bool(np.mean(bends / (by_chance + 0.01 * targets.var(axis=0).sum())) > _ROUGH)
