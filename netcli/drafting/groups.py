"""Detecting a column that groups the rows by subject, such as a patient with many visits."""

import re
from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array
from netcli.data.media import MEDIA
from netcli.drafting.column import ColumnSample
from netcli.drafting.column_names import (
    suggests_calendar,
    suggests_category,
    suggests_id,
    suggests_subject,
)
from netcli.drafting.roles import Role
from netcli.drafting.samples import rows_per_value
from netcli.system import machine

MAX_CANDIDATES = 8  # Columns, since each is compared with every other.
_ID_VALUE = re.compile(r"\D*\d+|[-\da-f]{8,}")
_MIN_GROUPS = 5
_MAX_TERMS = 200  # Of the linear fit.
_MIN_ROWS_PER_GROUP = 1.5
_MIN_POINTS = 3  # Of evidence. It takes one more where there are under 20 groups.


def may_be_identifier(column: ColumnSample) -> bool:
    """Tell whether a column holds labels or integers that are not part of a date."""
    is_label = column.holds_strings and not column.files
    return (is_label or column.is_integer) and not suggests_calendar(column.name)


def is_contiguous(column: ColumnSample) -> bool:
    """Tell whether rows with the same value are adjacent far more often than by chance."""
    indices, counts = column.inverse, column.counts
    repeats, adjacent = len(indices) - len(counts), np.count_nonzero(np.diff(indices) == 0)
    chance = (counts * (counts - 1)).sum() / max(len(indices), 1)
    return bool(adjacent - chance > 0.6 * (repeats - chance) > 0)


