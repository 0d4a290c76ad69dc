"""Nets with several heads, and inputs that are joined by sum or product."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from netcli.arrays import Packed, as_sizes, offsets_of, steps_of
from netcli.engine.inference import Inference
from netcli.engine.parameters import Parameters, initial_tensors
from netcli.engine.runner import Runner
from netcli.engine.solver import Solver
from netcli.errors import ExampleError, NetcliError
from netcli.shapes import Origin
from tests.engine.test_resolving import built
from tests.layers.cases.parts import layer

LENGTHS = [3, 0, 1, 4, 2]
STEPS = ["varying", 3]
EACH_STEP = layer("linear", size=4, last_axis=True)


def solved(inputs, layers, heads, join="concat"):
    """`inputs` are pairs of a shape and layers."""
    named = [(str(at), built(own)) for at, (_, own) in enumerate(inputs)]
    solver = Solver(named, built(layers), [(name, built(own)) for name, own in heads.items()], join)
    for unknown, (shape, _) in zip(solver.inputs, inputs, strict=True):
        if shape is not None:
            unknown.fix(as_sizes(shape), Origin("the test gives the input"))
    return solver.solve([])


def drawn(network, random, lengths=LENGTHS):
    return [
        Packed(random.normal(size=(sum(lengths), *chain.input[1:])), offsets_of(lengths))
        if chain.input[0] < 0
        else random.normal(size=(len(lengths), *chain.input))
        for chain in network.inputs
    ]


ONE = {"y": []}
NETS = {
    "heads that could work in place": ([(3, [])], [4], {"a": ["relu", 2], "b": ["batch_norm", "tanh"], "c": [3], "d": []}),
    "heads with no layers": ([(3, [])], [4, "tanh"], {"a": [], "b": [], "c": []}),
    "heads on the input": ([(3, [])], [], {"a": [2], "b": ["tanh"], "c": [1]}),
    "heads on frozen layers": ([(3, [])], [layer("linear", size=4, frozen=True)], {"a": [2], "b": []}),
    "a frozen head": ([(3, [4])], [], {"a": [layer("linear", size=2, frozen=True)], "b": [2]}),
    "heads on a sequence": ([(STEPS, [])], [EACH_STEP], {"a": ["mean", 2], "b": [layer("conv", channels=2, kernel=2), "max"], "c": ["tanh"]}),
    "concat": ([(3, [2]), (2, []), (STEPS, [EACH_STEP, "mean"])], [3], {"a": [2], "b": [1]}),
    "sum": ([(3, [4, "tanh"]), (2, ["linear", "sigmoid"]), (4, [])], ["tanh"], ONE, "sum"),
    "product": ([(3, [4, "tanh"]), (2, ["linear", "layer_norm"]), (4, [])], ["tanh"], {"a": [], "b": [2]}, "product"),
    "product of equal counts": ([([1, 3], [EACH_STEP]), (2, [4])], [], ONE, "product"),
    "sum of sequences": ([(STEPS, [EACH_STEP, "tanh"]), (STEPS, [layer("gru")])], ["last"], ONE, "sum"),
    "product of images": ([([2, 3, 3], [layer("conv", channels=2, kernel=1)]), (3, ["linear"])], ["global_avg_pool"], ONE, "product"),
}  # fmt: skip


@pytest.mark.parametrize("net", NETS.values(), ids=NETS)
def test_gradients_equal_finite_differences(net):
    network, random, nudge = solved(*net), np.random.default_rng(0), 1e-6
    parameters = Parameters(network, initial_tensors(network, 0, 0, {}), np.float64)
    runner = Runner(network, parameters.tensors, parameters, dtype=np.float64)
    inputs = drawn(network, random)
    upstream = [random.normal(size=steps_of(each).shape) for each in runner.forward(inputs)]
    runner.backward([each.copy() for each in upstream])
    assert parameters.gradient.any()
    for index in random.permutation(len(parameters.values))[:80]:
        sums = []
        for change in (nudge, -2 * nudge):
            parameters.values[index] += change
            sums.append(sum(map(np.vdot, map(steps_of, runner.forward(inputs)), upstream)))
        parameters.values[index] += nudge
        assert parameters.gradient[index] == pytest.approx((sums[0] - sums[1]) / (2 * nudge), abs=1e-6)  # fmt: skip


@pytest.mark.parametrize(("join", "operation"), [("sum", np.add), ("product", np.multiply)])
def test_values_follow_the_formula(join, operation):
    network = solved([([1, 4], []), (4, [])], [3], {"a": ["relu"], "b": [], "c": [2]}, join)
    tensors = initial_tensors(network, 0, 0, {})
    first, second = inputs = drawn(network, np.random.default_rng(0))
    shared = operation(first[:, 0], second) @ tensors["0.weight"].T
    expected = [shared.clip(0), shared, shared @ tensors["output.c.0.weight"].T]
    for found, wanted in zip(Inference(network, tensors, batch_size=2)(inputs), expected, strict=True):  # fmt: skip
        assert_allclose(found, wanted, atol=1e-5)
    (inner,) = Inference(network, tensors, input_of="output.c.0")(inputs)
    assert_allclose(inner, shared, atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "layers", "parts", "joined"),
    [
        ([(3, ["linear"]), (2, [8])], [], [(8,), (8,)], (8,)),
        ([(3, ["linear"]), ([4, 2], [])], [], [(4, 2), (4, 2)], (4, 2)),
        ([(3, ["linear"]), (2, ["linear"])], [layer("reshape", shape=[2, 3])], [(6,), (6,)], (6,)),
        ([(1, [layer("embedding", count=5)]), (2, [8])], [], [(1, 8), (8,)], (8,)),
        ([(1, [layer("embedding", count=5)])] * 2, [layer("reshape", shape=6)], [(1, 6)] * 2, (1, 6)),
        ([(None, []), (STEPS, [])], [], [(-1, 3)] * 2, (-1, 3)),
    ],
)  # fmt: skip
def test_shapes_follow_both_ways(inputs, layers, parts, joined):
    network = solved(inputs, layers, ONE, "sum")
    assert [chain.output for chain in network.inputs] == parts
    assert network.main.input == joined


@pytest.mark.parametrize("shape", [4, STEPS])
def test_unequal_shapes_are_refused(shape):
    with pytest.raises(NetcliError, match=r"layer input.0.0 \(linear\) gives \[3\].*Make them agree"):  # fmt: skip
        solved([(2, [3]), (shape, [])], [], ONE, "product")


def test_sequences_of_unequal_lengths_are_refused_with_their_row():
    network, random = solved([(STEPS, [])] * 2, [], ONE, "sum"), np.random.default_rng(0)
    inputs = [drawn(network, random, lengths)[0] for lengths in ([1, 2, 3, 1], [1, 2, 2, 2])]
    with pytest.raises(ExampleError, match=r"input\.0 gives 3 steps and input\.1 gives 2") as error:
        Inference(network, {}, batch_size=2)(inputs)
    assert error.value.example == 2


def test_a_loss_can_read_the_net_without_its_last_layers():
    def outline(network):
        return [node.name for node in network.nodes()], [head.output for head in network.heads]

    heads = {"a": [layer("chain", layers=[2, "softmax"])], "b": [], "c": [3]}
    several = solved([(3, [])], [4, "tanh"], heads)
    lasts = [several.last_layer(head) for head in range(3)]
    assert [last and last.type for last in lasts] == ["softmax", None, "linear"]
    assert outline(several.without_last([True, False, True])) == (["0", "1", "output.a.0.0"], [(2,), (4,), (4,)])  # fmt: skip
    one = solved([(3, [])], [4, 2], ONE)
    assert one.last_layer(0).size == 2
    assert outline(one.without_last([True])) == (["0"], [(4,)])
    assert outline(one.without_last([False])) == outline(one)


def test_a_cut_keeps_the_heads_behind_it():
    network = solved(*NETS["concat"])
    tensors, inputs = initial_tensors(network, 0, 0, {}), drawn(network, np.random.default_rng(0))
    for position in (0, 1):
        backbone, rest = (Inference(part, tensors) for part in network.cut(position))
        for found, wanted in zip(rest(backbone(inputs)), Inference(network, tensors)(inputs), strict=True):  # fmt: skip
            assert_array_equal(found, wanted)


def test_threads_can_share_one_inference():
    network, random = solved([(64, [])], [256, "relu", 64], {"a": [3], "b": []}), np.random.default_rng(0)  # fmt: skip
    inference = Inference(network, initial_tensors(network, 0, 0, {}))
    batches = [[random.standard_normal((500, 64), np.float32)] for _ in range(40)]
    expected = [inference(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(inference, batches), expected, strict=True):
            assert_array_equal(np.hstack(found), np.hstack(wanted))
