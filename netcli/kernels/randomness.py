"""The random values of a training step, which depend on its key alone."""

from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netcli.arrays import Array

LEVELS = 2**16  # Each value gets 16 random bits.
_MASK_PLACES = 2**16  # Two bytes choose one.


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
        self._key = key
        self._stream: np.random.BitGenerator | None = None

    def bits(self, count: int) -> Array:
        """The step's next `count` whole numbers below LEVELS."""
        self._stream = self._stream or np.random.SFC64(self._key)
        return _bits(self._stream, count)

    def mask(self, layer: str, rate: float, count: int) -> Array:
        """`count` values, to be read only, that are 0 at this `rate` and average 1.

        Drawing them would take as long as a small layer's product. So a member draws one long run
        of them, and each step and layer starts at a random place in it.
        """
        seed, member, _, _ = self._key
        run = self._masks.get((seed, member, rate))
        if run is None or len(run) < _MASK_PLACES + count:  # A longer one starts the same.
            bits = _bits(np.random.SFC64([seed, member]), _MASK_PLACES + count + count // 4)
            dropped = min(round(rate * LEVELS), LEVELS - 1)
            scale = np.array(LEVELS / (LEVELS - dropped), self._dtype)
            run = self._masks[seed, member, rate] = (bits >= dropped) * scale
        digest = blake2b(b"%d %d %d %d" % self._key + layer.encode(), digest_size=2).digest()
        place = int.from_bytes(digest)
        return run[place : place + count]


def _bits(stream: "np.random.BitGenerator", count: int) -> Array:
    return stream.random_raw((count + 3) // 4).view(np.uint16)[:count]
