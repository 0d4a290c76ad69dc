"""`netcli import`, on tiny folders and on a Hub that runs on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import netcli
from tests.pretrained.folders import (
    BERT,
    MODULES,
    VOCABULARY,
    bert_shapes,
    random_tensors,
    save_folder,
    tokenizer_json,
    with_biases,
)
from tests.pretrained.references import bert_states
from tests.shell import write, write_table

TEXTS = {"very good films": [1, 8, 3, 5, 6, 2], "Bad café": [1, 4, 7, 2], "a": [1, 9, 2]}
BARE = random_tensors(bert_shapes())
STATES = [bert_states(ids, BARE, heads=2) for ids in TEXTS.values()]
LABELS = {"id2label": {"0": "NEGATIVE", "1": "POSITIVE"}}
COMMIT = "c" * 40


def bare(files=(), tensors=BARE, **config):
    configs = {"config.json": BERT | config, "tokenizer.json": tokenizer_json(), **dict(files)}
    return save_folder("tiny", {name: x for name, x in configs.items() if x is not None}, tensors)


def classifier(units=2, files=(), **config):
    """Save a classifier, and give the function from a text's states to its logits."""
    head = random_tensors(with_biases({"bert.pooler.dense": (8, 8), "classifier": (units, 8)}), 1)
    tensors = {f"bert.{name}": values for name, values in BARE.items()} | head
    config = {"architectures": ["BertForSequenceClassification"], "num_labels": units} | config
    bare(files, tensors, **config)

    def logits(states):
        hidden = np.tanh(
            head["bert.pooler.dense.weight"] @ states[0] + head["bert.pooler.dense.bias"]
        )
        return head["classifier.weight"] @ hidden + head["classifier.bias"]

    return logits


def outputs(model="tiny", **options):
    net = netcli.import_model(model, **options) if model == "tiny" else model
    found = netcli.predict(net, {"text": list(TEXTS)}, flat=True)
    return np.column_stack([values for values in found.values() if values.dtype.kind == "f"])


def test_an_imported_classifier_works_in_every_command(cli):
    expected = softmax(list(map(classifier(**LABELS), STATES)), axis=1)
    assert (
        '"NEGATIVE", "POSITIVE"'
        in cli(["import", Path("tiny").resolve(), "--save-spec", "tiny.yaml"]).stderr
    )
    assert Path.cwd().name.encode() not in Path("tiny.safetensors").read_bytes()
    assert "Imported from tiny." in cli("info tiny.safetensors").stdout
    best = expected.argmax(1)
    write_table(
        "reviews.csv", id=[7, 8, 9], review=TEXTS, label=[["negative", "positive"][x] for x in best]
    )
    rows = cli.rows("run tiny.safetensors reviews.csv --keep id --explain 1")
    assert_allclose([float(row["p_POSITIVE"]) for row in rows], expected[:, 1], atol=1e-5)
    write_table("indices.csv", review_id=[7, 8, 9], review=TEXTS, y=1 - best)
    assert cli.json("eval tiny.safetensors reviews.csv --json")["accuracy"] == 1
    assert cli.json("eval tiny.safetensors indices.csv --target y --json")["accuracy"] == 0
    assert len(cli.json("extract tiny.safetensors classifier.bias")) == 2
    cli("export tiny.safetensors -o tiny.onnx")
    cli("init tiny.yaml --weights tiny.safetensors -o again.safetensors")
    assert_array_equal(outputs("again.safetensors"), outputs("tiny.safetensors"))

    cli("train tiny.safetensors indices.csv --target y --validation 0 -o tuned.safetensors")
    before, after = (netcli.load(f"{name}.safetensors") for name in ("tiny", "tuned"))
    moved = np.abs(after.tensors["hidden.weight"] - before.tensors["hidden.weight"]).max()
    assert 0 < moved < 3 * 5e-5  # Adam moves a weight by at most the rate in each of three steps.
    assert (after.features[0].columns, after.source) == (["review"], before.source)


def test_a_column_that_names_do_not_settle_is_asked_about(cli):
    classifier()
    write_table("t.csv", id=[1], title=["good"], body=["bad"])
    cli("import tiny")
    said = cli.error("run tiny.safetensors t.csv")
    assert 'could be "title", "body". Pass the others to --keep' in said
    kept = cli.rows("run tiny.safetensors t.csv --keep title")[0]
    cli("import tiny --column body")
    assert {"title": "good"} | cli.rows("run tiny.safetensors t.csv")[0] == kept


