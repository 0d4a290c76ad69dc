"""What passes from layer to layer in the graph: a batch, with its lengths if it is padded."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from netcli.arrays import VARYING, Array, Sizes
from netcli.engine.network import Node, dotted
from netcli.onnx_graph import Value

# Stands in for minus infinity, which would turn a softmax over no steps into NaN.
LOWEST = float(np.finfo(np.float32).min)


class Flow(NamedTuple):
    """`x` is [batch, *sizes]. Sequences are padded to at least one step, and the padding may hold
    anything, even NaN, so whatever mixes steps must first take `masked`."""

    x: Value
    sizes: Sizes
    lengths: Value | None = None

    def steps(self) -> Value:
        """How many there are, padding included."""
        return self.x.op("Shape").op("Gather", 1)

    def step_numbers(self) -> Value:
        return self.x.graph.op("Range", 0, self.steps(), 1)

    def is_step(self) -> Value:
        """[batch, steps], false in the padding."""
        assert self.lengths
        return self.step_numbers().op("Less", self.lengths.unsqueeze(1))

    def masked(self, fill: float = 0.0) -> Value:
        if self.lengths is None:
            return self.x
        return self.is_step().unsqueeze(*range(2, len(self.sizes) + 1)).op("Where", self.x, fill)

    def padded_to(self, steps: int) -> "Flow":
        missing = self.x.graph.op("Sub", steps, self.steps()).op("Max", 0)
        # Pads for every axis, since ONNX Runtime's optimiser mishandles `axes` after a Transpose.
        pads = np.zeros((2, 1 + len(self.sizes)), np.int64)  # Before and after.
        pads[1, 1] = 1
        return self._replace(x=self.x.op("Pad", missing * pads.ravel()))

    def per_example(self, values: Value) -> Value:
        """[batch] values, to broadcast against this batch with its steps pooled away."""
        return values.unsqueeze(*range(1, len(self.sizes)))


class Call(NamedTuple):
    """A layer to convert, with all of its net's tensors."""

    node: Node
    input: Flow
    tensors: Mapping[str, Array]

    def tensor(self, name: str) -> Array:
        return self.tensors[dotted(self.node.name, name)]

    def optional(self, name: str) -> Array | None:
        return self.tensor(name) if name in self.node.tensors() else None

    def giving(self, y: Value, lengths: Value | None = None) -> Flow:
        """The layer's output, which keeps the input's lengths unless it has others."""
        sizes = self.node.output
        return Flow(y, sizes, (lengths or self.input.lengths) if VARYING in sizes else None)


Converter = Callable[[Any, Call], Value | Flow]
AnyConverter = TypeVar("AnyConverter", bound=Converter)
CONVERTERS: dict[str, Converter] = {}


def converts(*types: str) -> Callable[[AnyConverter], AnyConverter]:
    """Register a function of a layer and its call. It returns a Flow only to change the lengths."""

    def register(converter: AnyConverter) -> AnyConverter:
        CONVERTERS.update(dict.fromkeys(types, converter))
        return converter

    return register


def convert(node: Node, input: Flow, tensors: Mapping[str, Array]) -> Flow:
    call, input.x.graph.scope = Call(node, input, tensors), node.name
    result = CONVERTERS[node.layer.type](node.layer, call)
    return result if isinstance(result, Flow) else call.giving(result)
