"""Files of tensors that others saved: looking inside, and importing them under other names."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import netcli
from tests.shell import write

NET = "input: {shape: 1}\nlayers: [{type: linear, name: a.0.fc, bias: false}, {type: linear, name: head, bias: false}]"


def save(*names):
    np.savez("w.npz", **{name: np.full((1, 1), at) for at, name in enumerate(names)})
    return f"init {write('net.yaml', NET)} --weights w.npz"


@pytest.mark.parametrize(
    ("first", "second", "rules"),
    [
        ("module.a.0.fc.weight", "module.head.weight", []),
        ("_orig_mod.module.a.0.fc.weight", "_orig_mod.module.head.weight", []),
        ("module.a.0.fc.weight", "module.fc.weight", ["fc=head"]),
        ("module.a.0.fc.weight", "module.fc.weight", ["module.fc=head", "module.="]),
        ("fc2.weight", "fc.weight", ["fc=head", "fc2=a.0.fc"]),
        ("head.weight", "a.0.fc.weight", ["head=a.0.fc", "a.0.fc=head"]),
        ("b.0.dense.weight", "head.kernel", ["b.*.dense=a.*.fc", "*.kernel=*.weight"]),
        ("0.fc.weight", "head.weight", ["head=head", "=a"]),
    ],
)
def test_names_are_changed(cli, first, second, rules):
    cli([*save(first, second).split(), *(f"--rename={rule}" for rule in rules)])
    tensors = netcli.load("net.safetensors").tensors
    assert {name: each.item() for name, each in tensors.items()} == {"a.0.fc.weight": 0, "head.weight": 1}  # fmt: skip


def test_a_layer_may_be_named_module(cli):
    save("module.weight")
    spec = {"layers": [{"type": "linear", "name": "module", "bias": False}]}
    assert list(netcli.initialize(spec, weights="w.npz").tensors) == ["module.weight"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [("f=head", "renames none"), ("fc=head", "would become"), ("fc=*", "none to copy")],
)
def test_bad_rules_are_refused(cli, rule, message):
    assert message in cli.error(f"{save('fc.weight', 'head.weight')} --rename {rule}")


def test_a_model_is_not_renamed(cli):
    cli(f"{save('a.0.fc.weight', 'head.weight')} -o model")
    assert "keep their names" in cli.error("init net.yaml --weights model --rename a=b")


@pytest.mark.reference
@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize("prefix", ["", "rnn.", "module.rnn."])
@pytest.mark.parametrize("form", ["one layer", "sized", "listed", "repeated"])
def test_a_stack_answers_as_in_pytorch(cli, kind, prefix, form):
    import torch

    module = getattr(torch.nn, kind.upper())(3, 2, 3, batch_first=True, bidirectional=True)
    np.savez("w.npz", **{prefix + name: each for name, each in module.state_dict().items()})
    level = {"type": kind, "bidirectional": True}
    layers = {
        "one layer": [level | {"name": "rnn"}],
        "sized": [level | {"name": "rnn", "size": 2}],
        "listed": [level | {"name": "rnn"}, "dropout", level, level],
        "repeated": [{"type": "chain", "name": "rnn", "repeat": 3, "layers": [level]}],
    }[form]
    cli(f"init {write('net.yaml', {'input': {'shape': [4, 3]}, 'layers': layers})} --weights w.npz")
    x = torch.linspace(-1, 1, 24).reshape(2, 4, 3)
    found = netcli.predict("net.safetensors", x.numpy())["output"]
    assert_allclose(found, module(x)[0].detach(), atol=1e-5)


def test_two_stacks_keep_their_own_levels(cli):
    first, second = ({"type": "gru", "name": name, "size": 2} for name in "ab")
    spec = {"input": {"shape": [4, 3]}, "layers": [first | {"depth": 2}, second | {"depth": 2}]}
    tensors = netcli.initialize(spec).tensors
    np.savez("w.npz", **tensors)
    found = netcli.initialize(spec | {"layers": [first, second, second | {"name": "c"}]}, weights="w.npz").tensors  # fmt: skip
    assert_allclose(found["a.weight_ih_l1"], tensors["a.weight_ih_l1"])
    assert_allclose(found["c.weight_hh_l0"], tensors["b.weight_hh_l1"])


def test_info_lists_a_safetensors_file_of_any_type(cli):
    header = {
        "layer.10": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]},
        "layer.2\x1b": {"dtype": "BOOL", "shape": [], "data_offsets": [12, 13]},
    }
    text = json.dumps(header).encode()
    with open("theirs.safetensors", "wb") as file:  # noqa: PTH123
        file.write(len(text).to_bytes(8, "little") + text + bytes(13))
    info = cli.json("info theirs.safetensors --json")
    assert list(info["tensors"].items()) == [
        ("layer.2\x1b", {"shape": [], "type": "bool"}),
        ("layer.10", {"shape": [2, 3], "type": "bfloat16"}),
    ]
    shown = cli("info theirs.safetensors").stdout
    assert "2 tensors, with 7 values" in shown
    assert "\x1b" not in shown


def test_info_lists_an_npz_file(cli):
    np.savez_compressed("w.npz", w=np.ones((4, 2), np.float16))
    assert cli.json("info w.npz --json") == {"tensors": {"w": {"shape": [4, 2], "type": "float16"}}, "values": 8}  # fmt: skip
    assert "not a complete NPZ file" in cli.error(f"info {write('bad.npz', 'text')}")


def test_a_size_that_is_missing_points_to_the_tensors_that_no_layer_takes(cli):
    np.savez("w.npz", **{"body.weight": np.ones((4, 3)), "fc.weight": np.ones((2, 4))})
    layers = [{"type": "linear", "name": name} for name in ("body", "head")]
    said = cli.error(["init", write("net.yaml", {"layers": layers}), "--weights", "w.npz"])
    assert "has no size" in said and 'no layer takes "fc.weight". ' in said
