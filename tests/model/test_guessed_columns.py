"""Columns that have no names, or none that the model knows, are never read shifted."""

import numpy as np
import pytest

import netcli
from tests.shell import write, write_table

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=60).round(3), RANDOM.normal(50, 5, 60).round(3)
TARGETS = {
    "class": np.where(A > 0, "up", "down"),
    "number": (1000 + 30 * A).round(1),
    "alike": A + B,
}


def trained(cli, kind, header=True):
    write_table("x.csv", a=A, b=B, y=TARGETS[kind])
    if not header:
        write("x.csv", "".join(open("x.csv").readlines()[1:]))  # noqa: PTH123, SIM115
    ending = "linear, softmax" if kind == "class" else "linear"
    write("net.yaml", f"input: {{encoder: number}}\nlayers: [{ending}]")
    cli(["train", "net.yaml", "x.csv", "--target", "y" if header else 3, "--epochs", 1])
    return cli.rows("run net.safetensors x.csv")


def lines(*columns):
    return "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


@pytest.mark.parametrize("kind", TARGETS)
def test_an_id_in_place_of_the_target_is_refused(cli, kind):
    answers = trained(cli, kind)
    assert cli.rows("run net.safetensors", input=lines(A, B, TARGETS[kind])) == answers
    assert cli.rows("run net.safetensors", input=lines(A, B)) == answers
    message = cli.error("run net.safetensors", input=lines(range(1, 61), A, B))
    assert "remove the id" in message


def test_new_names_go_by_position_only_if_the_values_fit(cli):
    answers = trained(cli, "class", header=False)
    assert cli.rows("run net.safetensors", input=f"p,q\n{lines(A, B)}") == answers
    swapped = f"q,p\n{lines(B, A)}"
    assert '"q" are unlike' in cli.error("run net.safetensors", input=swapped)
    assert len(cli.rows("run net.safetensors --skip-rows 1 --no-header", input=swapped)) == 60


@pytest.mark.parametrize("command", ["train net.yaml", "eval net.safetensors", "new --target y"])
def test_a_second_month_is_not_taken_for_targets(cli, command):
    trained(cli, "number")
    write_table("feb.csv", B=B, a=A, y=TARGETS["number"])
    assert "same columns as x.csv" in cli.error(f"{command} x.csv feb.csv")


@pytest.mark.parametrize("input", [{}, {"columns": ["a", "b"]}])
def test_initialize_refuses_a_misspelt_target(input):
    spec = {"input": input, "layers": [1], "output": {"target": "pirce"}}
    with pytest.raises(netcli.NetcliError, match='Did you mean "price"'):
        netcli.initialize(spec, {"a": A, "b": B, "price": A})


def test_initialize_takes_inputs_alone():
    spec = {"input": {"columns": ["a", "b"]}, "layers": [1], "output": {"target": "price"}}
    assert netcli.initialize(spec, {"a": A, "b": B}).tensors["0.weight"].shape == (1, 2)


@pytest.mark.parametrize(("trained_on", "meant"), [("1,5", 1234), ("1.5", 1.234)])
def test_the_decimal_mark_of_training_settles_later_files(cli, trained_on, meant):
    write("x.tsv", f"a\ty\n{trained_on}\t1\n2\t3\n")
    write("net.yaml", "layers: [{type: linear, weight: [[1]], bias: [0], frozen: [bias]}]")
    cli("train net.yaml x.tsv --target y --epochs 1 --learning-rate 1e-12")
    for text in ("a\tb\n1.234\tx\n", "a;b\n1.234;8,10\n", "a,b\n1.234,8.5\n"):
        assert float(cli.rows("run net.safetensors", input=text)[0]["output_0"]) == meant
