"""The real nets, against references that share no code with netcli. These download them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import netcli
from tests.pretrained.references import OnnxMinilm, hub_file, tokenizer_of
from tests.resnet import pretrained_weights, resnet
from tests.shell import write

pytestmark = pytest.mark.reference

TEXTS = [
    "How do I top up my card?",
    "Crème brûlée, São Paulo, STRASSE, Straße, İstanbul, e\u0301",
    "Где мой заказ? Πού είναι; 我的订单在哪里 注文はどこ 주문 أين طلبي मेरा ऑर्डर",
    "😀 👩\u200d👩\u200d👧 ❤\ufe0f ﬁne ½",
    "",
    "  spaces\tand\nlines\u00a0 [SEP] </s> ",
    "a " * 126,
    "a " * 254,
    "One sentence after another, on and on. " * 100,
]


def embeddings(cli, name):
    cli(["init", name])
    write("texts.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    notices = cli(f"run {name}.safetensors texts.jsonl -o y.npy").stderr
    return np.load("y.npy"), notices


def test_minilm_matches_onnx_runtime(cli):
    found, notices = embeddings(cli, "minilm")
    assert_allclose(found, OnnxMinilm()(TEXTS), atol=1e-5, rtol=0)
    assert "1 text cut to the first 256 tokens" in notices


def test_multilingual_minilm_matches_pytorch(cli):
    import safetensors.torch
    import torch

    found, notices = embeddings(cli, "minilm_multilingual")
    source = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    tensors = safetensors.torch.load_file(hub_file(source, "model.safetensors"))
    parts = {
        "self_attn.out_proj": "attention.output.dense",
        "norm1": "attention.output.LayerNorm",
        "linear1": "intermediate.dense",
        "linear2": "output.dense",
        "norm2": "output.LayerNorm",
    }
    blocks = torch.nn.Sequential()
    for own in (f"encoder.layer.{at}" for at in range(12)):
        state = {}
        for kind in ("weight", "bias"):
            state |= {f"{a}.{kind}": tensors[f"{own}.{b}.{kind}"] for a, b in parts.items()}
            thirds = [f"{own}.attention.self.{part}.{kind}" for part in ("query", "key", "value")]
            state[f"self_attn.in_proj_{kind}"] = torch.cat([tensors[name] for name in thirds])
        blocks.append(torch.nn.TransformerEncoderLayer(384, 12, 1536, 0, "gelu", 1e-12))
        blocks[-1].load_state_dict(state)
    words, positions, types = (
        tensors[f"embeddings.{name}_embeddings.weight"]
        for name in ("word", "position", "token_type")
    )
    scaling = [tensors[f"embeddings.LayerNorm.{kind}"] for kind in ("weight", "bias")]
    tokenizer = tokenizer_of(hub_file(source, "tokenizer.json"), 128)
    for text, row in zip(TEXTS, found, strict=True):
        ids = tokenizer.encode(text).ids
        x = torch.layer_norm(words[ids] + positions[: len(ids)] + types[0], [384], *scaling, 1e-12)
        assert_allclose(row, blocks(x).mean(0).detach(), atol=1e-4, rtol=0)
    assert "2 texts cut to the first 128 tokens" in notices


def as_timm_prepares(path):
    image = Image.open(path).convert("RGB")
    width, height = (int(235 * side / min(image.size)) for side in image.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    scaled = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    pixels = scaled[top : top + 224, left : left + 224] / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_resnet_matches_pytorch(cli, name):
    import safetensors.torch
    import torch
    from sklearn.datasets import load_sample_image

    Path("photos").mkdir()
    sizes = [(640, 427), (333, 500), (224, 224), (90, 61), (3000, 2001)]
    for at, size in enumerate(sizes):
        photo = Image.fromarray(load_sample_image(["china.jpg", "flower.jpg"][at % 2]))
        photo.resize(size).convert("L" if at == 3 else "RGB").save(f"photos/{at}.jpg")
    x = np.stack([as_timm_prepares(path) for path in sorted(Path("photos").iterdir())])
    tensors = safetensors.torch.load_file(pretrained_weights(name))
    expected = resnet(torch.tensor(x).float(), tensors)
    cli(["init", name])
    cli(f"run {name}.safetensors photos --layer fc -o logits.npy")
    assert_allclose(np.load("logits.npy"), expected, atol=1e-4, rtol=0)
    (answer,) = cli.rows(f"run {name}.safetensors photos/1.jpg --top 5")
    assert "daisy" in answer.values()

    backbone = netcli.initialize({"input": {"pretrained": name}, "layers": []})
    netcli.save(backbone, "backbone.safetensors")
    cli("run backbone.safetensors photos -o features.npy")
    logits = np.load("features.npy") @ tensors["fc.weight"].numpy().T + tensors["fc.bias"].numpy()
    assert_allclose(logits, expected, atol=1e-4, rtol=0)
