"""Reading a repository's tokenizer as transformers does, as the text of a tokenizer.json."""

import json
from typing import Any

from netcli.errors import NetcliError
from netcli.pretrained.repository import Config, Repository

_SPECIAL_TOKENS = {
    "Bert": {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"},
    "Roberta": {"unk": "<unk>", "sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"},
}
# From the keys of tokenizer_config.json to those of the normaliser.
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_CLASSES = {"bert": "Bert", "distilbert": "DistilBert", "roberta": "Roberta"}


def tokenizer_config(repository: Repository) -> Config:
    return repository.config("tokenizer_config.json", optional=True)


def tokenizer_class(repository: Repository) -> str:
    """Name the class that transformers would load, such as Bert for BertTokenizerFast."""
    config = repository.config()
    implied = config.get("tokenizer_class", _CLASSES.get(config.get("model_type", ""), ""))
    name = tokenizer_config(repository).get("tokenizer_class", implied)
    return name.removesuffix("Fast").removesuffix("Tokenizer")


def tokenizer_definition(repository: Repository) -> str:
    """Return tokenizer.json with any settings that overrule it, or make one of a vocabulary."""
    config, kind = tokenizer_config(repository), tokenizer_class(repository).removeprefix("Distil")
    config.require("split_special_tokens", False)
    config.require("auto_map", {})
    published = None
    if repository.has("tokenizer.json"):
        published, definition = (repository.json("tokenizer.json", dict) for _ in range(2))
    else:
        definition = _from_vocabulary(repository, config, kind)
    stages = Config(definition, repository.place("tokenizer.json"))
    normalizer, splitter = (stages.section(key).values for key in ("normalizer", "pre_tokenizer"))
    if kind == "Bert" and normalizer.get("type") == "BertNormalizer":
        stated = {
            new: config.values[old] for old, new in _BERT_SETTINGS.items() if old in config.values
        }
        definition["normalizer"] = {**normalizer, **stated}
    if kind == "Roberta" and "add_prefix_space" in splitter:
        space = config.get("add_prefix_space", splitter["add_prefix_space"])
        definition["pre_tokenizer"] = {**splitter, "add_prefix_space": space}
    if definition == published:
        return repository.text("tokenizer.json")
    return json.dumps(definition, ensure_ascii=False)


def _from_vocabulary(repository: Repository, config: Config, kind: str) -> dict[str, Any]:
    """Define BERT's tokenizer from vocab.txt, or RoBERTa's from vocab.json and merges.txt."""
    files = {"Bert": "vocab.txt", "Roberta": "vocab.json"}
    if kind not in files or not repository.has(files[kind]):
        if kind not in (*files, "", "XLMRoberta", "PreTrained", "TokenizersBackend"):
            raise config.refusal("tokenizer_class")
        raise NetcliError(
            f"there is no tokenizer.json{f' or {files[kind]}' if kind in files else ''}. Save the "
            "tokenizer beside the model, with AutoTokenizer's save_pretrained.",
            str(repository),
        )
    stated = {**config.values}
    if "added_tokens_decoder" not in stated:
        stated |= repository.config("special_tokens_map.json", optional=True).values
    special = {
        role: _added_token(stated.get(f"{role}_token") or default, is_special=True)
        for role, default in _SPECIAL_TOKENS[kind].items()
    }
    if kind == "Bert":
        lines = _lines(repository, "vocab.txt")
        vocabulary = {token.rstrip(): index for index, token in enumerate(lines)}
    else:
        vocabulary = repository.json("vocab.json", dict)
    added = _added_tokens(repository, Config(stated, config.place), special, vocabulary)
    sep, cls = ([special[role]["content"]] for role in ("sep", "cls"))
    ends = {"sep": [*sep, added[sep[0]]["id"]], "cls": [*cls, added[cls[0]]["id"]]}
    common = {"version": "1.0", "added_tokens": sorted(added.values(), key=lambda x: x["id"])}
    if kind == "Bert":
        cleaning = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
        return common | {
            "normalizer": {"type": "BertNormalizer", "strip_accents": None, **cleaning},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", **ends},
            "model": {
                "type": "WordPiece",
                "unk_token": special["unk"]["content"],
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
                "vocab": vocabulary,
            },
        }
    bytewise = {"add_prefix_space": False, "trim_offsets": True}
    merges = [x for x in _lines(repository, "merges.txt") if x and not x.startswith("#version")]
    return common | {
        "pre_tokenizer": {"type": "ByteLevel", **bytewise},
        "post_processor": {"type": "RobertaProcessing", **ends, **bytewise},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }


def _lines(repository: Repository, file: str) -> list[str]:
    """Split at line feeds alone, since a token may be any other kind of line break."""
    return repository.text(file).replace("\r\n", "\n").removesuffix("\n").split("\n")


def _added_tokens(
    repository: Repository, config: Config, special: dict[str, Any], vocabulary: dict[str, int]
) -> dict[str, dict[str, Any]]:
    """Collect the tokens that are never split, by their text, each with its id."""
    if listed := config.section("added_tokens_decoder").values:
        tokens = [_added_token(token) | {"id": int(index)} for index, token in listed.items()]
    else:
        ids = repository.config("added_tokens.json", optional=True).values
        tokens = [_added_token(text) | {"id": index} for text, index in ids.items()]
    added: dict[Any, dict[str, Any]] = {token["content"]: token for token in tokens}
    others: list[Any] = config.get("additional_special_tokens", [])
    for token in (*special.values(), *(_added_token(x, is_special=True) for x in others)):
        text = token["content"]
        if text not in added and text not in vocabulary:
            message = f"the vocabulary lacks the special token {json.dumps(text)}. Correct either."
            raise NetcliError(message, config.place)
        if text not in added or not listed:
            added[text] = token | {"id": added[text]["id"] if text in added else vocabulary[text]}
    return added


def _added_token(token: Any, *, is_special: bool = False) -> dict[str, Any]:
    """Write a token, which is given as its text or with some of its flags, with all of them."""
    given = token if isinstance(token, dict) else {"content": token}
    is_special = given.get("special", is_special)
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not is_special}
    return {key: given.get(key, default) for key, default in flags.items()} | {
        "content": given.get("content"),
        "special": is_special,
    }
