"""A label for each step or pixel."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.metrics import jaccard_score, log_loss

import netcli
from tests.export.running import TOLERANCE, exported, run_rows
from tests.shell import ROOT, write, write_table

RANDOM = np.random.default_rng(0)
MASKS = RANDOM.integers(3, size=(24, 4, 6))
PIXELS = (MASKS + RANDOM.normal(0, 0.4, MASKS.shape))[:, None].astype(np.float32)
CONVOLUTION = {"type": "conv", "kernel": 1}
SOFTMAX = {"type": "softmax", "axis": 0}
QUICK = {"epochs": 10, "learning_rate": 0.2}


def tagger(**top):
    return yaml.safe_load((ROOT / "specs/tagger.yaml").read_text()) | top


def sentences(count=40):
    _, *rows = csv.reader((ROOT / "sample_data/tagged.csv").read_text().splitlines())
    return dict(zip(["words", "tags"], map(list, zip(*rows[:count], strict=True)), strict=True))


def segmenter(ending=SOFTMAX, **top):
    return {"layers": [CONVOLUTION, *filter(None, [ending])], "training": QUICK} | top


def save_arrays(masks=MASKS):
    np.save("x.npy", PIXELS)
    np.save("y.npy", masks)
    return "x.npy y.npy"


def test_lists_and_spaces_train_the_same_tagger_with_no_decoder_stated(cli):
    data = sentences()
    lists = {key: [cell.split() for cell in cells] for key, cells in data.items()}
    implied = tagger(input={"columns": "words", "encoder": "tokens"}, output={"target": "tags"})
    expected = netcli.predict(netcli.train(tagger(), data, epochs=2), data)
    assert list(map(len, expected["prediction"])) == list(map(len, lists["tags"]))
    for net, table in [(implied, lists), (implied, write_table("d.csv", **lists))]:
        found = netcli.predict(netcli.train(net, table, epochs=2), table)
        assert_array_equal(
            *(np.hstack(each["probabilities"]["NOUN"]) for each in (found, expected))
        )
    write("net.yaml", tagger(output={"target": "tags"}))
    cli(f"train net.yaml {write_table('d.csv', **data)} --epochs 2 --report r.html")
    assert "mean IoU" in Path("r.html").read_text()
    for value in (data["words"][0], json.dumps(lists["words"][0])):
        answer = cli.json(["run", "net.safetensors", "--value", value])
        assert answer["prediction"] == expected["prediction"][0].tolist()
    assert len(cli.json(["run", "net.safetensors", "--value", '"[ 1 ]"'])["prediction"]) == 3


def test_a_wrong_length_names_its_row(cli):
    data = sentences()
    data["tags"][2] = ""
    data["tags"][5] += " STOP"
    message = cli.error(f"train specs/tagger.yaml {write_table('d.csv', **data)}")
    assert f'd.csv:7: column "tags" has {len(data["tags"][5].split())} steps' in message
    write("net.yaml", tagger(input={"columns": "words", "encoder": "tokens"}))
    assert "unit: whitespace" in cli.error("train net.yaml d.csv")


def test_lengths_follow_a_convolution_that_shortens(cli):
    layers = [{"type": "conv", "kernel": 2, "stride": 2}, "softmax"]
    net = {"input": {"columns": "x"}, "layers": layers, "output": {"target": "y"}}
    data = {"x": [[[1.0]] * 4, [[2.0]] * 7], "y": [["a", "b"], ["b", "a", "a"]]}
    assert netcli.evaluate(netcli.train(net, data, epochs=1, validation=0), data)["rows"] == 2
    with pytest.raises(netcli.NetcliError, match=r"row 2.* has 7 steps.* has 3"):
        netcli.train(net, data | {"y": [["a", "b"], ["a"] * 7]})


def test_scores_equal_scikit_learns_and_leave_out_unlabelled_pixels(cli):
    masks = np.where(RANDOM.random(MASKS.shape) < 0.2, 255, MASKS)
    decoder = {
        "type": "class",
        "axis": 0,
        "labels": ["sky", "sea", "sand"],
        "missing_words": ["255"],
    }
    write("net.yaml", segmenter(output={"decoder": decoder}, ensemble=2))
    cli(f"train net.yaml {save_arrays(masks)}")
    cli("run net.safetensors x.npy -o p.npy")
    truth, chances = masks[masks < 3], np.moveaxis(np.load("p.npy"), 1, -1)[masks < 3]
    scores = cli.json("eval net.safetensors x.npy y.npy --json")
    assert 0.5 < scores["accuracy"] == np.mean(chances.argmax(1) == truth)
    assert_allclose(scores["mean_iou"], jaccard_score(truth, chances.argmax(1), average="macro"))
    assert_allclose(scores["log_loss"], log_loss(truth, chances), rtol=1e-5)
    baseline = cli.json("info net.safetensors --json")["training"]["baseline"]
    assert_allclose(baseline["mean_iou"], baseline["accuracy"] / 3)
    (row, *_) = cli.rows("run net.safetensors x.npy")
    assert_allclose(float(row["p_sea_7"]), np.load("p.npy")[0, 1, 1, 1])
    assert np.shape(json.loads(row["prediction"])) == (4, 6)


@pytest.mark.parametrize("channels", [1, 2])
def test_a_sigmoid_is_scored_pixel_by_pixel(cli, channels):
    masks = np.stack([level < MASKS for level in range(channels)], 1)
    write("net.yaml", segmenter("sigmoid"))
    cli(f"train net.yaml {save_arrays(masks)} --report r.html")
    cli("run net.safetensors x.npy -o p.npy")
    truth, given = (
        np.moveaxis(y, 1, -1).reshape(-1, channels) for y in (masks, np.load("p.npy") > 0.5)
    )
    scores = cli.json("eval net.safetensors x.npy y.npy --json")
    assert 0.7 < scores["accuracy"] == pytest.approx(np.mean(truth == given))
    assert_allclose(
        scores["mean_iou"], jaccard_score(truth.squeeze(), given.squeeze(), average="macro")
    )


def test_a_sigmoid_is_scored_step_by_step(cli):
    x = [own.reshape(-1, 1)[: 5 + at].tolist() for at, own in enumerate(PIXELS)]
    y = [(own.ravel()[: 5 + at] > 0).astype(int).tolist() for at, own in enumerate(MASKS)]
    write_table("d.csv", x=x, y=y)
    layers = [{"type": "linear", "size": 1, "last_axis": True}, "sigmoid"]
    write("net.yaml", {"input": {"columns": "x"}, "layers": layers, "training": QUICK})
    cli("train net.yaml d.csv --target y --validation 0.5")
    given = np.concatenate(netcli.predict("net.safetensors", "d.csv")["output"]).ravel() > 0.5
    expected = jaccard_score(np.concatenate(y), given, average="macro")
    assert_allclose(cli.json("eval net.safetensors d.csv --json")["mean_iou"], expected)


@pytest.mark.parametrize(("mode", "fit"), [("L", "stretch"), ("P", "crop"), ("RGB", "pad")])
def test_mask_files_are_fitted_as_their_images_are(cli, mode, fit):
    for at, mask in enumerate(MASKS):
        levels = Image.fromarray((mask > 0).astype(np.uint8).repeat(8, 0).repeat(8, 1) * 255)
        levels.save(f"x{at}.png")
        levels.convert(mode).save(f"y{at}.png")
    write_table("d.csv", **{key: [f"{key}{at}.png" for at in range(24)] for key in "xy"})
    size = {"stretch": [8, 12], "crop": [8, 8], "pad": [12, 12]}[fit]
    encoder = {"type": "image", "color": "gray", "size": size, "fit": fit}
    write("net.yaml", segmenter(input={"columns": "x", "encoder": encoder}, output={"target": "y"}))
    cli("train net.yaml d.csv --epochs 60")
    scores = cli.json("eval net.safetensors d.csv --json")
    assert scores["mean_iou"] == 1
    assert sum(own["support"] for own in scores["classes"].values()) == 24 * 8 * size[1]
    cli("run net.safetensors d.csv -o masks/")
    cli("run net.safetensors x1.png -o mask.png")
    assert Path("mask.png").read_bytes() == Path("masks/000002.png").read_bytes()
    expected = (MASKS[1] > 0).repeat(2, 0).repeat(2, 1) * 255
    written = np.asarray(Image.open("mask.png"))
    assert_array_equal(
        written[2:10] if fit == "pad" else written, expected[:, 2:10] if fit == "crop" else expected
    )
    assert "PNG" in cli.error("run net.safetensors x1.png -o mask.jpg")
    Image.new("RGB", (4, 4), "red").save("y3.png")
    assert "d.csv:5" in cli.error("eval net.safetensors d.csv")


@pytest.mark.parametrize(
    ("ending", "masks", "cause"),
    [
        (SOFTMAX, MASKS.transpose(0, 2, 1), 'row 1: column "1" has shape [6, 4]'),
        (SOFTMAX, MASKS / 2, "holds 0.5"),
        ("softmax", MASKS, "Give it axis: 0"),
        ("sigmoid", MASKS, "only two apart"),
    ],
)
def test_what_does_not_suit_the_decoder_is_refused(cli, ending, masks, cause):
    write("net.yaml", segmenter(ending, output={"decoder": {"type": "class", "axis": 0}}))
    assert cause in cli.error(f"train net.yaml {save_arrays(masks)}")


@pytest.mark.parametrize("ending", [SOFTMAX, "sigmoid", None])
def test_a_segmenter_exports(cli, ending):
    write("net.yaml", segmenter(ending, output={"decoder": {"type": "class", "axis": 0}}))
    cli(f"train net.yaml {save_arrays(MASKS > 0)}")
    found, rows = (
        exported("net.safetensors")({"input": PIXELS.astype(float)}),
        run_rows(cli, "net.safetensors x.npy"),
    )
    assert found["prediction"].tolist() == [row["prediction"] for row in rows]
    expected = [list(row["probabilities"].values()) for row in rows]
    assert_allclose(found["probabilities"], expected, **TOLERANCE)


def test_steps_of_a_fixed_number_come_from_a_table_of_labels(cli):
    np.save("x.npy", PIXELS.reshape(24, 24, 1))
    np.save("y.npy", MASKS.reshape(24, 24))
    write(
        "net.yaml",
        {"layers": [{"type": "linear", "last_axis": True}, "softmax"], "training": QUICK},
    )
    cli("train net.yaml x.npy y.npy --epochs 60")
    answers = netcli.predict("net.safetensors", "x.npy")["prediction"]
    assert np.mean(answers.astype(int) == MASKS.reshape(24, 24)) > 0.6


@pytest.mark.reference
@pytest.mark.parametrize("weights", [None, [1.0, 2.0, 0.5]])
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("is_sequence", [False, True])
def test_ten_steps_equal_pytorchs(weights, smoothing, is_sequence):
    import torch

    masks = np.where(MASKS[::-1] + MASKS == 4, -100, MASKS)
    x, y, layers = PIXELS, masks, [CONVOLUTION, SOFTMAX]
    if is_sequence:
        x = [own.reshape(-1, 1)[: 5 + at % 7] for at, own in enumerate(PIXELS)]
        y = [own.ravel()[: 5 + at % 7] for at, own in enumerate(masks)]
        layers = [CONVOLUTION, "softmax"]
    loss = {"type": "cross_entropy", "label_smoothing": smoothing}
    loss |= {"class_weights": weights} if weights else {}
    training = {"optimizer": {"type": "sgd"}, "schedule": "constant", "loss": loss, "validation": 0}
    net = {"input": {"columns": "x"}, "layers": layers, "output": {"target": "y"}}
    data = {"x": x, "y": y}
    start = netcli.initialize(net | {"training": training}, data=data)
    ours = netcli.train(start, data, epochs=10, batch_size=24, learning_rate=0.5)

    theirs = {name: torch.tensor(own, requires_grad=True) for name, own in start.tensors.items()}
    (weight, bias), optimizer = theirs.values(), torch.optim.SGD(theirs.values(), lr=0.5)
    values, labels = (
        torch.tensor(np.concatenate([own.ravel() for own in each])) for each in (x, y)
    )
    options = {"weight": weights and torch.tensor(weights), "label_smoothing": smoothing}
    for _ in range(10):
        optimizer.zero_grad()
        logits = values[:, None] * weight.ravel() + bias
        torch.nn.functional.cross_entropy(logits, labels, **options).backward()
        optimizer.step()
    for name, tensor in theirs.items():
        assert_allclose(ours.tensors[name], tensor.detach(), atol=1e-5)
