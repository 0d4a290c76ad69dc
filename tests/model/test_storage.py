"""The model file."""

import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import netcli
from netcli.errors import NetcliError
from netcli.model.tensor_files import mapped_file, read_document, write_tensors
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
    document = contents(penguins)[1]
    assert document["data"].pop("name") == "penguins.csv"
    assert "penguins" not in json.dumps(document)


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


@pytest.fixture
def large(cli, monkeypatch):
    """A model that counts as large, with rows for it."""
    monkeypatch.setattr("netcli.model.tensor_files._LARGE_BYTES", 1000)
    model = netcli.initialize({"input": {"shape": 30}, "layers": [20, "relu", 2]})
    netcli.save(model, "large.safetensors")
    return model, np.random.default_rng(0).normal(size=(5, 30))


@pytest.mark.skipif(os.name == "nt", reason="Windows reads the file, so that it can be replaced")
def test_a_large_model_is_mapped_and_outlives_the_replacing_of_its_file(large):
    model, rows = large
    expected = netcli.predict(model, rows)["output"]
    mapped, copied = (netcli.load("large.safetensors", mmap=mmap) for mmap in (True, False))
    assert all(mapped_file([values]) is not None for values in mapped.tensors.values())
    assert mapped_file(copied.tensors.values()) is None
    other = netcli.initialize({"input": {"shape": 30}, "layers": [20, "relu", 2]}, seed=1)
    netcli.save(other, "large.safetensors")
    for loaded in (mapped, copied):
        np.testing.assert_allclose(netcli.predict(loaded, rows)["output"], expected, atol=1e-6)

    mapped = netcli.load("large.safetensors", mmap=True)
    Path("large.safetensors").write_bytes(b"")  # As cp begins.
    with pytest.raises(netcli.NetcliError, match="overwritten while in use"):
        netcli.predict(mapped, rows)


@pytest.mark.parametrize("edit", ["a weight", "the spec", "the checksum"])
def test_damage_to_a_large_model_is_found(cli, large, edit):
    data = (path := Path("large.safetensors")).read_bytes()
    assert b"netcli.crc32" in data
    at = {"a weight": len(data) - 3, "the spec": data.index(b"initialized") + 1}
    at["the checksum"] = data.index(b"checksum") + 20
    byte = b"0" if data[at[edit]] != ord("0") else b"1"
    path.write_bytes(data[: at[edit]] + byte + data[at[edit] + 1 :])
    assert "do not match its checksum" in cli.error("run large.safetensors --value [1]")
