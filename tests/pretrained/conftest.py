"""A catalogue of two tiny made-up nets, `words` and `images`, and a Hub that serves them."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from netcli.pretrained import sources
from netcli.pretrained.template import Template, family
from tests.pretrained.folders import (
    BERT,
    MODULES,
    bert_shapes,
    random_tensors,
    save_folder,
    tokenizer_json,
    with_biases,
)

IMAGES = """
input:
  encoder: {type: image, size: [8, 8], fit: crop, crop_share: 0.8, resampling: bicubic}
layers:
  - {type: conv, name: conv1, channels: 4, kernel: 3}
  - {type: batch_norm, name: bn1}
  - {type: global_avg_pool, name: features}
  - {type: linear, name: fc}
  - softmax
output: {decoder: {type: class, labels: [red, green, blue]}}
"""
CONFIGS = {
    "words": {
        "config.json": BERT,
        "modules.json": MODULES,
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 8},
    },
    "images": {"config.json": {"model_type": "made-up"}},
}


@family("made-up")
def made_up_family(repository):
    statistics = ["running_mean", "running_var"]
    return Template(yaml.safe_load(IMAGES), lr_multiplier=0.02, always_frozen=statistics)


@pytest.fixture(scope="session")
def made_up(tmp_path_factory):
    """Holds the catalogue, and a folder of files for each net."""
    folder = tmp_path_factory.mktemp("nets")
    shapes = bert_shapes() | with_biases({"conv1": (4, 3, 3, 3), "fc": (3, 4)})
    words = random_tensors(shapes)
    images = {name: words.pop(name) for name in shapes if name not in bert_shapes()}
    keys = ("weight", "bias", "running_mean", "running_var")
    images |= {f"bn1.{key}": np.full(4, 0.5, "f4") for key in keys}
    save_folder(folder / "words", {"tokenizer.json": tokenizer_json()}, words)
    save_folder(folder / "images", {}, images)
    content = {}
    for name, configs in CONFIGS.items():
        files = {file.name: file.read_bytes() for file in (folder / name).iterdir()}
        content[name] = {
            "description": "Made up",
            "source": f"made-up/{name}",
            "revision": "0" * 40,
            "licence": "MIT",
            "configs": configs,
            "files": {
                key: {"size": len(each), "sha256": hashlib.sha256(each).hexdigest()}
                for key, each in files.items()
            },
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

    def download(source, name, *, revision, token, tqdm_class):
        fetched.append(name)
        snapshot = offline / f"models--{source.replace('/', '--')}" / "snapshots" / revision
        snapshot.mkdir(parents=True, exist_ok=True)
        path = shutil.copy(made_up / Path(source).name / name, snapshot)
        with tqdm_class(total=Path(path).stat().st_size) as bar:
            bar.update(bar.total // 2)
            bar.update(bar.total - bar.n)
        return path

    monkeypatch.setattr(sources, "CATALOGUE", made_up / "catalogue.yaml")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return fetched
