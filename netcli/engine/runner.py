"""Runs a net forward and backward over buffers of its own."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from netcli.arrays import Array, Packed, Values, is_varying
from netcli.engine.network import Network, Node
from netcli.engine.parameters import Parameters
from netcli.kernels.frame import NO_OFFSETS, Context, Frame
from netcli.kernels.gradients import FactoredGradient
from netcli.layers.base import Container

_WORTH_FACTORING = 2**14


class Runner:
    """One thread's use of a net. What it returns lasts until its next call.

    Given `parameters`, it trains: dropout is on, and `backward` fills their gradients.
    `in_place=False` keeps every layer's output, for `frames` to show. `may_factor` leaves the
    last large gradients as factors, for the update to multiply out.
    """

    def __init__(
        self,
        network: Network,
        tensors: Mapping[str, Array],
        parameters: Parameters | None = None,
        *,
        dtype: DTypeLike = np.float32,
        in_place: bool = True,
        may_factor: bool = False,
    ) -> None:
        self.context = Context(dtype, training=parameters is not None)
        self.frames: dict[str, Frame] = {}
        self._network, self._tensors, self._parameters = network, tensors, parameters
        self._in_place, self._may_factor = in_place, may_factor
        self._inputs = [self._frame(node, False) for node in network.inputs]
        self._main = self._frame(network.main, any(each.needs_backward for each in self._inputs))

    def _frame(self, node: Node, needs_input_gradient: bool) -> Frame:
        frame = Frame(node.layer, node.input, node.output, self.context)
        self.frames.setdefault(node.name, frame)
        frame.needs_input_gradient = frame.needs_backward = needs_input_gradient
        self._bind_tensors(node, frame)
        sequential = isinstance(node.layer, Container) and node.layer.is_sequential
        spared = False
        for child in node.children:
            inner = self._frame(child, frame.needs_backward if sequential else needs_input_gradient)
            inner.may_overwrite_input = spared
            spared = sequential and self._in_place and child.layer.spares_output
            frame.needs_backward |= inner.needs_backward
            frame.children.append(inner)
        return frame

    def _bind_tensors(self, node: Node, frame: Frame) -> None:
        slots = self._network.slots_of(node)
        frame.tensors = {slot.short_name: self._tensors[slot.name] for slot in slots}
        trained = [slot for slot in slots if slot.is_trained]
        if self._parameters is None or not trained:
            return
        frame.needs_backward = True
        frame.updates_statistics = all(slot.multiplier for slot in slots if slot.tensor.statistic)
        for slot in trained:
            name, key, parameters = slot.name, slot.short_name, self._parameters
            # With no input gradient to follow, nothing overwrites the factors before the update.
            is_last = slot.tensor.factorable and not frame.needs_input_gradient
            if slot.tensor.sparse:
                frame.sparse_gradients[key] = parameters.sparse_gradients[name]
            elif self._may_factor and is_last and slot.size >= _WORTH_FACTORING:
                frame.factored_gradients[key] = parameters.factored_gradients[name] = (
                    FactoredGradient()
                )
            else:
                frame.gradients[key] = parameters.gradients[name]

    def forward(self, inputs: Sequence[Values]) -> Values:
        first = self._inputs[0]
        if len(inputs) > 1:
            self._main.forward(self._join(inputs), NO_OFFSETS)
        elif first.children:
            self._main.forward(_enter(first, inputs[0]), first.output_offsets)
        else:
            _enter(self._main, inputs[0])
        return output_values(self._main)

    def _join(self, inputs: Sequence[Values]) -> Array:
        rows = len(inputs[0])
        parts = [
            _enter(frame, values).reshape(rows, math.prod(frame.output_sizes))
            for frame, values in zip(self._inputs, inputs, strict=True)
        ]
        joined = self._main.buffers.get("joined", (rows, *self._main.input_sizes))
        return np.concatenate(parts, axis=1, out=joined)

    def backward(self, gradient: Array) -> None:
        """Take the gradient of the last output, which may be overwritten, back to the tensors."""
        gradient = self._main.backward(gradient)
        if not self._main.needs_input_gradient:
            return
        if len(self._inputs) == 1:
            self._inputs[0].backward(gradient)
            return
        start = 0
        for frame in self._inputs:
            stop = start + math.prod(frame.output_sizes)
            if frame.needs_backward:
                frame.backward(frame.as_output(np.ascontiguousarray(gradient[:, start:stop])))
            start = stop


def input_values(frame: Frame) -> Values:
    return Packed(frame.x, frame.offsets) if is_varying(frame.input_sizes) else frame.x


def output_values(frame: Frame) -> Values:
    return Packed(frame.y, frame.output_offsets) if is_varying(frame.output_sizes) else frame.y


def _enter(frame: Frame, values: Values) -> Array:
    if isinstance(values, Packed):
        return frame.forward(values.steps, values.offsets)
    return frame.forward(values, NO_OFFSETS)
