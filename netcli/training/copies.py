"""Finding the rows that are copies of others, as opposed to alike by nature."""

import math
from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array, Packed, Values, is_varying, select, steps_of
from netcli.features.feature import Feature
from netcli.spill import GrowingArray, spare_copy
from netcli.training.examples import Examples

_VALUES_AT_ONCE = 2**20
_FEWEST_DISTINCT = 30
# Columns that allow fewer combinations than this, for each distinct row, must repeat by nature.
_ROOM = 20
_ROWS_SAMPLED, _VALUES_SAMPLED = 5000, 2**22
# Of the way from chance to certainty that two copies have one target.
_AGREEMENT = 0.5


def find_originals(examples: Examples, features: Sequence[Feature]) -> Array | None:
    """For each row, the first with the same encoded inputs. None if rows are not copied."""
    hashes = _row_hashes(examples.inputs)
    ordered = spare_copy(hashes)
    ordered.sort()
    distinct = 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
    if not _FEWEST_DISTINCT <= distinct < len(hashes):
        return None
    order = np.argsort(hashes, kind="stable")
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    if _fills_its_columns(examples, features, order[is_first]):
        return None
    copies = np.flatnonzero(~is_first)
    if not _targets_agree(examples, order[copies - 1], order[copies]):
        return None
    originals = np.empty_like(order)
    originals[order] = order[is_first][np.cumsum(is_first) - 1]
    return originals


def _fills_its_columns(examples: Examples, features: Sequence[Feature], distinct: Array) -> bool:
    """Whether its few columns have so few values that rows would repeat by chance."""
    size = min(_ROWS_SAMPLED, max(_VALUES_SAMPLED // examples.values_per_row, 1))
    sample, combinations, columns = distinct[:size], 1, 0
    for feature, values in zip(features, examples.inputs, strict=True):
        behind = (
            None if is_varying(feature.sizes) else feature.encoder.columns_behind(feature.sizes)
        )
        if behind is None:  # A text, a picture or a sequence.
            return False
        table = steps_of(select(values, sample)).reshape(len(sample), -1)
        for column in range(int(behind.max()) + 1):
            combinations *= len(np.unique(_row_hashes([table[:, behind == column]])))
            columns += 1
            if combinations > _ROOM * len(distinct):
                return False
    # One column always fills itself, which tells nothing unless it is a list of labels.
    return columns > 1 or features[0].encoder.reads == "label"


def _targets_agree(examples: Examples, first: Array, second: Array) -> bool:
    """Whether these pairs of rows share their targets far more often than other pairs do."""
    stride = math.ceil(len(first) / _ROWS_SAMPLED)
    first, second = first[::stride], second[::stride]
    others = np.random.default_rng(0).integers(len(examples.inputs[0]), size=len(first))
    ours, theirs, unrelated = (_target_hashes(examples, rows) for rows in (first, second, others))
    chance = np.mean(ours == unrelated)
    return bool(np.mean(ours == theirs) >= chance + _AGREEMENT * (1 - chance))


def _target_hashes(examples: Examples, rows: Array) -> Array:
    hashes = np.zeros(len(rows), np.uint64)
    for targets in (each.select(rows) for each in examples.targets):
        if len(targets.values):
            present = slice(None) if targets.rows is None else targets.present
            hashes[present] += _row_hashes([targets.values])
    return hashes


def _row_hashes(inputs: Sequence[Values]) -> Array:
    """64 bits for each example, which equal examples share and others almost never."""
    width = sum(steps_of(values).size for values in inputs) // len(inputs[0])
    hashes, size = GrowingArray(), max(_VALUES_AT_ONCE // (width + 1), 1)
    for start in range(0, len(inputs[0]), size):
        random = np.random.default_rng(0)
        parts = [_hashed(select(values, slice(start, start + size)), random) for values in inputs]
        hashes.append(np.sum(parts, axis=0))
    return hashes.finish()


def _hashed(values: Values, random: np.random.Generator) -> Array:
    """The sum of the values' bits times random odd numbers, modulo 2 ** 64."""
    steps = steps_of(values)
    table = np.ascontiguousarray(steps + 0).reshape(len(steps), math.prod(steps.shape[1:]))
    bits = table.view(np.uint32) if table.itemsize >= 4 else table.view(np.uint8)
    factors = random.integers(2**63, size=bits.shape[1] + 1, dtype=np.uint64) * 2 + 1
    hashes: Array = np.einsum("ij,j->i", bits, factors[1:])
    if not isinstance(values, Packed):
        return hashes
    places = np.arange(len(steps)) - np.repeat(values.offsets[:-1], np.diff(values.offsets))
    hashes += (places.astype(np.uint64) + 1) * factors[0]
    hashes *= hashes >> 29 | 1  # Not linear, so that the order of the steps matters.
    return np.diff(np.append(np.uint64(0), hashes.cumsum())[values.offsets])
