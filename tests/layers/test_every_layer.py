"""The checks that every layer passes."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import netcli
from netcli.arrays import Packed, concatenate, is_varying, select, steps_of
from netcli.layers import Layer
from tests.layers.bench import LENGTHS, Bench
from tests.layers.cases import CASES

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def examples(values):
    return values.unpacked() if isinstance(values, Packed) else list(values)


def test_the_table_covers_every_layer():
    """The onnx layer has no gradient to check, and has tests of its own."""
    nets = (Bench(case).network for case in CASES.values())
    assert {node.layer.type for net in nets for node in net.nodes()} == set(Layer.members) - {
        "onnx"
    }


@every_case
def test_declared_shape_and_dtype_are_real(case):
    bench = Bench(case, np.float32)
    declared, output = bench.network.main.output, bench.infer(bench.inputs)
    assert len(output) == len(LENGTHS)
    assert isinstance(output, Packed) == is_varying(declared)
    assert steps_of(output).shape[1:] == declared[is_varying(declared) :]
    if isinstance(output, Packed):
        lengths = bench.network.output_lengths(0, np.array(LENGTHS))
        assert_array_equal(np.diff(output.offsets), lengths)
    assert steps_of(output).dtype == np.float32
    bench.start_training()
    assert all(each.dtype == np.float32 for each in bench.gradients(bench.upstream()).values())


@every_case
def test_gradients_equal_finite_differences(case):
    bench, nudge = Bench(case), 1e-6
    bench.start_training()
    upstream = bench.upstream()
    gradients = bench.gradients(upstream)
    assert gradients
    for name, gradient in gradients.items():
        array = steps_of(bench.inputs) if name == "x" else bench.parameters.tensors[name]
        for flat in bench.random.permutation(array.size)[:12]:
            index, sums = np.unravel_index(flat, array.shape), []
            for change in (nudge, -2 * nudge):
                array[index] += change
                sums.append(np.vdot(steps_of(bench.forward()), upstream))
            array[index] += nudge
            slope = (sums[0] - sums[1]) / (2 * nudge)
            assert gradient[index] == pytest.approx(slope, rel=1e-5, abs=1e-5), (name, index)


@every_case
def test_stale_buffers_change_nothing_and_the_input_survives(case):
    bench = Bench(case)
    bench.start_training()
    original, upstream = steps_of(bench.inputs).copy(), bench.upstream()
    output, gradients = steps_of(bench.forward()).copy(), bench.gradients(upstream)

    def spoil(ctx):
        for array in (*ctx.buffers.storage.values(), *ctx.scratch.storage.values()):
            array.fill(np.nan if array.dtype.kind == "f" else 1)
        for child in ctx.children:
            spoil(child)

    spoil(bench.ctx)
    bench.parameters.gradient.fill(np.nan)
    assert_array_equal(steps_of(bench.forward()), output)
    for name, gradient in bench.gradients(upstream).items():
        assert_array_equal(gradient, gradients[name])
    assert_array_equal(steps_of(bench.inputs), original)


@every_case
def test_an_example_gives_the_same_alone_and_in_a_batch(case):
    bench = Bench(case)
    together = examples(bench.infer(bench.inputs))
    alone = [bench.infer(select(bench.inputs, slice(at, at + 1))) for at in range(len(LENGTHS))]
    for one, other in zip(together, examples(concatenate(alone)), strict=True):
        assert_allclose(one, other, rtol=1e-10, atol=1e-12)


RELOAD = """
import sys, numpy as np, netcli
for stem in sys.argv[1:]:
    inputs = np.load(f"{stem}.npz")
    output = netcli.predict(f"{stem}.safetensors", {"x": [inputs[key] for key in inputs]})["output"]
    np.save(f"{stem}.npy", np.concatenate([np.ravel(example) for example in output]))
"""


def test_every_layer_gives_the_same_after_loading_in_a_new_process(tmp_path):
    expected = {}
    for index, case in enumerate(CASES.values()):
        bench, stem = Bench(case, np.float32), str(tmp_path / str(index))
        bench.model = replace(
            bench.model, members=[bench.model.members[0]._replace(tensors=bench.tensors)]
        )
        netcli.save(bench.model, f"{stem}.safetensors")
        np.savez(f"{stem}.npz", *examples(bench.inputs))
        expected[stem] = steps_of(bench.infer(bench.inputs)).ravel()
    subprocess.run([sys.executable, "-c", RELOAD, *expected], check=True)
    for (stem, values), name in zip(expected.items(), CASES, strict=True):
        assert_array_equal(np.load(f"{stem}.npy"), values, name)


@pytest.mark.reference
@pytest.mark.parametrize("training", [False, True])
@every_case
def test_values_and_gradients_equal_pytorch(case, training):
    import torch

    bench, training = Bench(case), training and not case.random
    slots = bench.network.slots
    tensors = {
        name: torch.tensor(np.ascontiguousarray(values), requires_grad=slots[name].is_trained)
        for name, values in bench.tensors.items()
    }
    x = torch.tensor(steps_of(bench.inputs), requires_grad=not case.indices)
    given = tensors | {"training": training}
    if isinstance(bench.inputs, Packed) and not case.coupled:
        results = [case.reference(torch, part[None], given) for part in x.split(LENGTHS)]
        is_sequence = is_varying(bench.network.main.output)
        expected = torch.cat([result[0] if is_sequence else result for result in results])
    else:
        expected = case.reference(torch, x, given)
    if not training:
        assert_allclose(steps_of(bench.infer(bench.inputs)), expected.detach(), atol=1e-6)
        return
    bench.start_training()
    assert_allclose(steps_of(bench.forward()), expected.detach(), atol=1e-6)
    for name in (name for name, slot in slots.items() if slot.tensor.statistic):
        assert_allclose(bench.parameters.tensors[name], tensors[name], atol=1e-6)
    upstream = bench.upstream()
    expected.backward(torch.tensor(upstream))
    for name, gradient in bench.gradients(upstream).items():
        assert_allclose(gradient, (tensors | {"x": x})[name].grad, atol=1e-6, err_msg=name)
