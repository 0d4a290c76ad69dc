"""A catalogue of two tiny made-up nets, `words` and `images`, and a Hub that serves them."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import yaml

from netcli.pretrained import catalogue

VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "##s", "cafe", "very", "a"]
IMAGES = """
input:
  encoder: {type: image, size: [8, 8], fit: crop, crop_share: 0.8, resampling: bicubic}
layers:
  - {type: conv, name: conv1, channels: 4, kernel: 3}
  - {type: batch_norm, name: bn1}
  - {type: global_avg_pool, name: features}
  - {type: linear, name: fc}
  - softmax
output: {decoder: class}
"""


def tokenizer_json():
    mark = {
        name: {"id": name, "ids": [VOCABULARY.index(name)], "tokens": [name]}
        for name in ("[CLS]", "[SEP]")
    }
    first, last = ({"SpecialToken": {"id": name, "type_id": 0}} for name in mark)
    one, other = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    cleaning = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    return {
        "version": "1.0",
        "added_tokens": [],
        # As in published files, these are not what the net was trained with.
        "truncation": {"max_length": 6, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 6},
            "direction": "Right",
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "[UNK]",
        },
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **cleaning},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first, one, last],
            "pair": [first, one, last, other, last],
            "special_tokens": mark,
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: at for at, token in enumerate(VOCABULARY)},
        },
    }


def bert_shapes():
    tables = {"word": len(VOCABULARY), "position": 12, "token_type": 2}
    layers = {"embeddings.LayerNorm": (8,)}
    for own in ("encoder.layer.0", "encoder.layer.1"):
        squares = ["self.query", "self.key", "self.value", "output.dense"]
        layers |= {f"{own}.attention.{name}": (8, 8) for name in squares}
        layers |= {f"{own}.intermediate.dense": (16, 8), f"{own}.output.dense": (8, 16)}
        layers |= {f"{own}.attention.output.LayerNorm": (8,), f"{own}.output.LayerNorm": (8,)}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, 8) for name, rows in tables.items()}
    return shapes | with_biases(layers)


def with_biases(layers):
    weights = {f"{name}.weight": shape for name, shape in layers.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in layers.items()}


@pytest.fixture(scope="session")
def made_up(tmp_path_factory):
    """Holds the catalogue, and a folder of files for each net."""
    folder, random = tmp_path_factory.mktemp("nets"), np.random.default_rng(0)
    words = (catalogue.FOLDER / "minilm.yaml").read_text()
    smaller = {"256": 8, "30522": 10, "384": 8, "512": 12, "1536": 16}
    for old, new in (smaller | {"repeat: 6": "repeat: 2", "heads: 12": "heads: 2"}).items():
        words = words.replace(old, str(new))
    (folder / "words.yaml").write_text(words)
    (folder / "images.yaml").write_text(IMAGES)
    (folder / "colours.txt").write_text("# Made up.\nred\ngreen\nblue\n")
    content = yaml.safe_load((catalogue.FOLDER / "catalogue.yaml").read_text())
    facts = {"description": "Made up", "revision": "0" * 40, "licence": "MIT"}
    content["nets"] = {
        "words": {"family": "bert", **facts},
        "images": {"family": "resnet", "labels": "colours.txt", **facts},
    }
    shapes = {
        "words": bert_shapes(),
        "images": with_biases({"conv1": (4, 3, 3, 3), "fc": (3, 4)}),
    }
    for name, entry in content["nets"].items():
        (own := folder / name).mkdir()
        tensors = {key: random.standard_normal(each, "f4") for key, each in shapes[name].items()}
        if name == "images":
            keys = ("weight", "bias", "running_mean", "running_var")
            tensors |= {f"bn1.{key}": np.full(4, 0.5, "f4") for key in keys}
        safetensors.numpy.save_file(tensors, own / "model.safetensors")
        if name == "words":
            (own / "tokenizer.json").write_text(json.dumps(tokenizer_json()))
        files = {file.name: file.read_bytes() for file in own.iterdir()}
        entry["source"] = f"made-up/{name}"
        entry["files"] = {
            key: {"size": len(each), "sha256": hashlib.sha256(each).hexdigest()}
            for key, each in files.items()
        }
    (folder / "catalogue.yaml").write_text(yaml.safe_dump(content))
    return folder


@pytest.fixture
def offline(cli, monkeypatch, tmp_path_factory):
    """The client may not connect, and its cache, which this gives, is empty."""
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return cache


@pytest.fixture
def downloads(offline, made_up, monkeypatch):
    """Puts the made-up nets in the catalogue and on the Hub, and lists the files that are fetched."""
    fetched = []

    def download(source, name, *, revision, tqdm_class):
        fetched.append(name)
        snapshot = offline / f"models--{source.replace('/', '--')}" / "snapshots" / revision
        snapshot.mkdir(parents=True, exist_ok=True)
        path = shutil.copy(made_up / Path(source).name / name, snapshot)
        with tqdm_class(total=Path(path).stat().st_size) as bar:
            bar.update(bar.total // 2)
            bar.update(bar.total - bar.n)
        return path

    monkeypatch.setattr(catalogue, "FOLDER", made_up)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return fetched
