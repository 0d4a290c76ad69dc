"""`augment` changes the images, and the targets that are images alike.

The images are noise, so a target can be learned only if its pixels stay with the input's.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import netcli
from netcli.layers.regularization import flip_and_shift
from tests.layers.bench import Bench
from tests.layers.cases.parts import Case, layer
from tests.shell import write

X = np.random.default_rng(0).choice([-1.0, 1.0], (64, 1, 4, 6))
MASKS = (X[:, 0] > 0).astype(int)
AUGMENT = layer("augment", flip="both", crop=2)
PIXELWISE = layer("conv", kernel=1)
MASK = {
    "target": "mask",
    "layers": [PIXELWISE, layer("softmax", axis=0)],
    "decoder": layer("class", axis=0),
}
TRAINING = {"epochs": 25, "batch_size": 16, "learning_rate": 0.1, "validation": 0}


def trained(layers, output, data, input=None):
    spec = {"input": input or {"columns": "x"}, "layers": layers, "output": output}
    return netcli.train(spec | {"training": TRAINING}, data)


def assert_knows_masks(tensors, name):
    """A misplaced mask would leave the chance of each pixel's label near a half."""
    slope, offset = (np.diff(tensors[f"{name}.{key}"].ravel())[0] for key in ("weight", "bias"))
    assert 1 / (1 + np.exp(abs(offset) - slope)) > 0.85


def augmented(images, **options):
    bench = Bench(Case([layer("augment", **options)], list(images.shape[1:]), None))
    bench.inputs = images
    bench.start_training()
    return bench.forward()


@pytest.mark.parametrize(
    ("options", "flips", "border"),
    [
        ({"flip": True}, [(), (2,)], (0, 0)),
        ({"flip": "vertical", "crop": 1}, [(), (1,)], (1, 1)),
        ({"flip": "both"}, [(), (1,), (2,), (1, 2)], (0, 0)),
        ({"crop": 0.25}, [()], (1, 2)),
    ],
)
def test_every_flip_and_crop_occurs_and_no_other(options, flips, border):
    image = np.arange(64.0).reshape(2, 4, 8)
    sides = [(0, 0), *((each, each) for each in border)]
    padded = [np.pad(np.flip(image, axes), sides, "symmetric") for axes in flips]
    corners = list(np.ndindex(2 * border[0] + 1, 2 * border[1] + 1))
    crops = {each[:, y : y + 4, x : x + 8].tobytes() for each in padded for y, x in corners}
    assert {each.tobytes() for each in augmented(np.stack([image] * 300), **options)} == crops


def test_color_scales_within_its_reach():
    levels = augmented(np.full((300, 3, 2, 2), 0.5), color=0.2).reshape(300, -1)
    assert_allclose(np.ptp(levels, axis=1), 0, atol=1e-12)
    assert (levels.min(), levels.max()) == pytest.approx((0.4, 0.6), abs=0.01)


def test_a_larger_image_moves_alike():
    flips, shifts = np.array([[True, False], [False, True]]), np.array([[-1, 2], [3, -1]]) / [4, 6]
    twice = np.ones((2, 2))
    assert_array_equal(
        flip_and_shift(np.kron(X[:2], twice), flips, shifts),
        np.kron(flip_and_shift(X[:2], flips, shifts), twice),
    )


def test_each_head_gets_its_own_kind_of_target_even_where_some_are_missing():
    depths = np.where(np.arange(64)[:, None, None, None] % 3, 2 * X, np.nan)
    data = {"x": X, "mask": MASKS, "depth": depths, "count": np.ones((64, 2)) * [1, 2]}
    heads = [
        MASK,
        {"target": "depth", "layers": [layer("conv", channels=1, kernel=1)]},
        {"target": "count", "layers": ["global_avg_pool", 2]},
    ]
    tensors = trained([AUGMENT], heads, data).tensors
    assert_knows_masks(tensors, "output.mask.0")
    assert_allclose(tensors["output.depth.0.weight"], 2, atol=0.1)
    assert_allclose(tensors["output.count.1.bias"], [1, 2], atol=0.1)


def test_an_augment_of_one_head_leaves_the_others_alone():
    heads = [MASK | {"name": "plain"}, MASK | {"layers": [AUGMENT, *MASK["layers"]]}]
    tensors = trained([], heads, {"x": X, "mask": MASKS}).tensors
    assert_knows_masks(tensors, "output.plain.0")
    assert_knows_masks(tensors, "output.mask.1")


def test_a_flat_image_is_reconstructed():
    layers = [layer("reshape", shape=[1, 4, 6]), AUGMENT, PIXELWISE | {"channels": 1}, "flatten"]
    model = trained(layers, {"reconstruct": True}, {"x": X.reshape(64, -1)})
    assert_allclose(model.tensors["2.weight"], 1, atol=0.1)


def test_a_image_is_reconstructed_beside_other_inputs():
    inputs = [{"columns": "a"}, {"columns": "x", "layers": [AUGMENT]}]
    model = trained(["linear"], {"reconstruct": True}, {"a": X[::-1, 0, 0], "x": X}, inputs)
    assert_allclose(model.tensors["0.weight"], np.eye(30), atol=0.2)


@pytest.mark.parametrize(
    "layers", [["tanh", AUGMENT], [layer("residual", layers=[AUGMENT])], [AUGMENT, AUGMENT]]
)
def test_a_mask_cannot_follow_an_augment_further_in(layers):
    with pytest.raises(netcli.NetcliError, match="must be the first layer"):
        trained(layers, MASK, {"x": X, "mask": MASKS})


def test_a_mask_cannot_follow_one_of_two_images():
    inputs = [{"columns": "x", "layers": [AUGMENT]}, {"columns": "y"}]
    spec = {"input": inputs, "join": "sum", "layers": [], "output": MASK}
    with pytest.raises(netcli.NetcliError, match="the other images"):
        netcli.train(spec, {"x": X, "y": X, "mask": MASKS})


@pytest.mark.reference
def test_two_ranks_move_their_own_masks(cli):
    np.savez("data.npz", x=X, mask=MASKS)
    spec = {"input": {"columns": "x"}, "layers": [AUGMENT], "output": MASK, "training": TRAINING}
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable]
    arguments = ["-m", "netcli", "train", write("net.yaml", spec), "data.npz", "--mpi"]
    subprocess.run([*launcher, *arguments], check=True, timeout=120)
    assert_knows_masks(netcli.load("net.safetensors").tensors, "output.mask.0")
