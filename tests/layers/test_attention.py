"""Inference reorders sequences for attention, and gelu is computed without erf."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import ndtr

import netcli
from netcli.arrays import Packed, offsets_of, select
from netcli.engine.inference import Inference


def inference(shape, layers):
    model = netcli.initialize({"input": {"shape": shape}, "layers": layers})
    return Inference(model.network, model.members[0].tensors)


def test_each_sequence_gets_the_answer_that_it_gets_alone():
    random, lengths = np.random.default_rng(0), [5, 0, 1500, 2, 5, 700, 1]
    block = ["layer_norm", {"type": "residual", "layers": [{"type": "attention", "heads": 2}]}]
    net = inference(["varying", 4], block * 2)
    batch = Packed(random.standard_normal((sum(lengths), 4), np.float32), offsets_of(lengths))
    for at, together in enumerate(net([batch])[0].unpacked()):
        assert_allclose(together, net([select(batch, slice(at, at + 1))])[0].steps, atol=1e-5)


def test_gelu_is_right_far_into_both_tails():
    x = np.float32([*np.linspace(-12, 12, 100_001), -1e30, -1e4, 1e4, 1e30])
    (y,) = inference([1], ["gelu"])([x[:, None]])
    assert_allclose(y[:, 0], x * ndtr(x.astype(float)), atol=6e-7, rtol=2e-7)
