"""Encoded images, kept as the bytes that they were decoded to: a quarter of the room."""

from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array, LazyArray, Values, steps_of
from netcli.features.images import Image
from netcli.system.spill import GrowingArray


class StoredImages(LazyArray):
    """Each is in `levels` if 8 bits give back its every value, and else in `others`."""

    def __init__(self, encoder: Image, levels: Array, others: Array, has_levels: Array) -> None:
        super().__init__(len(has_levels), (levels.size + others.size) // len(has_levels))
        self._encoder, self._levels, self._others = encoder, levels, others
        self._has_levels = has_levels
        self._places = np.where(has_levels, has_levels.cumsum(), (~has_levels).cumsum()) - 1

    def __getitem__(self, rows: Array | slice) -> Array:
        has_levels, places = self._has_levels[rows], self._places[rows]
        expanded = _from_levels(self._encoder, self._levels[places[has_levels]])
        if has_levels.all():
            return expanded
        images = np.empty((len(places), *expanded.shape[1:]), np.float32)
        images[has_levels], images[~has_levels] = expanded, self._others[places[~has_levels]]
        return images

    def sources(self) -> Sequence[Array]:
        return self._levels, self._others, self._has_levels


class GrowingImages:
    """As `GrowingValues`, for what `encoder` gives."""

    def __init__(self, encoder: Image, peers: int, rows: int) -> None:
        self._encoder = encoder
        self._stores = GrowingArray(peers, rows), GrowingArray(peers), GrowingArray()

    def append(self, values: Values) -> None:
        images, (mean, std) = steps_of(values), self._encoder.scaling()
        levels, has_levels = np.empty(images.shape, np.uint8), np.empty(len(images), bool)
        for at, image in enumerate(images):  # One at a time stays in cache.
            levels[at] = (image * (255 * std) + (255 * mean + 0.5)).clip(0, 255)
            has_levels[at] = np.array_equal(_from_levels(self._encoder, levels[at]), image)
        parts = levels[has_levels], images[~has_levels], has_levels
        for store, part in zip(self._stores, parts, strict=True):
            store.append(part)

    def finish(self) -> StoredImages:
        return StoredImages(self._encoder, *(store.finish() for store in self._stores))


def _from_levels(encoder: Image, levels: Array) -> Array:
    return encoder.scaled(np.divide(levels, 255, dtype=np.float32))
