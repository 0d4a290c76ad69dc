"""Members that run as one stack answer as each does alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from netcli.engine.inference import Inference, members_inference
from netcli.engine.parameters import arranged
from tests.engine.test_heads import ONE, solved
from tests.layers.cases.parts import layer

NUMBERS = layer("numeric_embedding", bins=70, waves=2)
LABELS = layer("embedding", count=7, size=3)
NETS = {
    "table": ([([4], [NUMBERS]), ([2], [LABELS]), ([3], [])], ["scale", 6, "relu", "dropout", 3, "softmax"]),
    "numbers after a layer": ([([4], [5, NUMBERS])], [2]),
    "branches": ([([2, 4], [])], [layer("residual", layers=[layer("linear", size=4, last_axis=True), "silu"]), "scale", 2]),
    "a layer that cannot stack": ([([4], [])], [3, "layer_norm"]),
}  # fmt: skip


@pytest.mark.parametrize("rows", [0, 1, 700])
@pytest.mark.parametrize("shares_edges", [False, True])
@pytest.mark.parametrize(("inputs", "layers"), NETS.values(), ids=NETS)
def test_a_stack_equals_its_members(inputs, layers, shares_edges, rows):
    network, random = solved(inputs, layers, ONE), np.random.default_rng(0)

    def drawn(slot):
        values = random.normal(0, 0.5, slot.tensor.shape)
        if slot.short_name == "edges":
            values = np.sort((np.random.default_rng(1) if shares_edges else random).normal(size=values.shape))  # fmt: skip
        return arranged(values, slot.tensor)

    members = [{name: drawn(slot) for name, slot in network.slots.items()} for _ in range(3)]
    x = [
        random.integers(7, size=(rows, *shape)) if own == [LABELS] else random.standard_normal((rows, *shape), np.float32)
        for shape, own in inputs
    ]  # fmt: skip
    together = members_inference(network, members, 256)(x)
    for outputs, tensors in zip(together, members, strict=True):
        assert_allclose(outputs[0], Inference(network, tensors)(x)[0], rtol=1e-4, atol=1e-4)
        assert len(outputs[0]) == rows
