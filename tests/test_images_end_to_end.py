"""Convolutional nets and branches, as a user meets them."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw

import netcli
from netcli.arrays import Packed, offsets_of, steps_of
from netcli.kernels import threads, windows
from netcli.layers.convolution import Conv
from netcli.system import machine
from tests.layers.bench import Bench
from tests.layers.cases import basic, images
from tests.layers.cases.images import conv
from tests.layers.cases.parts import SEQUENCE, Case, layer
from tests.resnet import pretrained_weights, resnet
from tests.shell import ROOT, write, write_table

IMAGE = [3, 8, 8]


def spec(shape, *layers, output=None):
    ends = {"input": {"shape": shape}, "output": {"shape": output}}
    given = {key: end for key, end in ends.items() if end["shape"] is not None}
    return write("net.json", given | {"layers": list(layers)})


def residual(*layers, **options):
    return layer("residual", layers=list(layers), **options)


def parallel(*branches, **options):
    return layer("parallel", branches=list(branches), **options)


def tensors_of(cli, path):
    layers = cli.json(f"info {path} --json")["layers"]
    return {
        f"{each['name']}.{key}": shape for each in layers for key, shape in each["tensors"].items()
    }


# fmt: off
REFUSALS = [
    (IMAGE, [conv(2, 3, dilation=4)], "window 9 long, but its input [3, 8, 8] is only 8"),
    (IMAGE, ["max_pool"] * 4, "layer 3 (max_pool) has a window 2 long"),
    ([9], [conv(2, 3)], "needs [steps, features] or [channels, height, width], but gets [9]"),
    (["varying", 3, 3], ["global_avg_pool"], "but gets [varying, 3, 3]"),
    ([9, 2], [conv(2, [3, 3])], "works along its steps alone"),
    (IMAGE, [layer("avg_pool", stride=[2])], "Give one number or a pair"),
    (IMAGE, [conv(4, 3, groups=2)], "its 3 input channels into 2 equal groups"),
    (IMAGE, [conv(4, 3, groups=3)], "its 4 output channels into 3 equal groups"),
    (IMAGE, [conv(4, 3, padding="same", stride=[1, 2])], "needs a stride of 1"),
    (IMAGE, [conv(4, 3, stride=10**30)], "at most 100,000"),
    (IMAGE, [layer("max_pool", padding=2)], "at most half of its kernel"),
    (IMAGE, [layer("conv", channels=2)], "Set its `kernel`"),
    (IMAGE, [layer("conv", kernel=2)], "Set its `channels`"),
    (IMAGE, [layer("transpose", axes=[0, 0, 1])], "List each of [0, 1, 2] once"),
    (SEQUENCE, ["transpose"], "cannot move a varying axis"),
    (IMAGE, [residual(conv(4, 1))], "(residual) has no shortcut, and so keeps [3, 8, 8]"),
    ([3], [residual(4, shortcut=5)], "layer 0.shortcut (linear) gives [5]"),
    (IMAGE, [parallel(conv(2, 1), conv(2, 3))], "layer 0.1 (conv) gives [?, 6, 6]"),
    (SEQUENCE, [parallel([], [], axis=0)], "along the varying axis"),
    ([3], [parallel([], [], axis=1)], "has no such axis"),
    ([], [parallel([], [])], "cannot concat single numbers"),
    ([3], [parallel([], [], join="sum", axis=0)], "a sum has no axis"),
    ([3], [parallel()], "branches"),
]
# fmt: on


@pytest.mark.parametrize(("shape", "layers", "message"), REFUSALS)
def test_impossible_nets_are_refused(cli, shape, layers, message):
    error = cli.error(f"init {spec(shape, *layers)}")
    assert message in error
    assert "net.json:1:" in error


def test_sizes_are_inferred_backward(cli):
    layers = [layer("transpose", axes=[2, 0, 1]), layer("batch_norm"), layer("conv", kernel=[3, 2])]
    steps = [layer("avg_pool", stride=1), residual("relu")]
    path = spec(None, layers[0], *steps, output=[2, 4, 5])
    assert cli.json(f"info {path} --json")["input_shape"] == [5, 6, 2]
    path = spec([5, 6, 2], *layers, "global_max_pool", output=[7])
    assert tensors_of(cli, path)["2.weight"] == [7, 2, 3, 2]


def test_one_branch_takes_what_the_others_leave(cli):
    branches = parallel(2, "linear", [])
    assert tensors_of(cli, spec([3], branches, output=[9]))["0.1.weight"] == [4, 3]
    assert "gives at least [6]" in cli.error(f"init {spec([3], branches, output=[5])}")


def test_names_inside_branches(cli):
    named = layer("chain", name="down", layers=["linear"])
    path = spec(
        [3],
        residual(2, shortcut=named, name="a"),
        residual(2, shortcut=layer("chain", layers=["linear"])),
        residual(2, shortcut="linear"),
        parallel([1], 1, layer("linear", size=1, name="wide")),
    )
    weights = [name.removesuffix(".weight") for name in tensors_of(cli, path) if "weight" in name]
    assert weights[:6] == ["a.0", "a.down.0", "1.0", "1.shortcut.0", "2.0", "2.shortcut"]
    assert weights[6:] == ["3.0.0", "3.1", "3.wide"]
    names = [each["name"] for each in cli.json(f"info {path} --json")["layers"]]
    assert len(set(names)) == len(names)


def test_a_model_with_branches_lends_its_weights(cli):
    cli(f"init {spec([3], residual('linear'), 2)} -o first.safetensors --seed 5")
    path = spec([3], residual("linear"), 2, "relu", layer("linear", name="head", size=1))
    assert "loaded 4 tensors" in cli(f"init {path} --weights first.safetensors --partial").stderr


@pytest.mark.parametrize("joined", [residual(conv(3, 2)), parallel([], "max_pool")])
def test_branches_of_different_lengths_are_refused(cli, joined):
    cli(f"init {spec(SEQUENCE, joined)}")
    error = cli.error(["run", "net.safetensors", "--value", str([[1, 2, 3]] * 4)])
    assert re.search(
        r"sequences of one length, but from 4 steps they give (3 and 4|4 and 2)", error
    )


def test_labels_reach_an_embedding_in_every_branch(cli):
    write_table("t.csv", color=["red", "green", "blue"] * 20, y=["a", "b", "a"] * 20)
    branches = parallel(*(layer("embedding", size=size) for size in (2, 3)))
    net = {"input": {"encoder": "class"}, "layers": [branches, "linear", "softmax"]}
    cli(f"train {write('net.json', net)} t.csv --target y --epochs 40")
    assert cli.json("eval net.safetensors t.csv --json")["accuracy"] == 1


def test_a_batch_of_sequences_too_short_for_the_kernel():
    bench = Bench(Case([conv(2, 4), "max_pool", "global_max_pool"], SEQUENCE, None))
    bench.inputs = Packed(np.ones((3, 3)), offsets_of([2, 0, 1]))
    bench.start_training()
    assert_array_equal(bench.forward(), np.zeros((3, 2)))
    assert not any(each.any() for each in bench.gradients(np.ones((3, 2))).values())


@pytest.mark.parametrize("case", images.CASES.values(), ids=images.CASES)
def test_no_examples_give_no_results(case):
    bench = Bench(case)
    steps = steps_of(bench.inputs)[:0]
    none = Packed(steps, offsets_of([])) if isinstance(bench.inputs, Packed) else steps
    assert steps_of(bench.infer(none)).shape == (0, *steps_of(bench.infer(bench.inputs)).shape[1:])


@pytest.mark.parametrize("kind", ["max_pool", "global_max_pool"])
def test_the_first_of_equal_values_takes_the_gradient(kind):
    bench = Bench(Case([kind], [1, 2, 2], None))
    bench.inputs = np.array([[[[0.0, 1], [1, 1]]]])
    bench.start_training()
    assert bench.gradients(np.ones_like(bench.forward()))["x"].ravel().tolist() == [0, 1, 0, 0]


SPLIT = images.CASES | {name: case for name, case in basic.CASES.items() if case.coupled}


@pytest.mark.parametrize("values", [20, 2000])
@pytest.mark.parametrize("case", SPLIT.values(), ids=SPLIT)
def test_chunks_and_threads_change_nothing(case, values, monkeypatch):
    def results():
        bench = Bench(case)
        inferred = steps_of(bench.infer(bench.inputs))
        bench.start_training()
        return [inferred, steps_of(bench.forward()), *bench.gradients(bench.upstream()).values()]

    whole = results()
    monkeypatch.setattr(windows, "_MAX_CHUNK_SIZE", values)
    monkeypatch.setattr(threads, "CACHE_BLOCK", values // 20)
    monkeypatch.setattr(threads, "_LONG_ROW", 8)
    monkeypatch.setattr(threads, "MIN_WORK_PER_THREAD", 1)
    monkeypatch.setattr(machine, "cores", lambda: 3)
    for found, expected in zip(results(), whole, strict=True):
        assert_allclose(found, expected, atol=1e-10)


def test_a_frozen_batch_norm_passes_gradients_by_its_running_statistics():
    bench = Bench(Case([layer("batch_norm", frozen=["running_mean", "running_var"])], IMAGE, None))
    bench.start_training()
    upstream, t = bench.upstream(), {k[2:]: v[:, None, None] for k, v in bench.tensors.items()}
    found, scale = bench.gradients(upstream), (t["running_var"] + 1e-5) ** -0.5
    assert_allclose(found["x"], upstream * t["weight"] * scale)
    normalized = (bench.inputs - t["running_mean"]) * scale
    assert_allclose(found["0.weight"], (upstream * normalized).sum((0, 2, 3)))


def test_scratch_memory_is_bounded():
    """Unfolded at once, these windows would take 265 MB."""
    bench = Bench(Case([conv(1, 9, padding="same")], [2, 320, 256], None), np.float32)
    tracemalloc.start()
    with threads.thread_limit(2):
        bench.infer(bench.inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def save_as(path, tensors, dtype):
    """The values must be exact in `dtype`. NumPy has no bfloat16: it is a float32's upper half."""
    halves = {
        name: each.astype("<f2") if dtype == "F16" else (each.view("<u4") >> 16).astype("<u2")
        for name, each in tensors.items()
    }
    data = safetensors.numpy.save(halves)
    size = int.from_bytes(data[:8], "little")
    header = data[8 : 8 + size].replace(b'"U16"', b'"BF16"')
    Path(path).write_bytes(len(header).to_bytes(8, "little") + header + data[8 + size :])


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_half_precision_weights_load_and_tell_channels_and_kernel(cli, dtype):
    weight = np.arange(-12, 12, dtype=np.float32).reshape(2, 2, 3, 2) / 8
    bias = np.array([0.5, -3], np.float32)
    save_as("w.safetensors", {"0.weight": weight, "0.bias": bias}, dtype)
    cli(f"init {spec([2, 3, 2], 'conv')} --weights w.safetensors")
    x = np.arange(12).reshape(2, 3, 2)
    found = cli.json(["run", "net.safetensors", "--value", str(x.tolist())])
    assert np.ravel(found).tolist() == ((weight * x).sum((1, 2, 3)) + bias).tolist()


