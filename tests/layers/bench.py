"""A case from the table, set up with random tensors and inputs."""

import numpy as np

import netcli
from netcli.arrays import Packed, offsets_of, steps_of
from netcli.engine.parameters import Parameters, arranged
from netcli.engine.runner import Runner, output_values
from netcli.kernels.context import NO_OFFSETS
from netcli.kernels.randomness import StepKey

LENGTHS = [3, 0, 1, 6, 2]


class Bench:
    def __init__(self, case, dtype=np.float64):
        self.case, self.dtype, self.random = case, dtype, np.random.default_rng(0)
        self.model = netcli.initialize({"input": {"shape": case.shape}, "layers": case.layers})
        self.network = self.model.network
        self.tensors = {name: self._draw(slot) for name, slot in self.network.slots.items()}
        is_sequence = case.shape[:1] == ["varying"]
        shape = (sum(LENGTHS), *case.shape[1:]) if is_sequence else (len(LENGTHS), *case.shape)
        if case.indices:
            x = self.random.integers(case.indices, size=shape)
        else:
            x = self.random.normal(size=shape).astype(dtype)
        self.inputs = Packed(x, offsets_of(LENGTHS)) if is_sequence else x

    def _draw(self, slot):
        if slot.tensor.fitted:
            values = slot.node.layer.fit(self.random.normal(size=(50, *map(abs, slot.node.input))))
            return arranged(values[slot.short_name], slot.tensor, self.dtype)
        values = self.random.normal(scale=0.6, size=slot.tensor.shape)
        is_variance = slot.short_name == "running_var"
        return arranged(values**2 + 0.5 if is_variance else values, slot.tensor, self.dtype)

    def infer(self, inputs):
        return Runner(self.network, self.tensors, dtype=self.dtype).forward([inputs])[0]

    def start_training(self):
        self.parameters = Parameters(self.network, self.tensors, self.dtype)
        self.runner = Runner(
            self.network, self.parameters.tensors, self.parameters, dtype=self.dtype
        )
        # Training never asks for the input's gradient, but the checks do.
        self.runner._terms.clear()  # Or each tensor would count as used twice.
        self.ctx = self.runner._context(self.network.main, not self.case.indices)

    def forward(self):
        self.runner.shared.random.start(StepKey(1))
        offsets = self.inputs.offsets if isinstance(self.inputs, Packed) else NO_OFFSETS
        self.ctx.forward(steps_of(self.inputs), offsets)
        return output_values(self.ctx)

    def gradients(self, upstream):
        """By tensor name, and the input's under "x"."""
        self.forward()
        found = {"x": self.ctx.backward(upstream.copy()).copy()}
        found |= {name: each.copy() for name, each in self.parameters.gradients.items()}
        for name, sparse in self.parameters.sparse_gradients.items():
            found[name] = np.zeros_like(self.tensors[name])
            found[name][sparse.rows] = sparse.values
        if self.case.indices:
            del found["x"]
        return found

    def upstream(self):
        return self.random.normal(size=steps_of(self.forward()).shape).astype(self.dtype)
