"""Ten steps of training equal PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import netcli

pytestmark = pytest.mark.reference

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(24, 5)).astype(np.float32)
LABELS, NUMBERS = np.arange(24) % 3, RANDOM.normal(size=(24, 3)).astype(np.float32)
SHARES = RANDOM.dirichlet(np.ones(3), 24).astype(np.float32)
WEIGHTS = [1.0, 2.0, 0.5]

# netcli's options and PyTorch's class, which takes the same ones.
OPTIMIZERS = [
    ({"type": "sgd"}, "SGD"),
    ({"type": "sgd", "momentum": 0.9, "weight_decay": 0.1}, "SGD"),
    ({"type": "adam"}, "Adam"),
    ({"type": "adam", "betas": [0.8, 0.9], "eps": 1e-3, "weight_decay": 0.1}, "Adam"),
    ({"type": "adamw"}, "AdamW"),
    ({"type": "rmsprop"}, "RMSprop"),
    ({"type": "rmsprop", "alpha": 0.9, "weight_decay": 0.1}, "RMSprop"),
]
# The last layers, netcli's loss, the targets, and PyTorch's function with its options.
LOSSES = [
    (["softmax"], "cross_entropy", LABELS, "cross_entropy", {}),
    ([], "cross_entropy", LABELS, "cross_entropy", {}),
    (["softmax"], "cross_entropy", SHARES, "cross_entropy", {}),
    (
        ["softmax"],
        {"type": "cross_entropy", "label_smoothing": 0.1, "class_weights": WEIGHTS},
        LABELS,
        "cross_entropy",
        {"label_smoothing": 0.1, "weight": WEIGHTS},
    ),
    (
        ["softmax"],
        {"type": "cross_entropy", "label_smoothing": 0.2},
        LABELS,
        "cross_entropy",
        {"label_smoothing": 0.2},
    ),
    (["sigmoid"], "binary_cross_entropy", SHARES, "binary_cross_entropy_with_logits", {}),
    ([], "mse", NUMBERS, "mse_loss", {}),
    ([], "mae", NUMBERS, "l1_loss", {}),
    ([], {"type": "huber", "delta": 0.5}, NUMBERS, "huber_loss", {"delta": 0.5}),
]


def compare(optimizer, loss, **training):
    import torch
    from torch import nn

    (options, kind), (ending, our_loss, targets, function, keywords) = optimizer, loss
    section = {"optimizer": options, "loss": our_loss, "schedule": "constant"} | training
    layers = [{"type": "linear", "size": 8, "bias": False}, "batch_norm", "tanh", 3, *ending]
    start = netcli.initialize({"input": {"shape": 5}, "layers": layers, "training": section})
    ours = netcli.train(
        start, X, targets, epochs=10, batch_size=24, learning_rate=0.01, validation=0
    )

    module = nn.Sequential(
        nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)
    )
    module.load_state_dict({name: torch.tensor(values) for name, values in start.tensors.items()})
    options = {key: value for key, value in options.items() if key != "type"}
    stepper = getattr(torch.optim, kind)(module.parameters(), lr=0.01, **options)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(stepper, 10)
    keywords = {
        key: torch.tensor(each) if key == "weight" else each for key, each in keywords.items()
    }
    for epoch in ours.training["members"][0]["history"]:
        stepper.zero_grad()
        value = getattr(nn.functional, function)(
            module(torch.tensor(X)), torch.tensor(targets), **keywords
        )
        value.backward()
        nn.utils.clip_grad_norm_(module.parameters(), section.get("clip_norm", 1e9))
        stepper.step()
        if section["schedule"] == "cosine":
            cosine.step()
        assert epoch["loss"] == pytest.approx(value.item(), abs=1e-4)
    for name, values in ours.tensors.items():
        assert_allclose(values, module.state_dict()[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: str(loss[1]))
def test_each_optimizer_and_loss(optimizer, loss):
    compare(optimizer, loss)


@pytest.mark.parametrize("training", [{"schedule": "cosine"}, {"clip_norm": 0.1}], ids=str)
def test_the_schedule_and_clipping(training):
    compare(OPTIMIZERS[1], LOSSES[0], **training)


def test_weighted_binary_cross_entropy_is_divided_by_the_count():
    import torch

    loss, flags = {"type": "binary_cross_entropy", "class_weights": [1, 5]}, LABELS % 2
    spec = {"input": {"shape": 5}, "layers": [1, "sigmoid"], "training": {"loss": loss}}
    model = netcli.initialize(spec)
    logits = torch.tensor(netcli.predict(model, X, layer="0")["output"][:, 0])
    expected = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(5.0))(
        logits, torch.tensor(flags, dtype=torch.float32)
    )
    assert netcli.evaluate(model, X, flags)["loss"] == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("optimizer", [OPTIMIZERS[1], OPTIMIZERS[4]], ids=str)
def test_the_l1_penalty_of_scale(optimizer):
    import torch

    options, kind = optimizer
    section = {"optimizer": options, "schedule": "constant", "clip_norm": 0.7}
    layers = [{"type": "scale", "l1": 0.3}, {"type": "linear", "size": 3, "bias": False}]
    start = netcli.initialize({"input": {"shape": 5}, "layers": layers, "training": section})
    ours = netcli.train(
        start, X, NUMBERS, epochs=10, batch_size=24, learning_rate=0.2, validation=0
    )

    gate, weight = (torch.tensor(start.tensors[f"{n}.weight"], requires_grad=True) for n in "01")
    options = {key: value for key, value in options.items() if key != "type"}
    stepper = getattr(torch.optim, kind)([gate, weight], lr=0.2, **options)
    for _ in range(10):
        stepper.zero_grad()
        errors = (torch.tensor(X) * gate) @ weight.T - torch.tensor(NUMBERS)
        (errors.square().mean() + 0.3 * gate.abs().sum()).backward()
        torch.nn.utils.clip_grad_norm_([gate, weight], 0.7)
        stepper.step()
    assert gate.min() < 0  # So both signs were tested.
    assert_allclose(ours.tensors["0.weight"], gate.detach(), atol=1e-4)
    assert_allclose(ours.tensors["1.weight"], weight.detach(), atol=1e-4)