def test_labels_that_hold_numbers_are_not_read_as_indices(cli):
    classifier(id2label={"0": "1 star", "1": "2 stars"})
    cli("import tiny")
    write_table("t.csv", text=["good", "bad"], stars=[1, 1])
    assert 'holds "1", a label that the model does not have' in cli.error(
        "eval tiny.safetensors t.csv"
    )


def test_several_labels_are_scored_from_sets_or_from_a_column_each(cli):
    classifier(**LABELS, problem_type="multi_label_classification")
    cli("import tiny")
    write_table("flags.csv", id=[1, 2, 3], text=TEXTS, positive=[1, 0, 1], negative=[0, 1, 1])
    sets = [["positive"], ["negative"], ["negative", "positive"]]
    write(
        "sets.json", [{"text": text, "tags": tags} for text, tags in zip(TEXTS, sets, strict=True)]
    )
    scores = cli.json("eval tiny.safetensors sets.json --target tags --json")
    for targets in ("", "--target positive --target negative"):
        assert cli.json(f"eval tiny.safetensors flags.csv {targets} --json") == scores


@pytest.mark.parametrize(
    ("config", "activation"),
    [
        ({"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}, np.array),
        ({"sentence_transformers": {"version": "4.1.0"}}, lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_a_cross_encoder_reads_a_pair_and_cuts_the_longer_text(cli, config, activation):
    logits = classifier(1, **config)
    states = bert_states([1, 3, 5, 2, *[9] * 7, 2], BARE, heads=2, segments=[0] * 4 + [1] * 8)
    expected, query, passage = activation(logits(states))[0], "good film", "a " * 20
    assert "a pair of texts" in cli("import tiny").stderr
    write_table("pairs.csv", id=[1], passage=[passage], query=[query], score=[expected])
    found = [
        float([*cli.rows("run tiny.safetensors pairs.csv --keep id --explain 1")[0].values()][1]),
        cli.json(["run", "tiny.safetensors", "--value", json.dumps([query, passage])]),
        netcli.predict("tiny.safetensors", [(query, passage)]),
    ]
    for each in found:
        assert_allclose(
            np.ravel([*each.values()] if isinstance(each, dict) else each), expected, atol=1e-5
        )
    write_table("scored.csv", id=[1, 2], a=[query] * 2, b=[passage] * 2, score=[expected] * 2)
    assert cli.json("eval tiny.safetensors scored.csv --json")["rmse"] < 1e-5
    cli("export tiny.safetensors -o tiny.onnx")
    write_table("one.csv", id=[1], text=["good"])
    assert 'there is only "id", "text"' in cli.error("run tiny.safetensors one.csv")


POOLED = {
    "cls_token": lambda x: x[0],
    "max_tokens": lambda x: x.max(0),
    "mean_tokens": lambda x: x.mean(0),
    "mean_sqrt_len_tokens": lambda x: x.sum(0) / len(x) ** 0.5,
    "weightedmean_tokens": lambda x: np.average(x, 0, np.arange(1, len(x) + 1)),
    "lasttoken": lambda x: x[-1],
}


def test_every_pooling_mode_then_a_dense_module_and_normalising(cli):
    modules = [
        *MODULES[:2],
        {"type": "sentence_transformers.models.Dense", "path": "2_Dense"},
        MODULES[2],
    ]
    flags = {f"pooling_mode_{mode}": True for mode in POOLED}
    bare({"modules.json": modules, "1_Pooling/config.json": flags})
    dense = {name: x / 20 for name, x in random_tensors(with_biases({"linear": (3, 48)})).items()}
    save_folder("tiny/2_Dense", {"config.json": {"in_features": 48, "out_features": 3}}, dense)
    pooled = np.array([np.concatenate([pool(x) for pool in POOLED.values()]) for x in STATES])
    y = np.tanh(pooled @ dense["linear.weight"].T + dense["linear.bias"])
    assert_allclose(outputs(), y / np.linalg.norm(y, axis=1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize(
    ("prompt", "ids"), [(None, [8]), ("other", [3, 3]), ("bad ", [4]), ("", [])]
)
def test_a_prompt_starts_every_text_within_its_length(cli, prompt, ids):
    prompts = {"prompts": {"query": "very ", "other": "good good "}, "default_prompt_name": "query"}
    files = {"modules.json": MODULES[:2], "1_Pooling/config.json": {"pooling_mode": "cls"}}
    files |= {
        "config_sentence_transformers.json": prompts,
        "sentence_bert_config.json": {"max_seq_length": 5},
    }
    bare(files)
    expected = [
        bert_states([1, *[*ids, *x[1:-1]][:3], 2], BARE, heads=2)[0] for x in TEXTS.values()
    ]
    assert_allclose(outputs(prompt=prompt), expected, atol=1e-5)


def test_a_mistyped_prompt_is_not_taken_for_text(cli):
    bare({"config_sentence_transformers.json": {"prompts": {"query": "very "}}})
    assert 'no prompt named "qeury". The model has "query"' in cli.error(
        "import tiny --prompt qeury"
    )


def test_shards_half_precision_old_names_and_a_bare_vocabulary(cli):
    halves = {name: values.astype("f2") for name, values in BARE.items()}
    old = {
        "bert."
        + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
        for name, values in halves.items()
    } | {"cls.predictions.bias": np.zeros(10, "f2"), "bert.embeddings.position_ids": np.arange(12)}
    shards = {name: f"part-{at % 2}.safetensors" for at, name in enumerate(old)}
    files = {"model.safetensors.index.json": {"weight_map": shards}, "tokenizer.json": None}
    settings = {"pad_token": "[UNK]", "mask_token": "[UNK]"}
    files |= {"vocab.txt": "\r\n".join(VOCABULARY), "tokenizer_config.json": settings}
    bare(files, {}, architectures=["BertForMaskedLM"])
    for shard in set(shards.values()):
        safetensors.numpy.save_file({x: old[x] for x in old if shards[x] == shard}, f"tiny/{shard}")
    rounded = {name: values.astype("f8") for name, values in halves.items()}
    assert_allclose(
        outputs(), [bert_states(x, rounded, 2).mean(0) for x in TEXTS.values()], atol=1e-4
    )
    save_folder("tiny", {"tokenizer_config.json": settings | {"do_lower_case": False}}, {})
    assert_allclose(outputs()[1], bert_states([1, 0, 0, 2], rounded, 2).mean(0), atol=1e-4)


@pytest.mark.parametrize(("words", "kept"), [((3000, 2000), (5, 4)), ((2000, 3000), (4, 5))])
def test_two_long_texts_are_cut_in_little_memory(cli, words, kept):
    logits = classifier(1, problem_type="regression")
    model, (first, second) = netcli.import_model("tiny", column=["a", "b"]), kept
    pair = ("good " * words[0], "bad " * words[1])
    ids, segments = [1, *[3] * first, 2, *[4] * second, 2], [0] * (first + 2) + [1] * (second + 1)
    (found,) = netcli.predict(model, [pair]).values()
    assert_allclose(found.ravel(), logits(bert_states(ids, BARE, 2, segments)), atol=1e-5)
    if (backend := model.features[0].encoder._backend)._is_version_0:
        assert len(backend._encode_in_version_0(pair).overflowing) < 20


@pytest.mark.parametrize("header", ["query,passage\n", "sentence1,sentence2\n", ""])
def test_a_file_of_texts_alone_needs_no_flag(cli, header):
    classifier(1, sbert_ce_default_activation_function="torch.nn.Identity")
    cli("import tiny")
    Path("pairs.csv").write_text(f"{header}review,a bad film\ngood film,very good\n")
    found = [float(row["prediction"]) for row in cli.rows("run tiny.safetensors pairs.csv")]
    pairs = [("review", "a bad film"), ("good film", "very good")]
    assert_allclose(found, netcli.predict("tiny.safetensors", pairs)["prediction"].ravel(), 1e-5)


def without(name):
    return {key: values for key, values in BARE.items() if key != name}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tensors": BARE | {"adapter.weight": np.ones(2, "f4")}}, 'the weights hold "adapter.weight"'),
        ({"num_hidden_layers": 1}, 'the weights hold "encoder.layer.1.'),
        ({"tensors": without("embeddings.LayerNorm.bias")}, 'the weights lack "embeddings.LayerNorm.bias"'),
        ({"intermediate_size": 17}, "is [16, 8], which does not make the [17, 8]"),
        ({"tensors": BARE | {"embeddings.LayerNorm.bias": np.full(8, np.nan, "f4")}}, "must hold finite"),
        ({"tensors": {}, "files": {"pytorch_model.bin": "x"}}, "pickles such as pytorch_model.bin are never opened"),
        ({"tensors": {}, "files": {"model.safetensors": "version https://git-lfs"}}, "damaged"),
        ({"tensors": {}, "files": {"model.safetensors.index.json": {"weight_map": {"a": "../a.safetensors"}}}}, "outside its folder"),
        ({"files": {"modules.json": [MODULES[0], MODULES[1] | {"path": "C:\\pooling"}]}}, "outside its folder"),
        ({"files": {"config.json": "{"}}, "config.json: this file is damaged"),
        ({"files": {"config.json": None}}, 'there is no "config.json"'),
        ({"files": {"tokenizer.json": None}}, "there is no tokenizer.json or vocab.txt"),
        ({"files": {"tokenizer.json": {"model": {"type": 1}}}}, "cannot read this tokenizer"),
        ({"hidden_size": "8"}, 'hidden_size is "8", but must be like 768'),
        ({"id2label": {"1": "a"}, "architectures": ["BertForSequenceClassification"]}, "number its labels from 0"),
    ],
)  # fmt: skip
def test_files_that_do_not_add_up_are_refused(cli, options, message):
    assert message in cli.error(["import", bare(**options)])


def test_an_import_replaces_only_an_earlier_import(cli):
    bare()
    assert "reads that file" in cli.error("import tiny -o tiny/model.safetensors --force")
    for command in (
        "import tiny",
        "import tiny --prompt a:",
        "import tiny -o tiny/own.safetensors",
    ) * 2:
        cli(command)
    write("notes.yaml", "mine")
    assert "would be lost" in cli.error("import tiny -o new.safetensors --save-spec notes.yaml")
    assert "a netcli model already" in cli.error("import tiny.safetensors -o new.safetensors")


@pytest.mark.parametrize("source", ["tiny", "tiny.safetensors"])
@pytest.mark.parametrize("frozen", [True, False])
def test_a_folder_or_a_model_is_a_backbone(cli, source, frozen):
    classifier()
    cli("import tiny")
    Path("inner").mkdir()
    pretrained = (
        f"../{source}" if frozen else {"type": str(Path(source).resolve()), "frozen": False}
    )
    spec = {
        "input": {"pretrained": pretrained},
        "layers": [2, "softmax"],
        "output": {"target": "y"},
    }
    write_table("t.csv", text=TEXTS, y=["a", "b", "a"])
    cli(["train", write("inner/net.json", spec), "t.csv", "--epochs", 2, "--validation", 0])
    assert Path.cwd().name.encode() not in Path("net.safetensors").read_bytes()
    shutil.rmtree("tiny")
    found = netcli.predict("net.safetensors", list(TEXTS), layer="input.0.tiny")["output"]
    difference = np.abs(found - [states[0] for states in STATES]).max()
    assert difference < 1e-5 if frozen else 1e-5 < difference < 0.1


@pytest.mark.parametrize(
    ("source", "draft"), [("tiny", "inner/net.yaml"), ("tiny.safetensors", "net.yaml")]
)
def test_new_drafts_any_source_for_a_spec_in_any_folder(cli, source, draft):
    classifier(1, sentence_transformers={"version": "4.1.0"} if source == "tiny" else {})
    cli("import tiny")
    Path("inner").mkdir()
    texts = [f"{'very ' * count}{word} film" for count in range(12) for word in ("good", "bad")]
    write_table("t.csv", text=texts, y=["yes", "no"] * 12)
    cli(f"new t.csv --target y --type text=text --pretrained {source} -o {draft}")
    cli(f"init {draft} --data t.csv -o net.safetensors")
    found = netcli.predict("net.safetensors", list(TEXTS), layer="input.0.tiny")["output"]
    assert_allclose(found, [states[0] for states in STATES], atol=1e-5)


def test_a_trained_model_is_a_backbone_up_to_its_last_layer(cli):
    first = {
        "input": {"encoder": "number"},
        "layers": [5, "relu", 3, "softmax"],
        "output": {"target": "species"},
    }
    cli(["train", write("first.json", first), "sample_data/iris.csv", "--epochs", 2])
    second = {
        "input": {"pretrained": "first.safetensors"},
        "layers": [4, "softmax"],
        "output": {"target": "y"},
    }
    rows = dict(zip("abcd", np.random.default_rng(0).normal(4, 1, (4, 12)), strict=True))
    model = netcli.train(second, rows | {"y": list("wxyz") * 3}, epochs=1)
    table = np.column_stack(list(rows.values()))
    expected = netcli.predict("first.safetensors", table, layer=1)["output"]
    assert_allclose(
        netcli.predict(model, table, layer="input.0.first")["output"], expected, atol=1e-6
    )


@pytest.fixture
def hub(offline, monkeypatch):
    """Serves the folder `tiny` as owner/tiny, to the `tokens` that it lists, and notes what is `fetched`."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            revision, _, name = self.path.removeprefix("/owner/tiny/resolve/").partition("/")
            is_there = revision in ("main", "v1", COMMIT) and Path("tiny", name).is_file()
            is_allowed = self.headers["Authorization"] in server.tokens
            content = Path("tiny", name).read_bytes() if is_there and is_allowed else b""
            self.send_response_only(401 if not is_allowed else 200 if is_there else 404)
            self.send_header("Content-Length", len(content))
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            if self.command == "GET":
                server.fetched.append(name)
                self.wfile.write(content)

        do_GET = do_HEAD  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.tokens, server.fetched = [None], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv("HF_TOKEN", "made-up")
        yield server
        server.shutdown()


@pytest.mark.parametrize("token", [None, "Bearer made-up"], ids=["stale token", "private"])
def test_a_model_on_the_hub_is_pinned_to_its_commit_and_then_cached(cli, hub, monkeypatch, token):
    bare()
    hub.tokens = [token]
    assert "downloading owner/tiny, once" in cli("import owner/tiny@v1").stderr
    assert netcli.load("tiny.safetensors").source == {"name": "owner/tiny", "revision": COMMIT}
    assert_allclose(outputs("tiny.safetensors"), [states.mean(0) for states in STATES], atol=1e-5)
    assert b"made-up" not in Path("tiny.safetensors").read_bytes()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = netcli.initialize({"input": {"pretrained": "owner/tiny@v1"}, "layers": []})
    assert model.spec.inputs[0].pretrained.type == f"owner/tiny@{COMMIT}"
    assert_array_equal(outputs(model), outputs("tiny.safetensors"))


def test_offline_a_cache_cannot_tell_that_an_encoder_has_no_pooling_module(
    cli, hub, offline, monkeypatch
):
    for save, status in ((classifier, 0), (bare, 1)):
        save()
        shutil.rmtree(offline)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        cli("import owner/tiny")
        shutil.rmtree(next(offline.rglob(".no_exist")))  # As if another program had filled it.
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert ("modules.json" in cli("import owner/tiny", status=status).stderr) == status


def test_a_model_that_the_hub_withholds_says_why(cli, hub):
    bare()
    assert "no such model or revision" in cli.error("import owner/tiny@v2")
    hub.tokens = ["Bearer another"]
    assert "private, gated or does not exist" in cli.error("import owner/tiny")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_type": "deberta-v2"}, 'the model_type "deberta-v2"'),
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "llama.cpp"),
        ({"is_decoder": True}, "is_decoder"),
        ({"position_embedding_type": "relative_key"}, 'position_embedding_type: "relative_key"'),
        ({"hidden_act": "mish"}, 'hidden_act: "mish"'),
        ({"architectures": ["BertForQuestionAnswering"]}, "BertForQuestionAnswering"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "own code, which is never run"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"files": {"modules.json": [MODULES[0], {"type": "own.Pooling"}]}}, "own.Pooling"),
        ({"files": {"tokenizer_config.json": {"split_special_tokens": True}}}, "split_special_tokens"),
        ({"files": {"tokenizer_config.json": {"tokenizer_class": "BertJapaneseTokenizer"}}}, "BertJapaneseTokenizer"),
        ({"tokenizer_class": "PhobertTokenizer"}, "PhobertTokenizer"),
        ({"is_causal": True}, "is_causal"),
    ],
)  # fmt: skip
def test_what_is_not_supported_is_named_before_the_weights_are_downloaded(
    cli, hub, options, message
):
    bare(**options)
    said = cli.error("import owner/tiny")
    assert message in said
    assert "netcli import FILE.onnx" in said
    assert "config.json" in hub.fetched
    assert "model.safetensors" not in hub.fetched


def test_tokens_are_cut_to_max_length(cli):
    encoder = {"type": "tokens", "vocabulary": ["a", "b"], "max_length": 2}
    layers = [{"type": "embedding", "weight": [[1], [10], [100]]}, "sum"]
    write("net.json", {"input": {"encoder": encoder}, "layers": layers})
    result = cli(["run", "net.json", "--value", '["a b b", "b c"]'])
    assert json.loads(result.stdout) == [[11], [110]]
    assert "1 text cut to the first 2 tokens" in result.stderr
