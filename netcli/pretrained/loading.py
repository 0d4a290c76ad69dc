"""A published net's tensors and tokenizer, as netcli's layers and encoders take them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from netcli.arrays import Array
from netcli.engine.parameters import Tensors
from netcli.features import Encoder
from netcli.features.tokenizer import Tokenizer
from netcli.pretrained.catalogue import PublishedNet, TensorRule
from netcli.pretrained.fetching import fetch
from netcli.spec.sections import PUBLISHED_WEIGHTS


class Loaded(NamedTuple):
    encoder: Encoder
    tensors: Tensors


def load_published(
    net: PublishedNet, folder: Path | None, encoder: Encoder, names: Iterable[str]
) -> Loaded:
    """`encoder` with the net's tokenizer if it takes one, and those of `names` that the net has."""
    if isinstance(encoder, Tokenizer):
        encoder.require_library()  # Before the download, and not after.
    paths = fetch(net, folder)
    if isinstance(encoder, Tokenizer):
        encoder = encoder.defined_in(paths["tokenizer.json"])
    with safetensors.safe_open(paths[PUBLISHED_WEIGHTS], "numpy") as file:
        published = set(file.keys())
        rules = {name: _rule_for(name, net) for name in names}
        tensors = {
            name: _tensor(rule, file)
            for name, rule in rules.items()
            if published.issuperset(rule.sources)
        }
    return Loaded(encoder, tensors)


def _rule_for(name: str, net: PublishedNet) -> TensorRule:
    """With the groups of its pattern filled in."""
    for rule in net.rules:
        if match := re.fullmatch(rule.pattern, name):
            return rule._replace(sources=list(map(match.expand, rule.sources)))
    return TensorRule(name, [name])


def _tensor(rule: TensorRule, file: Any) -> Array:
    parts = [file.get_tensor(source) for source in rule.sources]
    values: Array = np.asarray(np.concatenate(parts) if parts[1:] else parts[0], np.float32)
    return values + file.get_tensor(rule.plus_first_row)[0] if rule.plus_first_row else values
