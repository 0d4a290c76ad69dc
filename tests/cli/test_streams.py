"""Standard streams are written whole, or the exit code says otherwise."""

import io
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import netcli
from tests.shell import NETCLI, posix_only, write

UNBUFFERED = os.environ | {"PYTHONUNBUFFERED": "1"}
TRAIN = ["train", "specs/xor.yaml", "sample_data/xor.csv", "--epochs", "1"]
RUN = ["run", "fixed_weights.safetensors", "x.npy"]


@pytest.fixture
def answers(cli):
    """What RUN prints: more than a pipe holds."""
    cli("init specs/fixed_weights.yaml")
    np.save("x.npy", np.random.default_rng(0).normal(size=(6000, 2)))
    return cli(RUN).stdout_bytes


@posix_only
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link"])
def test_standard_output_by_name_is_appended_to(answers, name):
    Path("link").symlink_to("/dev/stdout")
    with Path(write("all.csv", "earlier\n")).open("ab") as file:
        subprocess.run([*NETCLI, *RUN, "-o", name], stdout=file, check=True)
    assert Path("all.csv").read_bytes() == b"earlier\n" + answers


def test_an_array_is_appended_whole(answers):
    np.save("all.npy", [1])
    with Path("all.npy").open("ab") as file:
        subprocess.run([*NETCLI, *RUN, "--format", "npy"], stdout=file, check=True)
    with Path("all.npy").open("rb") as file:
        assert (np.load(file).shape, np.load(file).shape, file.read()) == ((1,), (6000, 3), b"")


def test_a_model_on_standard_output_is_not_mixed_with_its_summary(cli):
    result = cli([*TRAIN, "-o", "-"])
    cli(TRAIN)
    assert result.stdout_bytes == Path("xor.safetensors").read_bytes()
    assert "Trained on" in result.stderr


@posix_only
def test_a_full_non_blocking_pipe_gets_everything(answers):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with subprocess.Popen([*NETCLI, *RUN], stdout=writer, env=UNBUFFERED) as process:
        os.close(writer)
        received = b""
        while chunk := os.read(reader, 4096):
            received += chunk
            time.sleep(0.001)
    os.close(reader)
    assert (process.returncode, received) == (0, answers)


@pytest.mark.parametrize("arguments", [RUN, ["train", "--help"]])
def test_a_limit_on_the_size_of_files_is_an_error(answers, arguments):
    resource = pytest.importorskip("resource")
    with Path("out").open("wb") as file:
        done = subprocess.run(
            [*NETCLI, *arguments],
            stdout=file,
            stderr=subprocess.PIPE,
            env=UNBUFFERED,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
        )
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"too large" in done.stderr


def test_nobody_reading_the_messages_costs_no_result(cli):
    reader, writer = os.pipe()
    os.close(reader)
    data = "sample_data/penguins.csv"  # Its blanks get notices.
    for arguments in (
        ["train", "specs/penguins.yaml", data, "--epochs", "1"],
        ["run", "penguins.safetensors", data, "-o", "out.csv"],
    ):
        subprocess.run([*NETCLI, *arguments], stdout=writer, stderr=writer, check=True)
    os.close(writer)
    assert len(Path("out.csv").read_text().splitlines()) == 345


def test_nor_does_it_from_python(cli, penguins, monkeypatch):
    closed = io.StringIO()
    closed.close()
    monkeypatch.setattr("sys.stderr", closed)
    assert len(netcli.predict(penguins, "sample_data/penguins.csv")["prediction"]) == 344