def test_conv_starts_as_kaiming():
    model = netcli.initialize({"input": {"shape": [32, 3, 3]}, "layers": [conv(64, 3, groups=2)]})
    assert model.members[0].tensors["0.weight"].std() == pytest.approx(
        (2 / (16 * 9)) ** 0.5, rel=0.05
    )


def test_resnet18_has_the_published_size(cli):
    assert cli.json("info specs/resnet18.yaml --json")["parameters"] == 11_689_512


def draw_shapes(folder, count, random):
    """Discs, squares and crosses of any colour, size and place, on noise."""
    for label in ("cross", "disc", "square"):
        Path(folder, label).mkdir(parents=True)
        for index in range(count):
            image = Image.fromarray(random.integers(90, size=(200, 260, 3), dtype=np.uint8))
            pen, color = ImageDraw.Draw(image), tuple(random.integers(120, 256, 3).tolist())
            x, y, radius = random.integers([90, 70, 30], [170, 130, 60]).tolist()
            box = [x - radius, y - radius, x + radius, y + radius]
            if label == "cross":
                pen.line([box[0], y, box[2], y], color, 14)
                pen.line([x, box[1], x, box[3]], color, 14)
            else:
                (pen.ellipse if label == "disc" else pen.rectangle)(box, color)
            image.save(Path(folder, label, f"{index}.jpg"))


