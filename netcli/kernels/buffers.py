"""Buffers are arrays that are allocated once and reused from batch to batch."""

import math

import numpy as np
from numpy.typing import DTypeLike

from netcli.arrays import Array, Sizes

_ALIGNMENT = 64  # A cache line, and the widest vector load.
LINE_VALUES = _ALIGNMENT // 4  # The float32 values in a cache line.
_MAX_VIEWS = 256  # Batches of sequences keep requesting new shapes.


def aligned_zeros(count: int, dtype: DTypeLike) -> Array:
    """Return a flat array of zeros that starts on a cache line."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype)


def ordered_like(template: Array, flat: Array) -> Array:
    """Return a view of `flat` with the shape and memory order of `template`."""
    if template.flags.c_contiguous:
        return flat.reshape(template.shape)
    order = sorted(range(template.ndim), key=lambda axis: -template.strides[axis])
    inverse = sorted(range(template.ndim), key=order.__getitem__)
    return flat.reshape([template.shape[axis] for axis in order]).transpose(inverse)


class Buffers:
    """A pool of named arrays, each of which grows to the largest size requested."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.storage: dict[str, Array] = {}
        self._views: dict[tuple[object, ...], Array] = {}

    def get(self, name: str, shape: Sizes, dtype: DTypeLike | None = None) -> Array:
        """Return the named buffer as a C-contiguous array with undefined contents."""
        view = self._views.get((name, shape))
        if view is None:
            view = self._cache_view((name, shape), self._flat(name, shape, dtype).reshape(shape))
        return view

    def like(self, name: str, template: Array, dtype: DTypeLike | None = None) -> Array:
        """Return the named buffer with the shape and memory order of `template`."""
        key = (name, template.shape, template.strides)
        view = self._views.get(key)
        if view is None:
            view = self._cache_view(
                key, ordered_like(template, self._flat(name, template.shape, dtype))
            )
        return view

    def _flat(self, name: str, shape: Sizes, dtype: DTypeLike | None) -> Array:
        count, stored = math.prod(shape), self.storage.get(name)
        if stored is None or len(stored) < count:
            capacity = count if stored is None else count + count // 4
            stored = self.storage[name] = aligned_zeros(capacity, dtype or self.dtype)
            self._views.clear()
        return stored[:count]

    def _cache_view(self, key: tuple[object, ...], view: Array) -> Array:
        if len(self._views) >= _MAX_VIEWS:
            self._views.clear()
        self._views[key] = view
        return view
