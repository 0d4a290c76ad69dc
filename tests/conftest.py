import gc
import os
import shutil
from pathlib import Path

import pytest

from netcli.system import processes
from tests.shell import ROOT, Cli

# As the program does. Searching all the libraries' objects for cycles would take seconds in all.
gc.set_threshold(100_000)
# Idle BLAS threads spin for 2 to this power cycles, after each start, fork and product.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# Forking a process as large as this one costs more than most tests' training.
processes._PROCESSES_PER_CORE["fork"] = 1


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def public_data():
    """The folder of public data sets that $NETCLI_DATA names."""
    folder = os.environ.get("NETCLI_DATA")
    if not folder:
        pytest.skip("NETCLI_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs netcli in an empty folder, beside links to specs/ and sample_data/.

    `new` drafts as it does without the `pretrained` extra, so that training downloads nothing.
    """
    monkeypatch.setattr("netcli.drafting.pretrained.has_extra", lambda: False)
    # Whether reading takes long enough to be mentioned, or training to leave a checkpoint, would
    # depend on the machine's load.
    monkeypatch.setattr("netcli.training.checkpoint._SHORTEST_WAIT", float("inf"))
    monkeypatch.setattr("netcli.cli.progress._QUIET_READING", float("inf"))
    monkeypatch.chdir(tmp_path)
    for name in ("specs", "sample_data"):
        if os.name == "posix":
            (tmp_path / name).symlink_to(ROOT / name)
        else:  # On Windows, links take a privilege.
            shutil.copytree(ROOT / name, tmp_path / name, copy_function=shutil.copyfile)
    return Cli()


@pytest.fixture(scope="session")
def penguins(tmp_path_factory):
    """The path of a model trained from specs/penguins.yaml. Leave the file as it is."""
    path = tmp_path_factory.mktemp("models") / "penguins.safetensors"
    spec, data = ROOT / "specs/penguins.yaml", ROOT / "sample_data/penguins.csv"
    Cli()(["train", spec, data, "-o", path, "--epochs", 30])
    return path
