"""Short vectors for images and texts, whose cosine is high where they are near-duplicates."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from netcli.arrays import (
    Array,
    LazyArray,
    Packed,
    Stored,
    Values,
    is_image,
    select,
    steps_of,
    total_size,
)
from netcli.features.feature import Feature
from netcli.features.tokens import Tokens
from netcli.kernels.neighbors import normalized

_VALUES_AT_ONCE = 2**20
_THUMBNAIL = 8  # Pixels a side. A finer one is changed more by a shift or a crop.
_TERMS, _WIDTH, _HASHES = 2**18, 256, 4
_TEXTS_SAMPLED = 20_000


def has_fingerprint(feature: Feature) -> bool:
    """Whether an input is an image or a text."""
    return is_image(feature.sizes) or (feature.encoder.reads == "text" and feature.feeds_embedding)


class Fingerprints(LazyArray):
    """A vector of length 1 for each of `rows`, from all of its images and texts, made on demand.

    `embeddings` has a backbone's features for some of the images, by the position of the input.
    """

    def __init__(
        self,
        inputs: Sequence[Stored],
        features: Sequence[Feature],
        embeddings: Mapping[int, Values],
        rows: Array,
    ) -> None:
        self._rows = rows
        parts: dict[object, tuple[Callable[[Values], Array], Stored]] = {}
        for at, (feature, values) in enumerate(zip(features, inputs, strict=True)):
            key = tuple(feature.columns) or at  # Several inputs may read one column.
            if at in embeddings:
                parts[key] = steps_of, embeddings[at]
            elif has_fingerprint(feature) and key not in parts:
                vectors = (
                    _text_hasher(feature, values) if isinstance(values, Packed) else _thumbnails
                )
                parts[key] = vectors, values
        self._parts = list(parts.values())
        width = sum(total_size(values) // len(values) for _, values in self._parts)
        self._rows_at_once = max(_VALUES_AT_ONCE // (width + 1), 1)
        super().__init__(len(rows), 1)

    def __getitem__(self, rows: Array | slice) -> Array:
        rows, size = self._rows[rows], self._rows_at_once
        return np.vstack([self._of(rows[at : at + size]) for at in range(0, len(rows), size)])

    def _of(self, rows: Array) -> Array:
        parts = [normalized(vectors(select(values, rows))) for vectors, values in self._parts]
        return parts[0] if len(parts) == 1 else normalized(np.hstack(parts))


def _thumbnails(images: Values) -> Array:
    """Shrink each image and subtract its mean, so that brightness and contrast do not count."""
    rows, columns = map(_averaging, steps_of(images).shape[2:])
    small = (rows @ steps_of(images) @ columns.T).reshape(len(images), -1)
    return np.asarray(small - small.mean(axis=1, keepdims=True))


def _averaging(pixels: int) -> Array:
    """The matrix that averages so many pixels down to the side of a thumbnail."""
    side = min(pixels, _THUMBNAIL)
    is_inside = np.arange(pixels) * side // pixels == np.arange(side)[:, None]
    return np.asarray(is_inside / is_inside.sum(axis=1, keepdims=True), np.float32)


def _text_hasher(feature: Feature, texts: Values) -> Callable[[Values], Array]:
    """Make the function that hashes each text's set of terms into a vector.

    A term weighs the square root of its inverse document frequency. With all of it, one changed
    rare word would hide a near-duplicate, and with none, a signature would.
    """
    is_by_character = isinstance(feature.encoder, Tokens) and feature.encoder.unit == "character"
    terms_of, random = partial(_terms, length=3 if is_by_character else 1), np.random.default_rng(0)
    count = min(len(texts), _TEXTS_SAMPLED, 4 * _VALUES_AT_ONCE * len(texts) // _size(texts) + 1)
    sample = select(texts, random.choice(len(texts), count, replace=False))
    idf = np.log((count + 2) / (np.bincount(terms_of(sample)[1], minlength=_TERMS) + 1))
    weights = np.sqrt(idf, dtype=np.float32) * (2 * random.integers(2, size=(_HASHES, _TERMS)) - 1)
    places = random.integers(_WIDTH, size=weights.shape, dtype=np.int16)

    def hashed(texts: Values) -> Array:
        rows, terms = terms_of(texts)
        cells = (rows * _WIDTH + places[:, terms]).ravel()
        sums = np.bincount(cells, weights[:, terms].ravel(), len(texts) * _WIDTH)
        return sums.reshape(len(texts), _WIDTH)

    return hashed


def _size(texts: Values) -> int:
    return max(steps_of(texts).size, 1)


def _terms(texts: Values, length: int) -> tuple[Array, Array]:
    """List each text's distinct runs of `length` tokens, as the text's row and the run's hash."""
    assert isinstance(texts, Packed)
    rows = np.arange(len(texts)).repeat(np.diff(texts.offsets))
    terms = texts.steps.astype(np.int64)
    for back in range(1, length):
        terms[back:] += 61**back * (rows[back:] == rows[:-back]) * texts.steps[:-back]
    pairs = np.sort(rows * _TERMS + terms % _TERMS)
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], _TERMS)
