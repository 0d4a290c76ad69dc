"""netcli works when installed outside the checkout, with no optional package."""

import subprocess
import sys
import venv

import pytest

from tests.shell import ROOT

pytestmark = pytest.mark.reference


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def fresh_pip():
    """The command that installs into a new environment, `fresh`. A wheel is built beside it."""
    venv.create("fresh")
    pip = [sys.executable, "-m", "pip", "--python", "fresh/bin/python"]
    run(*pip, "wheel", "--no-deps", ROOT)
    return pip


def test_from_a_wheel_and_from_a_git_url(cli, tmp_path):
    pip = fresh_pip()
    train = [
        "fresh/bin/netcli",
        "train",
        "specs/iris.json",
        "sample_data/iris.csv",
        "--epochs",
        "2",
    ]
    for source in (next(tmp_path.glob("*.whl")), f"git+{ROOT.as_uri()}"):
        run(*pip, "install", "--no-compile", source)
        assert '"$defs"' in run("fresh/bin/netcli", "schema")
        assert "Saved iris.safetensors" in run(*train)
        assert "p_setosa" in run(
            "fresh/bin/netcli", "run", "iris.safetensors", "sample_data/iris.csv"
        )
        assert ".[report]" in run(*train, "--report", "report.html", status=1)
        assert ".[pretrained]" in run("fresh/bin/netcli", "init", "resnet18", status=1)
        assert ".[serve]" in run("fresh/bin/netcli", "serve", "iris.safetensors", status=1)
        assert ".[sklearn]" in run("fresh/bin/python", "-c", "import netcli.sklearn", status=1)
        run(*pip, "uninstall", "--yes", "netcli")


def test_a_wheel_with_the_extra_names_what_is_in_a_photo(cli, tmp_path):
    from PIL import Image
    from sklearn.datasets import load_sample_image

    Image.fromarray(load_sample_image("flower.jpg")).save("photo.jpg")
    pip = fresh_pip()
    run(*pip, "install", "--no-compile", f"{next(tmp_path.glob('*.whl'))}[pretrained]")
    run("fresh/bin/netcli", "init", "resnet18")
    assert "daisy" in run(
        "fresh/bin/netcli", "run", "resnet18.safetensors", "photo.jpg", "--top", "5"
    )
