import json
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

import netcli
from netcli.spec.sections import Training
from netcli.training.split import split_rows
from tests.shell import NETCLI, ROOT, write

DATA = "sample_data/penguins.csv"
SPEC = (ROOT / "specs/penguins.yaml").read_text() + "ensemble: 3\ntraining: {epochs: 5}\n"


def test_folds_cover_every_row_once_and_keep_classes_in_proportion():
    codes = np.repeat([0, 1], [90, 30])
    split = split_rows(120, codes, Training(), 3)
    folds = [split.validation_rows(member) for member in range(3)]
    assert sorted(np.concatenate(folds)) == list(range(120))
    assert [np.bincount(codes[fold]).tolist() for fold in folds] == [[30, 10]] * 3
    last = split_rows(120, codes, Training(split="last"), 3)
    assert all(last.validation_rows(member).tolist() == list(range(96, 120)) for member in range(3))


def test_answers_are_the_mean_of_the_members(cli):
    cli(["train", write("net.yaml", SPEC), DATA])
    each = [
        netcli.predict("net.safetensors", DATA, layer=f"member.{k}.3")["output"] for k in range(3)
    ]
    cli(f"run net.safetensors {DATA} -o out.npy")
    assert_allclose(np.load("out.npy"), np.mean(each, axis=0), rtol=1e-6)
    assert not np.allclose(each[0], each[1])
    assert np.shape(cli.json("extract net.safetensors member.2.head.weight")) == (3, 32)
    assert cli.json("info net.safetensors --json")["parameters"] == 3 * 355
    assert "member.0.hidden" in cli.error(f"run net.safetensors {DATA} --layer hidden")
    cli(f"train net.safetensors {DATA} --freeze hidden -o tuned")
    for tensor, is_same in (("member.1.hidden.weight", True), ("member.1.head.weight", False)):
        before, after = (
            cli.json(f"extract {model} {tensor}") for model in ("net.safetensors", "tuned")
        )
        assert (before == after) == is_same


def test_scores_are_out_of_fold():
    """Members learn their own rows' random labels by heart, and cannot know the others'."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(120, 2000)), np.arange(120) % 2
    model = netcli.train({"layers": [2, "softmax"], "ensemble": 4}, x, y, epochs=1, batch_size=2)
    assert model.training["scores"]["rows"] == 120
    assert (
        model.training["scores"]["accuracy"] < 0.65 < 0.8 < netcli.evaluate(model, x, y)["accuracy"]
    )
    own = [member["history"][0]["validation_loss"] for member in model.training["members"]]
    assert model.training["scores"]["loss"] == pytest.approx(np.mean(own))


def test_members_train_alike_in_one_process_and_in_several(cli, tmp_path):
    write("net.yaml", SPEC)
    for threads in ("1", "2"):
        command = [
            *NETCLI,
            "train",
            "net.yaml",
            DATA,
            "--threads",
            threads,
            "-o",
            threads,
            "--json",
        ]
        assert json.loads(subprocess.check_output(command))["out_of_fold"]
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()
