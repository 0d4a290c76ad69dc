"""Tiny models in the layout of the Hugging Face Hub, made without transformers."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "##s", "cafe", "very", "a"]
BERT = {
    "model_type": "bert",
    "vocab_size": len(VOCABULARY),
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "max_position_embeddings": 12,
}
MODULES = [
    {"type": "sentence_transformers.models.Transformer", "path": ""},
    {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"},
    {"type": "sentence_transformers.models.Normalize", "path": "2_Normalize"},
]


def save_folder(path, configs, tensors):
    """Write JSON or text files by their names, and the tensors as model.safetensors."""
    for name, content in configs.items():
        (file := Path(path, name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    if tensors:
        Path(path).mkdir(parents=True, exist_ok=True)
        safetensors.numpy.save_file(tensors, Path(path, "model.safetensors"))
    return str(path)


def random_tensors(shapes, seed=0):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape, "f4") for name, shape in shapes.items()}


def tokenizer_json():
    mark = {
        name: {"id": name, "ids": [VOCABULARY.index(name)], "tokens": [name]}
        for name in ("[CLS]", "[SEP]")
    }
    first, last = ({"SpecialToken": {"id": name, "type_id": 0}} for name in mark)
    one, other = ({"Sequence": {"id": name, "type_id": at}} for at, name in enumerate("AB"))
    end = {"SpecialToken": {"id": "[SEP]", "type_id": 1}}
    cleaning = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    return {
        "version": "1.0",
        "added_tokens": [],
        # As in published files, these are not what the net was trained with.
        "truncation": {"max_length": 6, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 6},
            "direction": "Right",
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "[UNK]",
        },
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **cleaning},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first, one, last],
            "pair": [first, one, last, other, end],
            "special_tokens": mark,
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: at for at, token in enumerate(VOCABULARY)},
        },
    }


def bert_shapes():
    tables = {"word": len(VOCABULARY), "position": 12, "token_type": 2}
    layers = {"embeddings.LayerNorm": (8,)}
    for own in ("encoder.layer.0", "encoder.layer.1"):
        squares = ["self.query", "self.key", "self.value", "output.dense"]
        layers |= {f"{own}.attention.{name}": (8, 8) for name in squares}
        layers |= {f"{own}.intermediate.dense": (16, 8), f"{own}.output.dense": (8, 16)}
        layers |= {f"{own}.attention.output.LayerNorm": (8,), f"{own}.output.LayerNorm": (8,)}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, 8) for name, rows in tables.items()}
    return shapes | with_biases(layers)


def with_biases(layers):
    weights = {f"{name}.weight": shape for name, shape in layers.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in layers.items()}
