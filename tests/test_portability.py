"""What differs between systems. These run on each, with real processes, pipes and shells."""

import gc
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import netcli
from netcli.data.streams import Stream
from netcli.errors import shell_command
from netcli.system import files
from tests.shell import NETCLI, windows_only, write

RUN = "run specs/fixed_weights.yaml --value [1,1]"
TRAIN = ["train", "specs/xor.yaml", "sample_data/xor.csv", "--epochs", "1"]


def finished(*arguments, **options):
    return subprocess.run([*NETCLI, *arguments], capture_output=True, **options)


@pytest.mark.reference
def test_pipes_carry_every_byte_both_ways(cli):
    array = np.frombuffer(b"\r\n\x1aA\n\n\rA" * 4, "<f4").reshape(-1, 2)  # Ctrl-Z ends a text.
    np.save("x.npy", array)
    done = finished(
        *("run", write("net.yaml", "layers: [relu]"), "--format", "npy"),
        input=Path("x.npy").read_bytes(),
    )
    assert np.load(io.BytesIO(done.stdout)).tobytes() == array.tobytes()


@pytest.mark.reference
def test_results_and_messages_are_utf_8_in_any_locale(cli):
    write("net.yaml", "input: {columns: x}\nlayers: [relu]")
    write("größe.csv", "x,名前\n1,Zoë\n")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = finished("run", "net.yaml", "größe.csv", "--keep", "名前", env=environment)
    assert done.stdout.decode() == "名前,output_0\nZoë,1\n"
    done = finished("run", "net.yaml", "größe.csv", "--keep", "住所", env=environment)
    assert "größe.csv" in done.stderr.decode() and "住所" in done.stderr.decode()


@pytest.mark.reference
def test_patterns_reach_the_command_as_they_were_typed(cli):
    for name in ("layer.csv", "layer2.csv"):
        write(name, "x,y\n1,2\n2,4\n3,5\n")
    write("net.yaml", "layers: [{type: linear, size: 2, name: layer1}, 1]\noutput: {target: y}")
    done = finished("train", "net.yaml", "layer*.csv", "--freeze", "layer*", "--epochs", "1")
    assert done.returncode == 0, done.stderr
    record = cli.json("info net.safetensors --json")["training"]
    assert (record["freeze"], record["rows"]) == (["layer*"], 6)


@pytest.mark.reference
def test_a_reader_that_has_had_enough_is_no_error(cli):
    np.save("x.npy", np.ones((100_000, 2)))
    command = [*NETCLI, "run", "specs/fixed_weights.yaml", "x.npy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(8) == b"output_0"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_suggested_command_can_be_pasted_into_the_shell():
    words = [Path("my data", "a&b (1).csv"), "--delimiter", ";", "**/*.csv", "plain"]
    command = shell_command(sys.executable, "-c", "import sys; print(sys.argv[1:])", *words)
    echoed = subprocess.check_output(command, shell=True, text=True)
    assert echoed == f"{['my data/a&b (1).csv', *words[1:]]}\n"


def test_a_pipe_that_claims_to_seek_is_read_once():
    class Claiming(io.BufferedReader):
        def seekable(self):
            return True

    reader, writer = os.pipe()
    os.write(writer, b"1,2\n")
    os.close(writer)
    with Claiming(io.FileIO(reader)) as file:
        stream = Stream(file, "pipe", Path())
        assert (stream.rereadable, b"".join(stream.chunks())) == (False, b"1,2\n")


def test_no_call_leaves_its_data_open(cli, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    data = write("x.csv", Path("sample_data/iris.csv").read_text("utf-8"))
    netcli.draft(data, target="species")
    netcli.initialize("specs/iris.json", data)
    model = netcli.train("specs/iris.json", data, epochs=1)
    netcli.predict(model, data), netcli.evaluate(model, data)
    with pytest.raises(netcli.NetcliError):
        netcli.predict(model, data, keep="absent")
    Path(data).unlink()  # Which only Windows would refuse.
    if sys.platform == "linux":
        assert not [link for link in Path("/proc/self/fd").iterdir() if data in str(link.resolve())]


def test_the_lock_keeps_a_second_run_out_and_leaves_nothing(cli):
    with files.writer_lock(Path("xor.safetensors")):
        assert "another run is training" in cli.error(TRAIN)
    assert not list(Path().glob(".*"))


def test_an_earlier_output_is_known_by_its_time_until_it_is_edited(cli):
    cli(f"{RUN} -o out.npy")
    cli(f"{RUN} --value [2,2] -o out.npy")
    np.save("out.npy", [1])
    assert "--force" in cli.error(f"{RUN} -o out.npy")


def test_the_null_device_takes_any_output(cli):
    cli([*TRAIN, "-o", os.devnull])
    cli(f"{RUN} -o {os.devnull}")
    assert {path.name for path in Path().iterdir()} == {"specs", "sample_data"}


@pytest.mark.parametrize(("refusals", "status"), [(2, 0), (100, 1)])
def test_a_file_that_is_open_for_a_moment_is_waited_for(cli, monkeypatch, refusals, status):
    replace, errors = Path.replace, [PermissionError(13, "Access is denied")] * refusals
    errors[0].winerror = 5

    def refusing(*paths):
        if errors:
            raise errors.pop()
        return replace(*paths)

    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr(files, "_RETRY_DELAYS", (0, 0))
    message = cli(f"{RUN} -o out.json", status=status).stderr
    assert ("another program has this file open" in message) == bool(status)
    assert [path.name for path in Path().glob("*.*")] == ["out.json"][status:]


@windows_only
def test_an_output_that_stays_open_is_refused_before_training(cli, monkeypatch):
    cli(TRAIN)
    monkeypatch.setattr(files, "_RETRY_DELAYS", ())
    with Path("xor.safetensors").open("rb"):
        message = cli.error([*TRAIN, "--seed", "1"])
    assert "another program has this file open" in message and "Epoch" not in message


@windows_only
@pytest.mark.parametrize("name", ["run 12:30.safetensors", "what?.safetensors", "aux.safetensors"])
def test_a_name_that_windows_forbids_is_refused_before_training(cli, name):
    assert "Windows allows no file name" in cli.error([*TRAIN, "-o", name])


def test_files_that_all_have_the_number_0_are_told_apart(cli, monkeypatch):
    stat = os.stat

    def unnumbered(*arguments, **options):
        fields = [*stat(*arguments, **options)]
        return os.stat_result([fields[0], 0, *fields[2:]], {"st_mtime_ns": 0, "st_atime_ns": 0})

    write("x.csv", "1,2\n"), write("out.csv", "")
    monkeypatch.setattr("os.stat", unnumbered)
    cli("run specs/fixed_weights.yaml x.csv -o out.csv")
    assert "reads that file" in cli.error("run specs/fixed_weights.yaml x.csv -o x.csv --force")
