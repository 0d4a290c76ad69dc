"""What commands write, and what they refuse to replace."""

import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.shell import posix_only, write

XOR = "specs/xor.yaml sample_data/xor.csv --epochs 2"


def test_the_same_command_writes_the_same_bytes_and_a_seed_changes_them(cli):
    for name, flags in (("a", ""), ("b", ""), ("c", "--seed 1")):
        cli(
            f"train specs/digits.yaml sample_data/digits_x.npy sample_data/digits_y.npy --epochs 2 -o {name} {flags}"
        )
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()


@posix_only
def test_a_file_that_is_read_is_never_replaced(cli):
    shutil.copy("sample_data/xor.csv", "data.csv")
    shutil.copy("specs/xor.yaml", "xor.yaml")
    Path("link.csv").symlink_to("data.csv")
    cli("init xor.yaml")
    np.save("w.npy", np.eye(2))
    write("given.yaml", "layers: [{type: linear, weight: w.npy}]")
    for command in (
        "run xor.safetensors data.csv -o link.csv",
        "train xor.yaml data.csv -o data.csv",
        "train xor.yaml data.csv -o xor.yaml",
        "init xor.yaml --weights xor.safetensors",
        "extract given.yaml 0.weight -o w.npy",
    ):
        assert "this command reads that file" in cli.error(f"{command} --force")


def test_what_took_work_to_make_needs_force(cli):
    cli("init specs/xor.yaml")
    cli("init specs/xor.yaml")
    cli(f"train {XOR}")
    cli(f"train {XOR}")
    cli("train xor.safetensors sample_data/xor.csv --epochs 1")
    assert "a model with trained weights" in cli.error("init specs/xor.yaml")
    cli("init specs/xor.yaml --force")
    safetensors.numpy.save_file({"a": np.ones(1)}, "theirs.safetensors")
    assert "not an unedited netcli model" in cli.error(f"train {XOR} -o theirs.safetensors")
    shutil.copy("specs/iris.json", "iris.json")
    assert "pass --force" in cli.error("extract xor.safetensors 0.bias -o iris.json")


@posix_only
def test_a_model_is_an_ordinary_file_written_through_links(cli):
    Path("latest").symlink_to("model")
    cli("init specs/xor.yaml -o latest")
    assert Path("latest").is_symlink()
    assert stat.S_IMODE(Path("model").stat().st_mode) == stat.S_IMODE(
        Path(write("plain", "")).stat().st_mode
    )


@pytest.mark.parametrize(
    ("output", "cause"),
    [("no/such/m", "does not exist"), ("specs", "a folder"), ("loop", "a circle")],
)
@posix_only
def test_an_unwritable_output_fails_before_the_data_is_read(cli, output, cause):
    Path("loop").symlink_to("loop")
    assert cause in cli.error(f"train specs/xor.yaml missing.csv -o {output}")


@pytest.mark.parametrize(
    "command", ["init x", "run x y", "info x", "eval x y", "extract x y", "train specs/xor.yaml x"]
)
def test_a_missing_file_is_bad_input(cli, command):
    assert cli.error(command).startswith("Error: x: ")


@pytest.mark.parametrize(
    "flags",
    ["--epochs 0", "--learning-rate nan", "--validation 1", "--validation nan", "--delimiter ab"],
)
def test_a_bad_option_is_bad_usage(cli, flags):
    assert (
        flags.split()[0]
        in cli(f"train specs/xor.yaml sample_data/xor.csv {flags}", status=2).stderr
    )
