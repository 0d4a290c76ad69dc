"""BERT (Devlin and others, 2018) and its relatives: DistilBERT, RoBERTa and XLM-R."""

from typing import Any

from netcli.errors import NetcliError
from netcli.pretrained.families import blocks
from netcli.pretrained.families import sentence_modules as sentences
from netcli.pretrained.repository import Config, Repository
from netcli.pretrained.template import (
    NUMBERS,
    Computed,
    Rules,
    Template,
    activation,
    family,
    generation_error,
    labels_of,
    task_head,
)
from netcli.pretrained.tokenizer_files import (
    CLASS_PREFIXES,
    WORDPIECE_CLASSES,
    tokenizer_class,
    tokenizer_config,
    truncation_side,
)

_DISTILLED_KEYS = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
}
_BLOCK_RULES = blocks.block_rules(
    "encoder.layer",
    {
        "mix.attention.out_proj": "attention.output.dense",
        "mix_norm": "attention.output.LayerNorm",
        "feed.up": "intermediate.dense",
        "feed.down": "output.dense",
        "feed_norm": "output.LayerNorm",
    },
    [f"attention.self.{name}" for name in ("query", "key", "value")],
)
_DISTILLED_BLOCK_RULES = blocks.block_rules(
    "transformer.layer",
    {
        "mix.attention.out_proj": "attention.out_lin",
        "mix_norm": "sa_layer_norm",
        "feed.up": "ffn.lin1",
        "feed.down": "ffn.lin2",
        "feed_norm": "output_layer_norm",
    },
    [f"attention.{name}_lin" for name in "qkv"],
)
# A classifier's hidden layer, its activation, and its last layer.
_HEADS = {
    "bert": ("pooler.dense", "tanh", "classifier"),
    "distilbert": ("pre_classifier", "relu", "classifier"),
    "roberta": ("classifier.dense", "tanh", "classifier.out_proj"),
}
_BUFFERS = r"embeddings\.(position|token_type)_ids"
_PRETRAINING_HEADS = r"(cls|lm_head|vocab_transform|vocab_layer_norm|vocab_projector)\..*"


@family(*CLASS_PREFIXES)
def bert(repository: Repository) -> Template:
    config = repository.config()
    kind, name = config.get("model_type", ""), config.choose("model_type", CLASS_PREFIXES, "")
    if config.get("is_decoder", False):
        raise generation_error(config, "is_decoder")
    config.require("add_cross_attention", False)
    config.require("is_causal", False)
    config.require("position_embedding_type", "absolute")
    tasks = dict.fromkeys(["Model", "ForMaskedLM", "ForPreTraining"], _embedder)
    tasks["ForSequenceClassification"] = _classifier
    tasks["ForTokenClassification"] = _tagger
    task = config.architecture({name + suffix: task for suffix, task in tasks.items()})
    if repository.has("modules.json") and repository.json("modules.json", list)[1:]:
        task = _embedder  # Those modules make the output, whatever class the encoder was saved as.
    return task(repository)._replace(prefix=f"{kind.removeprefix('xlm-')}.")


def _embedder(repository: Repository) -> Template:
    """Make the template of a model whose output is a text's embedding."""
    sentences.library_config(repository).require("model_type", "SentenceTransformer")
    sentences.library_config(repository).require("truncate_dim")
    base = _encoder(repository, repository.choices.get("texts", 1))
    layers, folders = sentences.sentence_modules(repository, bool(sentences.prompt_of(repository)))
    dense = {rf"{name}\.(\w+)": rf"{folder}/linear.\1" for name, folder in folders.items()}
    return base._replace(
        spec={**base.spec, "layers": base.spec["layers"] + layers},
        tensors={**base.tensors, **dense},
        subfolders=list(folders.values()),
    )


def _classifier(repository: Repository) -> Template:
    """Make the template of a classifier or a regressor, of one text or of a pair."""
    config = repository.config()
    hidden, nonlinearity, last = _HEADS[config.get("model_type", "").removeprefix("xlm-")]
    ending, output = task_head(config, "classifier")
    labels = [label.casefold() for label in labels_of(config)]
    cross_encoder = _cross_encoder_settings(repository)
    if cross_encoder and len(labels) == 1:
        squashing = sentences.torch_activation(*cross_encoder, "Sigmoid")
        ending, output = [ending[0], *squashing], {} if squashing else NUMBERS
    is_pair = cross_encoder or "entailment" in labels
    base = _encoder(repository, repository.choices.get("texts", 2 if is_pair else 1))
    head = [
        {"type": "first", "name": "features"},
        {"type": "linear", "name": "hidden", "size": base.spec["layers"][0]["size"]},
        nonlinearity,
        *ending,
    ]
    names = {r"hidden\.(\w+)": rf"{hidden}.\1", r"classifier\.(\w+)": rf"{last}.\1"}
    return base._replace(
        spec={**base.spec, "layers": base.spec["layers"] + head, "output": output},
        tensors={**base.tensors, **names},
    )


def _tagger(repository: Repository) -> Template:
    """Make the template of a token classifier, whose words are those of transformers' pipeline."""
    base, labels = _encoder(repository, 1, in_windows=True), labels_of(repository.config())
    # Without WordPiece's ## to go by, that pipeline splits at spaces alone.
    words = "whitespace" if "Roberta" in tokenizer_class(repository) else "bert"
    head = [
        {"type": "chain", "name": "features", "layers": []},
        blocks.linear("classifier", len(labels)),
        "softmax",
    ]
    return base._replace(
        spec={
            "input": {"encoder": base.spec["input"]["encoder"] | {"words": words}},
            "layers": base.spec["layers"] + head,
            "output": {"decoder": {"type": "entities", "labels": labels}},
        }
    )


