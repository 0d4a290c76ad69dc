"""Telling a column that names a subject with many rows, such as a patient, from a category."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.drafting.copies import rows_per_value
from netcli.drafting.roles import Role
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.thinning import evenly
from netcli.system import machine

_SUBJECTS = re.compile(
    "subj(ect)?|pat(ient)?|person|participant|individual|respondent|volunteer|donor|child|family"
    "|household|cust(omer)?|client|user|member|account|borrower|visitor|student|pupil|employee"
    "|worker|player|athlete|driver|speaker|writer|author|animal|mouse|rat|cow|chick|machine|engine"
    "|device|sensor|unit|vehicle|turbine|battery|firm|company|entity"
)
_IDS = re.compile("[a-z]?id|[gu]uid|identifier|key|serial|mrn|e?mail|#|no|nr|num|number|code|name")
_CATEGORIES = re.compile(
    "zip(code)?|post(code|al)|region|state|country|county|city|town|district|area|zone|type|kind"
    "|category|class|segment|status|level|grade|product|brand|model|department|channel|age"
)
_CALENDAR = re.compile(
    "(year|yr|season|quarter|month|mnth|week|(week)?day|hour|hr|minute|period|date"
    "|time(stamp|step)?)s?|t"
)
_CODE = re.compile(r"\D*\d+|[-\da-f]{8,}")
_FEWEST, _SOME, _MANY = 5, 20, 30  # Subjects.
_FEWEST_ROWS, _SEVERAL_ROWS = 1.5, 3  # For each subject, on average.
_MOST_WEIGHED = 8  # Columns, since each is compared with every other.
_ENOUGH = 3  # Points of evidence.
_MOST_TERMS = 200
_TRAIT, _CLUSTERED = 0.5, 0.1  # Shares of variance.


class Subject(NamedTuple):
    column: ColumnSample
    is_named: bool  # Whether its name says that it is one.


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#", name)]


def has_word(pattern: re.Pattern[str], name: str) -> bool:
    return any(map(pattern.fullmatch, words_of(name)))


def may_name_things(column: ColumnSample) -> bool:
    """Whether it holds labels or whole numbers, which are no part of a date."""
    is_label = not column.shape and column.cells.dtype == object and not column.images
    return (is_label or column.is_whole) and not has_word(_CALENDAR, column.name)


def comes_in_runs(column: ColumnSample) -> bool:
    """Whether nearly every repeat of a value is in the row after it, which chance cannot do."""
    _, indices, counts = column.tally
    repeats, adjacent = len(indices) - len(counts), np.count_nonzero(np.diff(indices) == 0)
    chance = (counts * (counts - 1)).sum() / max(len(indices), 1)
    return bool(adjacent - chance > 0.6 * (repeats - chance) > 0)


def varies_within(column: ColumnSample, groups: ColumnSample, share: float = 0.5) -> bool:
    """Whether it has several values in more than this share of the groups with several rows."""
    values = column.codes.max() + 1
    pairs = np.unique(groups.codes * values + column.codes)
    mixed = np.count_nonzero(np.bincount(pairs // values) > 1)
    return bool(mixed > share * np.count_nonzero(np.bincount(groups.codes) > 1))


def find_subject(
    columns: Sequence[ColumnSample], inputs: Sequence[Role], targets: Array, rows: int
) -> Subject | None:
    """The one among `columns` with the most evidence, or else with the largest groups.

    No one sign is enough: a zip code has columns that are constant within it, a region may come in
    runs, and the target differs between product types.
    """
    contents = {role.column.name for role in inputs if role.kind in ("text", "set", "image")}
    repeating = [column for column in columns if _rows_each(column, rows) >= _FEWEST_ROWS]
    categories = [column for column in repeating if _is_category(column)]
    scored = [
        (_plain_points(column), column)
        for column in repeating
        if may_name_things(column) and not _is_category(column)
        if column.name not in contents or _is_named(column)
        if not column.is_kept or column.declared == "class"
    ]
    found = []
    for points, column in sorted(scored, key=lambda each: -each[0])[:_MOST_WEIGHED]:
        is_named, count = _is_named(column), len(column.distinct)
        # A product's price is no subject, though it has every sign that the product has.
        is_own = (
            is_named
            or _is_like_id(column)
            or all(varies_within(column, category, 0) for category in categories)
        )
        if not points or not is_own:
            continue
        others = [role for role in inputs if role.column.name != column.name]
        measured = _has_traits(column, others) + _target_clusters(column, others, targets)
        is_shown = measured or comes_in_runs(column) or _rows_each(column, rows) >= _SEVERAL_ROWS
        if is_shown and points + measured >= _ENOUGH + (count < _SOME):
            # A patient's visits may have ids too, and the patient is the more cautious choice.
            rank = (1, -count) if is_named else (0, points + measured, not column.is_numeric, count)
            found.append((rank, Subject(column, is_named)))
    return max(found, key=lambda each: each[0])[1] if found else None


def _rows_each(column: ColumnSample, rows: int) -> float:
    """How many rows of the file a value has, on average. 0 if it could not split them."""
    if column.shape or len(column.distinct) < _FEWEST:
        return 0
    counts, share = column.tally[2], column.present.mean()
    if share < 0.5 or counts.max() > counts.sum() / 2:
        return 0
    in_file = round(share * rows) if column.is_partial else counts.sum()
    return rows_per_value(len(counts), counts.sum(), in_file)


def _is_category(column: ColumnSample) -> bool:
    return column.is_dated or has_word(_CATEGORIES, column.name) or has_word(_CALENDAR, column.name)


def _is_named(column: ColumnSample) -> bool:
    """Such as patient, PatientID, userid or subject#, but not patient_weight or num_patient."""
    words = words_of(column.name)
    if words in (["id"], ["pid"], ["uid"]):
        return True
    while words and _IDS.fullmatch(words[-1]):
        words.pop()
    if words[:1] == ["id"]:
        del words[0]
    is_count = bool(words) and words[0] in ("n", "no", "num", "number")
    return bool(words and not is_count and _SUBJECTS.fullmatch(words[-1].removesuffix("id")))


