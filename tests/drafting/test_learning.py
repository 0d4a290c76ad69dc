"""Drafts for each kind of data train, and learn."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.shell import write, write_table


def score(cli, data, key):
    return cli.json(f"eval net.safetensors {data} --json")[key]


@pytest.mark.reference
def test_a_table(new, cli):
    new("sample_data/penguins.csv", "--target", "species", epochs=5)
    assert score(cli, "sample_data/penguins.csv", "accuracy") > 0.95


def test_a_table_from_a_pipe_to_standard_output(cli):
    data = Path("sample_data/iris.csv").read_text()
    write("net.yaml", cli("new - --target species", input=data).stdout)
    cli("train net.yaml sample_data/iris.csv --epochs 1 --threads 1")


def test_a_handful_of_rows(new, cli):
    new(write("xor.csv", "a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n"), "--target", "y", epochs=100)
    assert score(cli, "xor.csv", "accuracy") == 1


@pytest.mark.reference
def test_a_threshold_is_found_by_the_fitted_edges(new, cli, random):
    x = random.uniform(0, 1000, 600).round()
    y = x // 100 % 2 + random.normal(scale=0.05, size=600)
    new(write_table("data.csv", x=x, y=y), "--target", "y", epochs=15)
    assert score(cli, "data.csv", "r2") > 0.7
    edges = np.array(cli.json("extract net.safetensors member.0.input.0.0.edges"))
    standardised = (x - x.mean()) / x.std()
    assert edges[0, [0, -1]] == pytest.approx([standardised.min(), standardised.max()], abs=1e-5)


def test_text(new, cli):
    assert (
        new("sample_data/reviews.csv", "--target", "sentiment", epochs=3).kind("text") == "tokens"
    )
    assert score(cli, "sample_data/reviews.csv", "accuracy") > 0.8


def test_an_npy_pair_of_images(new, cli):
    pair = "sample_data/digits_x.npy sample_data/digits_y.npy"
    assert new(pair, epochs=3).spec["input"][0]["encoder"]["type"] == "image"
    assert score(cli, pair, "accuracy") > 0.9


ARRAYS = {
    "vectors": ((3,), lambda x: x[:, 0] > 0, "softmax"),
    "wide vectors": ((300,), lambda x: x[:, :1] ** 2, "linear"),
    "matrices": ((4, 3), lambda x: x[:, 0] ** 2, "linear"),
    "one-hot targets": ((3,), lambda x: np.eye(3)[x.argmax(axis=1)], "softmax"),
    "array targets": ((3,), lambda x: x[:, None] * x[:, :, None], "linear"),
}


@pytest.mark.parametrize(("shape", "answer", "last"), ARRAYS.values(), ids=ARRAYS)
def test_npy_pairs(new, random, shape, answer, last):
    x = random.normal(size=(60, *shape))
    np.save("x.npy", x), np.save("y.npy", answer(x))
    draft = new("x.npy y.npy")
    assert last in str(draft.spec["layers"][-1])
    assert "columns" not in draft.spec["input"][0]


@pytest.mark.parametrize("step", [(), (2,)])
def test_sequences(new, random, step):
    rows = (
        {"x": random.normal(size=(1 + at % 4, *step)).tolist(), "y": at % 2} for at in range(20)
    )
    draft = new(write("data.jsonl", "\n".join(map(json.dumps, rows))), "--target", "y")
    assert "gru" in draft.text


@pytest.fixture
def images(cli, random):
    paths = [Path("pets", ("dark", "light")[at % 2], f"{at}.png") for at in range(24)]
    for at, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(100, size=(10, 12, 3), dtype=np.uint8) + 150 * (at % 2)
        Image.fromarray(pixels).save(path)
    return paths


def test_a_folder_of_images(new, cli, images):
    encoder = new("pets", epochs=30).spec["input"][0]["encoder"]
    assert encoder == {"type": "image", "size": [10, 12], "color": "rgb"}
    assert score(cli, "pets", "accuracy") == 1


def test_paths_of_images_beside_other_columns(new, images, random):
    x, y = random.normal(size=(2, len(images)))
    draft = new(write_table("data.csv", photo=images, x=x, y=y), "--target", "y")
    assert (draft.kind("photo"), draft.kind("x")) == ("image", "number")


LABEL, AMOUNT = {"type": "class", "calibrate": True}, {"type": "number", "minimum": 0}
# The target, its decoder, and what must be left out.
PUBLIC = {
    "tables/titanic-train.csv": ("Survived", LABEL, ["PassengerId", "Name", "Ticket"]),
    "tables/titanic-test.csv": ("Fare", AMOUNT, ["PassengerId"]),
    "tables/ames.csv": ("SalePrice", AMOUNT, ["Id"]),
    "tables/abalone.data": ("9", AMOUNT, []),
    "tables/winequality-white.csv": ("quality", LABEL, []),
    "tables/Telco-Customer-Churn.csv": ("Churn", LABEL, ["customerID"]),
    "tables/hour.csv": ("cnt", AMOUNT, ["instant", "casual", "registered"]),
    "tables/letter-recognition.data": ("1", LABEL, []),
    "tables/housing.csv": ("median_house_value", AMOUNT, []),
    "tables/adult.data": ("15", LABEL, []),
    "tables/adult.test": ("15", LABEL, []),
    "tables/bank-full.csv": ("y", LABEL, []),
    "tables/penguins_raw.csv": ("Species", LABEL, ["Region", "Stage"]),
    "tables/iris.data": ("5", LABEL, []),
    "tables/mpg.csv": ("mpg", AMOUNT, []),
    "tables/AirQualityUCI.csv": ("C6H6(GT)", AMOUNT | {"missing_values": [-200]}, []),
    "text/banking77-test.csv": ("category", LABEL, []),
}
TIMES = {
    "tables/hour.csv": "dteday",
    "tables/mpg.csv": "model_year",
    "tables/penguins_raw.csv": "Date Egg",  # The birds of one nest share a date and a species.
    "tables/AirQualityUCI.csv": "Date",
}


@pytest.mark.reference
@pytest.mark.parametrize("name", PUBLIC)
def test_public_tables_as_they_are(new, cli, public_data, name):
    target, decoder, left_out = PUBLIC[name]
    Path("data.csv").symlink_to(public_data / name)
    draft = new("data.csv", "--target", target, epochs=2)
    assert draft.spec["output"]["decoder"] == decoder
    assert [column for column in left_out if draft.kind(column)] == []
    assert draft.spec["training"].get("time") == TIMES.get(name)
    assert ("leak" in draft.comments) == ("hour" in name)
    assert len(cli.rows("run net.safetensors data.csv")) > 100


@pytest.mark.parametrize(("words", "labels", "size"), [(300, 2, 32), (300, 20, 128), (10, 2, 128)])
def test_a_few_long_texts_get_a_narrow_table_unless_the_labels_are_many(cli, words, labels, size):
    random, vocabulary = np.random.default_rng(0), ["the", "parcel", "came", "late", "and", "wet"]
    texts = [" ".join(random.choice(vocabulary, words)) for _ in range(100)]
    write_table("d.csv", text=texts, y=[f"kind {at}" for at in random.integers(labels, size=100)])
    assert f"type: embedding, size: {size}," in cli("new d.csv --target y").stdout
