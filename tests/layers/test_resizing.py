"""The shape rules of the layers that enlarge, and of group_norm and augment."""

import numpy as np
import pytest

from tests.shell import write

UP = "{type: conv_transpose, channels: 2, kernel: 3, stride: 2, padding: 1}"


@pytest.mark.parametrize(
    ("layers", "output", "before"),
    [
        ("upsample, {type: pad, padding: [1, 0]}", [3, 10, 6], [3, 4, 3]),
        (f"{{type: group_norm, groups: 1}}, {UP}, {{type: conv, kernel: 1}}", [1, 7, 9], [3, 4, 5]),
    ],
)
def test_sizes_are_inferred_backward(cli, layers, output, before):
    write("net.yaml", f"input: {{encoder: image}}\nlayers: [{layers}]\noutput: {{shape: {output}}}")
    assert cli.json("info net.yaml --json")["input_shape"] == before


def test_weights_tell_the_channels_and_the_kernel(cli):
    np.savez("w.npz", **{"0.weight": np.ones((4, 3, 2, 1)), "0.bias": np.ones(6)})
    write("net.yaml", "input: {shape: [4, 5, 5]}\nlayers: [{type: conv_transpose, groups: 2}]")
    assert "[4, 5, 5] to [6, 6, 5]" in cli("init net.yaml --weights w.npz").stderr


@pytest.mark.parametrize(
    ("shape", "layer", "message"),
    [
        ("[4]", "upsample", "needs [steps, features] or [channels, height, width]"),
        ("[4, 2]", "{type: upsample, scale: [2, 2]}", "Give one number"),
        ("[1, 9, 9]", "{type: upsample, scale: 100000}", "of memory"),
        ("[varying, 2]", "{type: pad, padding: 1, mode: reflect}", "Use mode: zeros"),
        ("[1, 4, 2]", "{type: pad, after: 2, mode: reflect}", "cannot mirror more"),
        ("[1, 4, 4]", "{type: conv_transpose, channels: 1, kernel: 1, padding: 2}", "leave nothing"),
        ("[varying, 4]", "{type: conv_transpose, channels: 1, kernel: 2, padding: 1}", "leave nothing"),
        ("[4, 4]", "{type: conv_transpose, channels: 1, kernel: 1, output_padding: 1}", "below its stride"),
        ("[6, 2, 2]", "{type: group_norm, groups: 4}", "cannot split 6 channels"),
        ("[6]", "{type: group_norm, groups: 6}", "would erase"),
        ("[4, 4]", "{type: augment, flip: true}", "needs [channels, height, width]"),
        ("[1, 4, 4]", "augment", "would change nothing"),
    ],
)  # fmt: skip
def test_refused(cli, shape, layer, message):
    write("net.yaml", f"input: {{shape: {shape}}}\nlayers: [{layer}]")
    assert message in cli.error("init net.yaml")
