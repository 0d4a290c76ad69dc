"""`repeat` on a chain."""

import numpy as np
import pytest

import netcli
from tests.shell import write


def spec(chain):
    return write("net.yaml", f"input: {{shape: [3]}}\nlayers:\n  - {{type: chain, {chain}}}")


def test_copies_have_their_own_tensors_and_share_the_chains_flags(cli):
    flags = "frozen: [1.0.bias], lr_multiplier: 0.5"
    cli(f"init {spec(f'name: stack, repeat: 2, layers: [3, relu], {flags}')} -o model")
    model = netcli.load("model")
    assert {name: slot.multiplier for name, slot in model.network.slots.items()} == {
        "stack.0.0.weight": 0.5,
        "stack.0.0.bias": 0.5,
        "stack.1.0.weight": 0.5,
        "stack.1.0.bias": 0,
    }
    assert not np.array_equal(*(model.members[0].tensors[f"stack.{k}.0.weight"] for k in range(2)))
    assert model.spec.layers[0].repeat == 2


@pytest.mark.parametrize(
    "chain",
    [
        "repeat: 1000000000, layers: []",
        "repeat: 200, layers: [{type: residual, layers: [{type: chain, repeat: 200, layers: [relu]}]}]",
    ],
)
def test_too_many_copies_are_refused(cli, chain):
    message = cli.error(f"init {spec(chain)}")
    assert "net.yaml:3" in message
    assert "at most 10,000 layers" in message


def test_only_the_first_copy_of_an_embedding_gets_indices(cli):
    chain = "repeat: 2, layers: [{type: embedding, count: 4, size: 2}]"
    assert "layer 0.1.0 (embedding) needs indices" in cli.error(f"init {spec(chain)}")
