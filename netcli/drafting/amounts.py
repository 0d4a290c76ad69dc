"""Which number targets are counts or skewed amounts, and the loss that suits them."""

import re
from typing import Any, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.sentinels import sentinels_of, without
from netcli.features.outliers import Fences

_COUNTED = re.compile(
    r"^(?:n|nb|no|num|number)_|(?:^|_)(?:counts?|cnt|nb|num|qty|quantity|frequency|freq|claims|"
    r"visits|accidents|defects|errors|failures|orders|purchases|calls|clicks|goals|children)(?:_|$)"
)
_CODED = re.compile(
    r"(?:^|_)(?:class|label|category|type|kind|code|id|group|cluster|state|status|rating|stars?|"
    r"grade|level|stage|severity|quality|rank|tier)(?:_|$)"
)
_ENOUGH_ROWS = 30
_RARE = 0.02  # The share of rows at the top of a tail that has run out.
_LEAST_DISPERSION = 0.7  # The variance of a count is at least about its mean.
_MOST_RATINGS = 10
_SKEWED = 2.0
_MANY_ZEROS = 0.2
_SMALL_COUNT = 10


class Likelihood(NamedTuple):
    loss: Any  # As a spec writes it.
    reason: str
    is_needed: bool = True  # Or else it is only a little better than squared error.


_COUNTS = Likelihood("poisson", "Regression of counts, with the Poisson loss.")
_ZERO_HEAVY = Likelihood(
    {"type": "tweedie", "power": 1.5}, "Regression of amounts that are often 0, by Tweedie's loss."
)
_SKEWED_AMOUNTS = Likelihood(
    "poisson", "Regression of skewed amounts, with the Poisson loss.", is_needed=False
)


def is_never_negative(column: ColumnSample) -> bool:
    if not column.is_numeric or not column.present.any():
        return False
    # The file may have lower values than the sample.
    is_known = column.lowest >= 0 or not column.lowest < column.distinct[0]
    return bool(is_known and np.nanmin(without(sentinels_of(column), column).cells) >= 0)


def is_count(column: ColumnSample) -> bool:
    """As opposed to a rating or a class's code: counts thin out at the top, and have no end."""
    if not is_never_negative(column) or not column.is_whole:
        return False
    values, name = _ordinary(column), _snake_case(column.name)
    distinct, rows = np.unique(values, return_counts=True)
    if len(distinct) <= 2 or len(values) < _ENOUGH_ROWS:
        return False
    if _COUNTED.search(name) and distinct[0] == 0 and not _CODED.search(name):
        return True
    if (distinct[0] and len(distinct) <= _MOST_RATINGS) or _CODED.search(name):
        return False
    is_dense = np.median(np.diff(distinct)[:3]) == 1
    # Past its peak no value is commoner than the last, give or take chance. Zeros may be extra.
    roots = np.sqrt(rows[1:] if len(rows) > 3 else rows)
    peak = int(roots.argmax())
    has_one_peak = (np.diff(roots[peak:]) < 2).all() and (np.diff(roots[: peak + 1]) > -2).all()
    runs_out = rows[-1] <= min(max(_RARE * len(values), 2), rows[-2] + 2, rows.max() / 4)
    is_spread = values.var() >= _LEAST_DISPERSION * values.mean()
    return bool(is_dense and has_one_peak and runs_out and is_spread)


def likelihood_of(column: ColumnSample) -> Likelihood | None:
    """None where squared error suits it."""
    if not is_never_negative(column) or len(values := _ordinary(column)) < _ENOUGH_ROWS:
        return None
    if peak_rows(column):  # On a log scale, so few are learned at half their size.
        return None
    if is_count(column) and np.median(values) <= _SMALL_COUNT:
        return _COUNTS
    scores = (values - values.mean()) / values.std()
    skewness = np.mean(scores**3)
    if np.mean(values == 0) >= _MANY_ZEROS and skewness > _SKEWED / 2:
        return _ZERO_HEAVY
    # Skewed values far from 0 are a constant plus something, and not a product of effects.
    return _SKEWED_AMOUNTS if skewness > _SKEWED and values.std() > values.mean() / 2 else None


def peak_rows(column: ColumnSample) -> list[int]:
    """Find the rows whose value is extreme. In a sample that has lost its outliers, it is data."""
    table = without(sentinels_of(column), column).cells[:, None]
    return [row for row, *_ in Fences.of(table).beyond(table)] if column.is_numeric else []


def _ordinary(column: ColumnSample) -> Array:
    """Its values, less any codes and peaks."""
    values = np.delete(without(sentinels_of(column), column).cells, peak_rows(column))
    return np.asarray(values[~np.isnan(values)])


def _snake_case(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).lower()
