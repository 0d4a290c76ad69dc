"""Muon's steps, and averaged weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import netcli

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(64, 6)).astype(np.float32)
Y = RANDOM.normal(size=(64, 3)).astype(np.float32)
LAYERS = [{"type": "linear", "size": 10, "name": "tall"}, "tanh", 4, "tanh", 3]


def start(layers=LAYERS, width=6, **training):
    section = {"schedule": "constant", "learning_rate": 0.01, "validation": 0} | training
    return netcli.initialize({"input": {"shape": width}, "layers": layers, "training": section})


def steps(model, x=X, epochs=1):
    trained = netcli.train(model, x, Y, epochs=epochs, batch_size=64)
    return {name: values - model.tensors[name] for name, values in trained.tensors.items()}


@pytest.mark.parametrize(
    ("options", "matrices"),
    [({}, {"tall.weight", "2.weight"}), ({"layers": 1}, {"tall.weight"})],
    ids=["hidden", "first"],
)
def test_muon_takes_its_matrices_and_leaves_the_rest_to_adamw(options, matrices):
    ours, adamw = (
        steps(start(optimizer={"type": "muon"} | options)),
        steps(start(optimizer="adamw")),
    )
    assert {name for name in ours if not np.array_equal(ours[name], adamw[name])} == matrices


@pytest.mark.parametrize("width", [6, 2000], ids=["tall", "wide and factored"])
def test_muons_step_is_the_gradient_with_even_singular_values(width):
    x = RANDOM.normal(size=(64, width)).astype(np.float32)
    muon = {"type": "muon", "weight_decay": 0, "lr_multiplier": 3, "iterations": 8}
    ours, plain = (steps(start(width=width, optimizer=each), x)["tall.weight"] for each in (muon, "sgd"))  # fmt: skip
    left, _, right = np.linalg.svd(plain, full_matrices=False)
    lengths = left.T @ ours @ right.T / (3 * 0.01 * 0.2 * np.sqrt(max(ours.shape)))
    assert_allclose(lengths, np.diag(lengths.diagonal()), atol=0.01)
    assert_allclose(lengths.diagonal(), 0.92, atol=0.25)  # Where the iteration settles.


@pytest.mark.reference
def test_muon_follows_pytorchs():
    import torch
    from torch import nn

    muon = {"type": "muon", "weight_decay": 0.5, "momentum": 0.8, "iterations": 3}
    model = start([10, "tanh", 4, "tanh", 3], optimizer=muon | {"lr_multiplier": 2})
    module = nn.Sequential(
        nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 4), nn.Tanh(), nn.Linear(4, 3)
    )
    module.load_state_dict({name: torch.tensor(values) for name, values in model.tensors.items()})
    others = dict(module.named_parameters())
    matrices = [others.pop(name) for name in ("0.weight", "2.weight")]
    optimizers = [
        torch.optim.Muon(matrices, 0.02, 0.5, 0.8, ns_steps=3, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others.values(), 0.01, weight_decay=0.5),
    ]
    for _ in range(6):
        module.zero_grad()
        nn.functional.mse_loss(module(torch.tensor(X)), torch.tensor(Y)).backward()
        for optimizer in optimizers:
            optimizer.step()
    for name, ours in steps(model, epochs=6).items():
        theirs = module.state_dict()[name].numpy() - model.tensors[name]
        # PyTorch orthogonalises in bfloat16.
        assert np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(theirs), name


def test_the_saved_weights_are_a_moving_average_that_does_not_steer_training():
    expected = 0
    for epoch in range(1, 13):
        window = max(min(0.25 * 12, epoch / 3), 1)
        expected += (steps(start(), epochs=epoch)["tall.weight"] - expected) / window
    assert_allclose(steps(start(averaging=0.25), epochs=12)["tall.weight"], expected, atol=1e-6)


def test_the_average_is_what_is_validated():
    model = netcli.train(start(averaging=0.5), X, X[:, :3], epochs=20, validation=X, validation_targets=X[:, :3])  # fmt: skip
    losses = [epoch["validation_loss"] for epoch in model.training["members"][0]["history"]]
    assert netcli.evaluate(model, X, X[:, :3])["loss"] == pytest.approx(min(losses), rel=1e-5)


def test_ramps_start_as_a_random_walk_that_strays_by_the_spread():
    layer = {"type": "numeric_embedding", "waves": 0, "bins": 20}
    flat, rough = (start([layer | {"spread": x}, 1], 300).tensors["0.bin_weight"] for x in (0, 2))
    assert not flat.any()
    assert rough.sum(axis=-1).std() == pytest.approx(2, rel=0.1)
