"""Finding the rows that duplicate others, exactly or nearly, as opposed to alike by nature."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from netcli.arrays import Array, Packed, Stored, Values, is_varying, select, steps_of, total_size
from netcli.features.feature import Feature
from netcli.kernels.neighbors import Neighbors, approximate_neighbors, nearest
from netcli.system.spill import GrowingArray, writable_copy
from netcli.training.examples import Examples
from netcli.training.fingerprints import Fingerprints, has_fingerprint

_VALUES_AT_ONCE = 2**20
_FEWEST_DISTINCT = 30
# Columns that allow fewer combinations than this, for each distinct row, must repeat by nature.
_ROOM = 20
_ROWS_SAMPLED, _VALUES_SAMPLED = 5000, 2**22
# Of the way from chance to certainty that two copies have one target.
_AGREEMENT = 0.5

# Near-duplicates are at under this share of the cosine distance to the neighbours after them.
# In clean data many rows pass the looser test, so it is used only where enough pass the strict one.
_CLEARLY_NEAR, _NEAR = 0.2, 0.55
_ROWS_PROBED, _LEAST_SHARE = 1000, 0.05
# Records of several columns often have relatives, such as one maker's series, and so will new ones.
_LEAST_SHARE_OF_RECORDS = 0.25
_FEWEST_GROUPS, _LARGEST_GROUP, _NEIGHBORS, _LINKS = 20, 100, 128, 4
_ROUNDING = 1e-4


def find_originals(
    examples: Examples,
    features: Sequence[Feature],
    classes: Array | None,
    embeddings: Callable[[], Mapping[int, Values]],
    groups: Array | None = None,
) -> Array | None:
    """For each row, the first of its exact and near-duplicates. None if there are no duplicates.

    `embeddings` gives those of `Fingerprints`. Near-duplicates are a guess, which breaks up the
    declared `groups` only if enough of them are in different groups.
    """
    hashes = _row_hashes(examples.inputs)
    ordered = writable_copy(hashes)
    ordered.sort()
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    may_be_near = any(map(has_fingerprint, features))
    if np.count_nonzero(is_first) < _FEWEST_DISTINCT or (is_first.all() and not may_be_near):
        return None
    order = np.argsort(hashes, kind="stable")
    originals, copies = np.empty_like(order), np.flatnonzero(~is_first)
    originals[order] = order[is_first][np.cumsum(is_first) - 1]
    if may_be_near:
        rows = np.sort(order[is_first])
        vectors = Fingerprints(examples.inputs, features, embeddings(), rows)
        limits = _group_limits(len(rows), None if classes is None else classes[rows])
        is_record = len({tuple(each.columns) for each in features}) > 1
        least_share = _LEAST_SHARE_OF_RECORDS if is_record else _LEAST_SHARE
        owners = rows if groups is None else groups[rows]
        first, second = rows[_sampled_pairs(vectors, limits, least_share, owners)]
        # Rows that differ in other columns may merely share a text, such as a product's name, and
        # a small change may be what decides the class. Numbers and masks seldom agree exactly.
        must_agree = classes is not None or not all(map(has_fingerprint, features))
        if len(first) and (not must_agree or _targets_agree(examples, first, second)):
            return np.asarray(rows[_near_originals(vectors, limits)][rows.searchsorted(originals)])
    if not len(copies) or _fills_its_columns(examples, features, order[is_first]):
        return None
    return originals if _targets_agree(examples, order[copies - 1], order[copies]) else None


def _group_limits(rows: int, classes: Array | None) -> Array:
    """The most near-duplicates in each row's group. A larger one is a kind of row, or a class."""
    limits = np.full(rows, min(rows // _FEWEST_GROUPS, _LARGEST_GROUP))
    if classes is None:
        return limits
    _, codes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    return np.asarray(np.minimum(limits, sizes[codes] // 2))


def _sampled_pairs(
    vectors: Fingerprints, limits: Array, least_share: float, groups: Array
) -> Array:
    """Find [2, pairs] of clear near-duplicates for a sample of rows, or none if they are rare."""
    count = min(len(vectors), _ROWS_PROBED)
    rows = np.sort(np.random.default_rng(0).choice(len(vectors), count, replace=False))
    found = nearest(vectors[rows], vectors, _NEIGHBORS)
    sizes = _group_sizes(found, limits[rows], _CLEARLY_NEAR)[:, None]
    is_near = np.arange(found.indices.shape[1]) < sizes
    has_any = (is_near & (groups[found.indices] != groups[rows, None])).any(axis=1) & (
        sizes[:, 0] > 1
    )
    if has_any.mean() < least_share:
        return np.empty((2, 0), np.intp)
    return found.indices[has_any, :2].T


def _group_sizes(found: Neighbors, limits: Array, ratio: float) -> Array:
    """Count each row's near-duplicates, with itself: the neighbours ahead of a jump in distance.

    No fixed similarity would do, since two different digits are closer than two frames of a photo.
    """
    distances = 1 + _ROUNDING - found.similarities
    ranks = np.arange(distances.shape[1])
    beyond = ranks + ranks // 4 + 2
    ranks, beyond = ranks[beyond < len(ranks)], beyond[beyond < len(ranks)]
    jumps = (distances[:, ranks] < ratio * distances[:, beyond]) & (ranks < limits[:, None])
    return np.asarray((jumps * (ranks + 1)).max(axis=1, initial=1))


def _near_originals(vectors: Fingerprints, limits: Array) -> Array:
    """Join near-duplicates into groups, closest first, and give the first row of each row's."""
    stored, links = GrowingArray(rows=len(vectors)), []
    for start in range(0, len(vectors), _ROWS_SAMPLED):
        stored.append(vectors[start : start + _ROWS_SAMPLED])
    for rows, found in approximate_neighbors(stored.finish(), _NEIGHBORS):
        sizes = _group_sizes(found, limits[rows], _NEAR)[:, None]
        # A row's nearest few and its farthest are enough to connect a large group.
        ranks = np.arange(found.indices.shape[1])
        at, ranks = np.nonzero((ranks < np.minimum(sizes, _LINKS)) | (ranks == sizes - 1))
        links.append((rows[at], found.indices[at, ranks], found.similarities[at, ranks]))
    first, second, similarities = map(np.concatenate, zip(*links, strict=True))
    order = np.argsort(-similarities, kind="stable")
    order = order[first[order] != second[order]]
    return _components(first[order], second[order], limits)


def _components(first: Array, second: Array, limits: Array) -> Array:
    """Run union-find on these links, skipping any that would take a group past its limit."""
    parents, sizes, most = list(range(len(limits))), [1] * len(limits), limits.tolist()

    def root(row: int) -> int:
        while parents[row] != row:
            row = parents[row]
        return row

    for pair in zip(first, second, strict=True):
        low, high = sorted(map(root, pair))
        limit = min(most[low], most[high])
        if low != high and sizes[low] + sizes[high] <= limit:
            parents[high], sizes[low], most[low] = low, sizes[low] + sizes[high], limit
    return np.array(list(map(root, range(len(limits)))))


def _fills_its_columns(examples: Examples, features: Sequence[Feature], distinct: Array) -> bool:
    """Whether its few columns have so few values that rows would repeat by chance."""
    size = min(_ROWS_SAMPLED, max(_VALUES_SAMPLED // examples.values_per_row, 1))
    sample, combinations, columns = distinct[:size], 1, 0
    for feature, values in zip(features, examples.inputs, strict=True):
        behind = (
            None if is_varying(feature.sizes) else feature.encoder.columns_behind(feature.sizes)
        )
        if behind is None:  # A text, an image or a sequence.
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


def _row_hashes(inputs: Sequence[Stored]) -> Array:
    """64 bits for each example, which equal examples share and others almost never."""
    width = sum(map(total_size, inputs)) // len(inputs[0])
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
