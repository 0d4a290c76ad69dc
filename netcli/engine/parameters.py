"""Initialising a network's tensors, and laying them out in memory."""

import zlib
from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from netcli.arrays import Array
from netcli.engine.network import Network, Slot
from netcli.errors import NetcliError
from netcli.kernels.buffers import LINE_VALUES, aligned_zeros
from netcli.kernels.lookup import SparseGradient
from netcli.kernels.matmul import FactoredGradient
from netcli.layers.base import Tensor
from netcli.layers.initializers import Initializer

Tensors = dict[str, Array]


def laid_out(storage: Array, tensor: Tensor) -> Array:
    """View flat `storage` in the tensor's shape, and in the memory order that it asks for."""
    order = tensor.memory_order or range(len(tensor.shape))
    return storage.reshape([tensor.shape[axis] for axis in order]).transpose(np.argsort(order))


def arranged(values: Array, tensor: Tensor, dtype: DTypeLike = np.float32) -> Array:
    """Copy `values` into aligned memory, in the order that the tensor asks for."""
    if tensor.serialized:
        return values
    result = laid_out(aligned_zeros(values.size, dtype), tensor)
    result[...] = values
    return result


def initial_tensors(
    network: Network, seed: int, member: int, given: Mapping[str, Array]
) -> Tensors:
    """Initialise the tensors that are not `given`, each from a random stream keyed by its name."""
    tensors = {}
    for name, slot in network.slots.items():
        start = slot.tensor.initializer
        if name in given:
            values = given[name]
        elif slot.tensor.serialized:
            raise NetcliError(
                f"layer {slot.node.name} has no {slot.short_name}. Give its `file`, or the model "
                "that holds it as --weights.",
                slot.node.layer.place(),
            )
        elif isinstance(start, Initializer):
            random = np.random.default_rng([seed, member, zlib.crc32(name.encode())])
            values = start.draw(slot.tensor.shape, random)
            # Training may see no unknown label, and a random row for it would then be noise.
            values[list(slot.node.unknown_rows)] = 0
        else:
            values = np.full(slot.tensor.shape, start, np.float32)
        tensors[name] = arranged(values, slot.tensor)
    return tensors


class Parameters:
    """A network's tensors and their gradients during training.

    Trained tensors are views into the flat vector `values`, and their gradients into `gradient`,
    so an update is a few whole-vector calls. Frozen tensors stay outside, where no update can
    reach them, and so do statistics and sparse tables.
    """

    def __init__(self, network: Network, tensors: Mapping[str, Array], dtype: DTypeLike) -> None:
        self.tensors: Tensors = {name: tensors[name] for name in network.slots}
        self.gradients: Tensors = {}
        self.spans: dict[str, slice] = {}  # In their order in memory.
        self.sparse_gradients: dict[str, SparseGradient] = {}
        self.factored_gradients: dict[str, FactoredGradient] = {}  # The runner chooses these.
        self.multipliers = {name: slot.multiplier for name, slot in network.slots.items()}
        self.outside: Tensors = {}  # What training changes, apart from `values`.
        dense = []
        for name, slot in network.slots.items():
            if slot.is_trained and not slot.tensor.sparse:
                dense.append(slot)
            elif slot.multiplier:
                self.tensors[name] = self.outside[name] = arranged(
                    tensors[name], slot.tensor, dtype
                )
                if slot.is_trained:
                    self.sparse_gradients[name] = SparseGradient()
        self._flatten(sorted(dense, key=lambda slot: slot.multiplier), dtype)

    def _flatten(self, slots: list[Slot], dtype: DTypeLike) -> None:
        """Move these tensors into the flat vector, each starting on a cache line."""
        total = sum(_padded(slot.size) for slot in slots)
        self.values, self.gradient = aligned_zeros(total, dtype), aligned_zeros(total, dtype)
        position = 0
        for slot in slots:
            span = slice(position, position + slot.size)
            view = laid_out(self.values[span], slot.tensor)
            view[...] = self.tensors[slot.name]
            self.tensors[slot.name] = view
            self.gradients[slot.name] = laid_out(self.gradient[span], slot.tensor)
            position += _padded(slot.size)
            self.spans[slot.name] = slice(span.start, position)

    def changing(self) -> Tensors:
        """Return the arrays that hold everything that training changes."""
        return {"values": self.values} | self.outside


def _padded(size: int) -> int:
    return -(-size // LINE_VALUES) * LINE_VALUES
