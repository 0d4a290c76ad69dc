"""Shapes are inferred in both directions, and never guessed."""

import numpy as np
import pytest

from tests.shell import write, write_table

EMBEDDING = "{type: embedding, count: 100, size: 10}"


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("input: {shape: 4}\nlayers: [linear, relu]\noutput: {shape: [2, 3]}", [[4], [2, 3], [2, 3]]),
        ("input: {shape: 4}\nlayers: [linear, {type: reshape, shape: [2, 3]}]", [[4], [6], [2, 3]]),
        ("input: {shape: 4}\nlayers: [linear, relu, {type: linear, weight: [[1, 2, 3]]}]", [[4], [3], [3], [1]]),
        ("layers: [tanh, {type: linear, weight: [[1, 2]]}]", [[2], [2], [1]]),
        ("layers: [relu]\noutput: {shape: [varying, 2]}", [["varying", 2]] * 2),
        ("input: {shape: []}\nlayers: [linear, softmax]\noutput: {decoder: {type: class, labels: [a, b, c]}}", [[], [3], [3]]),
        ("input: {shape: 3}\nlayers: [linear, sigmoid]\noutput: {decoder: {type: class, labels: [a, b]}}", [[3], [1], [1]]),
        ("input: {columns: [a, b]}\nlayers: [linear]\noutput: {target: [c, d, e]}", [[2], [3]]),
        ("input: {shape: [2, 2]}\nlayers: [1, linear]\noutput: {reconstruct: true}", [[2, 2], [1], [2, 2]]),
        (f"input: {{shape: 3}}\nlayers: [{EMBEDDING}]", [[3], [3, 10]]),
        ("input: {shape: [varying]}\nlayers: [{type: embedding, count: 5}, mean]\noutput: {shape: 7}", [["varying"], ["varying", 7], [7]]),
        ("input: [{shape: 2}, {shape: 4, layers: [linear]}]\nlayers: [{type: linear, weight: [[1, 2, 3, 4, 5]]}]", [[[2], [4]], [3], [1]]),
        ("input: {columns: [a, b], encoder: {type: number, missing: flag}}\nlayers: [1]", [[4], [1]]),
    ],
)  # fmt: skip
def test_inferred(cli, spec, shapes):
    info = cli.json(f"info {write('net.yaml', spec)} --json")
    assert [info["input_shape"], *(layer["output_shape"] for layer in info["layers"])] == shapes
    cli("init net.yaml")
    assert cli.json("info net.safetensors --json") == info


def test_inferred_from_data_and_from_weights(cli):
    write("net.yaml", "layers: [linear, softmax]\noutput: {target: y}")
    write_table("x.csv", a=[1, 2, 3], b=[4, 5, 6], y="pqr")
    assert cli.json("info net.yaml --data x.csv --json")["layers"][0]["tensors"]["weight"] == [3, 2]
    np.savez("w.npz", **{"0.weight": np.ones((5, 7)), "0.bias": np.ones(5)})
    cli("init net.yaml --weights w.npz")
    assert cli.json("info net.safetensors --json")["input_shape"] == [7]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            "input: {shape: 4}\nlayers:\n  - 10\n  - softmax\noutput:\n  decoder: {type: class, labels: [a, b, c]}",
            'net.yaml:3:5: layer 0 (linear) gives [10], but the target has 3 labels ("a", "b", "c") (line 6)',
        ),
        ("input: {shape: 3}\nlayers: [{type: linear, weight: [[1, 2]]}]", "input.shape is [3], but layer 0 (linear) takes 2 values"),
        ("input: {shape: 3, columns: [a, b]}\nlayers: [1]", "input.shape is [3], but the input has 2 columns"),
        ("input: {shape: 5}\nlayers: [{type: reshape, shape: [2, 2]}]", "layer 0 (reshape) gives [2, 2], but input.shape is [5]"),
        ("input: {shape: 4}\nlayers: [linear, relu, 2]", "net.yaml:2:10: layer 0 (linear) has no size"),
        ("layers: [2]", "the shape of the input is not known. Set its `shape`"),
        ("input: {shape: [2, varying]}\nlayers: [relu]", "only the first size may vary"),
        ("input: {shape: [varying, 2]}\nlayers: [2]", "set last_axis: true"),
        ("input: [{shape: 2}, {shape: [varying]}]\nlayers: [2]", "input.1 gives a sequence"),
        ("input: {shape: 2}\nlayers: [{type: mean, axis: 1}]", "has no such axis"),
        ("input: {shape: 2}\nlayers: [1, softmax]", "an axis of length 1"),
        ("input: {shape: 2}\nlayers: [2, softmax, dropout, softmax]", "softmax is applied twice"),
        ("input: {shape: 2}\nlayers: [2, softmax, flatten]\noutput: {decoder: class}", "must be the last"),
        ("input: {shape: 2}\nlayers: [2, sigmoid]\ntraining: {loss: cross_entropy}", "goes with a final softmax"),
        ("input: {shape: 2}\nlayers: [1, relu]\noutput: {decoder: number}", "a final relu cannot reach"),
        ("input: {shape: 2}\nlayers: [{type: embedding, size: 2}]", "has no count"),
        (f"input: {{shape: 2}}\nlayers: [relu, {EMBEDDING}]", "needs indices"),
        (f"input: {{encoder: {{type: tokens, vocabulary: [a]}}}}\nlayers: [{EMBEDDING}]", "count: 100, but the vocabulary needs 2 rows"),
        ("input: {encoder: tokens}\nlayers: [mean]", "only an embedding can read"),
        ("layers: [{type: linear, weight: [[1, 2], [3]]}]", "rows differ in length"),
        ("layers: [{type: linear, weight: [[1, 2]], bias: [1, 2]}]", "needs a bias of shape [1], not [2]"),
        ("input: {shape: 2}\nlayers: [{type: linear, size: 2, name: '1'}, 2]", 'two tensors would be named "1.weight"'),
        ("input: {shape: 2}\nlayers: [{type: linear, size: 2, frozen: [weights]}]", 'Did you mean "weight"?'),
        ("input: {shape: 2}\nlayers: [{type: chain, name: member, layers: [1]}]", "names the members of an ensemble"),
        ('input: {shape: 2}\nlayers: [{type: embedding, count: 3, size: 2, name: "a\\e"}]', "cannot name a layer"),
        ("input: {shape: 1000000}\nlayers: [1000000]", "needs 4.0 TB of memory"),
    ],
)  # fmt: skip
def test_refused(cli, spec, message):
    assert message in cli.error(f"init {write('net.yaml', spec)}")