def varies_within(column: ColumnSample, groups: ColumnSample, share: float = 0.5) -> bool:
    """Tell whether a column varies within more than this share of the groups of several rows."""
    values = column.cardinality
    pairs = np.unique(groups.codes * values + column.codes)
    mixed = np.count_nonzero(np.bincount(pairs // values) > 1)
    return bool(mixed > share * np.count_nonzero(np.bincount(groups.codes) > 1))


def linear_residuals(targets: Array, inputs: Sequence[Role], max_labels: float = 32) -> Array:
    """Return the residuals [rows, values] of a ridge regression of the targets on the inputs."""
    terms = [np.ones(len(targets))]
    for role in inputs:
        cells = role.column.cells
        if role.kind in ("number", "date"):
            terms.append(np.nan_to_num((cells - np.nanmean(cells)) / np.nanstd(cells), posinf=0))
        elif role.kind == "class" and len(role.column.distinct) < max_labels:
            terms += [role.column.codes == code for code in range(1, len(role.column.distinct))]
        if len(terms) >= min(_MAX_TERMS, len(targets) / 10):
            break
    table = np.stack(terms, axis=1).clip(-5, 5)
    with machine.one_blas_thread():
        coefficients = np.linalg.solve(table.T @ table + np.eye(len(terms)), table.T @ targets)
        return np.asarray(targets - table @ coefficients)


def find_group_column(
    columns: Sequence[ColumnSample], inputs: Sequence[Role], targets: Array, rows: int
) -> ColumnSample | None:
    """Find the column with the most evidence that it identifies subjects, if any has enough.

    No one sign is enough: a zip code has columns that are constant within it, a region may be
    contiguous, and the target differs between product types.
    """
    contents = {role.column.name for role in inputs if role.kind in ("text", "set", *MEDIA)}
    repeating = [
        column for column in columns if _rows_per_group(column, rows) >= _MIN_ROWS_PER_GROUP
    ]
    categories = [column for column in repeating if _is_category(column)]
    # The points of evidence that need no other column choose which candidates are measured.
    scored = [
        (2 * suggests_subject(column.name) + _is_like_id(column) + is_contiguous(column), column)
        for column in repeating
        if may_be_identifier(column) and not _is_category(column)
        if column.name not in contents or suggests_subject(column.name)
        if not column.is_kept or column.declared == "class"
    ]
    found = []
    for points, column in sorted(scored, key=lambda pair: -pair[0])[:MAX_CANDIDATES]:
        is_named, count = suggests_subject(column.name), len(column.distinct)
        # A product's price is no subject, though it has every sign that the product has.
        is_independent = is_identifier(column) or (
            column.holds_strings and all(varies_within(column, other, 0) for other in categories)
        )
        if not points or not is_independent:
            continue
        others = [role for role in inputs if role.column.name != column.name]
        total = (
            points
            + _has_group_level_column(column, others)
            + _target_clusters(column, others, targets)
        )
        if total >= _MIN_POINTS + (count < 20):
            # A patient's visits may have ids too, and the patient is the more cautious choice.
            rank = (1, -count) if is_named else (0, total, not column.is_numeric, count)
            found.append((rank, column))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _rows_per_group(column: ColumnSample, rows: int) -> float:
    """Estimate the file's mean rows per value, or return 0 if the column cannot split the rows."""
    if column.shape or len(column.distinct) < _MIN_GROUPS:
        return 0
    counts, share = column.counts, 1 - column.missing_share
    if share < 0.5 or counts.max() > counts.sum() / 2:
        return 0
    in_file = round(share * rows) if column.is_subsample else counts.sum()
    return rows_per_value(len(counts), counts.sum(), in_file)


def _is_category(column: ColumnSample) -> bool:
    return column.is_dated or suggests_category(column.name) or suggests_calendar(column.name)


def is_identifier(column: ColumnSample) -> bool:
    """Tell whether a column's name or values, and not just its statistics, mark it as an id."""
    return suggests_subject(column.name) or _is_like_id(column)


def _is_like_id(column: ColumnSample) -> bool:
    """Tell whether a column's name or values look like those of an id."""
    values, counts = column.distinct, column.counts
    if suggests_id(column.name):
        return True
    if not column.is_numeric:
        return all(map(_ID_VALUE.fullmatch, column.sample_distinct(100)))
    # Ids are handed out in turn: they leave few gaps, and those at either end are not rare.
    fifths = [part.mean() for part in np.array_split(counts, 5)]
    is_even = values[-1] - values[0] < 2 * len(values) and max(fifths) < 2 * min(fifths)
    return suggests_subject(column.name) or bool(len(values) >= 30 and is_even)


def _has_group_level_column(column: ColumnSample, others: Sequence[Role]) -> bool:
    """Tell whether another column, not an alias, is nearly constant within each group."""
    for other in (role.column for role in others if not role.column.shape):
        if not other.holds_strings:
            if _intraclass_correlation(column, other.cells) > 0.5:
                return True
        elif len(other.distinct) < len(column.distinct):
            scores = np.random.default_rng(0).normal(size=other.cardinality)
            if _intraclass_correlation(column, scores[other.codes]) > 0.5:
                return True
    return False


def _target_clusters(column: ColumnSample, others: Sequence[Role], targets: Array) -> bool:
    """Tell whether the groups explain a tenth of the residuals of a linear fit."""
    residuals = linear_residuals(targets, others, len(column.distinct) / 2)
    return any(_intraclass_correlation(column, values) > 0.1 for values in residuals.T)


def _intraclass_correlation(column: ColumnSample, values: Array) -> float:
    """Estimate a lower bound on the share of the values' variance that lies between groups.

    It is measured between adjacent groups, so the smooth effect of a quantity does not count.
    """
    known = ~np.isnan(values[column.present])
    groups, values = column.inverse[known], values[column.present][known]
    counts = np.bincount(groups)
    filled = np.count_nonzero(counts)
    if not _MIN_GROUPS <= filled < len(values):
        return 0.0
    means = np.bincount(groups, values) / counts
    within = np.square(values - means[groups]).sum() / (len(values) - filled)
    means, counts = means[counts > 0], counts[counts > 0]
    # The difference of two neighbours' means has a variance of 2 * between + within * spread.
    spread = 1 / counts[1:] + 1 / counts[:-1]
    between = np.average(np.square(np.diff(means)) - within * spread, weights=1 / spread) / 2
    margin = 2 * within * np.average(spread, weights=1 / spread) / np.sqrt(filled)
    return float((between - margin) / values.var())
