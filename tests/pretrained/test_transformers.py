"""Imported text models against transformers: published ones, and small random ones that it saves."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import netcli
from tests.pretrained.folders import save_folder
from tests.pretrained.references import hub_file

pytestmark = pytest.mark.reference

TEXTS = [
    "A gorgeous, witty film.",
    "Crème brûlée, São Paulo, STRASSE, Straße, İstanbul, e\u0301",
    "Где мой заказ? 我的订单在哪里 注文はどこ 😀 ﬁne ½",
    "",
    "  spaces\tand\nlines\u00a0 [SEP] [MASK] </s> <mask> <pad> end",
    "One sentence after another, on and on. " * 55,
]
PAIRS = [*zip(TEXTS, TEXTS[::-1], strict=True), (TEXTS[-1][:500], TEXTS[-1][9:400])]
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SOURCES = {
    "bert": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert": SENTIMENT,
    "roberta": "distilbert/distilroberta-base",
    "xlm-roberta": "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
}


def outputs_of(source, examples, kind="ForSequenceClassification", length=512):
    """Each example's logits or, for a bare model, its last hidden states."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = getattr(transformers, f"AutoModel{kind}").from_pretrained(source, dtype=torch.float32)
    with torch.inference_mode():
        return [
            model(**tokenizer([example], truncation=True, max_length=length, return_tensors="pt"))[0][0].numpy()
            for example in examples
        ]  # fmt: skip


def predicted(model, examples, **options):
    texts = [example if isinstance(example, tuple) else (example,) for example in examples]
    columns = dict(zip(["first", "second"], map(list, zip(*texts, strict=True)), strict=False))
    found = netcli.predict(model, columns, flat=True, **options)
    return np.column_stack([x for x in found.values() if isinstance(x[0], np.floating)])


def assert_close(found, expected):
    assert_allclose(found, np.array(expected), atol=1e-4, rtol=0)


def test_a_published_classifier(cli):
    cli(f"import {SENTIMENT} -o sentiment.safetensors")
    found = predicted("sentiment.safetensors", TEXTS, layer="classifier")
    assert_close(found, outputs_of(SENTIMENT, TEXTS))
    assert cli.json("run sentiment.safetensors --value 'A fine film'")["prediction"] == "POSITIVE"
    revision = Path(hub_file(SENTIMENT, "config.json")).parent.name
    source = cli.json("info sentiment.safetensors --json")["source"]
    assert source == {"name": SENTIMENT, "revision": revision}


@pytest.mark.parametrize("source", [SOURCES["bert"], SOURCES["xlm-roberta"]])
def test_a_published_cross_encoder(source):
    pairs = PAIRS[:-2]  # One that is cut is enough, since it takes longer than all the others.
    assert_close(predicted(netcli.import_model(source), pairs), outputs_of(source, pairs))


def test_a_published_masked_language_model_gives_its_mean_state():
    found = predicted(netcli.import_model(source := SOURCES["roberta"]), texts := TEXTS[:-1])
    assert_close(found, [states.mean(0) for states in outputs_of(source, texts, "")])


def random_model(kind, task, dtype="float32", shard="1GB", tokenizer=None, **options):
    """Save a model of odd sizes, with weights large enough for every one to matter."""
    import torch
    import transformers

    if kind == "xlm-roberta":  # The published 250,000 pieces take seconds to load each time.
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁on", "er", *"▁abcdefgilmnorstwyéз"]
        words = transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces])
    else:
        words = transformers.AutoTokenizer.from_pretrained(SOURCES[kind], **(tokenizer or {}))
    sizes = {"hidden_size": 15, "num_hidden_layers": 2, "num_attention_heads": 3}
    sizes |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 23}
    sizes |= {"vocab_size": len(words) + 1, "max_position_embeddings": 37}
    config = transformers.AutoConfig.for_model(kind, **sizes | options)
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModel{task}").from_config(config)
    for tensor in model.parameters():
        tensor.data += 0.3 * torch.randn_like(tensor)
    model.to(getattr(torch, dtype)).save_pretrained("model", max_shard_size=shard)
    words.save_pretrained("model")
    return 36 - config.pad_token_id if "roberta" in kind else 37


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


@pytest.mark.parametrize(
    ("kind", "options", "activation"),
    [
        ("bert", {"num_labels": 5, "hidden_act": "gelu_new", "layer_norm_eps": 0.1, "type_vocab_size": 3, "shard": "100KB"}, softmax),
        ("bert", {"num_labels": 3, "problem_type": "regression", "hidden_act": "relu", "dtype": "float16", "tokenizer": {"do_lower_case": False, "truncation_side": "left"}}, np.array),
        ("distilbert", {"num_labels": 4, "problem_type": "multi_label_classification", "activation": "silu", "sinusoidal_pos_embds": True, "dtype": "bfloat16"}, sigmoid),
        ("roberta", {"num_labels": 1, "type_vocab_size": 1, "pad_token_id": 2, "tokenizer": {"add_prefix_space": True}}, sigmoid),
        ("xlm-roberta", {"num_labels": 1, "problem_type": "regression", "hidden_act": "gelu_pytorch_tanh"}, np.array),
    ],
)  # fmt: skip
def test_a_random_classifier_of_texts_or_pairs(cli, kind, options, activation):
    length = random_model(kind, "ForSequenceClassification", **options)
    for columns, examples in (((), TEXTS), (["first", "second"], PAIRS)):
        found = predicted(netcli.import_model("model", column=columns), examples)
        assert_close(found, activation(np.array(outputs_of("model", examples, length=length))))


@pytest.mark.parametrize(
    ("kind", "task", "settings"),
    [
        ("bert", "ForPreTraining", {"do_lower_case": False, "strip_accents": True}),
        ("distilbert", "ForMaskedLM", {"strip_accents": False, "tokenize_chinese_chars": False}),
        ("roberta", "", {}),
    ],
)
def test_a_random_encoder_with_a_bare_vocabulary(cli, kind, task, settings):
    length = random_model(kind, task)
    model = json.loads(Path("model/tokenizer.json").read_text("utf-8"))["model"]
    Path("model/tokenizer.json").unlink()
    files = {"vocab.txt": "\n".join(sorted(model["vocab"], key=model["vocab"].get)) + "\n"}
    if kind == "roberta":
        merges = "".join(f"{first} {second}\n" for first, second in model["merges"])
        files = {"vocab.json": model["vocab"], "merges.txt": f"#version: 0.2\n{merges}"}
    save_folder("model", files | {"tokenizer_config.json": settings}, {})
    expected = [states.mean(0) for states in outputs_of("model", TEXTS, "", length)]
    assert_close(predicted(netcli.import_model("model"), TEXTS), expected)


@pytest.mark.parametrize(
    ("config", "definition"),
    [
        ({"tokenizer_class": "ElectraTokenizer", "do_lower_case": False}, {}),
        ({}, {"normalizer": {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": False}}),
        ({"added_tokens_decoder": {"30522": {"content": "witty film", "special": False}}}, {}),
        ({}, {"truncation": {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}}),
    ],
)  # fmt: skip
def test_the_files_of_a_tokenizer_overrule_each_other_as_in_transformers(cli, config, definition):
    length = random_model("bert", "")
    saved = json.loads(Path("model/tokenizer.json").read_text("utf-8"))
    save_folder(
        "model", {"tokenizer.json": saved | definition, "tokenizer_config.json": config}, {}
    )
    expected = [states.mean(0) for states in outputs_of("model", TEXTS, "", length)]
    assert_close(predicted(netcli.import_model("model"), TEXTS), expected)
