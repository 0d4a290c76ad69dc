"""Importing weights, whole and in part."""

import numpy as np
import pytest
import safetensors.numpy

import netcli
from tests.shell import ROOT, write

DATA = "sample_data/penguins.csv"
PENGUINS = (ROOT / "specs/penguins.yaml").read_text()


def ones(**shapes):
    arrays = {name[1:].replace("_", "."): np.ones(shape) for name, shape in shapes.items()}
    np.savez("w.npz", **arrays)


def test_every_tensor_that_does_not_fit_is_listed(cli):
    ones(_0_weight=(2, 3), _0_bias=3, _9_weight=(1, 1))
    message = cli.error(
        ["init", write("net.yaml", "input: {shape: 2}\nlayers: [3, 1]"), "--weights", "w.npz"]
    )
    assert 'misshapen: "0.weight" is [2, 3], not [3, 2] (is it layout: in_out?)' in message
    assert 'missing: "1.weight" [1, 3]' in message
    assert 'extra: "9.weight"' in message


def test_layout_turns_an_imported_weight_once(cli):
    np.savez("w.npz", **{"0.weight": [[1, 2], [3, 4]]})
    cli(
        [
            "init",
            write("net.yaml", "layers: [{type: linear, bias: false, layout: in_out}]"),
            "--weights",
            "w.npz",
        ]
    )
    assert cli.json("run net.safetensors --value '[1, 0]'") == [1, 2]
    cli("init net.yaml --weights net.safetensors -o again")
    assert cli.json("extract again 0.weight") == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("section", "missing"),
    [("input: {encoder: number}", "`mean` and `std`"), ("output: {decoder: class}", "`labels`")],
)
def test_imported_weights_need_their_scaling_and_labels_stated(cli, section, missing):
    ones(_0_weight=(2, 3), _0_bias=2)
    assert missing in cli.error(
        ["init", write("net.yaml", f"{section}\nlayers: [linear]"), "--weights", "w.npz"]
    )


def test_an_imported_classifier_is_scored_by_position_and_never_by_guessed_labels(cli):
    np.savez("w.npz", **{"0.weight": np.eye(3), "0.bias": np.zeros(3)})
    cli(["init", write("net.yaml", "layers: [linear, softmax]"), "--weights", "w.npz"])
    np.save("x.npy", np.eye(3)[[2, 2, 1]])
    np.save("y.npy", [2, 1, 1])
    assert cli.json("eval net.safetensors x.npy y.npy --json")["accuracy"] == 2 / 3
    np.save("y.npy", ["c", "b", "a"])
    for command in ("eval", "train"):
        assert "which of its outputs is which label" in cli.error(
            f"{command} net.safetensors x.npy y.npy"
        )


def test_nothing_is_unpickled_and_nothing_broken_is_loaded(cli):
    np.savez("w.npz", **{"0.weight": np.array([{}], object)})
    safetensors.numpy.save_file({"0.weight": np.float32([[np.nan]])}, "nan.safetensors")
    write("net.yaml", "layers: [linear]")
    assert "w.npz" in cli.error("init net.yaml --weights w.npz")
    assert "Pickles" in cli.error(["init", "net.yaml", "--weights", write("w.pt", "x")])
    assert "finite" in cli.error("init net.yaml --weights nan.safetensors")


def test_a_whole_model_brings_its_encoders_and_decoder(cli, penguins):
    cli(f"init specs/penguins.yaml --weights {penguins} -o copy")
    assert cli(f"run copy {DATA}").stdout == cli(f"run {penguins} {DATA}").stdout


def test_a_new_head_keeps_the_backbone_and_its_scaling(cli, penguins):
    notice = cli(f"init specs/fine_tune.yaml --weights {penguins} --partial -o new").stderr
    assert 'Starting afresh: "sex.weight", "sex.bias"' in notice
    lines = (ROOT / DATA).read_text().splitlines()
    cli(["train", "new", write("few.csv", "\n".join(lines[:40])), "-o", "new", "--epochs", 3])
    assert (
        cli(f"run new {DATA} --layer hidden").stdout
        == cli(f"run {penguins} {DATA} --layer hidden").stdout
    )


