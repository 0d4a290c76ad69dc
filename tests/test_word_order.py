"""The sequence layers, as a user meets them."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import netcli
from netcli.arrays import Packed, offsets_of, steps_of
from netcli.kernels import threads
from netcli.layers import attention
from tests.layers.bench import Bench
from tests.layers.cases.parts import layer
from tests.layers.cases.sequences import CASES
from tests.shell import write, write_table


def accuracy_on_new_sentences(cli, spec):
    header, *lines = Path("sample_data/word_order.csv").read_text().splitlines(keepends=True)
    write("train.csv", "".join([header, *lines[:1600]]))
    write("test.csv", "".join([header, *lines[1600:]]))
    cli(f"train {spec} train.csv -o model.safetensors")
    return cli.json("eval model.safetensors test.csv --json")["accuracy"]


@pytest.mark.reference
@pytest.mark.parametrize("kind", ["lstm", "attention"])
def test_the_shipped_specs_learn_word_order(cli, kind):
    assert accuracy_on_new_sentences(cli, f"specs/word_order_{kind}.yaml") >= 0.98


def test_mean_pooling_cannot(cli):
    spec = Path("specs/word_order_attention.yaml").read_text()
    spec = spec.replace("{type: attention, heads: 4}", "{type: linear, size: 32, last_axis: true}")
    assert "type: attention" not in spec
    assert accuracy_on_new_sentences(cli, write("mean.yaml", spec)) < 0.6


def spec_of(layers, shape=("varying", 4), **rest):
    return {"input": {"shape": list(shape)}, "layers": layers, **rest}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (spec_of([layer("lstm", size=2)], [4]), "needs an input of shape [steps, features]"),
        (spec_of(["attention"], ["varying"]), "but gets [varying]. Put an embedding"),
        (spec_of([layer("attention", heads=3)]), "cannot share 4 features evenly among 3 heads"),
        (spec_of([layer("positions", length=2)], [3, 4]), "has length: 2, but gets 3 steps"),
        (spec_of(["last"], []), "needs an input with steps"),
        (spec_of(["last"], output={"shape": ["varying"]}), "gives [4]"),
        (spec_of(["gru", "last", 2]), "layer 0 (gru) has no size"),
        (
            spec_of([layer("gru", bidirectional=True), "last"], output={"shape": 5}),
            "must give 5 values a step, which two directions cannot share",
        ),
    ],
)
def test_nets_that_cannot_work_are_refused(cli, spec, message):
    assert message in cli.error(f"init {write('net.yaml', spec)}")


def test_a_sequence_beyond_the_positions_is_refused(cli):
    cli("init specs/word_order_attention.yaml --data sample_data/word_order.csv -o m.safetensors")
    assert len(cli.rows(f"run m.safetensors {write_table('a.csv', text=['cat ' * 64])}")) == 1
    write_table("b.csv", text=["dog", "dog", "dog", "cat " * 65])
    message = cli.error("run m.safetensors b.csv --batch-size 2 -o answers.csv")
    assert "b.csv:5: a sequence has 65 steps, but the positions layer has length: 64" in message
    write_table("c.csv", text=["dog", "cat " * 70], label=["dog_first", "cat_first"])
    assert "has 70 steps" in cli.error("train m.safetensors c.csv -o trained.safetensors")


def test_size_follows_from_later_layers():
    spec = spec_of([layer("lstm", bidirectional=True), "last"], output={"shape": 6})
    assert netcli.initialize(spec).tensors["0.weight_hh_l0_reverse"].shape == (12, 3)


@pytest.mark.parametrize("name", ["block", "encoder.block"])
@pytest.mark.parametrize(
    ("kind", "sized"), [("lstm", {"size": 5}), ("gru", {"size": 5}), ("attention", {})]
)
def test_sizes_follow_from_imported_weights(cli, name, kind, sized):
    """Attention's `out_proj.weight` has a dot of its own, as the layer's name may."""
    stem = layer("linear", size=4, last_axis=True)
    model = netcli.initialize(spec_of([stem, layer(kind, name=name, **sized)]))
    given = {key: each.copy() for key, each in model.tensors.items() if key.startswith(name)}
    save_file(given, "weights.safetensors")
    stated = {"heads": 1} if kind == "attention" else {}
    write("net.yaml", spec_of([layer("linear", last_axis=True), layer(kind, name=name, **stated)]))
    cli("init net.yaml --weights weights.safetensors --partial")
    loaded = load_file("net.safetensors")
    assert loaded["0.weight"].shape == (4, 4)
    for key, values in given.items():
        assert_array_equal(loaded[key], values)


def test_a_dotted_tensor_can_be_frozen_and_extracted(cli):
    spec = Path("specs/word_order_attention.yaml").read_text()
    write("net.yaml", spec.replace("heads: 4", "heads: 4, frozen: [out_proj.weight]"))
    cli("init net.yaml --data sample_data/word_order.csv")
    before = load_file("net.safetensors")
    cli("train net.safetensors sample_data/word_order.csv --epochs 1 --freeze 2.out_proj.bias")
    for name in ("2.out_proj.weight", "2.out_proj.bias", "2.in_proj_weight"):
        after = np.float32(cli.json(f"extract net.safetensors {name}"))
        assert np.array_equal(after, before[name]) == ("out_proj" in name)


def test_attention_needs_no_memory_for_the_square_of_a_long_sequence():
    bench, offsets = Bench(CASES["attention with heads"], np.float32), offsets_of([3000, *[5] * 50])
    bench.inputs = Packed(np.ones((offsets[-1], 4), np.float32), offsets)
    bench.start_training()
    tracemalloc.start()
    bench.gradients(bench.upstream())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 3000**2 / 8


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_tiles_and_threads_change_nothing(case, monkeypatch):
    bench = Bench(case)
    bench.start_training()
    upstream = bench.upstream()
    output, gradients = steps_of(bench.forward()).copy(), bench.gradients(upstream)
    monkeypatch.setattr(attention, "_TILE_SIZE", 13)
    monkeypatch.setattr(threads, "MIN_WORK_PER_THREAD", 1)
    with threads.thread_limit(3):
        assert_allclose(steps_of(bench.forward()), output, atol=1e-12)
        for name, gradient in bench.gradients(upstream).items():
            assert_allclose(gradient, gradients[name], atol=1e-12)


VARYING = {name: case for name, case in CASES.items() if case.shape[0] == "varying"}


@pytest.mark.parametrize("case", VARYING.values(), ids=VARYING)
def test_a_batch_of_empty_sequences_teaches_a_sequence_layer_nothing(case):
    bench = Bench(case)
    bench.start_training()
    bench.gradients(bench.upstream())
    bench.inputs = Packed(bench.inputs.steps[:0], offsets_of([0, 0]))
    gradients = bench.gradients(bench.upstream())
    # A class token is a step even of an empty sequence.
    learning = "0.weight" if case.layers[0] == "class_token" else "3.bias"
    assert not any(each.any() for name, each in gradients.items() if name != learning)
