"""Every shipped spec does what its opening comment says."""

import re

import numpy as np
import pytest

from tests.shell import ROOT

SPECS = sorted((ROOT / "specs").iterdir())
# On held-out rows, with default settings. XOR has only its four.
TARGETS = {
    "xor": ("accuracy", 1),
    "penguins": ("accuracy", 0.96),
    "digits": ("accuracy", 0.96),
    "iris": ("accuracy", 0.9),
    "reviews": ("accuracy", 0.95),
    "tagger": ("mean_iou", 0.99),
    "entities": ("f1", 0.95),
    "fine_tune": ("accuracy", 0.75),
    "siamese": ("accuracy", 0.9),
    "ratings": ("r2", 0.85),
    "anomalies": ("r2", 0.85),
    "sounds": ("accuracy", 0.9),
    "diabetes": ("r2", 0.35),
}
LEARNS_LABELS = {"anomalies": "penguins.csv", "two_heads": "penguins.csv", "ratings": "ratings.csv"}
# JSON has no comments.
COMMANDS = {"iris": ["train specs/iris.json sample_data/iris.csv"]}


def shortened(command):
    """One epoch, and the first rows of arrays, where other tests or none look at the score."""
    for name in re.findall(r"sample_data/(\w+\.np[yz])", command):
        loaded = np.load(ROOT / "sample_data" / name)
        if name.endswith("npz"):
            with loaded:
                np.savez(name, **{key: array[:60] for key, array in loaded.items()})
        else:
            np.save(name, loaded[:150])
        command = command.replace(f"sample_data/{name}", name)
    return command + " --epochs 1" * command.startswith("train")


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.name)
def test_a_spec_inits_and_runs_on_the_sample_data(cli, path):
    text = path.read_text()
    if "tokens" not in text:
        data = (
            f"--data sample_data/{LEARNS_LABELS[path.stem]}" if path.stem in LEARNS_LABELS else ""
        )
        cli(f"init specs/{path.name} -o initialized {data}")
    listed = COMMANDS.get(path.stem) or re.findall(r"^#\s+netcli (.*)", text, re.MULTILINE)
    assert listed
    for command in listed:
        if re.search("sample_data|--value|penguins", command):
            cli(command if path.stem in TARGETS else shortened(command))
    if path.stem in TARGETS:
        score, least = TARGETS[path.stem]
        assert (
            cli.json(f"info {path.stem}.safetensors --json")["training"]["scores"][score] >= least
        )


@pytest.mark.reference
def test_the_unet_segments_shapes(cli):
    cli("train specs/unet.yaml sample_data/shapes.npz")
    assert cli.json("info unet.safetensors --json")["training"]["scores"]["mean_iou"] >= 0.9
