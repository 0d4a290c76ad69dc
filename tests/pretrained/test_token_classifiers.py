"""Imported token classifiers against transformers' pipeline."""

import pytest
from numpy.testing import assert_allclose

import netcli
from tests.pretrained.test_transformers import SOURCES, random_model

pytestmark = pytest.mark.reference

TEXTS = [
    "My name is Wolfgang and I live in Berlin.",
    "😀 Zoë Núñez-O'Brien (U.S.A.) flew to São Paulo😀, then 東京,\tfor AT&T's  $5 e\u0301clair!",
    "nothing here",
]


def assert_same_entities(model, source, texts):
    import transformers

    pipeline = transformers.pipeline("ner", source, aggregation_strategy="first", device="cpu")
    for text, found in zip(texts, netcli.predict(model, {"text": texts})["entities"], strict=True):
        expected = pipeline(text)
        # With SentencePiece, the pipeline's spans include the space before them.
        assert [(x["label"], x["text"], x["end"]) for x in found] == [
            (x["entity_group"], text[x["start"] : x["end"]].strip(), x["end"]) for x in expected
        ]
        assert_allclose([x["probability"] for x in found], [x["score"] for x in expected], 0, 1e-4)


def test_a_published_tagger(cli):
    cli("import dslim/bert-base-NER -o ner.safetensors")
    assert_same_entities("ner.safetensors", "dslim/bert-base-NER", TEXTS)
    text = "It rained all day, so we stayed in. " * 60 + "Then Angela Merkel called."
    (found,) = cli.json(["run", "ner.safetensors", "--value", text])["entities"]
    assert (found["label"], found["start"]) == ("PER", text.index("Angela"))


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
@pytest.mark.parametrize("kind", SOURCES)
def test_every_family(cli, kind):
    labels = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    random_model(kind, "ForTokenClassification", id2label=dict(enumerate(labels)))
    texts = ["a man, a silly dog on a mat", "wolfgang is not in old lisbon"]
    if kind == "xlm-roberta":  # The pipeline also starts a word after a lone ▁, and at <unk>.
        texts = ["only one onion on once onward", "oner on onset"]
    assert_same_entities(model := netcli.import_model("model"), "model", texts)
    (found,) = netcli.predict(model, {"text": [text := " ".join(texts * 20)]})["entities"]
    assert found[-1]["end"] > 0.9 * len(text)
