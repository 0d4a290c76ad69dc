"""A training step's random numbers depend only on its key, so resumed runs repeat exactly."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netcli.arrays import Array

RANDOM_LEVELS = 2**16  # Each value gets 16 random bits.
_MASK_OFFSETS = 2**16


class StepKey(NamedTuple):
    """A key identifies one training step of one ensemble member on one process."""

    seed: int = 0
    member: int = 0
    step: int = 0
    rank: int = 0


class Randomness:
    """The current step's random bits and dropout masks are generated from its key."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._masks: dict[tuple[int, int, float], Array] = {}
        self.start(StepKey())

    def start(self, key: StepKey) -> None:
        """Reseed the generator for the step with this key."""
        self._key, self._masks_taken = key, 0
        self._stream: np.random.BitGenerator | None = None

    def bits(self, count: int) -> Array:
        """Return the step's next `count` random integers below RANDOM_LEVELS."""
        self._stream = self._stream or np.random.SFC64(self._key)
        return _bits(self._stream, count)

    def mask(self, rate: float, count: int) -> Array:
        """Return a read-only dropout mask, which is 0 with probability `rate` and has mean 1.

        Drawing a mask would take as long as a small layer's product. So each member draws one long
        pool of values, and each mask is a slice of it at a random offset.
        """
        seed, member, _, _ = self._key
        pool = self._masks.get((seed, member, rate))
        if pool is None or len(pool) < _MASK_OFFSETS + count:  # A longer pool has the same prefix.
            bits = _bits(np.random.SFC64([seed, member]), _MASK_OFFSETS + count + count // 4)
            dropped = min(round(rate * RANDOM_LEVELS), RANDOM_LEVELS - 1)
            scale = np.array(RANDOM_LEVELS / (RANDOM_LEVELS - dropped), self._dtype)
            pool = self._masks[seed, member, rate] = (bits >= dropped) * scale
        self._masks_taken += 1
        # Integers hash alike in every process, and the high bits are the best mixed.
        offset = (hash((self._masks_taken, self._key)) >> 40) % _MASK_OFFSETS
        return pool[offset : offset + count]


def _bits(stream: "np.random.BitGenerator", count: int) -> Array:
    return stream.random_raw((count + 3) // 4).view(np.uint16)[:count]
