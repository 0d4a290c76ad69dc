"""Every shipped spec gives the same in ONNX Runtime as in `netcli run`."""

import csv
from pathlib import Path

import numpy as np
import pytest

import netcli
from tests.export.running import Exported, assert_answers_match, run_rows
from tests.shell import FEW_MEMBERS, ROOT, write_table

SPECS = sorted((ROOT / "specs").iterdir())
TABLES = {path.stem for path in (ROOT / "sample_data").glob("*.csv")}


def table_for(spec):
    """The sample table that it is named after, or that it names."""
    text = spec.stem + spec.read_text()
    return min((name for name in TABLES if name in text), key=text.index, default=None)


def exported_with_cli(cli):
    cli("export model.safetensors -o model.onnx")
    return Exported("model.onnx"), netcli.load("model.safetensors")


def assert_matches_after_training(cli, spec, data, *options):
    cli(["train", spec, data, "--epochs", 2, "-o", "model.safetensors", *options])
    run, model = exported_with_cli(cli)
    header, *rows = list(csv.reader(data.read_text().splitlines()))[:100]
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    expected = run_rows(cli, f"model.safetensors {write_table('rows.csv', **columns)}")
    assert_answers_match(run(run.feed(columns)), expected, model)


# Their outputs are named apart, and tests/heads checks them.
SPECS = [spec for spec in SPECS if spec.stem not in ("two_heads", "anomalies", "entities")]
SPECS.remove(ROOT / "specs/sounds.yaml")  # tests/features/test_audio.py feeds it frames.


@pytest.mark.parametrize("spec", [s for s in SPECS if table_for(s)], ids=lambda path: path.name)
def test_a_spec_for_a_table(cli, spec):
    assert_matches_after_training(cli, spec, Path(f"sample_data/{table_for(spec)}.csv"))


@pytest.mark.parametrize("target", ["species", "body_mass_g"])
def test_a_drafted_spec(cli, target):
    cli(f"new sample_data/penguins.csv --target {target} -o net.yaml")
    assert_matches_after_training(
        cli, "net.yaml", Path("sample_data/penguins.csv"), *FEW_MEMBERS.split()
    )


@pytest.mark.parametrize("spec", [s for s in SPECS if not table_for(s)], ids=lambda path: path.name)
def test_a_spec_for_arrays(cli, spec):
    cli(["init", spec, "-o", "model.safetensors"])
    run, model = exported_with_cli(cli)
    (port,) = run.inputs.values()
    x = np.random.default_rng(0).random((2, *port["shape"][1:]))
    if "color" in port:
        np.save("x.npy", np.moveaxis(x * port["range"], 1, -1))
        x = (x - np.reshape(port["mean"], (-1, 1, 1))) / np.reshape(port["std"], (-1, 1, 1))
    else:
        np.save("x.npy", x)
    found = run({port["name"]: x.astype(port["type"])})
    # Its logits reach 100, and Winograd's method rounds them otherwise than ONNX Runtime does.
    tolerance = {"atol": 1e-4} if spec.name == "resnet18.yaml" else {}
    assert_answers_match(found, run_rows(cli, "model.safetensors x.npy"), model, **tolerance)