def _cross_encoder_settings(repository: Repository) -> tuple[Config, str] | None:
    """Find where Sentence Transformers notes a cross-encoder's activation, if this is one."""
    config, library = repository.config(), sentences.library_config(repository)
    section = config.section("sentence_transformers")
    places = [
        (library, "activation_fn"),
        (section, "activation_fn"),
        (config, "sbert_ce_default_activation_function"),
    ]
    is_declared = library.get("model_type", "") == "CrossEncoder" or section.values
    found = ((settings, key) for settings, key in places if key in settings.values)
    return next(found, places[0] if is_declared else None)


def _encoder(repository: Repository, texts: int, in_windows: bool = False) -> Template:
    """Make the template of the layers that give a vector for each token."""
    config = repository.config()
    kind = config.get("model_type", "")
    is_distilled = kind == "distilbert"

    def count(key: str, default: int) -> int:
        own = _DISTILLED_KEYS.get(key, key) if is_distilled else key
        return config.count(key, config.count(own, default))

    size, heads = count("hidden_size", 768), count("num_attention_heads", 12)
    eps = 1e-12 if is_distilled else config.get("layer_norm_eps", 1e-12)
    length = count("max_position_embeddings", 512)
    types = 0 if is_distilled else count("type_vocab_size", 2)
    has_segments = texts == 2 and types > 1 and _gives_segments(repository)
    words = {"type": "embedding", "name": "words", "size": size}
    words["count"] = count("vocab_size", 50265 if kind == "roberta" else 30522)
    embeddings: list[dict[str, Any]]
    if "roberta" in kind:  # Its positions depend on the tokens, so its embedding adds them.
        padding = config.get("pad_token_id", 1)
        embeddings = [words | {"positions": length, "padding_index": padding}]
        length -= padding + 1
    else:
        embeddings = [words, {"type": "positions", "name": "positions", "length": length}]
    encoder = _tokenizer(repository, length) | {"texts": texts}
    if has_segments:
        embeddings[0]["segments"], encoder["segments"] = types, True
    attention = blocks.attention(heads)
    if in_windows:
        attention["window"] = embeddings[-1]["window"] = encoder["max_length"]

    def norm(name: str) -> dict[str, Any]:
        return {"type": "layer_norm", "name": name, "eps": eps}

    width = count("intermediate_size", 3072)
    nonlinearity = activation(config, "activation" if is_distilled else "hidden_act")
    block = [
        blocks.residual("mix", attention),
        norm("mix_norm"),
        blocks.residual("feed", *blocks.mlp(width, nonlinearity)),
        norm("feed_norm"),
    ]
    depth = count("num_hidden_layers", 6 if is_distilled else 12)
    layers = [*embeddings, norm("norm"), blocks.repeated(block, depth)]
    return Template(
        {"input": {"encoder": encoder}, "layers": layers},
        _embedding_rules(folds_segment=bool(types) and not has_segments)
        | (_DISTILLED_BLOCK_RULES if is_distilled else _BLOCK_RULES),
        unused=[_BUFFERS, r"pooler\..*", _PRETRAINING_HEADS],
    )


def _embedding_rules(*, folds_segment: bool) -> Rules:
    """Map the embeddings' tensors. If all tokens are in segment 0, fold its row into positions'."""
    positions, segments = (f"embeddings.{x}_embeddings.weight" for x in ("position", "token_type"))
    folded = Computed(lambda table, rows: table + rows[0], [positions, segments])
    return {
        "words.weight": "embeddings.word_embeddings.weight",
        "words.segment_weight": segments,
        r"positions\.weight|words\.position_weight": folded if folds_segment else positions,
        r"norm\.(\w+)": r"embeddings.LayerNorm.\1",
    }


def _gives_segments(repository: Repository) -> bool:
    """Tell whether transformers' tokenizer passes each token's segment to the model."""
    name = tokenizer_class(repository)
    implied = ["token_type_ids"] if name in WORDPIECE_CLASSES and name != "DistilBert" else []
    return "token_type_ids" in tokenizer_config(repository).get("model_input_names", implied)


def _tokenizer(repository: Repository, positions: int) -> dict[str, Any]:
    """Make the options of the encoder, which cuts texts as the model's own files say."""
    config, library = tokenizer_config(repository), sentences.encoder_config(repository)
    stated = config.get("model_max_length", config.get("max_len", float(positions)))
    length = int(min(library.get("max_seq_length", stated), positions))
    if length < 3:
        raise NetcliError(f"a text may have only {length} tokens. Correct that.", str(repository))
    options = {
        "prompt": sentences.prompt_of(repository),
        "lowercase": library.get("do_lower_case", False),
        "truncation": "start" if truncation_side(repository) == "left" else "",
        # The other classes split at white space, and drop it.
        "keep_spaces": tokenizer_class(repository) not in (*WORDPIECE_CLASSES, "XLMRoberta"),
    }
    given = {key: value for key, value in options.items() if value}
    return {"type": "tokenizer", "max_length": length} | given
