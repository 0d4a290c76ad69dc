"""An ONNX graph is built here from ordinary Python expressions."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from google.protobuf.message import Message
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from netcli.arrays import VARYING, Sizes

Part = TypeVar("Part", bound=Message)

# A protobuf message holds under 2 GiB. The rest is room for labels and vocabularies.
MAX_BYTES = 2 * 10**9
# The oldest opsets that suffice, so that the most runtimes can load the file.
_OPSETS = {"": 18, "ai.onnx.ml": 2}


class Port(NamedTuple):
    """A graph's input or output. `facts` is metadata for encoding or decoding it."""

    name: str
    type: str
    sizes: Sizes
    meaning: str
    facts: dict[str, Any]

    @property
    def shape(self) -> list[int | str]:
        return ["batch", *(f"{self.name}_steps" if n == VARYING else n for n in self.sizes)]


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. As operands, floats become float32, and integers int64."""

    graph: "Graph"
    name: str

    def op(self, kind: str, *others: object, **attributes: Any) -> "Value":
        """Add an ONNX operator whose first input is this value."""
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: object) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: object) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: object) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: object) -> "Value":
        return self.op("Div", other)

    def cast(self, dtype: DTypeLike) -> "Value":
        return self.op("Cast", to=_element_type(dtype))

    def transpose(self, *order: int) -> "Value":
        return self.op("Transpose", perm=order)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.op("Unsqueeze", list(axes)) if axes else self

    def shaped(self, sizes: Sizes) -> "Value":
        """Reshape each example of the batch to `sizes`."""
        return self.op("Reshape", [0, *(0 if size == VARYING else size for size in sizes)])

    def reduce(self, kind: str, *axes: int) -> "Value":
        """Reduce along these axes, or along all if none is given."""
        return self.op(f"Reduce{kind}", list(axes), keepdims=0)

    def requiring(self, condition: "Value", message: str, zero: float = 0.0) -> "Value":
        """Return this value, and make the run fail unless `condition` holds everywhere.

        ONNX has no assertion, but an index out of range is an error that names its node.
        """
        failures = condition.op("Not").cast(np.int64).reduce("Sum")
        return self + self.graph.op("Gather", _as_array(zero)[None], failures, name=message)

    def finite(self, message: str) -> "Value":
        """Return this value, and make the run fail if it holds NaN or infinity."""
        return self.requiring(self.op("Abs").op("Less", np.inf), message)


class GraphBatch(NamedTuple):
    """A batch in a graph: `x` is [batch, *sizes], with `lengths` for padded sequences.

    Sequences are padded to at least one step. The padding may hold anything, even NaN, so an
    operation that mixes steps must start from `masked`.
    """

    x: Value
    sizes: Sizes
    lengths: Value | None = None

    def steps(self) -> Value:
        """Return the padded number of steps."""
        return self.x.op("Shape").op("Gather", 1)

    def step_numbers(self) -> Value:
        """Return the positions 0, 1, ... of the padded steps."""
        return self.x.graph.op("Range", 0, self.steps(), 1)

    def is_step(self) -> Value:
        """Return a [batch, steps] mask that is false in the padding."""
        assert self.lengths
        return self.step_numbers().op("Less", self.lengths.unsqueeze(1))

    def masked(self, fill: object = 0.0) -> Value:
        """Return `x` with its padding set to `fill`."""
        if self.lengths is None:
            return self.x
        return self.is_step().unsqueeze(*range(2, len(self.sizes) + 1)).op("Where", self.x, fill)

    def padded_to(self, steps: int | Value) -> "GraphBatch":
        """Pad the sequences to at least this many steps."""
        missing = self.x.graph.op("Sub", steps, self.steps()).op("Max", 0)
        # Pads for every axis, since ONNX Runtime's optimiser mishandles `axes` after a Transpose.
        pads = np.zeros((2, 1 + len(self.sizes)), np.int64)  # Before and after.
        pads[1, 1] = 1
        return self._replace(x=self.x.op("Pad", missing * pads.ravel()))

    def per_example(self, values: Value) -> Value:
        """Reshape [batch] values to broadcast against this batch once its steps are pooled."""
        return values.unsqueeze(*range(1, len(self.sizes)))

    def shaped(self, sizes: Sizes) -> "GraphBatch":
        return GraphBatch(self.x.shaped(sizes), sizes, self.lengths)

    def ports(
        self, name: str, type: str, meaning: str, **facts: Any
    ) -> Iterator[tuple[Port, Value]]:
        """Yield this batch as a graph output, followed by its lengths if it has any."""
        if self.lengths is None:
            yield Port(name, type, self.sizes, f"{meaning}.", facts), self.x
            return
        padding = np.array("", object) if type == "string" else np.zeros((), type)
        x = self.masked(padding).op("Slice", [0], self.lengths.reduce("Max").op("Max", [0]), [1])
        filler = "empty texts" if type == "string" else "zeros"
        meaning += f", padded with {filler} to the longest in the batch."
        yield Port(name, type, self.sizes, meaning, facts), x
        yield (
            Port(f"{name}_lengths", "int64", (), "Each output's number of steps.", {}),
            self.lengths,
        )


class Graph:
    """Collects a graph's nodes, constants, inputs and outputs, and gives them unique names."""

    def __init__(self, reserved: Sequence[str]) -> None:
        """Start an empty graph in which the `reserved` names are kept for outputs."""
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.scope = ""  # A prefix for new nodes' names, which helps in inspecting the file.
        self.opsets = dict(_OPSETS)
        self._names = set(reserved)
        self._columns: dict[tuple[str, str], Value] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._constant_names: dict[bytes, str] = {}  # By the digests of their values.
        self._sparse_constants: list[onnx.SparseTensorProto] = []

    def op(self, kind: str, *inputs: object, name: str = "", **attributes: Any) -> Value:
        """Add an ONNX operator. Inputs that are not values become constants."""
        names = [self._name_of(operand) for operand in inputs]
        name = self._unique_name(f"{self.scope}/{name or kind}/{len(self._nodes)}")
        outputs = [name, f"{name}/indices"] if kind == "TopK" else [name]  # It requires both.
        self._nodes.append(helper.make_node(kind, names, outputs, name, **attributes))
        return Value(self, name)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def scan(self, body: Callable[..., Value], inputs: Sequence[tuple[Value, DTypeLike]]) -> Value:
        """Apply `body` along the first axis of the inputs, and stack its float32 results."""
        outer, self._nodes = self._nodes, []
        names = [self._unique_name(f"{value.name}/each") for value, _ in inputs]
        result = body(*(Value(self, name) for name in names))
        *given, output = (
            helper.make_tensor_value_info(name, _element_type(dtype), None)
            for name, dtype in zip(
                [*names, result.name], [*(dtype for _, dtype in inputs), np.float32], strict=True
            )
        )
        inner, self._nodes = helper.make_graph(self._nodes, "each", given, [output]), outer
        return self.op("Scan", *(x for x, _ in inputs), body=inner, num_scan_inputs=len(inputs))

    def include(self, model: onnx.ModelProto) -> Value:
        """Add another model's nodes, whose names must be unused, and return its first output."""
        for opset in model.opset_import:
            domain = "" if opset.domain == "ai.onnx" else opset.domain
            self.opsets[domain] = max(self.opsets.get(domain, 0), opset.version)
        self._nodes += model.graph.node
        self._constants += model.graph.initializer
        self._sparse_constants += model.graph.sparse_initializer
        return Value(self, model.graph.output[0].name)

    def input(self, port: Port) -> Value:
        self.inputs.append(port._replace(name=self._unique_name(port.name)))
        return Value(self, self.inputs[-1].name)

    def column(self, name: str, type: str, meaning: str, **facts: Any) -> Value:
        """Declare an input of one value per example, shared by the encoders that read it."""
        if (name, type) not in self._columns:
            self._columns[name, type] = self.input(Port(name, type, (), meaning, facts))
        return self._columns[name, type]

    def column_of_steps(self, port: Port) -> None:
        """Declare an input of several values per example, which `column` then returns flattened."""
        if (port.name, port.type) not in self._columns:
            self._columns[port.name, port.type] = self.input(port).op("Reshape", [-1])

    def output(self, port: Port, value: Value) -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [port.name]))
        self.outputs.append(port)

    def finished(self) -> onnx.ModelProto:
        """Return the complete ONNX model."""
        inputs, outputs = (list(map(_value_info, ports)) for ports in (self.inputs, self.outputs))
        graph = helper.make_graph(self._nodes, "netcli", inputs, outputs, self._constants)
        graph.sparse_initializer.extend(self._sparse_constants)
        domains = sorted({node.domain for node in parts_of(graph, onnx.NodeProto)})
        opsets = [helper.make_opsetid(domain, self.opsets[domain]) for domain in domains]
        return helper.make_model(
            graph,
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            producer_name="netcli",
            producer_version=version("netcli"),
        )

    def _name_of(self, operand: object) -> str:
        if operand is None:  # An optional input that is left out.
            return ""
        if isinstance(operand, Value):
            return operand.name
        # Equal constants are stored once, and so are the tensors that layers share.
        constant = numpy_helper.from_array(_as_array(operand))
        digest = hashlib.sha256(constant.SerializeToString()).digest()
        if digest not in self._constant_names:
            constant.name = self._unique_name(f"{self.scope}/constant/{len(self._constants)}")
            self._constant_names[digest] = constant.name
            self._constants.append(constant)
        return self._constant_names[digest]

    def _unique_name(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def parts_of(message: Message, kind: type[Part]) -> Iterator[Part]:
    """Yield every message of a kind at any depth: in subgraphs, functions and attributes too."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, onnx.TensorProto):  # Listing its fields would copy its values.
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if isinstance(value, Message) else value:
                    yield from parts_of(inner, kind)


def _as_array(operand: object) -> Any:
    if isinstance(operand, np.ndarray | np.generic):
        return np.asarray(operand)
    return np.asarray(operand, np.float32 if isinstance(operand, float) else np.int64)


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _value_info(port: Port) -> onnx.ValueInfoProto:
    element = _element_type(object if port.type == "string" else port.type)
    return helper.make_tensor_value_info(port.name, element, port.shape, port.meaning)
