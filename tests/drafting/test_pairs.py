"""Drafts for two texts or two images in a row."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import netcli
from tests.shell import write_table

WORDS = [first + second for first in ("ba", "ko", "mi", "su", "te") for second in "bdfglmnprstz"]


def texts(count, random):
    return [" ".join(random.choice(WORDS, 5, replace=False)) for _ in range(count)]


def paraphrases(count, seed=0):
    """Half of the pairs have four of their five words in common."""
    random = np.random.default_rng(seed)
    first, second, same = texts(count, random), texts(count, random), np.arange(count) % 2
    for row in np.flatnonzero(same):
        second[row] = " ".join([*random.permutation(first[row].split())[:4], second[row][:3]])
    return {"first": first, "second": second, "y": np.array(["no", "yes"])[same]}


def weights(cli):
    training = cli.json("info net.safetensors --json")["training"]
    return {each["name"]: each["weight"] for each in training["candidates"]}


@pytest.mark.reference
def test_validation_chooses_to_compare_paraphrases(cli):
    write_table("train.csv", **paraphrases(400))
    write_table("test.csv", **paraphrases(200, 1))
    cli("new train.csv --target y -o net.yaml")
    cli("train net.yaml train.csv --epochs 10")
    assert weights(cli)["compared"] > 0.5
    assert netcli.evaluate("net.safetensors", "test.csv")["accuracy"] > 0.9


@pytest.mark.reference
def test_a_word_may_mean_one_thing_in_a_title_and_another_in_a_body(cli):
    random = np.random.default_rng(0)
    title, body = texts(300, random), texts(300, random)
    y = [a.count("ba") - b.count("ba") for a, b in zip(title, body, strict=True)]
    write_table("train.csv", title=title, body=body, y=y + random.normal(0, 0.01, 300))
    cli("new train.csv --target y -o net.yaml")
    cli("train net.yaml train.csv --epochs 3")
    assert weights(cli)["ridge"] > 0.9
    assert netcli.evaluate("net.safetensors", "train.csv")["r2"] > 0.99


@pytest.mark.reference
def test_a_pair_is_compared_beside_other_columns(cli):
    write_table("train.csv", **paraphrases(100), size=np.random.default_rng(0).normal(size=100))
    cli("new train.csv --target y -o net.yaml")
    cli("train net.yaml train.csv --epochs 1 --set ensemble=2")
    assert {"base", "ridge", "compared"} <= set(weights(cli))


def test_two_images_share_their_convolutions_in_colour_if_either_has_any(cli):
    random = np.random.default_rng(0)
    for row in range(60):
        Image.fromarray(random.integers(255, size=(8, 8), dtype=np.uint8)).save(f"a{row}.png")
        Image.fromarray(random.integers(255, size=(9, 9, 3), dtype=np.uint8)).save(f"b{row}.png")
    names = {side: [f"{side}{row}.png" for row in range(60)] for side in "ab"}
    write_table("train.csv", **names, y=["same", "other"] * 30)
    cli("new train.csv --target y -o net.yaml")
    first, second = yaml.safe_load(Path("net.yaml").read_text())["input"]
    assert (first["encoder"]["color"], second["shares"]) == ("rgb", first["name"])
    cli("train net.yaml train.csv --epochs 1")
    assert set(weights(cli)) == {"base", "compared"}


def test_two_sounds_share_their_convolutions(cli):
    clips = sorted(Path("sample_data/whistles").glob("*/*.wav"))
    first, second = np.random.default_rng(0).choice(clips, (2, 60))
    same = [a.parent == b.parent for a, b in zip(first, second, strict=True)]
    write_table("train.csv", a=list(map(str, first)), b=list(map(str, second)), y=same)
    cli("new train.csv --target y -o net.yaml")
    cli("train net.yaml train.csv --epochs 1")
    assert set(weights(cli)) == {"base", "compared"}
    tensors = netcli.load("net.safetensors").tensors
    assert set(re.findall(r"input\.(\w+)", " ".join(tensors))) == {"convolutions"}


@pytest.mark.parametrize("flags", ["", "--fine-tune"])
def test_two_texts_get_one_backbone(cli, flags):
    write_table("train.csv", **paraphrases(100))
    cli(f"new train.csv --target y -o net.yaml --pretrained minilm {flags}")
    draft = yaml.safe_load(Path("net.yaml").read_text())
    assert sum("pretrained" in input for input in draft["input"]) == 1
    assert ("cosine" in draft["candidates"]) == (not flags)
    assert draft["candidates"]["compared"]["join"] == "compare"