def test_a_head_for_other_labels_is_skipped_although_it_fits(cli, penguins):
    write(
        "net.yaml", PENGUINS.replace("[Adelie, Chinstrap, Gentoo]", "[Gentoo, Adelie, Chinstrap]")
    )
    assert "--partial" in cli.error(f"init net.yaml --weights {penguins}")
    cli(f"init net.yaml --weights {penguins} --partial")
    assert netcli.load("net.safetensors").unlearned == ["head.weight"]


def test_a_backbone_is_not_given_labels_in_another_order(cli, penguins):
    write("net.yaml", PENGUINS.replace("[Biscoe, Dream, Torgersen]", "[Dream, Biscoe, Torgersen]"))
    assert "trained with labels" in cli.error(f"init net.yaml --weights {penguins} --partial")


def test_partial_refuses_to_load_nothing_or_to_match_by_chance(cli):
    write("net.yaml", "input: {shape: 2}\nlayers: [4, 4, 4]")
    ones(_other_weight=(4, 2))
    assert "none of its tensors" in cli.error("init net.yaml --weights w.npz --partial")
    ones(_0_weight=(4, 2), _0_bias=4, _2_weight=(4, 4), _2_bias=4)
    assert "layer 2 matches only by position" in cli.error(
        "init net.yaml --weights w.npz --partial"
    )


@pytest.mark.reference
def test_tensors_pass_to_and_from_a_pytorch_sequential(cli):
    import safetensors.torch
    import torch
    from torch import nn

    module = nn.Sequential(
        nn.Linear(3, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.LayerNorm(5), nn.Linear(5, 2)
    )
    x = torch.randn(8, 3)
    module(x)
    np.save("x.npy", x.numpy())
    safetensors.torch.save_file(module.state_dict(), "theirs.safetensors")
    write("net.yaml", "input: {shape: 3}\nlayers: [5, batch_norm, relu, layer_norm, 2]")
    for flags in ("--weights theirs.safetensors", "--force"):
        cli(f"init net.yaml {flags}")
        cli("run net.safetensors x.npy -o out.npy")
        if flags == "--force":
            module.load_state_dict(safetensors.torch.load_file("net.safetensors"), strict=True)
        assert np.allclose(np.load("out.npy"), module.eval()(x).detach(), atol=1e-5)


def trained_on(cli, input):
    write(
        "x.csv",
        "a,b,c,text,y\n" + "".join(f"{i},{500 - i * i},{i % 3},w{i % 4},{i}\n" for i in range(9)),
    )
    head = (
        "layers: [{type: linear, name: h, size: 2}, {type: linear, name: out}]\noutput: {target: y}"
    )
    cli(["train", write("old.yaml", f"input: {input}\n{head}"), "x.csv", "--epochs", 1])
    return lambda input: write("new.yaml", f"input: {input}\n{head}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{columns: [a, b], encoder: number}", "{columns: [b, c], encoder: number}"),
        (
            "{columns: [a, b], encoder: number}",
            "[{columns: a, encoder: number}, {columns: b, encoder: number}]",
        ),
        (
            "[{columns: a, encoder: number}, {columns: b}]",
            "[{columns: b}, {columns: a, encoder: number}]",
        ),
        (
            "[{name: p, columns: a}, {name: q, columns: b}]",
            "[{name: q, columns: b}, {name: p, columns: a}]",
        ),
        ("{columns: [a, b]}", "[{columns: [a, b]}, {columns: c}]"),
    ],
)
def test_a_layer_is_never_fed_other_columns_than_it_learned_from(cli, old, new):
    trained_on(cli, old)(new)
    assert "trained on other inputs" in cli.error("init new.yaml --weights old.safetensors")
    cli("init new.yaml --weights old.safetensors --partial")
    assert netcli.load("new.safetensors").unlearned == ["h.weight"]


def test_an_input_keeps_its_vocabulary_when_another_joins_it(cli):
    encoder, layers = "{type: tokens, min_count: 1}", "[{type: embedding, size: 2}, mean]"
    text = f"{{name: t, columns: text, encoder: {encoder}, layers: {layers}}}"
    trained_on(cli, text)(f"[{{columns: a}}, {text}]")
    write("other.csv", "a,text,y\n1,p q,1\n2,r s,2\n")
    cli("init new.yaml --weights old.safetensors --partial --data other.csv")
    assert netcli.load("new.safetensors").features[1].encoder.vocabulary == ["w0", "w1", "w2", "w3"]
