"""The parts of a transformer block that the families share, and their tensors' names."""

from collections.abc import Mapping, Sequence
from typing import Any

from netcli.pretrained.template import Rules

BLOCK = r"block\.(\d+)\."  # Starts the names of a block's tensors. Its group is the block's index.


def linear(name: str, size: int | None = None) -> dict[str, Any]:
    """Make a linear layer that applies to each step. With no `size`, it is inferred."""
    return {"type": "linear", "name": name} | ({"size": size} if size else {}) | {"last_axis": True}


def mlp(width: int, activation: Any) -> list[Any]:
    """Make the feed-forward layers of a block."""
    return [linear("up", width), activation, linear("down")]


def attention(heads: int) -> dict[str, Any]:
    return {"type": "attention", "name": "attention", "heads": heads}


def residual(name: str, *layers: Any) -> dict[str, Any]:
    return {"type": "residual", "name": name, "layers": list(layers)}


def repeated(block: Sequence[Any], depth: int) -> dict[str, Any]:
    """Make the chain of all the blocks, whose tensors' names match `BLOCK`."""
    return {"type": "chain", "name": "block", "repeat": depth, "layers": list(block)}


def block_rules(published: str, parts: Mapping[str, str], projections: Sequence[str]) -> Rules:
    """Map each block's tensors to those under `published` and the block's index.

    `parts` has the published name of each layer, and `projections` those of the attention's query,
    key and value, which are concatenated.
    """
    rules: Rules = {
        rf"{BLOCK}{part}\.(\w+)": rf"{published}.\1.{name}.\2" for part, name in parts.items()
    }
    rules[rf"{BLOCK}mix\.attention\.in_proj_(\w+)"] = [
        rf"{published}.\1.{name}.\2" for name in projections
    ]
    return rules
