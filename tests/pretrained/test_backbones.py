"""`pretrained` on an input, with tiny made-up nets."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import netcli
from tests.pretrained.references import bert_states, tokenizer_of
from tests.shell import write, write_table

pytestmark = pytest.mark.usefixtures("downloads")

TOKENS = {
    "Very GOOD films": [1, 8, 3, 5, 6, 2],
    "café 😀": [1, 7, 0, 2],
    "": [1, 2],
    "a a a a a bad": [1, 9, 9, 9, 9, 9, 4, 2],
    "a a a a a bad film": [1, 9, 9, 9, 9, 9, 4, 2],
}
TEXT = {"columns": "text", "pretrained": "words"}


@pytest.fixture
def reviews(cli):
    random = np.random.default_rng(0)
    labels = random.choice(["good", "bad"], 60)
    texts = [f"{'very ' * random.integers(3)}{label} film" for label in labels]
    for at in range(len(labels)):
        Image.new("RGB", (12, 10), tuple(random.integers(256, size=3).tolist())).save(f"{at}.png")
    photos = [f"{at}.png" for at in range(len(labels))]
    return write_table("reviews.csv", text=texts, photo=photos, age=range(60), label=labels)


def classifier(input, **sections):
    spec = {"input": input, "layers": ["linear", "softmax"], "output": {"target": "label"}}
    return write("net.json", spec | sections)


def backbone_of(path):
    return netcli.load(path).members[0].tensors["input.0.words.block.0.feed.up.weight"]


@pytest.mark.parametrize("net", ["words", "net.json"])
def test_a_text_net_computes_what_was_published(cli, made_up, net):
    write("net.json", {"input": TEXT, "layers": []})
    cli(f"init {net} -o model.safetensors")
    write_table("texts.csv", text=list(TOKENS))
    said = cli("run model.safetensors texts.csv --header -o y.npy").stderr
    assert "1 text left empty; 1 text cut to the first 8 tokens" in said
    tensors = safetensors.numpy.load_file(made_up / "words/model.safetensors")
    means = np.array([bert_states(ids, tensors, heads=2).mean(0) for ids in TOKENS.values()])
    assert_allclose(np.load("y.npy"), means / np.linalg.norm(means, axis=1)[:, None], atol=1e-5)


def test_a_whole_text_net_does_not_run_columns_together(cli, reviews):
    cli("init words")
    write("renamed.csv", Path(reviews).read_text().replace("text", "opinion", 1))
    assert 'could be "opinion", "photo", "age"' in cli.error(
        "run words.safetensors renamed.csv --keep label"
    )
    first, *_ = cli.rows(f"run words.safetensors {reviews} --keep label --keep photo --keep age")
    text = Path(reviews).read_text().splitlines()[1].partition(",")[0]
    expected = cli.json(["run", "words.safetensors", "--value", text])
    assert_allclose(np.float32(list(first.values())[3:]), expected, atol=1e-5)


@pytest.mark.parametrize("text", ["good film", "a very good film " * 3])
def test_an_exported_text_net_carries_its_published_tokenizer(cli, made_up, text):
    import onnxruntime

    cli("init words")
    cli("export words.safetensors -o words.onnx")
    session = onnxruntime.InferenceSession("words.onnx")
    facts = json.loads(session.get_modelmeta().custom_metadata_map["netcli"])["inputs"][0]
    published = made_up / "words/tokenizer.json"
    assert facts["tokenizer"].encode() == published.read_bytes()
    ids = tokenizer_of(published, facts["max_length"]).encode(text).ids
    (found,) = session.run(None, {"input": [ids], "input_lengths": [len(ids)]})
    assert_allclose(found[0], cli.json(["run", "words.safetensors", "--value", text]), atol=1e-5)


COUNTING_THREADS = """
import os, netcli
model = netcli.load("words.safetensors")
netcli.predict(model, {"text": ["good"]}, threads=1)
before = set(os.listdir("/proc/self/task"))
netcli.predict(model, {"text": ["a good film"] * 500 + ["very bad " * 100_000]}, threads=1)
print(len(set(os.listdir("/proc/self/task")) - before))
"""


@pytest.mark.reference
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_with_one_thread_the_tokenizer_starts_no_others(cli):
    cli("init words")
    command = [sys.executable, "-c", COUNTING_THREADS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "0\n", done.stderr


def test_augmenting_comes_before_the_backbone(cli, reviews):
    layers = [{"type": "augment", "flip": True}, "relu"]
    cli(
        [
            "train",
            classifier({"columns": "photo", "pretrained": "images", "layers": layers}),
            reviews,
            "--epochs",
            1,
        ]
    )
    found = netcli.load("net.safetensors").spec.inputs[0].layers
    assert [layer.type for layer in found] == ["augment", "chain", "relu"]


def test_a_whole_net_has_its_labels(cli, reviews):
    cli("init images")
    (answer,) = cli.rows("run images.safetensors 0.png --top 3")
    assert {answer[f"top_{rank}"] for rank in (1, 2, 3)} == {"red", "green", "blue"}
    assert "pretrained: images" in cli.error("init images --data reviews.csv")


def test_a_model_needs_neither_the_files_nor_the_catalogue(
    cli, reviews, downloads, offline, monkeypatch
):
    others = [
        {"columns": "photo", "pretrained": "images"},
        {"columns": "age", "encoder": "number"},
    ]
    cli(["train", classifier([TEXT, *others], ensemble=2), reviews, "--epochs", 3])
    published = backbone_of("net.safetensors")
    shutil.rmtree(offline)
    downloads.clear()
    monkeypatch.setattr("netcli.pretrained.sources.CATALOGUE", Path("nowhere"))
    for command in ("run {} --explain 2", "eval {}", "train {} --epochs 1"):
        cli(command.format("net.safetensors reviews.csv"))
    cli("export net.safetensors -o net.onnx")
    assert downloads == []
    assert_array_equal(backbone_of("net.safetensors"), published)


def test_fine_tuning_takes_few_and_small_steps(cli, reviews, made_up):
    tensors = safetensors.numpy.load_file(made_up / "words/model.safetensors")
    published = tensors["encoder.layer.0.intermediate.dense.weight"]
    cli(["train", classifier(TEXT), reviews, "--epochs", 2])
    assert_array_equal(backbone_of("net.safetensors"), published)
    cli(["train", classifier(TEXT | {"pretrained": {"type": "words", "frozen": False}}), reviews])
    assert 0 < np.abs(backbone_of("net.safetensors") - published).max() < 0.01
    assert netcli.load("net.safetensors").training["settings"]["epochs"] == 10


def test_fine_tuning_keeps_the_published_statistics(cli, reviews):
    input = {"columns": "photo", "pretrained": {"type": "images", "frozen": False}}
    cli(["train", classifier(input), reviews, "--epochs", 2, "--validation", 0])
    tensors = netcli.load("net.safetensors").members[0].tensors
    assert (tensors["input.0.images.bn1.weight"] != 0.5).any()
    for name in ("running_mean", "running_var"):
        assert_array_equal(tensors[f"input.0.images.bn1.{name}"], 0.5)


def test_the_spec_of_a_model_makes_it_again(cli, reviews, downloads, offline):
    cli(["train", classifier(TEXT), reviews, "--epochs", 2])
    answers = cli("run net.safetensors reviews.csv").stdout
    write("again.yaml", spelled_out := cli("info net.safetensors --spec").stdout)
    assert cli("info again.yaml --spec").stdout == spelled_out
    cli("train again.yaml reviews.csv --epochs 2")
    assert cli("run again.safetensors reviews.csv").stdout == answers

    shutil.rmtree(offline)
    downloads.clear()
    write("thawed.yaml", spelled_out.replace("frozen: true", "frozen: false", 1))
    cli("init thawed.yaml --weights net.safetensors")
    assert cli("run thawed.safetensors reviews.csv").stdout == answers
    facts = cli.json("info thawed.safetensors --json")
    assert facts["trainable_parameters"] == facts["parameters"]
    assert downloads == []


def test_an_encoders_options_change_those_of_the_net(cli):
    input = {"pretrained": "images", "encoder": {"type": "image", "size": [12, 12]}}
    write("net.json", {"input": input, "layers": []})
    encoder = cli.json("info net.json --spec --json")["input"]["encoder"]
    assert (encoder["size"], encoder["crop_share"]) == ([12, 12], 0.8)


EDITED = [
    {
        "type": "chain",
        "name": "images",
        "layers": [{"type": "conv", "name": "conv1", "channels": 5, "kernel": 3}],
    }
]


@pytest.mark.parametrize(
    ("input", "message"),
    [
        ({"pretrained": "word"}, 'net.json:1:26: unknown pretrained net "word". Did you mean "words"?'),
        ({"pretrained": {"frozen": False}}, 'needs the key "type"'),
        ({"pretrained": "words", "encoder": "tokens"}, "words brings its own tokenizer encoder"),
        ({"pretrained": "images", "layers": EDITED}, 'images has no tensor "conv1.weight" of shape [5, 3, 3, 3]'),
        ({"encoder": {"type": "image", "crop_share": 0.9}}, "crop_share needs fit: crop"),
    ],
)  # fmt: skip
def test_a_spec_that_cannot_be_met_is_refused(cli, input, message):
    assert message in cli.error(["init", write("net.json", {"input": input, "layers": [2]})])


def test_a_tokenizer_of_ones_own(cli, reviews, made_up):
    def spec(count, **options):
        layers = [{"type": "embedding", "count": count, "size": 4}, "mean"]
        encoder = {"type": "tokenizer", **options}
        return classifier({"columns": "text", "encoder": encoder, "layers": layers})

    shutil.copy(made_up / "words/tokenizer.json", "own.json")
    assert "needs `file`" in cli.error(["train", spec(10), reviews])
    assert "cannot read this tokenizer" in cli.error(["train", spec(10, file=reviews), reviews])
    assert "has 10 tokens, but" in cli.error(["train", spec(9, file="own.json"), reviews])
    cli(["train", spec(10, file="own.json"), reviews, "--epochs", 60])
    Path("own.json").unlink()
    assert cli.json("eval net.safetensors reviews.csv --json")["accuracy"] == 1


def test_a_list_of_texts_is_a_batch_however_many_inputs_read_them(cli):
    bag = {
        "columns": "text",
        "encoder": "tokens",
        "layers": [{"type": "embedding", "size": 2}, "mean"],
    }
    data = write_table("t.csv", text=["good film", "bad film"] * 5, label=["good", "bad"] * 5)
    cli(["train", classifier([TEXT, bag]), data, "--epochs", 1])
    texts = ["a good film", "bad"]  # Also a row of the training file, with its target.
    expected = netcli.predict("net.safetensors", {"text": texts})["probabilities"]["good"]
    assert_array_equal(netcli.predict("net.safetensors", texts)["probabilities"]["good"], expected)
    answers = cli.json(["run", "net.safetensors", "--value", json.dumps(texts)])
    assert_allclose([each["probabilities"]["good"] for each in answers], expected, rtol=1e-6)


def test_info_gives_a_frozen_backbone_one_row(cli):
    def rows(frozen):
        pretrained = {"type": "images", "frozen": frozen}
        spec = write("net.json", {"input": {"pretrained": pretrained}, "layers": [2]})
        return [line.split() for line in cli(["info", spec]).stdout.splitlines() if ".ima" in line]

    assert rows(frozen=True) == [["input.0.images", "pretrained", "[4]", "120", "all"]]
    assert len(rows(frozen=False)) == 4
    cli("init net.json")
    assert 'mean "input.0.images.features"' in cli.error(
        "run net.safetensors --value x.png --layer features"
    )


@pytest.mark.reference
@pytest.mark.parametrize("frozen", [True, False])
def test_a_search_starts_every_trial_from_the_published_backbone(cli, reviews, frozen):
    input = {"columns": "text", "pretrained": {"type": "words", "frozen": frozen}, "layers": [4]}
    search = {"input.layers.0.size": {"choose": [2, 8]}}
    net = classifier(input, search=search, training={"epochs": 1, "learning_rate": 1e-4})
    cli(f"init {net} --data {reviews} -o start")
    cli(f"tune {net} {reviews} --save-spec best.yaml")
    assert_allclose(
        backbone_of("net.safetensors"), backbone_of("start"), atol=0 if frozen else 1e-3
    )
    assert "chain" not in Path("best.yaml").read_text("utf-8")
    cli(f"train best.yaml {reviews} --set input.pretrained.frozen=false")
    assert not np.array_equal(backbone_of("best.safetensors"), backbone_of("start"))
