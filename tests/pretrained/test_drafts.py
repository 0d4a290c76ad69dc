"""What `new` chooses. It runs offline with an empty cache, and only made-up nets are trained."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import netcli
from tests.shell import write_table

REVIEWS = "sample_data/reviews.csv --target sentiment"
TEXTS = {
    "english": "the my parcel has not arrived and I would like to have money back please",
    "german": "das Paket ist nicht angekommen und ich will mein Geld sofort haben",
    "russian": "посылка не пришла и я хочу вернуть деньги как можно скорее",
    "names": "Anna Maria De La Cruz Van Berg Smith Jones Lee",
    "codes": "a1 b22 the x9 e404 t7 in k300 z5",
    "tags": "steel bottle blue outdoor kitchen large cotton shirt",
}


@pytest.fixture(autouse=True)
def with_extra(offline, monkeypatch):
    monkeypatch.setattr("netcli.drafting.pretrained.has_extra", lambda: True)


def draft(cli, arguments):
    """The spec, the net that reads each input, and the notices."""
    notes = cli(f"new {arguments} -o net.yaml --force").stderr
    spec = yaml.safe_load(Path("net.yaml").read_text("utf-8"))
    return spec, [each.get("pretrained") for each in spec["input"]], notes


def texts(words, rows=60, **columns):
    random = np.random.default_rng(0)
    text = [" ".join(random.choice(words.split(), 8)) for _ in range(rows)]
    columns = {name: random.normal(size=rows).round(3) for name in columns}
    write_table("data.csv", text=text, y=random.choice(["a", "b"], rows), **columns)
    return "data.csv --target y"


def images(side, count=12):
    random = np.random.default_rng(0)
    for number in range(count):
        (folder := Path("photos", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(256, size=(side, side + 10, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return "photos"


@pytest.mark.parametrize(
    ("kind", "net"),
    [
        ("english", "minilm"),
        ("german", "minilm_multilingual"),
        ("russian", "minilm_multilingual"),
        *((kind, None) for kind in ("names", "codes")),
    ],
)
def test_prose_gets_a_net_for_its_language_beside_its_bag_of_words(cli, kind, net):
    spec, nets, _ = draft(cli, texts(TEXTS[kind]))
    assert nets == [net] * bool(net) + [None]
    assert spec["input"][-1]["encoder"]["type"] == "tokens"


def test_english_keywords_get_a_backbone_unless_it_is_declined(cli):
    data = texts(TEXTS["tags"])
    _, nets, notes = draft(cli, data)
    assert nets == ["minilm", None] and "--pretrained none" in notes
    assert draft(cli, f"{data} --pretrained none")[1] == [None]


def test_it_says_what_it_chose_and_what_that_costs(cli):
    spec, _, notes = draft(cli, REVIEWS)
    assert "pretrained minilm" in notes and "a download of 91.3 MB" in notes
    assert "training will take about 10 seconds" in notes
    assert spec["training"]["refit"]
    assert "refit" not in draft(cli, f"{REVIEWS} --no-refit")[0]["training"]


def test_more_photos_get_a_smaller_net_and_then_none(cli, monkeypatch):
    spec, nets, _ = draft(cli, images(64))
    assert nets == ["dinov2_small"] and spec["input"][0]["encoder"]["size"] == [196, 196]
    monkeypatch.setattr("netcli.drafting.pretrained._MULTIPLY_ADDS_A_SECOND", 1e8)
    _, nets, notes = draft(cli, "photos")
    assert nets == ["resnet18"] and "about 4 minutes" in notes  # 12 times 1.8e9.
    monkeypatch.setattr("netcli.drafting.pretrained._MULTIPLY_ADDS_A_SECOND", 1e7)
    _, nets, notes = draft(cli, "photos")
    assert nets == [None] and "add --pretrained resnet18" in notes
    assert draft(cli, "photos --pretrained resnet50")[1] == ["resnet50"]


def test_tiny_images_get_none(cli):
    _, nets, notes = draft(cli, images(32))
    assert nets == [None] and "pretrained" not in notes


def test_without_the_extra_it_drafts_no_net_and_says_what_one_would_bring(cli, monkeypatch):
    plain, nets, notes = draft(cli, f"{REVIEWS} --pretrained none")
    assert nets == [None] and "pretrained" not in notes
    monkeypatch.setattr("netcli.drafting.pretrained.has_extra", lambda: False)
    spec, _, notes = draft(cli, REVIEWS)
    assert spec == plain and "minilm" in notes and ".[pretrained]" in notes


def test_a_net_that_is_unknown_or_has_nothing_to_read_is_refused(cli):
    assert 'Did you mean "minilm"' in cli.error(f"new {REVIEWS} --pretrained minlm")
    assert "resnet18 reads images" in cli.error(f"new {REVIEWS} --pretrained resnet18")
    write_table("gaps.csv", photo=["a.png", "b.png", ""], age=[3, 4, 5], label=list("xyx"))
    assert "some rows have none" in cli.error("new gaps.csv --target label --pretrained resnet18")


def test_a_download_is_announced_only_until_it_is_made(cli, downloads):
    arguments = f"{texts('good bad film cafe')} --pretrained words"
    assert "after a download" in draft(cli, arguments)[2]
    before = Path("net.yaml").read_text()
    cli("import words")
    assert "download" not in draft(cli, arguments)[2]
    assert Path("net.yaml").read_text() == before


@pytest.mark.parametrize("columns", [{}, {"price": None}])
def test_a_draft_for_text_trains(cli, downloads, columns):
    assert "words" in draft(cli, f"{texts('good bad film cafe', **columns)} --pretrained words")[1]
    assert downloads == []
    cli("train net.yaml data.csv --epochs 1 --threads 1")
    assert f"input.{len(columns)}.words.words.weight" in netcli.load("net.safetensors").tensors


def test_a_draft_for_arrays_of_pixels_trains(cli, downloads):
    np.save("x.npy", np.random.default_rng(0).random((20, 3, 10, 10)))
    np.save("y.npy", np.arange(20) % 2)
    assert draft(cli, "x.npy y.npy --pretrained images")[1] == ["images"]
    cli("train net.yaml x.npy y.npy --epochs 1 --threads 1")
    assert "input.0.images.conv1.weight" in netcli.load("net.safetensors").tensors


def test_info_counts_a_drafted_ensembles_backbone_once(cli):
    draft(cli, f"{images(64)} --pretrained resnet18")
    info = cli.json("info net.yaml --data photos --json")
    assert info["ensemble"] == 5
    assert info["parameters"] - info["trainable_parameters"] == 11_176_512


@pytest.mark.parametrize("net", ["words", "images"])
def test_fine_tune_drafts_a_backbone_that_training_changes(cli, downloads, net):
    data = images(12) if net == "images" else texts("good bad film cafe")
    spec, nets, notes = draft(cli, f"{data} --pretrained {net} --fine-tune")
    assert nets[0] == {"type": net, "frozen": False} and "is fine-tuned" in notes
    assert "ensemble" not in spec and spec["training"].get("refit", False) == (net == "images")
    cli(f"train net.yaml {data.split()[0]} --epochs 2 --threads 1")
    name = f"input.0.{net}.{'conv1' if net == 'images' else 'norm'}.weight"
    published = netcli.initialize({"input": [{"pretrained": net}], "layers": []}).tensors[name]
    assert 0 < np.abs(netcli.load("net.safetensors").tensors[name] - published).max() < 0.01


def test_fine_tune_keeps_a_slow_net_and_is_refused_where_there_is_none(cli, monkeypatch):
    monkeypatch.setattr("netcli.drafting.pretrained._MULTIPLY_ADDS_A_SECOND", 1e7)
    (input,) = netcli.draft(images(64), fine_tune=True).inputs
    assert (input.pretrained.type, input.pretrained.frozen) == ("resnet18", False)
    iris = "new sample_data/iris.csv --target species --fine-tune"
    assert "no column gets one" in cli.error(iris)
    assert "leave out --pretrained none" in cli(f"{iris} --pretrained none", status=2).stderr
