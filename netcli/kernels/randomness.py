"""The random values of a training step, which depend on its key alone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netcli.arrays import Array

LEVELS = 2**16  # Each value gets 16 random bits.
_MASK_PLACES = 2**16


class StepKey(NamedTuple):
    seed: int = 0
    member: int = 0
    step: int = 0
    rank: int = 0


class Randomness:
    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._masks: dict[tuple[int, int, float], Array] = {}
        self.start(StepKey())

    def start(self, key: StepKey) -> None:
        self._key, self._masks_taken = key, 0
        self._stream: np.random.BitGenerator | None = None

    def bits(self, count: int) -> Array:
        """The step's next `count` whole numbers below LEVELS."""
        self._stream = self._stream or np.random.SFC64(self._key)
        return _bits(self._stream, count)

    def mask(self, rate: float, count: int) -> Array:
        """The step's next `count` values, to be read only, that are 0 at this `rate` and average 1.

        Drawing them would take as long as a small layer's product. So a member draws one long run
        of them, and each mask starts at a random place in it.
        """
        seed, member, _, _ = self._key
        run = self._masks.get((seed, member, rate))
        if run is None or len(run) < _MASK_PLACES + count:  # A longer one starts the same.
            bits = _bits(np.random.SFC64([seed, member]), _MASK_PLACES + count + count // 4)
            dropped = min(round(rate * LEVELS), LEVELS - 1)
            scale = np.array(LEVELS / (LEVELS - dropped), self._dtype)
            run = self._masks[seed, member, rate] = (bits >= dropped) * scale
        self._masks_taken += 1
        # Whole numbers hash alike in every process, and the high bits are the best mixed.
        place = (hash((self._masks_taken, self._key)) >> 40) % _MASK_PLACES
        return run[place : place + count]


def _bits(stream: "np.random.BitGenerator", count: int) -> Array:
    return stream.random_raw((count + 3) // 4).view(np.uint16)[:count]
