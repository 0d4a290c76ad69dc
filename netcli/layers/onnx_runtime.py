"""Reading, checking and running an ONNX graph that another program exported.

ONNX Runtime gets a graph only through `checked`, which refuses anything that names a file or an
operator from elsewhere. Its sessions have no threads of their own: netcli's pool shares out the
rows, so `--threads` holds, and a forked worker can go on using its parent's session.
"""

import threading
import weakref
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from netcli.arrays import Array, Sizes, describe
from netcli.errors import NetcliError, extra, listed, printable, quoted, suggestion
from netcli.onnx_graph import MAX_BYTES, parts_of
from netcli.system.machine import format_bytes

Activation = Literal["softmax", "sigmoid", "none"]

_BUILT_IN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_OPENS_FILES = ("EPContext", "Snpe")  # These load a compiled net, which may be a file.
# Operators after which probabilities are still probabilities.
_KEEPS_VALUES = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
_KEEPS_VALUES |= {"QuantizeLinear", "DequantizeLinear"}


class Behaviour(NamedTuple):
    """What a graph was seen to do with inputs of one shape."""

    output: Sizes
    batch: int | None  # The number of examples that each run must have, if any.
    activation: Activation


class GraphFile:
    """An ONNX file, with its side files read in, cut down to what one output needs."""

    def __init__(self, path: Path, output: str | None) -> None:
        try:
            model = _parsed(_read(path))
            _inline_external_data(model, path)
            self.output, self.labels = _chosen_output(model.graph, output)
            _prune(model, self.output)
            self.data = np.frombuffer(model.SerializeToString(), np.uint8)
            self.dtype, self.input = input_of(model)
        except NetcliError as error:
            raise NetcliError(error.message, error.place or str(path)) from error
        self._last_operator = _last_operator(model.graph, self.output)
        self._seen: dict[Sizes, Behaviour] = {}

    def behaviour(self, sizes: Sizes) -> Behaviour:
        """Run the graph on random examples of this shape, since what it declares may be wrong."""
        if sizes not in self._seen:
            self._seen[sizes] = self._probe(sizes)
        return self._seen[sizes]

    def _probe(self, sizes: Sizes) -> Behaviour:
        session, batch = session_of(self.data), self.input[0] if self.input else None
        values = np.random.default_rng(0).random((batch or 3, *sizes))
        values[1:] *= 1.4  # Dynamic quantisation scales a batch by its largest value.
        x = (values if self.dtype.kind == "f" else values.round()).astype(self.dtype)
        first = session.run(x[:1].repeat(batch or 1, 0))
        if not np.array_equal(first, session.run(x[:1].repeat(batch or 1, 0)), equal_nan=True):
            raise NetcliError(
                "the graph gives different outputs for the same input. Export it in evaluation "
                "mode, without dropout or sampling."
            )
        y = None if batch == 1 else _independent_outputs(session, x)
        if y is None or (not batch and first.size != y[0].size):
            if (batch or 1) > 1:
                raise NetcliError(
                    f"the graph takes {describe(self.input or [])}, but does not give each of "
                    f"those {batch} rows an output of its own. Export it in evaluation mode, with "
                    "the batch as the first axis of its input and output."
                )
            batch, y = 1, first if first.shape[:1] == (1,) else first[None]
        if not y.size:
            raise NetcliError(f"the graph's output {quoted(self.output)} is empty. Choose another.")
        return Behaviour(y.shape[1:] or (1,), batch, self._activation(y))

    def _activation(self, y: Array) -> Activation:
        """Tell which function made these outputs probabilities, if any did."""
        if self._last_operator == "Sigmoid":
            return "sigmoid"
        sums = (y.sum(axis, np.float64) for axis in range(1, y.ndim) if y.shape[axis] > 1)
        is_distribution = y.min() >= 0 and any(np.allclose(s, 1, atol=2e-3) for s in sums)
        return "softmax" if is_distribution or self._last_operator == "Softmax" else "none"


def _independent_outputs(session: "Session", x: Array) -> Array | None:
    """Run a batch, or return None if that fails or if one row's output depends on the others."""
    try:
        y, alone = session.run(x), {at: session.run(x[[at] * len(x)]) for at in (0, -1)}
    except NetcliError:
        return None
    are_equal = y.shape[:1] == (len(x),) and all(
        other.shape == y.shape and np.allclose(y[at], other[at], 1e-5, 1e-7, equal_nan=True)
        for at, other in alone.items()
    )
    return y if are_equal else None


