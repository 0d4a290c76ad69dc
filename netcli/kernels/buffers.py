"""Arrays that are allocated once and reused from batch to batch."""

import math

import numpy as np
from numpy.typing import DTypeLike

from netcli.arrays import Array, Sizes

_ALIGNMENT = 64  # A cache line, and the widest vector load.
LINE_VALUES = _ALIGNMENT // 4  # Of float32.
_MOST_VIEWS = 256  # Batches of sequences ask for ever new shapes.


def aligned_zeros(count: int, dtype: DTypeLike) -> Array:
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype)


def ordered_like(model: Array, flat: Array) -> Array:
    """A view of `flat` with the shape and memory order of `model`."""
    if model.flags.c_contiguous:
        return flat.reshape(model.shape)
    order = sorted(range(model.ndim), key=lambda axis: -model.strides[axis])
    inverse = sorted(range(model.ndim), key=order.__getitem__)
    return flat.reshape([model.shape[axis] for axis in order]).transpose(inverse)


class Buffers:
    """Named storage that grows to the largest shape asked of it."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.storage: dict[str, Array] = {}
        self._views: dict[tuple[object, ...], Array] = {}

    def get(self, name: str, shape: Sizes, dtype: DTypeLike | None = None) -> Array:
        """A C-ordered array with undefined contents."""
        view = self._views.get((name, shape))
        if view is None:
            view = self._remember((name, shape), self._flat(name, shape, dtype).reshape(shape))
        return view

    def like(self, name: str, model: Array, dtype: DTypeLike | None = None) -> Array:
        """An array with the shape and memory order of `model`, so that loops over both are flat."""
        key = (name, model.shape, model.strides)
        view = self._views.get(key)
        if view is None:
            view = self._remember(key, ordered_like(model, self._flat(name, model.shape, dtype)))
        return view

    def _flat(self, name: str, shape: Sizes, dtype: DTypeLike | None) -> Array:
        count, stored = math.prod(shape), self.storage.get(name)
        if stored is None or len(stored) < count:
            room = count if stored is None else count + count // 4
            stored = self.storage[name] = aligned_zeros(room, dtype or self.dtype)
            self._views.clear()
        return stored[:count]

    def _remember(self, key: tuple[object, ...], view: Array) -> Array:
        if len(self._views) >= _MOST_VIEWS:
            self._views.clear()
        self._views[key] = view
        return view
