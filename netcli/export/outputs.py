"""The decoders, and the graph's outputs."""

import math
from typing import Any

import numpy as np

from netcli.arrays import Sizes, is_varying
from netcli.errors import listed
from netcli.export.flow import Flow
from netcli.features.decoders import ClassDecoder, MultiLabelDecoder, NumberDecoder
from netcli.model.model import Model
from netcli.onnx_graph import Port, Value

NAMES = ("prediction", "probabilities", "output", "output_lengths")


def answers(model: Model, flow: Flow) -> Value:
    """One member's outputs as probabilities or in the target's units: what is averaged."""
    decoder, step = model.decoder, flow.sizes[is_varying(flow.sizes) :]
    x = flow.masked().finite("the output is not a finite number")
    if isinstance(decoder, NumberDecoder):
        mean, std = (each.reshape(step).astype(float) for each in decoder.scaling(math.prod(step)))
        return x.cast(np.float64) * std + mean
    if isinstance(decoder, ClassDecoder) and model.last_layer not in ("softmax", "sigmoid"):
        return x.op("Softmax") if math.prod(step) > 1 else x.op("Sigmoid")
    return x


def give(model: Model, flow: Flow) -> None:
    """Declare the outputs, from the members' mean answer."""
    decoder, x, count = model.decoder, flow.x, math.prod(flow.sizes)
    targets = model.spec.output.targets
    named = f" for {listed(targets)}" if len(targets) == count else ""
    if flow.lengths is not None:
        _give_sequences(flow, flow.lengths, isinstance(decoder, NumberDecoder))
    elif isinstance(decoder, ClassDecoder) and decoder.labels:
        _give_classes(x.shaped((count,)), count, decoder.labels)
    elif isinstance(decoder, MultiLabelDecoder):
        x = x.shaped((count,))
        chosen = x.op("Greater", 0.5).cast(np.int64)
        _give(chosen, "prediction", "int64", (count,), f"0 or 1{named}.", targets=targets)
        _give(x, "probabilities", "float32", (count,), "The probability of each 1.")
    elif isinstance(decoder, NumberDecoder):
        sizes, meaning = () if count == 1 else (count,), f"The answer{named}, in its own units."
        _give(x.shaped(sizes), "prediction", "float64", sizes, meaning, targets=targets)
    else:
        _give(x, "output", "float32", flow.sizes, "The net's output.")


def _give_classes(table: Value, units: int, labels: list[str]) -> None:
    graph = table.graph
    if units == 1:
        table = graph.join([graph.op("Sub", 1.0, table), table], 1)
    chosen = graph.op("Gather", np.array(labels, object), table.op("ArgMax", axis=1, keepdims=0))
    _give(chosen, "prediction", "string", (), "The likeliest label.")
    meaning = f"Those of {listed(labels, 3)}, in the order of `labels`."
    _give(table, "probabilities", "float32", (len(labels),), meaning, labels=labels)


def _give_sequences(flow: Flow, lengths: Value, in_units: bool) -> None:
    longest = lengths.reduce("Max").op("Max", [0])
    x = flow.masked(np.float64(0) if in_units else 0.0).op("Slice", [0], longest, [1])
    meaning = "The net's output, padded with zeros to the longest in the batch."
    _give(x, "output", "float64" if in_units else "float32", flow.sizes, meaning)
    _give(lengths, "output_lengths", "int64", (), "Each output's number of steps.")


def _give(value: Value, name: str, type: str, sizes: Sizes, meaning: str, **facts: Any) -> None:
    value.graph.output(Port(name, type, sizes, meaning, facts), value)
