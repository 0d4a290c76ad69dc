"""What training must get right."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import netcli
from netcli.layers.linear import Linear
from netcli.training.loop import Stepper
from tests.shell import write, write_table

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(101, 3)).astype(np.float32)
Y = (X[:, 0] + X[:, 1] > 0).astype(int)


def spec(*layers, **training):
    return {"input": {"shape": 3}, "layers": [*layers, 2, "softmax"], "training": training}


def changed(start, **options):
    """The names of the tensors whose bytes training changes."""
    model = netcli.initialize(start)
    before = {name: values.tobytes() for name, values in model.tensors.items()}
    after = netcli.train(model, X, Y, epochs=3, **options).tensors
    assert before == {name: values.tobytes() for name, values in model.tensors.items()}
    return {name for name in before if before[name] != after[name].tobytes()}


def history(model, key):
    return [epoch[key] for epoch in model.training["members"][0]["history"]]


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw", "muon", "rmsprop"])
@pytest.mark.parametrize("flag", [{"frozen": ["weight"]}, {"lr_multiplier": {"weight": 0}}])
def test_a_frozen_weight_survives_weight_decay_while_its_bias_moves(optimizer, flag):
    start = spec(
        {"type": "linear", "size": 4, **flag}, optimizer={"type": optimizer, "weight_decay": 0.1}
    )
    assert changed(start) == {"0.bias", "1.weight", "1.bias"}


def test_a_frozen_batch_norm_uses_and_keeps_its_running_statistics():
    layers = [4, {"type": "chain", "frozen": True, "layers": ["batch_norm"]}]
    assert changed(spec(*layers)) == {"0.weight", "0.bias", "2.weight", "2.bias"}
    # With its first statistics it changes nothing, so the loss is that of a net without it.
    named = [{"type": "linear", "size": 2, "name": "head"}, "softmax"]
    losses = [
        history(netcli.train({"layers": [*body, *named]}, X * 9, Y, epochs=2), "loss")
        for body in (layers, layers[:1])
    ]
    assert_allclose(*losses, rtol=1e-3)


def test_freeze_takes_names_and_patterns_and_lasts_one_run():
    start = spec({"type": "chain", "name": "backbone", "layers": [4, "relu", 4]})
    assert changed(start, freeze="backbone") == {"1.weight", "1.bias"}
    assert changed(start, freeze=["*.weight", "backbone.0"]) == {"backbone.2.bias", "1.bias"}
    assert netcli.train(start, X, Y, epochs=1, freeze="backbone").spec.layers[0].frozen is False
    with pytest.raises(netcli.NetcliError, match=r'matches no tensor\. Did you mean "backbone'):
        changed(start, freeze="backbon")
    with pytest.raises(netcli.NetcliError, match="nothing to train"):
        changed(start, freeze="*")


def test_multipliers_scale_adams_step_and_multiply_when_nested():
    inner = {"type": "linear", "size": 4, "lr_multiplier": {"weight": 0.2}}
    model = netcli.initialize(spec({"type": "chain", "lr_multiplier": 0.5, "layers": [inner]}))
    trained = netcli.train(model, X, Y, epochs=1, batch_size=101, learning_rate=0.1, validation=0)
    for name, step in {"0.0.weight": 0.01, "0.0.bias": 0.05, "1.weight": 0.1}.items():
        assert_allclose(abs(trained.tensors[name] - model.tensors[name]), step, rtol=1e-3)


def test_a_frozen_backbone_is_computed_once_with_the_same_result(monkeypatch):
    rows, forward = [], Linear.forward

    def counting(layer, x, frame):
        rows.append(len(x) * (layer.size == 7))
        return forward(layer, x, frame)

    monkeypatch.setattr(Linear, "forward", counting)
    # The summaries for drift shuffle a sample's columns, which this backbone mixes.
    monkeypatch.setattr("netcli.training.schedule.with_summaries", lambda model, *_: model)
    start = spec({"type": "linear", "size": 7, "frozen": True}, "relu", "dropout")
    cached = netcli.train(start, X, Y, epochs=5)
    assert sum(rows) == len(X)
    monkeypatch.setattr("netcli.training.variants.with_cached_features", lambda run, _: run)
    assert_allclose(
        netcli.train(start, X, Y, epochs=5).tensors["3.weight"],
        cached.tensors["3.weight"],
        atol=1e-6,
    )
    assert sum(rows) > 6 * len(X)


@pytest.mark.parametrize(
    ("rows", "layers"), [(33, [4, "batch_norm"]), (33, []), (3, [4, "batch_norm"])]
)
def test_every_row_trains_in_every_epoch(monkeypatch, rows, layers):
    seen, step = [], Stepper.step
    monkeypatch.setattr(Stepper, "step", lambda *given: seen.extend(given[2]) or step(*given))
    netcli.train(spec(*layers), X[:rows], np.arange(rows) % 2, epochs=2, batch_size=32)
    assert sorted(seen[:rows]) == sorted(seen[rows:]) == list(range(rows))


def test_an_epochs_loss_weighs_batches_by_their_rows():
    options = {"epochs": 1, "batch_size": 2, "validation": 0, "learning_rate": 1e-12}
    model = netcli.train(spec(), X[:3], [0, 1, 1], **options)
    assert history(model, "loss")[0] == pytest.approx(
        netcli.evaluate(model, X[:3], [0, 1, 1])["loss"], rel=1e-6
    )


def test_no_batch_is_left_with_a_few_rows(monkeypatch):
    sizes, step = [], Stepper.step
    monkeypatch.setattr(Stepper, "step", lambda *given: sizes.append(len(given[2])) or step(*given))
    netcli.train(spec(), X, Y, epochs=1, batch_size=50, validation=0)
    assert sorted(sizes) == [33, 34, 34]


def test_sorted_classes_are_split_in_proportion_and_a_lone_row_trains():
    labels = ["a"] * 80 + ["b"] * 20 + ["rare"]
    for seed in range(5):
        model = netcli.train({"layers": ["linear", "softmax"]}, X, labels, epochs=1, seed=seed)
        assert model.training["validation_rows"] == 20
        assert model.training["baseline"]["accuracy"] == 0.8


def test_scaling_and_vocabularies_come_from_the_training_side_and_are_never_refitted():
    data = {
        "x": [1, 3] * 4 + [1000] * 2,
        "kind": ["old"] * 8 + ["new"] * 2,
        "y": list("ababababcc"),
    }
    inputs = [{"columns": "x", "encoder": "number"}, {"columns": "kind", "encoder": "class"}]
    start = {"input": inputs, "layers": ["linear", "softmax"], "training": {"split": "last"}}
    model = netcli.train(start, data, target="y", validation=0.2, epochs=1)
    for each in (model, netcli.train(model, data, validation=0, epochs=1)):
        assert (each.features[0].encoder.state["mean"], each.features[1].encoder.labels) == (
            [2],
            ["old"],
        )
        assert each.heads[0].labels == ["a", "b", "c"]


@pytest.mark.parametrize("patience", [3, 1000])
def test_the_best_epoch_is_kept_whether_or_not_training_stops_early(patience):
    noise = RANDOM.integers(2, size=len(X))
    held_out = {"validation": X[60:], "validation_targets": noise[60:]}
    model = netcli.train(
        spec(64, "relu", patience=patience), X[:60], noise[:60], epochs=40, **held_out
    )
    losses, best = history(model, "validation_loss"), model.training["members"][0]["best_epoch"]
    assert best == np.argmin(losses) + 1 < len(losses) == min(best + patience, 40)
    assert netcli.evaluate(model, X[60:], noise[60:])["loss"] == pytest.approx(min(losses))


def test_balanced_class_weights_find_the_rare_class():
    x = np.random.default_rng(1).normal(size=(1000, 3))
    rare = x[:, 0] + 2 * np.random.default_rng(2).normal(size=1000) > 3
    for last, loss in (([2, "softmax"], "cross_entropy"), ([1, "sigmoid"], "binary_cross_entropy")):
        recalls = []
        for weights in (None, "balanced"):
            start = {"layers": last, "training": {"loss": {"type": loss, "class_weights": weights}}}
            scores = netcli.evaluate(netcli.train(start, x, rare, epochs=15, validation=0), x, rare)
            recalls.append(scores["classes"]["true"]["recall"])
        assert recalls[0] < 0.2 < 0.6 < recalls[1]


def test_a_sparse_step_leaves_untouched_rows_alone():
    def table(sparse, indices):
        layers = [{"type": "embedding", "count": 6, "size": 2, "sparse": sparse}, 1]
        model = netcli.initialize(
            {"input": {"shape": 3}, "layers": layers, "training": {"optimizer": "adamw"}}
        )
        trained = netcli.train(model, np.array(indices), np.array([1.0, 2.0]), epochs=5)
        return model.tensors["0.weight"], trained.tensors["0.weight"]

    before, after = table(True, [[0, 1, 1], [1, 3, 3]])
    assert (before != after).any(axis=1).tolist() == [True, True, False, True, False, False]
    every_row = [[0, 1, 2], [3, 4, 5]]
    assert_array_equal(table(True, every_row)[1], table(False, every_row)[1])


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_divergence_is_an_error_that_leaves_the_previous_model(cli, tmp_path, optimizer):
    write(
        "net.yaml",
        f"layers: [8, relu, 1]\noutput: {{target: y}}\ntraining: {{optimizer: {optimizer}, epochs: 9}}",
    )
    cli(["train", "net.yaml", write_table("x.csv", x=X[:, 0], y=X[:, 1])])
    before = (tmp_path / "net.safetensors").read_bytes()
    assert "training diverged" in cli.error("train net.yaml x.csv --learning-rate 1e5")
    assert (tmp_path / "net.safetensors").read_bytes() == before


def test_the_verdict_says_when_the_net_is_no_use_and_why(cli):
    x = np.random.default_rng(0).normal(size=(2, 600))
    write_table("x.csv", large=1e6 + x[0], noise=x[1], y=x[0] > 0)

    def verdict(input):
        write("net.yaml", f"input: {input}\nlayers: [8, tanh, 2, softmax]\noutput: {{target: y}}")
        return cli("train net.yaml x.csv --epochs 10").stdout

    assert "no better" not in (good := verdict("{columns: large, encoder: number}"))
    assert "netcli run net.safetensors x.csv" in good
    assert "no better" in (useless := verdict("{columns: noise}"))
    assert "nscaled" not in useless
    assert "Unscaled inputs are the likely reason" in verdict("{columns: large}")


@pytest.mark.reference
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_large_layers_train_alike_however_their_work_is_split(monkeypatch, threads):
    """Clipping that never binds takes the plain route: whole gradients, then one update."""
    x, y = np.random.default_rng(0).normal(size=(300, 701)), np.arange(300) % 2
    branches = {
        "type": "parallel",
        "branches": [[135, "tanh"], [{"type": "linear", "size": 99, "lr_multiplier": 2}]],
    }

    def trained(cores, **training):
        monkeypatch.setattr("netcli.system.machine.cores", lambda: cores)
        section = {"optimizer": {"type": "sgd", "momentum": 0.5, "weight_decay": 0.01}, **training}
        start = {"layers": [branches, 301, "tanh", 2, "softmax"], "training": section}
        return netcli.train(start, x, y, epochs=3, batch_size=200, validation=0).tensors

    plain = trained(1, clip_norm=1e9)
    for split in (trained(threads), trained(threads, clip_norm=1e9)):
        for name, values in split.items():
            assert_allclose(values, plain[name], atol=1e-6, err_msg=name)
