"""What the engine hands a layer: its tensors, its buffers and the state of the current batch.

A batch of fixed shape is an array [examples, *sizes]. A batch of sequences is their steps end to
end, [steps, *sizes[1:]], with `frame.offsets` marking where each starts.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from netcli.arrays import Array, Sizes, is_varying
from netcli.kernels.buffers import Buffers, Constants
from netcli.kernels.gradients import FactoredGradient, SparseGradient

# What `backward` may return when no earlier layer wants its result.
NO_GRADIENT = np.empty(0)
NO_OFFSETS = np.empty(0, np.intp)


class Passes(Protocol):
    def forward(self, x: Array, frame: "Frame") -> Array: ...
    def backward(self, gradient: Array, frame: "Frame") -> Array: ...


class Context:
    """What the frames of one pass share."""

    def __init__(self, dtype: DTypeLike, training: bool) -> None:
        self.training = training
        self.scratch = Buffers(dtype)  # Contents last only until the layer returns.
        self.constants = Constants(dtype)
        # Sums an array over the processes that share a batch.
        self.total: Callable[[Array], Array] = lambda values: values
        self.seed: tuple[int, ...] = (0,)
        self._random: tuple[tuple[int, ...], np.random.BitGenerator] | None = None

    def random_bits(self, count: int) -> Array:
        """`count` uniform uint16 values from a stream that starts anew with each `seed`."""
        if self._random is None or self._random[0] != self.seed:
            self._random = self.seed, np.random.SFC64(self.seed)
        return self._random[1].random_raw((count + 3) // 4).view(np.uint16)[:count]


class Frame:
    """One layer's working state. Layers keep none, so that frames can run side by side."""

    def __init__(self, layer: Passes, input: Sizes, output: Sizes, context: Context) -> None:
        self.layer, self.input_sizes, self.output_sizes = layer, input, output
        self.context, self.scratch = context, context.scratch
        self.buffers = Buffers(context.scratch.dtype)  # Contents last until the next batch.
        self._output_shape = output if is_varying(output) else (-1, *output)
        self.maps_vectors = len(input) == len(output) == 1  # So that batches need no reshaping.
        self.children: list[Frame] = []
        self.tensors: dict[str, Array] = {}
        # `backward` sets each trained tensor's gradient, in whichever of these holds its name.
        self.gradients: dict[str, Array] = {}
        self.sparse_gradients: dict[str, SparseGradient] = {}
        self.factored_gradients: dict[str, FactoredGradient] = {}
        self.updates_statistics = False
        self.needs_input_gradient = False
        self.needs_backward = False
        self.may_overwrite_input = False
        self.x = self.y = NO_GRADIENT
        self.offsets = self.output_offsets = NO_OFFSETS
        self.saved: dict[str, Array] = {}  # Whatever else `forward` leaves for `backward`.

    def forward(self, x: Array, offsets: Array) -> Array:
        self.x = x
        self.offsets = self.output_offsets = offsets
        self.y = y = self.layer.forward(x, self)
        return y

    def backward(self, gradient: Array) -> Array:
        return self.layer.backward(gradient, self)

    def output_like(self, x: Array) -> Array:
        """Room for an elementwise result: `x` itself, where nothing will read it again."""
        return x if self.may_overwrite_input else self.buffers.like("y", x)

    def as_output(self, values: Array) -> Array:
        """`values` reshaped to a batch of this layer's outputs."""
        return values.reshape(self._output_shape)

    def sum_rows(self, matrix: Array, out: Array | None = None) -> Array:
        """`matrix.sum(axis=0)`, as a product with ones, which is several times faster."""
        result: Array = self.context.constants.ones(len(matrix)).dot(matrix, out)
        return result
