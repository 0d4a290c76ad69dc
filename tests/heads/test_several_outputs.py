"""A list of heads, joins of inputs, and reconstructed tables, through every command."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import netcli
from netcli.progress import Observer, watched_by
from tests.shell import NETCLI, ROOT, write, write_table

INPUTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm"]
WHOLE = [
    row
    for row in csv.DictReader((ROOT / "sample_data/penguins.csv").read_text().splitlines())
    if row["body_mass_g"] not in ("", "NA")
]
COLUMNS = {name: [row[name] for row in WHOLE] for name in (*INPUTS, "species", "body_mass_g")}
SPECIES = np.array([cell if at % 3 else "" for at, cell in enumerate(COLUMNS["species"])])
MASS = np.array(
    [float(cell) if at % 4 else np.nan for at, cell in enumerate(COLUMNS["body_mass_g"])]
)
GAPPY = COLUMNS | {"species": SPECIES, "body_mass_g": MASS}
SPEC = (ROOT / "specs/two_heads.yaml").read_text()


@pytest.fixture(params=[1, 3], ids=["one net", "ensemble"])
def trained(cli, request):
    write_table("x.csv", **GAPPY)
    write("net.yaml", f"{SPEC}\nensemble: {request.param}")
    return cli("train net.yaml x.csv --epochs 30")


def exported(cli, feed):
    cli("export net.safetensors -o net.onnx")
    session = onnxruntime.InferenceSession("net.onnx")
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def test_each_head_answers_and_is_scored_on_its_own_rows(cli, trained):
    assert "left out 29 rows with no target" in trained.stderr
    assert "species, " in trained.stdout
    assert "mass, " in trained.stdout
    rows = cli.rows("run net.safetensors x.csv --keep species")
    labels = ["Adelie", "Chinstrap", "Gentoo"]
    assert list(rows[0]) == [
        *("species", "prediction_species", "prediction_mass"),
        *(f"p_species_{label}" for label in labels),
    ]
    species = np.array([row["prediction_species"] for row in rows])
    mass, has_mass = np.array([float(row["prediction_mass"]) for row in rows]), ~np.isnan(MASS)
    scores = cli.json("eval net.safetensors x.csv --json")
    ours, theirs = scores["outputs"]["species"], scores["outputs"]["mass"]
    assert (ours["rows"], theirs["rows"]) == ((SPECIES != "").sum(), has_mass.sum())
    assert ours["accuracy"] == np.mean((species == SPECIES)[SPECIES != ""]) > 0.95
    assert theirs["r2"] == pytest.approx(metrics.r2_score(MASS[has_mass], mass[has_mass]), 1e-5)
    assert theirs["r2"] > 0.75
    assert scores["loss"] == pytest.approx(ours["loss"] + 0.5 * theirs["loss"])

    answers = netcli.predict("net.safetensors", "x.csv")
    assert list(answers["prediction"]["species"]) == list(species)
    first = json.loads(
        cli("run net.safetensors x.csv --format jsonl --top 1").stdout.split("\n")[0]
    )
    assert first["prediction"] == {"species": species[0], "mass": mass[0]}
    assert list(first["probabilities"]["species"]) == [species[0]]
    found = exported(cli, {name: np.array(COLUMNS[name], float) for name in INPUTS})
    assert list(found["prediction_species"]) == list(species)
    assert_allclose(found["prediction_mass"], mass, rtol=1e-5)
    assert_allclose(
        found["probabilities_species"][:, 2],
        answers["probabilities"]["species"]["Gentoo"],
        atol=1e-5,
    )


def test_info_the_report_and_further_training(cli, trained):
    assert "cross_entropy + 0.5 * huber" in cli("info net.safetensors").stdout
    assert any("output.mass.2.weight" in name for name in netcli.load("net.safetensors").tensors)
    write("again.yaml", cli("info net.safetensors --spec").stdout)
    cli("init again.yaml --weights net.safetensors")
    assert cli.rows("run again.safetensors x.csv") == cli.rows("run net.safetensors x.csv")
    write_table("masses.csv", **GAPPY | {"species": [""] * len(MASS)})
    assert cli.json("eval net.safetensors masses.csv --json")["outputs"]["species"] == {"rows": 0}
    cli("train net.safetensors masses.csv --epochs 1 -o more.safetensors")
    cli("eval net.safetensors x.csv --report page.html")
    page = Path("page.html").read_text("utf-8")
    assert 'Confusion matrix: <bdi title="species"' in page
    assert 'Predicted against actual: <bdi title="mass"' in page


def test_targets_in_a_file_of_their_own(cli):
    write_table("x.csv", **{name: COLUMNS[name] for name in INPUTS})
    write_table("y.csv", body_mass_g=MASS, species=SPECIES)
    write_table("both.csv", **GAPPY)
    write("net.yaml", SPEC)
    apart, beside = (
        cli.json(f"train net.yaml {data} --epochs 2 --json") for data in ("x.csv y.csv", "both.csv")
    )
    assert apart["scores"] == beside["scores"]


@pytest.mark.parametrize(
    ("output", "command", "message"),
    [
        ("[{target: species}, {layers: [1]}]", "", "needs a `target`"),
        ("[{target: species}, {target: species}]", "", 'two outputs are named "species"'),
        ("[{target: species, loss_weight: 0}]", "", "nothing would be learned"),
        (
            "[{target: species, layers: [linear, softmax]}, {target: blank, layers: [1]}]",
            "",
            '"blank" is empty in every row',
        ),
        (
            "[{target: species, layers: [linear, softmax]}, {target: body_mass_g, layers: [1]}]",
            "--target species",
            "names its own target",
        ),
    ],
)
def test_refusals(cli, output, command, message):
    write_table("x.csv", **GAPPY, blank=[""] * len(MASS))
    write("net.yaml", f"input: {{columns: {INPUTS}}}\nlayers: [4]\noutput: {output}")
    assert message in cli.error(f"train net.yaml x.csv {command}")


@pytest.mark.parametrize("option", ["--as answer", "-o out.npy"])
def test_one_column_or_array_cannot_hold_several_outputs(cli, option):
    write_table("x.csv", **GAPPY)
    cli(["train", write("net.yaml", SPEC), "x.csv", "--epochs", 1])
    assert "several" in cli.error(f"run net.safetensors x.csv {option}")


@pytest.mark.parametrize(("join", "expected"), [("sum", [7, 10]), ("product", [10, 21])])
def test_inputs_are_added_or_multiplied(cli, join, expected):
    write(
        "net.yaml", f"input: [{{columns: [a, b]}}, {{columns: [c, d]}}]\njoin: {join}\nlayers: []"
    )
    cli("init net.yaml")
    row = {"a": 2, "b": 3, "c": 5, "d": 7}
    assert cli.json(["run", "net.safetensors", "--value", json.dumps(row)]) == expected
    feed = {name: np.array([value], float) for name, value in row.items()}
    assert exported(cli, feed)["output"].tolist() == [expected]


@pytest.mark.parametrize("encoder", ["number", "{type: number, scale: robust, missing: flag}"])
def test_a_reconstruction_is_in_the_datas_units_and_finds_the_odd_row(cli, encoder):
    spec = (
        (ROOT / "specs/anomalies.yaml")
        .read_text()
        .replace("encoder: number", f"encoder: {encoder}")
    )
    write_table("x.csv", **COLUMNS)
    cli(["train", write("net.yaml", spec), "x.csv", "--epochs", 100])
    # Each value is usual, but no Adelie is as large as a Gentoo.
    odd = {
        name: [*cells, cells[COLUMNS["species"].index("Gentoo") + 1]]
        for name, cells in COLUMNS.items()
    }
    odd["species"][-1] = "Adelie"
    rows = cli.rows(["run", "net.safetensors", write_table("odd.csv", **odd)])
    errors = np.array([float(row["error"]) for row in rows])
    assert errors[-1] > np.quantile(errors, 0.99)
    mass = np.array([float(row["prediction_body_mass_g"]) for row in rows])
    assert metrics.r2_score(np.array(odd["body_mass_g"], float), mass) > 0.8
    species = [row["prediction_species"] for row in rows]
    assert np.mean(np.equal(species, odd["species"])) > 0.95
    found = exported(
        cli,
        {
            name: np.array(cells, object if name == "species" else float)
            for name, cells in odd.items()
        },
    )
    assert_allclose(found["error"], errors, rtol=1e-3, atol=1e-6)
    assert_allclose(found["prediction_body_mass_g"], mass, rtol=1e-4)
    assert list(found["prediction_species"]) == species


def test_pixels_that_never_vary_do_not_spoil_an_autoencoders_score():
    x = np.random.default_rng(0).normal(size=(200, 4)) * [1, 1, 1, 1e-4]
    model = netcli.train({"layers": ["linear"], "output": {"reconstruct": True}}, x, epochs=30)
    pooled = metrics.r2_score(
        x, netcli.predict(model, x)["output"], multioutput="variance_weighted"
    )
    assert netcli.evaluate(model, x)["r2"] == pytest.approx(pooled, rel=1e-4)


@pytest.mark.reference
def test_ten_steps_with_missing_targets_equal_pytorchs():
    import torch
    from torch import nn

    start = netcli.initialize(ROOT / "specs/two_heads.yaml", GAPPY)
    ours = netcli.train(start, GAPPY, epochs=10, batch_size=400, learning_rate=0.01, validation=0)

    def standardised(values, state):
        return torch.tensor((values - state["mean"]) / state["std"], dtype=torch.float32)

    x = np.array([COLUMNS[name] for name in INPUTS], float).T
    x = standardised(x, start.features[0].encoder.state)
    mass = standardised(MASS[:, None], start.heads[1].decoder.state)
    species = torch.tensor([["Adelie", "Chinstrap", "Gentoo", ""].index(s) for s in SPECIES])
    net = nn.Sequential(nn.Linear(3, 64), nn.ReLU())
    heads = {
        "species": [nn.Linear(64, 3)],
        "mass": [nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 1)],
    }
    net.output = nn.ModuleDict({name: nn.Sequential(*layers) for name, layers in heads.items()})
    net.load_state_dict({name: torch.tensor(values) for name, values in start.tensors.items()})
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
    for epoch in ours.training["members"][0]["history"]:
        optimizer.zero_grad()
        hidden, has_mass = net[1](net[0](x)), ~mass.isnan()[:, 0]
        loss = nn.functional.cross_entropy(net.output["species"](hidden), species, ignore_index=3)
        loss += 0.5 * nn.functional.huber_loss(net.output["mass"](hidden)[has_mass], mass[has_mass])
        loss.backward()
        optimizer.step()
        schedule.step()
        assert epoch["loss"] == pytest.approx(loss.item(), abs=1e-4)
    for name, values in ours.tensors.items():
        assert_allclose(values, net.state_dict()[name], atol=1e-4, err_msg=name)


def test_an_interrupted_run_resumes_to_the_same_bytes(cli, monkeypatch):
    class Impatient(Observer):
        asked = 0

        def wants_to_stop(self):
            self.asked += 1
            return self.asked == 13  # In mid-epoch.

    monkeypatch.setattr("netcli.training.schedule.SLICE_SECONDS", 0)
    arguments = (write("net.yaml", SPEC), write_table("x.csv", **GAPPY))
    netcli.train(*arguments, epochs=4, output="whole")
    with pytest.raises(KeyboardInterrupt), watched_by(Impatient()):
        netcli.train(*arguments, epochs=4, output="broken")
    assert "resuming from" in cli("train net.yaml x.csv --epochs 4 -o broken --resume").stderr
    assert Path("broken").read_bytes() == Path("whole").read_bytes()


@pytest.mark.reference
def test_two_ranks_equal_one_process(cli):
    command = ["train", write("net.yaml", SPEC), write_table("x.csv", **GAPPY), "--epochs", "2"]
    cli([*command, "--batch-size", 3, "-o", "alone"])  # Some shares have no row for a head.
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", "2"]
    subprocess.run([*launcher, *NETCLI, *command, "--batch-size", "3", "--mpi"], check=True)
    alone = netcli.load("alone").tensors
    for name, values in netcli.load("net.safetensors").tensors.items():
        assert_allclose(values, alone[name], atol=1e-4, err_msg=name)