def _plain_points(column: ColumnSample) -> int:
    """The evidence that needs no other column."""
    return 2 * _is_named(column) + _is_like_id(column) + comes_in_runs(column)


def _is_like_id(column: ColumnSample) -> bool:
    values, _, counts = column.tally
    if any(word.endswith("id") or _IDS.fullmatch(word) for word in words_of(column.name)[-1:]):
        return True
    if not column.is_numeric:
        return all(map(_CODE.fullmatch, values[evenly(values, 100)]))
    # Ids are handed out in turn: they leave few gaps, and those at either end are not rare.
    fifths = [part.mean() for part in np.array_split(counts, _FEWEST)]
    is_even = values[-1] - values[0] < 2 * len(values) and max(fifths) < 2 * min(fifths)
    return _is_named(column) or bool(len(values) >= _MANY and is_even)


def _has_traits(column: ColumnSample, others: Sequence[Role]) -> bool:
    """Whether another column is constant within it, or nearly so, and is not just its alias."""
    for other in (role.column for role in others if not role.column.shape):
        if other.cells.dtype != object:
            if _share_between(column, other.cells) > _TRAIT:
                return True
        elif len(other.distinct) < len(column.distinct):
            scores = np.random.default_rng(0).normal(size=other.codes.max() + 1)
            if _share_between(column, scores[other.codes]) > _TRAIT:
                return True
    return False


def _target_clusters(column: ColumnSample, others: Sequence[Role], targets: Array) -> bool:
    """Whether it explains a good part of what a linear fit to the other columns leaves."""
    left = residuals(targets, others, len(column.distinct) / 2)
    return any(_share_between(column, each) > _CLUSTERED for each in left.T)


def residuals(targets: Array, inputs: Sequence[Role], most_labels: float = _MANY) -> Array:
    """What a linear fit to the inputs leaves of the targets, [rows, values]."""
    terms = [np.ones(len(targets))]
    for role in inputs:
        cells = role.column.cells
        if role.kind in ("number", "date"):
            terms.append(np.nan_to_num((cells - np.nanmean(cells)) / np.nanstd(cells), posinf=0))
        elif role.kind == "class" and len(role.column.distinct) < most_labels:
            terms += [role.column.codes == code for code in range(1, len(role.column.distinct))]
        if len(terms) >= min(_MOST_TERMS, len(targets) / 10):
            break
    table = np.stack(terms, axis=1).clip(-5, 5)
    with machine.one_blas_thread():
        factors = np.linalg.solve(table.T @ table + np.eye(len(terms)), table.T @ targets)
        return np.asarray(targets - table @ factors)


def _share_between(column: ColumnSample, values: Array) -> float:
    """The share of the values' variance that lies between the column's groups, beyond chance.

    It is measured between neighbouring groups, so a smooth effect of a quantity does not count.
    """
    known = ~np.isnan(values[column.present])
    groups, values = column.tally[1][known], values[column.present][known]
    counts = np.bincount(groups)
    filled = np.count_nonzero(counts)
    if not _FEWEST <= filled < len(values):
        return 0.0
    means = np.bincount(groups, values) / counts
    within = np.square(values - means[groups]).sum() / (len(values) - filled)
    means, counts = means[counts > 0], counts[counts > 0]
    # The difference of two neighbours' means has a variance of 2 * between + within * spread.
    spread = 1 / counts[1:] + 1 / counts[:-1]
    between = np.average(np.square(np.diff(means)) - within * spread, weights=1 / spread) / 2
    margin = 2 * within * np.average(spread, weights=1 / spread) / np.sqrt(filled)
    return float((between - margin) / values.var())
