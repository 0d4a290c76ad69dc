"""The model file."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from netcli.errors import NetcliError
from netcli.model.tensor_files import read_document, write_tensors
from tests.shell import write, write_table

DATA = "sample_data/penguins.csv"


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        ((key, text),) = file.metadata().items()
    assert key == "netcli"
    return safetensors.numpy.load_file(path), json.loads(text)


def test_a_model_is_complete_in_itself(cli):
    np.save("w.npy", np.float32([[1, 2, 3], [4, 5, 6]]))
    write("net.yaml", "layers: [{type: linear, weight: w.npy, layout: in_out}, dropout]")
    cli("init net.yaml")
    Path("w.npy").unlink()
    tensors, document = contents("net.safetensors")
    assert tensors["0.weight"].tolist() == [[1, 4], [2, 5], [3, 6]]
    assert document["format"] == 2
    linear, dropout = document["spec"]["layers"]
    assert (linear["size"], dropout["rate"]) == (3, 0.5)
    assert not {"weight", "layout"} & set(linear)
    assert cli.json("run net.safetensors --value '[1, 1]'") == [5, 7, 9]


def test_the_record_holds_no_path(penguins):
    assert "penguins" not in json.dumps(contents(penguins)[1])


def test_a_newer_format_and_a_foreign_file_are_told_apart(cli, penguins):
    tensors, document = contents(penguins)
    write_tensors(Path("newer.safetensors"), tensors, "netcli", document | {"format": 3})
    safetensors.numpy.save_file(tensors, "foreign.safetensors")
    write_tensors(Path("grown.safetensors"), tensors, "netcli", document | {"novelty": 1})
    assert '("novelty"). Upgrade netcli' in cli.error("info grown.safetensors")
    assert "format 3, which is newer" in cli.error("info newer.safetensors")
    assert "init SPEC --weights" in cli.error("run foreign.safetensors --value 1")


def test_a_mutated_model_gives_the_same_result_or_a_clean_error(cli, penguins):
    whole, chance = penguins.read_bytes(), random.Random(0)
    expected = cli(f"run {penguins} {DATA}").stdout
    refused = 0
    for _ in range(150):
        at = chance.randrange(len(whole))
        replacement = chance.choice([b"", bytes([chance.randrange(256)]), b"7"])
        rest = whole[at + 1 :] if chance.random() < 0.9 else b""
        Path("m.safetensors").write_bytes(whole[:at] + replacement + rest)
        result = cli(f"run m.safetensors {DATA}", status=(0, 1))
        assert result.stdout == ("" if result.exit_code else expected)
        refused += result.stderr.startswith("Error: m.safetensors")
    assert refused > 130


def test_labels_that_would_not_fit_the_header_are_refused_before_training(cli, monkeypatch):
    monkeypatch.setattr("netcli.model.tensor_files.MAX_HEADER_BYTES", 1_050_000)
    monkeypatch.setattr("netcli.training.schedule._Scheduler", None)
    labels = ["a" * 30_000, "b" * 30_000]
    write_table("x.csv", x=range(20), y=labels * 10)
    write("net.yaml", "layers: [2, softmax]\noutput: {target: y}")
    assert "a safetensors file has room for" in cli.error("train net.yaml x.csv")


@pytest.mark.reference
def test_a_header_is_written_only_if_it_can_be_read(tmp_path):
    tensors, path = {"a": np.ones(1)}, tmp_path / "file"
    write_tensors(path, tensors, "key", {"text": "a" * 99_999_000})
    assert len(read_document(path, "key")["text"]) == 99_999_000
    with pytest.raises(NetcliError, match="has room for 100"):
        write_tensors(path, tensors, "key", {"text": '"' * 25_000_000})