class Session:
    """A graph that is loaded in ONNX Runtime. Several threads may run it at once."""

    def __init__(self, data: Array) -> None:
        with extra("onnx"):
            import onnxruntime

        model = checked(data)
        self.dtype, self._shape = input_of(model)
        self._input = model.graph.input[0].name
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # Its errors are raised too.
        # The same bytes must not be read as ONNX Runtime's own format, which was not checked.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        serialized = model.SerializeToString()
        del model
        try:
            self._session = onnxruntime.InferenceSession(
                serialized, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # Its exceptions have no narrower base.
            raise NetcliError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load the graph "
                f"({reason_for(error)}). Upgrade onnxruntime, or export the graph again."
            ) from error

    def run(self, x: Array) -> Array:
        """Compute the graph's output for one batch."""
        given = x.reshape(-1) if self._shape is not None and len(self._shape) == 1 else x
        try:
            (y,) = self._session.run(None, {self._input: np.ascontiguousarray(given, self.dtype)})
        except Exception as error:
            raise NetcliError(
                f"the graph fails on an input of shape {describe(x.shape[1:])} "
                f"({reason_for(error)}). Give it inputs like those that it was exported for."
            ) from error
        if not isinstance(y, np.ndarray) or y.dtype.kind not in "fiub":
            raise NetcliError("the graph's output is not an array of numbers. Choose another.")
        return y


_sessions: dict[int, Session] = {}
_loading = threading.Lock()


def session_of(data: Array) -> Session:
    """Return the session of a serialised graph, which lasts as long as that array does."""
    with _loading:
        if id(data) not in _sessions:
            _sessions[id(data)] = Session(data)
            weakref.finalize(data, _sessions.pop, id(data))
        return _sessions[id(data)]


def reason_for(error: Exception) -> str:
    """Put an error of ONNX Runtime on one line, without its prefix and status code."""
    return printable(" ".join(str(error).split()).split(" : ", 3)[-1][:400])


def checked(data: Array) -> onnx.ModelProto:
    """Parse a stored graph, and refuse it if running it could open a file or load an operator."""
    model = _parsed(data.tobytes())
    model.DiscardUnknownFields()  # A newer runtime might act on what cannot be checked here.
    del model.metadata_props[:]  # It can hold the runtime's settings, such as files to write.
    functions = {(function.domain, function.name) for function in model.functions}
    for part in parts_of(model, Message):
        if isinstance(part, onnx.TensorProto) and (part.data_location or part.external_data):
            raise NetcliError(
                f"the graph's tensor {quoted(part.name)} refers to another file, which a model "
                "may not read. Import the graph again from its ONNX file."
            )
        if isinstance(part, onnx.NodeProto):
            is_known = part.domain in _BUILT_IN_DOMAINS or (part.domain, part.op_type) in functions
            if not is_known or part.op_type in _OPENS_FILES:
                raise NetcliError(
                    f"the graph uses the custom operator {quoted(f'{part.domain}.{part.op_type}')}"
                    ", and netcli loads none. Export it with standard operators only."
                )
    if len(model.graph.output) != 1:
        raise NetcliError("the stored graph must have one output. Import it again.")
    return model


def input_of(model: onnx.ModelProto) -> tuple[np.dtype[Any], list[int | None] | None]:
    """Find the type of a graph's one input, and any shape, with None for each dynamic size."""
    if len(inputs := model.graph.input) != 1:
        names = listed([input.name for input in inputs]) or "none"
        raise NetcliError(
            f"the graph has {len(inputs)} inputs ({names}), but an onnx layer feeds one. Export a "
            "wrapper that takes one tensor, and computes the others from it."
        )
    tensor, name = inputs[0].type.tensor_type, quoted(inputs[0].name)
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else object)
    if dtype.kind not in "fiub" or dtype.isbuiltin != 1:
        raise NetcliError(
            f"the graph's input {name} is not an array of floats or integers. Export the part "
            "that takes numbers, and let an encoder prepare them."
        )
    if not tensor.HasField("shape"):
        return dtype, None
    if not tensor.shape.dim:
        raise NetcliError(f"the graph's input {name} has no batch axis. Export it with one.")
    return dtype, [size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim]


def _parsed(data: bytes) -> onnx.ModelProto:
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise NetcliError("this is not an ONNX graph, or it is cut short. Export or copy it again.")
    return model