@pytest.mark.reference
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pretrained_resnet18_matches_pytorch(cli, dtype):
    import safetensors.torch
    import torch

    tensors = safetensors.torch.load_file(path := pretrained_weights())
    if dtype != "float32":
        tensors = {name: each.to(getattr(torch, dtype)) for name, each in tensors.items()}
        safetensors.torch.save_file(tensors, path := "halved.safetensors")
    cli(["init", "specs/resnet18.yaml", "--weights", path])
    coarse = np.random.default_rng(0).integers(256, size=(5, 14, 14, 3), dtype=np.uint8)
    pixels = coarse.repeat(16, 1).repeat(16, 2)
    np.save("x.npy", pixels)
    cli("run resnet18.safetensors x.npy -o y.npy")
    x = torch.tensor((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    expected = resnet(x.permute(0, 3, 1, 2), {k: each.float() for k, each in tensors.items()})
    assert_allclose(np.load("y.npy"), expected, atol=1e-3, rtol=0)


@pytest.mark.reference
def test_the_manuals_spec_for_ones_own_photos(cli, monkeypatch):
    random = np.random.default_rng(0)
    draw_shapes("photos", 20, random)
    draw_shapes("new_photos", 8, random)
    page = (ROOT / "docs/pretrained.md").read_text()
    write("photos.yaml", re.findall(r"```yaml\n(# photos.yaml.*?)```", page, re.DOTALL)[0])
    seen, forward = [], Conv.forward

    def counting(self, x, frame):
        seen.append(len(x) if self.kernel == 7 else 0)
        return forward(self, x, frame)

    monkeypatch.setattr(Conv, "forward", counting)
    cli("train photos.yaml photos")
    assert sum(seen) == 60
    assert cli.json("eval photos.safetensors new_photos --json")["accuracy"] >= 23 / 24
    before, after = map(safetensors.numpy.load_file, [pretrained_weights(), "photos.safetensors"])
    for name in after.keys() - {"0.weight", "0.bias"}:
        assert_array_equal(after[name], before[name.removeprefix("input.0.resnet18.")])
