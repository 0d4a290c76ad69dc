"""The table of the layers' converters, and what each is given."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from netcli.arrays import VARYING, Array
from netcli.engine.network import Node, dotted
from netcli.onnx_graph import Flow, Value

# Stands in for minus infinity, which would turn a softmax over no steps into NaN.
LOWEST = float(np.finfo(np.float32).min)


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