def _read(path: Path, start: int = 0, length: int | None = None, room: int = MAX_BYTES) -> bytes:
    """Read a span of a regular file, if it fits in the `room` that the graph has left."""
    if not path.is_file():
        raise NetcliError("there is no such file. Check its name and folder.", str(path))
    available = path.stat().st_size - start
    length = available if length is None else length
    if start < 0 or not 0 <= length <= available:
        raise NetcliError("this file is cut short, or is from another export.", str(path))
    if length > room:
        limit = format_bytes(MAX_BYTES)
        raise NetcliError(f"the graph and its weights exceed {limit}. Export a smaller net.")
    try:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(length)
    except OSError as error:
        raise NetcliError(f"cannot read this file: {error.strerror}.", str(path)) from error


def _inline_external_data(model: onnx.ModelProto, path: Path) -> None:
    """Read the tensors that are stored outside the graph, from files in its own folder only."""
    room = MAX_BYTES - path.stat().st_size
    # A download cache links both the graph and its side file into one other folder.
    folders = (path.parent.resolve(), path.resolve().parent)
    for tensor in parts_of(model, onnx.TensorProto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            name = entries.get("location", "").removeprefix("./")
            is_plain = name and name.isprintable() and Path(name).name == name and name[0] != "."
            if not is_plain or (side := path.with_name(name)).resolve().parent not in folders:
                raise NetcliError(
                    f"the graph keeps weights in {quoted(name)}, but only a file beside it is "
                    "read. Export it again, with its weights in the same folder."
                )
            if not side.is_file():
                raise NetcliError(
                    f"the graph keeps its weights in {quoted(name)}. Put that file beside it."
                )
            start, length = entries.get("offset", "0"), entries.get("length")
            if not start.isdecimal() or not (length or "0").isdecimal():
                raise NetcliError(f"the tensor {quoted(tensor.name)} is damaged. Export it again.")
            tensor.raw_data = data = _read(side, int(start), int(length) if length else None, room)
            room -= len(data)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _chosen_output(graph: onnx.GraphProto, name: str | None) -> tuple[str, list[str]]:
    """Name the tensor to compute, with its class labels if the graph lists them."""
    producers = {output: node for node in graph.node for output in node.output}
    declared = [output.name for output in graph.output]
    if name is None:
        # scikit-learn's classifiers give a label beside the probabilities that it follows from.
        kinds = {output.name: output.type.tensor_type.elem_type for output in graph.output}
        labels = (onnx.TensorProto.INT64, onnx.TensorProto.STRING)
        candidates = [output for output in declared if kinds[output] not in labels] or declared
        if len(candidates) > 1:
            raise NetcliError(
                f"the graph has {len(declared)} outputs ({listed(declared)}). Name one as the "
                "`output` of its onnx layer, or with import --graph-output."
            )
        (name,) = candidates
    if name not in producers and name not in declared:
        raise NetcliError(
            f"the graph has no tensor {quoted(name)}.{suggestion(name, producers)} Its outputs are "
            f"{listed(declared)}, and its last tensors {listed(reversed(producers), 6)}."
        )
    node = producers.get(name)
    while node and node.op_type == "Identity":
        node = producers.get(node.input[0])
    if node and node.op_type == "ZipMap" and node.attribute:  # It turns each row into a mapping.
        classes = node.attribute[0]
        texts = (label.decode(errors="replace") for label in classes.strings)
        return node.input[0], [*map(str, classes.ints), *texts]
    return name, []


def _prune(model: onnx.ModelProto, output: str) -> None:
    """Make this tensor the only output, and drop the nodes and weights that it does not need."""
    graph, needed, unused = model.graph, {output}, []
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.intersection(node.output) - {""}:
            needed.update(name for inner in parts_of(node, onnx.NodeProto) for name in inner.input)
            subgraphs = parts_of(node, onnx.GraphProto)
            needed.update(value.name for inner in subgraphs for value in inner.output)
        else:
            unused.append(index)
    for index in unused:
        del graph.node[index]
    weights = {tensor.name for tensor in graph.initializer}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in weights:  # Older exporters list the weights as inputs too.
            del graph.input[index]
    model.ir_version = max(model.ir_version, 4)  # The first that lets them be left out.
    # Declared shapes are often those of the batch that was traced, and the runtime infers its own.
    del graph.output[:], graph.value_info[:]
    graph.output.add(name=output)
    for node in parts_of(model, onnx.NodeProto):  # Exporters put source paths and code here.
        node.ClearField("doc_string")
        node.ClearField("metadata_props")


def _last_operator(graph: onnx.GraphProto, name: str) -> str | None:
    """Name the last operator that changes the values of a tensor."""
    for node in reversed(graph.node):
        if name in node.output:
            if node.op_type not in _KEEPS_VALUES or not node.input:
                return str(node.op_type)
            name = node.input[0]
    return None
