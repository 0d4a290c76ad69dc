"""The onnx layer on what PyTorch's two exporters and skl2onnx really write."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import netcli
from tests.export.running import exported

pytestmark = [pytest.mark.reference, pytest.mark.usefixtures("cli")]

SPEC = """
input: {encoder: {type: image, size: [16, 16], mean: 0.5, std: 0.25}}
layers: [{type: onnx, file: net.onnx}, %s]
output: {target: label, decoder: %s}
training: {epochs: 60, learning_rate: 0.05}
"""


def save_photos():
    """Write noisy images of three tints, and return them as the spec's encoder scales them."""
    pixels = np.random.default_rng(0).integers(128, size=(3, 15, 16, 16, 3), dtype="u1")
    for tint, (label, images) in enumerate(zip("abc", pixels, strict=True)):
        images[..., tint] += 100
        Path("photos", label).mkdir(parents=True)
        for index, image in enumerate(images):
            Image.fromarray(image).save(f"photos/{label}/{index:02}.png")
    return ((pixels.reshape(-1, 16, 16, 3).transpose(0, 3, 1, 2) / 255 - 0.5) / 0.25).astype("f4")


@pytest.mark.parametrize("batch", [1, 4, "dynamic"])
@pytest.mark.parametrize("dynamo", [False, True])
def test_a_net_from_pytorch_predicts_as_there_and_a_head_trains_on_it(cli, dynamo, batch):
    import torch
    from torch import nn

    if dynamo:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.GELU(), nn.AdaptiveAvgPool2d(1)]
    ending = [nn.Softmax(1)] * (batch == 4)
    net, x = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 5), *ending).eval(), save_photos()
    options = {}
    if batch == "dynamic":
        sizes = {0: "n", 2: "h", 3: "w"}
        options = {"dynamic_shapes": [sizes]} if dynamo else {"dynamic_axes": {"x": sizes}}
    example = torch.from_numpy(x[: 2 if options else batch])
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(net, (example,), "net.onnx", dynamo=dynamo, input_names=["x"], **options)
        expected = net(torch.from_numpy(x))
    assert Path("net.onnx.data").exists() == dynamo

    cli("import net.onnx" + " --shape 3,16,16" * bool(options))
    assert_allclose(netcli.predict("net.safetensors", x)["output"], expected, atol=1e-5)

    Path("whole.yaml").write_text(SPEC % ("softmax", "{type: class, labels: [a, b, c, d, e]}"))
    probabilities = expected if ending else expected.softmax(1)
    found = netcli.predict("whole.yaml", "photos")["probabilities"]
    assert_allclose(np.stack(list(found.values()), 1), probabilities, atol=1e-5)
    export = exported(netcli.initialize("whole.yaml"))
    (name,) = export.inputs
    assert_allclose(export({name: x})["probabilities"], probabilities, atol=1e-5)

    Path("head.yaml").write_text(SPEC % ("batch_norm, linear, softmax", "class"))
    cli("train head.yaml photos")
    assert cli.json("eval head.safetensors photos --json")["accuracy"] > 0.95


@pytest.mark.parametrize("kind", ["forest", "logistic", "no zipmap", "regression"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_estimator_from_scikit_learn_predicts_as_there(kind, dtype):
    skl2onnx = pytest.importorskip("skl2onnx")
    from sklearn.datasets import load_iris
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression, Ridge

    x, y = load_iris(return_X_y=True)
    x, names = x.astype(dtype), np.array(["setosa", "versicolor", "virginica"])
    if kind == "forest":
        x = x.astype("f4")  # ONNX Runtime has no classifier of trees that gives float64.
    others = {"forest": RandomForestClassifier(5, random_state=0), "regression": Ridge()}
    estimator = others.get(kind, LogisticRegression(max_iter=500))
    estimator.fit(x, y if kind == "regression" else names[y])
    options = {"zipmap": False} if kind == "no zipmap" else None
    Path("net.onnx").write_bytes(skl2onnx.to_onnx(estimator, x[:1], options=options).SerializeToString())  # fmt: skip
    expected = estimator.predict(x)[:, None] if kind == "regression" else estimator.predict_proba(x)
    model = netcli.import_model("net.onnx")
    assert_allclose(netcli.predict(model, x)["output"], expected, atol=1e-5)
    assert_allclose(exported(model)({"input": x.astype("f8")})["output"], expected, atol=1e-5)
    if kind in ("forest", "logistic"):
        found = netcli.predict(netcli.import_model("net.onnx", target="species"), x)
        assert list(found["prediction"]) == list(estimator.predict(x))
        assert_allclose(np.stack(list(found["probabilities"].values()), 1), expected, atol=1e-5)
