"""Options that imported weights cannot tell."""

import numpy as np

from tests.shell import write


def spec(attention):
    return write("net.yaml", f"input: {{shape: [3, 4]}}\nlayers: [{attention}]")


def test_attention_weights_need_their_heads_stated(cli):
    shapes = {"in_proj_weight": (12, 4), "in_proj_bias": 12, "out_proj.weight": (4, 4), "out_proj.bias": 4}  # fmt: skip
    np.savez("w.npz", **{f"0.{name}": np.ones(shape) for name, shape in shapes.items()})
    for flag in ("", "--partial"):
        message = cli.error(f"init {spec('attention')} --weights w.npz {flag}")
        assert "net.yaml:2" in message
        assert "do not tell its `heads`" in message
    cli(f"init {spec('{type: attention, heads: 1}')} --weights w.npz")


def test_heads_may_be_left_out_only_for_a_model_that_has_one(cli):
    cli(f"init {spec('{type: attention, heads: 2}')} -o two")
    cli(f"init {spec('attention')} -o one")
    cli("init net.yaml --weights one")
    assert "`heads`" in cli.error("init net.yaml --weights two -o again")
