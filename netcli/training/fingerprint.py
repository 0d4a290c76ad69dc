"""A fingerprint of the training data, which recognises its rows in any order and file format.

It is a digest of the distinct encoded rows, and a SimHash: each row votes +1 or -1 for one of some
bits, and only each bit's majority is kept. Many rows share a bit, so none can be told from it, but
many rows together agree with it more often than chance.
"""

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array, Packed, Values, steps_of
from netcli.model.record import Fingerprint
from netcli.training.examples import Examples

_MAX_BITS, _ROWS_PER_BIT = 4096, 8
_HASHED_VALUES = 1024  # Of a wider row, such as an image, evenly spaced values stand for the rest.
_STANDARD_ERRORS = 4


def fingerprint(examples: Examples, inputs: Sequence[int]) -> Fingerprint:
    """Summarise the examples, by these of their inputs and all their targets."""
    hashes = _row_hashes(examples._replace(inputs=[examples.inputs[index] for index in inputs]))
    distinct, counts = np.unique(hashes, return_counts=True)
    bits = min(len(distinct) // _ROWS_PER_BIT, _MAX_BITS) // 8 * 8
    return {
        "digest": _digest(distinct),
        "distinct": len(distinct),
        "repeated": float(counts[counts > 1].sum() / len(hashes)),
        "bits": np.packbits(_votes(distinct, bits) > 0).tobytes().hex() if bits else "",
    }


def training_overlap(known: Fingerprint, examples: Examples) -> float:
    """Estimate the share of the examples that were training data, or 0 if there is no sign."""
    # With counts NumPy sorts, which is several times faster here than its hash table.
    distinct, _ = np.unique(_row_hashes(examples), return_counts=True)
    if _digest(distinct) == known["digest"]:
        return 1.0
    if not known["bits"]:
        return 0.0
    signs = 2.0 * np.unpackbits(np.frombuffer(bytes.fromhex(known["bits"]), np.uint8)) - 1
    # A row agrees with the majority of its n rows by sqrt(2 / (pi * n)) more than it disagrees.
    agreement = math.sqrt(2 / math.pi * len(signs) / known["distinct"])
    share = signs @ _votes(distinct, len(signs)) / len(distinct) / agreement
    error = 1 / math.sqrt(len(distinct)) / agreement
    # New rows repeat training rows about as often as those repeat each other.
    is_clear = share - _STANDARD_ERRORS * error > known["repeated"]
    # Only the digest can show that all of them are.
    return min(float(share), known["distinct"] / len(distinct), 0.99) if is_clear else 0.0


def _digest(hashes: Array) -> str:
    return hashlib.sha256(hashes.astype("<u8").tobytes()).hexdigest()


def _votes(hashes: Array, bits: int) -> Array:
    """Sum the votes for each bit. A hash chooses both its bit and its vote."""
    return np.bincount(((hashes >> 1) % bits).astype(np.intp), 2.0 * (hashes & 1) - 1, bits)


def _row_hashes(examples: Examples) -> Array:
    """Hash each example's inputs and targets to 64 bits."""
    parts = []
    for inputs, targets in examples.every_row().chunks():
        hashes = np.zeros(len(inputs[0]), np.uint64)
        for values in inputs:
            hashes = _mixed(hashes + _hashed(values))
        for head in (head for head in targets if len(head.values)):
            rows = slice(None) if head.present is None else head.present
            hashes[rows] = _mixed(hashes[rows] + _hashed(head.values))
        parts.append(hashes)
    return np.concatenate(parts)


def _hashed(values: Values) -> Array:
    """Hash each example of one input or target."""
    steps = steps_of(values)
    table = steps.reshape(len(steps), math.prod(steps.shape[1:]))
    table = table[:, :: 1 + table.shape[1] // _HASHED_VALUES]
    words = np.add(table, 0, dtype=np.float32).view(np.uint32)  # Adding 0 turns -0 into 0.
    hashes = words @ (_mixed(np.arange(1, table.shape[1] + 1, dtype=np.uint64)) | 1)
    if not isinstance(values, Packed):
        return np.asarray(hashes)
    positions = np.arange(len(steps)) - values.offsets[:-1].repeat(np.diff(values.offsets))
    totals = _mixed(_mixed(hashes) + positions.astype(np.uint64)).cumsum()
    return np.diff(np.append(np.uint64(0), totals)[values.offsets])


def _mixed(x: Array) -> Array:
    """Spread each bit of 64-bit integers over all the others, as SplitMix64 does."""
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ x >> 31)
