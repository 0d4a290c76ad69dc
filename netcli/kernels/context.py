"""What the engine hands a layer: its tensors, its buffers and the state of the current batch.

A batch of fixed shape is an array [examples, *sizes]. A batch of sequences is their steps end to
end, [steps, *sizes[1:]], with `ctx.offsets` marking where each starts.

Members that are stacked run as one net. A batch then holds the examples once for each member in
turn, and every tensor has a first axis of members.
"""

import threading
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from netcli.arrays import Array, Sizes, is_varying
from netcli.kernels.buffers import Buffers
from netcli.kernels.lookup import SparseGradient, fill_table
from netcli.kernels.matmul import FactoredGradient, matmul, matmul_pair, sum_rows
from netcli.kernels.randomness import Randomness
from netcli.kernels.threads import thread_limit

# What `backward` may return when no earlier layer wants its result.
NO_GRADIENT = np.empty(0)
NO_OFFSETS = np.empty(0, np.intp)
Factors = tuple[Array, Array]
# x = function(x, operand), where the operand has a number for each channel, or is a whole batch.
Operation = tuple[np.ufunc, Array]
Derived = TypeVar("Derived")


class Passes(Protocol):
    def forward(self, x: Array, ctx: "Context") -> Array: ...
    def backward(self, gradient: Array, ctx: "Context") -> Array: ...


class SharedState:
    """What the contexts of one pass share."""

    def __init__(self, dtype: DTypeLike, training: bool, members: int = 0) -> None:
        self.training = training
        self.tensors_change = training  # From one batch to the next.
        self.members = members  # How many are stacked, if any.
        self.scratch = Buffers(dtype)  # Contents last only until the layer returns.
        self.zeros = Buffers(dtype)  # Never written to. NumPy is faster on these than on a scalar.
        # Sums an array over the processes that share a batch.
        self.all_reduce: Callable[[Array], Array] = lambda values: values
        self.random = Randomness(dtype)


class Context:
    """One layer's working state. Layers keep none, so that contexts can run side by side."""

    def __init__(self, layer: Passes, input: Sizes, output: Sizes, shared: SharedState) -> None:
        self.layer, self.input_sizes, self.output_sizes = layer, input, output
        self.shared, self.scratch = shared, shared.scratch
        self.buffers = Buffers(shared.scratch.dtype)  # Contents last until the next batch.
        self._output_shape = output if is_varying(output) else (-1, *output)
        self.maps_vectors = len(input) == len(output) == 1  # So that batches need no reshaping.
        self.children: list[Context] = []
        # What the layers do that are folded into this one, and whether this is such a layer.
        self.folded: list[Callable[[], list[Operation]]] = []
        self.is_folded = False
        self.tensors: dict[str, Array] = {}
        # A trained tensor's gradient goes to one of these. The `set_` methods skip a frozen one.
        self.gradients: dict[str, Array] = {}
        self.sparse_gradients: dict[str, SparseGradient] = {}
        self.factored_gradients: dict[str, FactoredGradient] = {}
        self.updates_statistics = False
        self.needs_input_gradient = False
        self.needs_backward = False
        self.may_overwrite_input = False
        self.x = self.y = NO_GRADIENT
        self.offsets = self.output_offsets = NO_OFFSETS
        self.saved: dict[str, Any] = {}  # Whatever else `forward` leaves for `backward`.
        self.cache: dict[str, Any] = {}  # Threads share it.
        self.reads_input = False  # If so, stacked members all get the same values.

    def forward(self, x: Array, offsets: Array) -> Array:
        self.x = x
        self.offsets = self.output_offsets = offsets
        self.y = y = self.layer.forward(x, self)
        return y

    def backward(self, gradient: Array) -> Array:
        return self.layer.backward(gradient, self)

    def once(self, name: str, make: Callable[[], Derived]) -> Derived:
        """What `make` gave when it was first called."""
        if name not in self.cache:
            # One thread makes it, alone, so that its rounding does not depend on the first batch.
            with self.cache.setdefault("lock", threading.RLock()), thread_limit(1):
                if name not in self.cache:
                    self.cache[name] = make()
        result: Derived = self.cache[name]
        return result

    def derived(self, name: str, make: Callable[[], Derived]) -> Derived:
        """What `make` computes from the tensors: once, unless they change."""
        return make() if self.shared.tensors_change else self.once(name, make)

    def by_member(self, batch: Array) -> Array:
        """A view of a batch that has a first axis of members, as the tensors do, if they do."""
        members = self.shared.members
        return batch.reshape(members, len(batch) // members, *batch.shape[1:]) if members else batch

    def folded_operations(self) -> list[Operation]:
        return [operation for operations in self.folded for operation in operations()]

    def output_like(self, x: Array) -> Array:
        """Room for an elementwise result: `x` itself, where nothing will read it again."""
        return x if self.may_overwrite_input else self.buffers.like("y", x)

    def as_output(self, values: Array) -> Array:
        """`values` reshaped to a batch of this layer's outputs."""
        return values.reshape(self._output_shape)

    def step_offsets(self) -> Array:
        """Where each [steps, ...] example starts, with the batch's steps laid end to end."""
        if is_varying(self.input_sizes):
            return self.offsets
        return np.arange(len(self.x) + 1) * self.input_sizes[0]

    def set_gradient(self, name: str, values: Array) -> None:
        if name in self.gradients:
            self.gradients[name][...] = values

    def set_sum(self, name: str, rows: Array) -> None:
        """Make a vector's gradient the sum of `rows`."""
        if name in self.gradients:
            sum_rows(rows, self.gradients[name])

    def set_product(self, name: str, left: Array, right: Array) -> None:
        """Make a matrix's gradient `left @ right`."""
        if name in self.gradients:
            matmul(left, right, self.gradients[name])

    def set_rows(self, name: str, rows: Array, values: Array, sources: Array | None = None) -> None:
        """Make a table's gradient from each use of a row, as `fill_table` does."""
        if name in self.sparse_gradients:
            self.sparse_gradients[name].set(rows, values, sources)
        elif name in self.gradients:
            fill_table(self.gradients[name], rows, values, sources)

    def set_products(self, of_transposed_weight: Factors, of_input: Factors) -> Array:
        """Set the gradient of "weight" and return the input's, as far as each is wanted."""
        wanted = self.gradients.get("weight")
        if self.needs_input_gradient:
            left, right = of_input
            result = self.buffers.get("gradient", (len(left), right.shape[1]))
            if wanted is None:
                matmul(left, right, result)
            else:
                matmul_pair((left, right, result), (*of_transposed_weight, wanted.T))
            return result if self.maps_vectors else result.reshape(self.x.shape)
        if wanted is not None:
            matmul(*of_transposed_weight, wanted.T)
        elif factors := self.factored_gradients.get("weight"):
            factors.left, factors.right = of_transposed_weight
        return NO_GRADIENT
