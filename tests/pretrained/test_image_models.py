"""Importing image models: what is refused, and that a tiny one works in every command."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import netcli
from tests.pretrained.folders import random_tensors, save_folder, with_biases
from tests.shell import write, write_table

SIZES = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
VIT = SIZES | {
    "model_type": "vit",
    "architectures": ["ViTForImageClassification"],
    "image_size": 8,
    "intermediate_size": 6,
    "id2label": {"0": "dark", "1": "light"},
}
DINOV2 = SIZES | {"model_type": "dinov2", "image_size": 8}
RESNET = {"model_type": "resnet"}
TIMM = {"architecture": "resnet18", "num_classes": 0, "pretrained_cfg": {}}


def folder(config, processor, tensors=None):
    return save_folder(
        "net", {"config.json": config, "preprocessor_config.json": processor}, tensors
    )


@pytest.fixture
def vit(cli):
    """A folder with a random classifier, beside a folder of photos of its classes."""
    block = {f"attention.attention.{name}": (4, 4) for name in ("query", "key", "value")}
    block |= {"attention.output.dense": (4, 4), "layernorm_before": (4,), "layernorm_after": (4,)}
    block |= {"intermediate.dense": (6, 4), "output.dense": (4, 6)}
    layers = {f"encoder.layer.0.{name}": shape for name, shape in block.items()}
    layers |= {"embeddings.patch_embeddings.projection": (4, 3, 4, 4), "layernorm": (4,)}
    shapes = with_biases(layers) | {"embeddings.cls_token": (1, 1, 4)}
    shapes |= {"embeddings.position_embeddings": (1, 5, 4)}
    shapes = {f"vit.{name}": shape for name, shape in shapes.items()}
    random = np.random.default_rng(0)
    for number in range(24):
        (own := Path("photos", VIT["id2label"][str(number % 2)])).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(128, size=(11, 14, 3), dtype=np.uint8) + 127 * (number % 2)
        Image.fromarray(pixels).save(own / f"{number}.png")
    return folder(VIT, {"size": 8}, random_tensors(shapes | with_biases({"classifier": (2, 4)})))


@pytest.mark.parametrize(
    ("config", "processor", "named"),
    [
        (VIT | {"head_dim": 3}, {"size": 8}, "head_dim: 3"),
        (VIT | {"hidden_act": "quick_gelu"}, {"size": 8}, '"quick_gelu"'),
        (VIT | {"num_channels": 4}, {"size": 8}, "num_channels: 4"),
        (VIT | {"is_causal": True}, {"size": 8}, "is_causal"),
        (VIT, {"size": 12}, "image_size: 8. Its image processor gives [12, 12]"),
        (VIT, {"size": 8, "do_resize": False}, "do_resize"),
        (VIT, {"size": 8, "resample": 5}, "resample: 5"),
        (VIT, {"size": 8, "image_mean": "grey"}, "image_mean"),
        (VIT, {"size": {"shortest_edge": 8}}, "With no crop"),
        (VIT, {"size": 8, "do_center_crop": True}, "crop_size"),
        (VIT, {"image_processor_type": "SiglipImageProcessor"}, "SiglipImageProcessor"),
        (DINOV2, {"size": {"shortest_edge": 8, "longest_edge": 9}}, "longest_edge"),
        (DINOV2, {"size": 8, "crop_size": 12}, "crop_size: 12"),
        (DINOV2, {"do_pad": True}, "do_pad"),
        (DINOV2 | {"image_size": [8, 12]}, {}, "image_size: [8, 12]"),
        (DINOV2 | {"model_type": "dinov2_with_registers"}, {}, "dinov2_with_registers"),
        (RESNET | {"layer_type": "preactivation"}, {}, "preactivation"),
        (RESNET | {"depths": [1, 1]}, {}, "depths"),
        (RESNET, {"size": 224, "crop_pct": 1.2}, "crop_pct"),
        (TIMM | {"architecture": "resnet50d"}, {}, "resnet50d"),
        (TIMM | {"global_pool": "max"}, {}, "global_pool"),
        (TIMM | {"model_args": {"output_stride": 8}}, {}, "output_stride: 8"),
        (TIMM | {"pretrained_cfg": {"crop_mode": "border"}}, {}, "crop_mode"),
    ],
)
def test_an_unsupported_setting_is_named_before_the_weights_are_read(cli, config, processor, named):
    message = cli.error(["import", folder(config, processor)])
    assert named in message and "ONNX" in message


def test_preprocessing_is_never_guessed(cli, vit):
    Path(vit, "preprocessor_config.json").unlink()
    assert "no preprocessor_config.json" in cli.error(f"import {vit}")


@pytest.mark.parametrize(
    ("stated", "labels"),
    [
        ({"num_classes": 2, "label_names": ["ant", "bee"]}, ["ant", "bee"]),
        ({"num_classes": 2, "label_names": {"1": "bee", "0": "ant"}}, ["ant", "bee"]),
        ({"num_classes": 2}, ["LABEL_0", "LABEL_1"]),
        ({"num_classes": 1000}, ["tench", "goldfish"]),
        ({}, None),
    ],
)
def test_timm_gives_its_labels_or_an_embedding(cli, stated, labels):
    from netcli.pretrained.sources import pretrained_net

    decoder = pretrained_net(folder(TIMM | stated, {})).spec.outputs[0].decoder
    assert (decoder and list(decoder.labels[:2])) == labels


def test_an_imported_classifier_is_scored_exported_and_trained_further(cli, vit):
    import onnxruntime

    cli(f"import {vit} -o vit.safetensors")
    predictions = netcli.predict("vit.safetensors", "photos")
    accuracy = np.mean(predictions["prediction"] == np.repeat(["dark", "light"], 12))
    scores = json.loads(cli("eval vit.safetensors photos --json --report report.html").stdout)
    assert scores["accuracy"] == pytest.approx(accuracy)

    cli("export vit.safetensors -o vit.onnx")
    session = onnxruntime.InferenceSession("vit.onnx")
    image = Image.open("photos/dark/0.png").resize((8, 8), Image.Resampling.BILINEAR)
    pixels = (np.asarray(image, np.float32) / 127.5 - 1).transpose(2, 0, 1)[None]
    (found,) = session.run(["probabilities"], {session.get_inputs()[0].name: pixels})
    assert_allclose(found[0, 0], predictions["probabilities"]["dark"][0], atol=1e-5)

    cli("train vit.safetensors photos --epochs 40 --learning-rate 0.03 -o tuned.safetensors")
    assert netcli.evaluate("tuned.safetensors", "photos")["accuracy"] > max(accuracy, 0.9)


def test_the_image_column_is_found_among_others(cli, vit):
    cli(f"import {vit} -o vit.safetensors")
    expected = cli.rows("run vit.safetensors photos --keep image --keep label")
    files = [f"photos/{row['image']}" for row in expected]
    labels = [row["label"] for row in expected]
    write_table("named.csv", id=range(24), image_path=files, label=labels)
    write_table("other.csv", id=range(24), label=labels, scan=files)
    write_table("camel.csv", id=range(24), PNGFile=files, label=labels)
    tables = "named.csv", "camel.csv", "other.csv --keep id --keep label"
    for arguments in ("photos --keep image", *tables):
        found = cli.rows(f"run vit.safetensors {arguments}")
        assert [row["p_dark"] for row in found] == [row["p_dark"] for row in expected]
    write("pixels.jsonl", json.dumps({"file": "gone.png", "x": np.ones((8, 8), int).tolist()}))
    assert cli.rows("run vit.safetensors pixels.jsonl --keep file")[0]["file"] == "gone.png"
    in_table, in_folder = (netcli.evaluate("vit.safetensors", x) for x in ("named.csv", "photos"))
    assert in_table["loss"] == in_folder["loss"]


def test_a_backbone_reads_images_of_another_size(cli, vit):
    input = {"pretrained": vit, "encoder": {"type": "image", "size": [12, 16]}}
    write("spec.json", json.dumps({"input": input, "layers": ["linear", "softmax"]}))
    cli("train spec.json photos --epochs 1 -o model.safetensors")
    model = netcli.load("model.safetensors")
    assert model.network.find("input.0.net.positions").output == (12, 4)
    assert model.tensors["input.0.net.positions.weight"].shape == (2, 2, 4)
    assert len(cli.rows("run model.safetensors photos")) == 24
