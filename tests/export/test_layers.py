"""Every layer gives the same in ONNX Runtime."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import netcli
from netcli.arrays import Packed
from netcli.export.layers import CONVERTERS
from netcli.layers import Layer
from tests.export.running import TOLERANCE, exported, padded
from tests.layers.bench import Bench
from tests.layers.cases import CASES
from tests.layers.cases.images import conv
from tests.layers.cases.parts import SEQUENCE, Case, layer

# Padding that has been through other layers, and branches that pad differently.
STACKS = {
    "unequal branches": [layer("residual", layers=[conv(3, 4, padding="same"), "max_pool"], shortcut=["avg_pool"]), "last"],
    "two convolutions": [conv(2, 3, padding="same"), conv(2, 3, padding="same"), "max"],
    "strided branches": [layer("parallel", branches=[conv(2, 1, stride=2), conv(2, 3, stride=2, padding=1)])],
    "pools, then steps": [layer("max_pool", kernel=3), layer("gru", size=4, bidirectional=True), layer("attention", heads=2), "max"],
    "padded average": [layer("avg_pool", kernel=3, stride=2, padding=1), layer("softmax", axis=0), "sum"],
    "strides in windows": [layer("windows", length=3, layers=[conv(2, 3, stride=2, padding=1), layer("positions", length=2)])],
    "a token in each window": [layer("windows", length=2, layers=["class_token", "attention"]), "mean"],
    "attention with a window": [layer("attention", window=2)],
    "causal attention with a window": [layer("attention", window=3, causal=True)],
    "positions with a window": [layer("positions", length=3, window=2)],
    "transformer": [layer("positions", length=6), layer("residual", layers=["layer_norm", "attention"]), "mean"],
}  # fmt: skip
NETS = CASES | {name: Case(layers, SEQUENCE, None) for name, layers in STACKS.items()}
WINDOWED = [
    layer("embedding", count=3, size=2, positions=9, padding_index=1, window=2),
    layer("positions", length=3, window=3),
    layer("attention", window=2),
]
NETS["an embedding with a window"] = Case(WINDOWED, ["varying"], None, indices=3)
NETS["windows of fixed steps"] = Case(WINDOWED, [5], None, indices=3)


def test_every_layer_has_a_converter():
    assert set(CONVERTERS) == set(Layer.members)


@pytest.mark.parametrize("case", NETS.values(), ids=NETS)
def test_a_layer_gives_the_same_whatever_the_batch_and_the_padding(case, tmp_path):
    bench, dtype = Bench(case, np.float32), np.int64 if case.indices else np.float64
    bench.model = replace(
        bench.model, members=[bench.model.members[0]._replace(tensors=bench.tensors)]
    )
    run, is_sequence = exported(bench.model, tmp_path), isinstance(bench.inputs, Packed)
    examples = bench.inputs.unpacked() if is_sequence else list(bench.inputs)
    expected = netcli.predict(bench.model, {"x": examples})["output"]
    fills = (0, -99, 99) if case.indices else (0.0, np.nan, 1e300)
    # Example 1 is the empty sequence.
    batches = (slice(None), fills[0], 0), (slice(None), fills[1], 5), (slice(1, 2), fills[0], 0)
    for rows, fill, spare in (*batches, (slice(1, 3), fills[2], 1)):
        if is_sequence:
            x, lengths = padded(examples[rows], fill, dtype, spare)
            feed = {"input": x, "input_lengths": lengths}
        else:
            feed = {"input": np.array(examples[rows], dtype)}
        found, wanted = run(feed), expected[rows]
        if "output_lengths" in found:
            wanted, lengths = padded(wanted, 0, np.float32)
            assert_array_equal(found["output_lengths"], lengths)
        assert_allclose(found["output"], wanted, **TOLERANCE, strict=True)


@pytest.mark.parametrize("pool", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("between", [[], ["dropout"]])
def test_padding_is_kept_apart_from_pooling(pool, between, tmp_path):
    """ONNX Runtime 1.19 to 1.22 would merge them, and give -1 for the border or fail to load."""
    layers = [layer("pad", padding=2), *between, pool]
    run = exported(netcli.initialize({"input": {"shape": [1, 2, 2]}, "layers": layers}), tmp_path)
    found = run({"input": np.full((1, 1, 2, 2), -1.0)})["output"]
    assert_array_equal(found[0, 0], [[0, 0, 0], [0, -1, 0], [0, 0, 0]])
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    (padded_name,) = next(node.output for node in nodes if node.op_type == "Pad")
    assert [node.op_type for node in nodes if padded_name in node.input] == ["Max"]
