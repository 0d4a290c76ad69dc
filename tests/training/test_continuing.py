"""Training a trained model further."""

import numpy as np
import pytest

import netcli
from tests.shell import write, write_table

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 200))


@pytest.fixture
def two_targets(cli):
    write_table("x.csv", a=A, b=B, y=100 + A, z=-1000 * B, w=A + B)
    write("net.yaml", "input: {columns: [a, b]}\nlayers: [linear]\noutput: {target: [y, z]}")
    cli("train net.yaml x.csv --epochs 100")


def test_the_same_rows_stay_held_out_or_the_summary_warns(cli):
    np.save("x.npy", RANDOM.normal(size=(200, 100)))
    np.save("y.npy", np.arange(200) % 2)
    write("net.yaml", "layers: [64, relu, 2, softmax]")
    further = "train net.safetensors x.npy y.npy --epochs 1 --learning-rate 1e-9"
    first = cli.json("train net.yaml x.npy y.npy --epochs 5 --seed 5 --json")
    assert cli.json(f"{further} --json")["scores"] == pytest.approx(first["scores"])
    assert "optimistic" not in cli(further).stdout
    cli("train net.yaml x.npy y.npy --epochs 5 --validation 0")
    assert all("optimistic" in cli(further).stdout for _ in range(2))


def test_a_good_model_is_not_replaced_by_a_much_worse_one(cli, two_targets):
    before = cli.json("extract net.safetensors 0.weight")
    assert (
        "earlier weights are kept"
        in cli("train net.safetensors x.csv --epochs 1 --learning-rate 5").stdout
    )
    assert cli.json("extract net.safetensors 0.weight") == before


def test_targets_go_by_name(cli, two_targets):
    command = "eval net.safetensors x.csv --json"
    assert cli.json(f"{command} --target Z --target y") == cli.json(command)
    assert 'trained for "y", "z", not "z", "w"' in cli.error(f"{command} --target z --target w")


def test_a_first_batch_with_a_small_loss_is_no_yardstick_for_divergence():
    y = np.where(np.arange(400) % 100, 0.0, 1000.0)
    for seed in range(4):
        model = netcli.train(
            {"layers": [4, "relu", 1]}, RANDOM.normal(size=(400, 2)), y, epochs=2, seed=seed
        )
        assert model.training["members"][0]["history"][-1]["loss"] > 1000
