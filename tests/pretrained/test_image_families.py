"""Imported image models, against transformers. These download the published ones."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import netcli
from netcli.engine.inference import Inference

pytestmark = pytest.mark.reference

TINY = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3}
VIT = TINY | {"intermediate_size": 17, "image_size": 20, "patch_size": 6}
DINOV2 = TINY | {"image_size": 35, "patch_size": 5}
RESNET = {"embedding_size": 7, "hidden_sizes": [9, 14, 14], "depths": [2, 1, 2]}
LABELS = {"id2label": {0: "cat", 1: "dog", 2: "eel"}}
CROPPED = {"size": {"shortest_edge": 26}, "crop_size": 23}
# The model's class and its config, then the processor's.
# fmt: off
RANDOM = {
    "vit": ("ViTForImageClassification", VIT | LABELS, "ViT", {"size": 20}),
    "vit of oblongs": ("ViTModel", VIT | {"image_size": [21, 30], "patch_size": [7, 4], "qkv_bias": False, "hidden_act": "gelu_new", "layer_norm_eps": 0.01}, "ViT", {"size": {"height": 21, "width": 30}, "resample": 1, "do_normalize": False}),
    "vit in gray": ("ViTForImageClassification", VIT | {"num_channels": 1, "num_labels": 1, "problem_type": "regression"}, "DeiT", {"size": 27, "crop_size": 20, "image_mean": [0.4], "image_std": [0.3]}),
    "vit from pretraining": ("ViTForMaskedImageModeling", VIT | {"encoder_stride": 6}, "CLIP", {"size": 21, "crop_size": 20}),
    "dinov2 with fewer patches": ("Dinov2Model", DINOV2 | {"mlp_ratio": 3}, "Bit", CROPPED),
    "dinov2 with more patches": ("Dinov2ForImageClassification", DINOV2 | LABELS | {"problem_type": "multi_label_classification", "use_mask_token": False}, "Bit", {"size": 60, "crop_size": {"height": 41, "width": 57}}),
    "dinov2 with swiglu": ("Dinov2ForImageClassification", DINOV2 | LABELS | {"use_swiglu_ffn": True}, "Bit", {"size": {"height": 35, "width": 35}, "do_center_crop": False, "rescale_factor": 0.01, "resample": 0}),
    "basic resnet": ("ResNetForImageClassification", RESNET | LABELS | {"layer_type": "basic", "downsample_in_first_stage": True, "hidden_act": "silu"}, "ConvNext", {"size": 45, "crop_pct": 0.9}),
    "resnet without a first projection": ("ResNetModel", RESNET | {"embedding_size": 9, "downsample_in_bottleneck": True}, "ConvNext", {"size": 385, "do_rescale": False, "image_mean": 100.0, "image_std": 60.0}),
}
# fmt: on


@pytest.fixture
def photos(cli):
    from sklearn.datasets import load_sample_image

    Path("photos").mkdir()
    for at, size in enumerate([(640, 427), (333, 501), (90, 61), (2000, 1501)]):
        photo = Image.fromarray(load_sample_image(["china.jpg", "flower.jpg"][at % 2]))
        photo.resize(size).save(f"photos/{at}.jpg")
    return sorted(Path("photos").iterdir())


def table_of(predictions):
    return np.column_stack(list(predictions["probabilities"].values()))


def compare(cli, source, reference, processor, photos):
    """Check the imported model's pixels and outputs, and return transformers' outputs."""
    import torch

    mode = "L" if reference.config.num_channels == 1 else "RGB"
    if mode == "L":
        for path in photos:
            Image.open(path).convert("L").save(path)
    pixels = processor([Image.open(path).convert(mode) for path in photos], return_tensors="pt")
    is_classifier = hasattr(reference, "classifier")
    with torch.no_grad():
        outputs = (reference if is_classifier else reference.base_model).eval()(**pixels)
    if is_classifier:
        expected = outputs.logits
    elif reference.config.model_type == "resnet":
        expected = outputs.pooler_output.flatten(1)
    else:
        expected = outputs.last_hidden_state[:, 0]
    cli(["import", source, "-o", "net.safetensors"])
    model = netcli.load("net.safetensors")
    layer = "fc" if reference.config.model_type == "resnet" else "classifier"
    layer = layer if is_classifier else "features"
    inference = Inference(model.network, model.members[0].tensors, output_of=layer)
    assert_allclose(inference([pixels["pixel_values"].numpy()])[0], expected, atol=1e-4, rtol=0)
    cli(f"run net.safetensors photos --layer {layer} -o y.npy")
    assert_allclose(np.load("y.npy").reshape(expected.shape), expected, atol=2e-4, rtol=0)
    return expected


@pytest.mark.parametrize("case", RANDOM.values(), ids=RANDOM)
def test_a_random_model_of_odd_sizes_matches_transformers(cli, photos, case):
    import torch
    import transformers

    name, config, processor_name, options = case
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    reference = kind(kind.config_class(**config))
    for key, values in reference.state_dict().items():
        if values.is_floating_point():
            values.normal_(0, 0.3)
        if key.endswith("running_var"):
            values.abs_().add_(0.5)
    processor = getattr(transformers, f"{processor_name}ImageProcessorPil")(**options)
    for each in (reference, processor):
        each.save_pretrained("saved")
    expected = compare(cli, "saved", reference, processor, photos)
    assert np.ptp(expected.numpy(), axis=0).max() > 0.01  # The photos differ by far more.
    predictions = netcli.predict("net.safetensors", "photos")
    if config.get("problem_type") == "regression":
        assert_allclose(predictions["prediction"].ravel(), expected.ravel(), atol=2e-4)
    elif "id2label" in config:
        probabilities = expected.sigmoid() if "problem_type" in config else expected.softmax(1)
        assert_allclose(table_of(predictions), probabilities, atol=1e-4)


@pytest.mark.parametrize(
    ("source", "kind", "processor"),
    [
        ("google/vit-base-patch16-224", "ViTForImageClassification", "ViT"),
        ("microsoft/resnet-50", "ResNetForImageClassification", "ConvNext"),
        ("facebook/dinov2-small", "Dinov2Model", "Bit"),
    ],
)
def test_a_published_model_matches_transformers(cli, photos, source, kind, processor):
    import transformers

    reference = getattr(transformers, kind).from_pretrained(source)
    processor = getattr(transformers, f"{processor}ImageProcessorPil").from_pretrained(source)
    for path in photos[2:]:
        path.unlink()
    expected = compare(cli, source, reference, processor, photos[:2])
    if kind == "Dinov2Model":
        cli("import dinov2_small")
        found = netcli.predict("dinov2_small.safetensors", "photos")["output"]
        assert_allclose(found, expected, atol=2e-4, rtol=0)
    else:
        (row,) = cli.rows("run net.safetensors photos/1.jpg")
        assert row["prediction"] == reference.config.id2label[int(expected[1].argmax())]


def test_timm_resnet_is_the_same_by_its_hub_name_and_by_its_short_one(cli, photos):
    hub, pinned = map(netcli.import_model, ("timm/resnet18.a1_in1k", "resnet18"))
    found, expected = (netcli.predict(model, "photos") for model in (hub, pinned))
    assert list(found["probabilities"]) == list(expected["probabilities"])
    assert_allclose(table_of(found), table_of(expected), atol=1e-7)
