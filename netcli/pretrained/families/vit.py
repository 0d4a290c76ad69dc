"""Vision transformers: ViT (Dosovitskiy and others, 2020) and DINOv2 (Oquab and others, 2023)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netcli.arrays import Array
from netcli.pretrained.families import blocks
from netcli.pretrained.families.blocks import BLOCK, linear
from netcli.pretrained.image_processors import height_and_width, image_encoder
from netcli.pretrained.repository import Config, Repository
from netcli.pretrained.template import Computed, Rules, Template, activation, family, task_head

# Whether each of the classes that transformers saves is a classifier.
_VIT_CLASSES = {
    "ViTModel": False,
    "ViTForImageClassification": True,
    "ViTForMaskedImageModeling": False,
}
_DINOV2_CLASSES = {
    "Dinov2Model": False,
    "Dinov2ForImageClassification": True,
    "Dinov2Backbone": False,
}
_BLOCKS = "encoder.layer"
_MASK_TOKEN = r"embeddings\.mask_token"  # Only pretraining uses it.


@family("vit")
def vit(repository: Repository) -> Template:
    config = repository.config()
    is_classifier, encoder = config.architecture(_VIT_CLASSES), image_encoder(repository, "ViT")
    if height_and_width(config, "image_size", 224) != encoder["size"]:
        raise config.refusal("image_size", f"Its image processor gives {encoder['size']}. ")
    patch = height_and_width(config, "patch_size", 16)
    grid = _patches_in(encoder["size"], patch)
    feed_forward = blocks.mlp(
        config.count("intermediate_size", 3072), activation(config, "hidden_act")
    )
    layers = _transformer(config, patch, grid, feed_forward, 1e-12, is_scaled=False)
    layers.append({"type": "first", "name": "features"})
    parts = {
        "mix.norm": "layernorm_before",
        "feed.norm": "layernorm_after",
        "feed.up": "intermediate.dense",
        "feed.down": "output.dense",
    }
    return Template(
        _spec(config, encoder, layers, is_classifier),
        _rules(config, grid, parts),
        # Classifiers skip the pooler, and in many published embedding models it is untrained.
        unused=[_MASK_TOKEN, r"pooler\..*", r"decoder\.0\..*"],
        prefix="vit.",
    )


@family("dinov2")
def dinov2(repository: Repository) -> Template:
    config = repository.config()
    is_classifier, encoder = config.architecture(_DINOV2_CLASSES), image_encoder(repository, "Bit")
    patch = height_and_width(config, "patch_size", 14)
    patches = _patches_in(encoder["size"], patch)
    grid = _dinov2_grid(config, patch, encoder["size"])
    width = int(config.count("hidden_size", 768) * config.get("mlp_ratio", 4.0))
    parts = {"mix.norm": "norm1", "feed.norm": "norm2"}
    rules: Rules = {
        rf"{BLOCK}{part}\.scale\.weight": rf"{_BLOCKS}.\1.layer_scale{number}.lambda1"
        for number, part in enumerate(("mix", "feed"), 1)
    }
    if config.get("use_swiglu_ffn", False):
        feed_forward = _swiglu((int(width * 2 / 3) + 7) // 8 * 8)
        parts["feed.down"] = "mlp.weights_out"
        for half, part in enumerate(("gate", "up")):
            rules[rf"{BLOCK}feed\.gated\..*{part}\.(\w+)"] = Computed(
                lambda both, half=half: np.split(both, 2)[half],
                [rf"{_BLOCKS}.\1.mlp.weights_in.\2"],
            )
    else:
        feed_forward = blocks.mlp(width, activation(config, "hidden_act"))
        parts |= {"feed.up": "mlp.fc1", "feed.down": "mlp.fc2"}
    layers = _transformer(config, patch, grid, feed_forward, 1e-6, is_scaled=True)
    if is_classifier:
        layers.append({"type": "parallel", "name": "features", "branches": ["first", "mean"]})
        rules[r"classifier\.weight"] = Computed(
            lambda weight: _for_mean_of_all_steps(weight, math.prod(patches)),
            ["classifier.weight"],
        )
    else:
        layers.append({"type": "first", "name": "features"})
    return Template(
        _spec(config, encoder, layers, is_classifier),
        _rules(config, grid, parts) | rules,
        unused=[_MASK_TOKEN],
        prefix="dinov2.",
        lr_multiplier=0.003,
    )


def _patches_in(size: Sequence[int], patch: Sequence[int]) -> list[int]:
    return [side // step for side, step in zip(size, patch, strict=True)]


def _dinov2_grid(config: Config, patch: Sequence[int], size: Sequence[int]) -> list[int]:
    """Return the grid as which transformers reads the positions: the image's own, or a square."""
    count = math.prod(_patches_in(height_and_width(config, "image_size", 224), patch))
    if size[0] == size[1] and math.prod(own := _patches_in(size, patch)) == count:
        return own
    if math.isqrt(count) ** 2 != count:
        raise config.refusal("image_size", "Its positions do not make a square to interpolate. ")
    return [math.isqrt(count)] * 2


def _for_mean_of_all_steps(weight: Array, patches: int) -> Array:
    """Convert a weight on [class token, mean of the patches] to one on [token, mean of all]."""
    token, mean = np.split(weight, 2, axis=1)
    return np.hstack([token - mean / patches, mean * (1 + 1 / patches)])


def _swiglu(width: int) -> list[Any]:
    branches = [[linear("gate", width), "silu"], linear("up", width)]
    gated = {"type": "parallel", "name": "gated", "join": "product", "branches": branches}
    return [gated, linear("down")]


def _transformer(
    config: Config,
    patch: list[int],
    grid: list[int],
    feed_forward: list[Any],
    eps: float,
    *,
    is_scaled: bool,
) -> list[Any]:
    """Make the layers from an image to the last states of its class token and its patches."""
    size, heads = config.count("hidden_size", 768), config.count("num_attention_heads", 12)
    if size % heads:
        raise config.refusal("num_attention_heads", "It must divide hidden_size. ")
    config.require("head_dim", size // heads)
    config.require("is_causal", False)
    norm = {"type": "layer_norm", "name": "norm", "eps": config.get("layer_norm_eps", eps)}
    scale = [{"type": "scale", "name": "scale", "last_axis": True}] if is_scaled else []
    block = [
        blocks.residual("mix", norm, blocks.attention(heads), *scale),
        blocks.residual("feed", norm, *feed_forward, *scale),
    ]
    depth = config.count("num_hidden_layers", 12)
    return [
        {"type": "conv", "name": "patches", "channels": size, "kernel": patch, "stride": patch},
        {"type": "patch_positions", "name": "positions", "grid": grid},
        {"type": "class_token", "name": "token"},
        blocks.repeated(block, depth),
        norm,
    ]


def _spec(
    config: Config, encoder: dict[str, Any], layers: list[Any], is_classifier: bool
) -> dict[str, Any]:
    if not is_classifier:
        return {"input": {"encoder": encoder}, "layers": layers}
    head, output = task_head(config, "classifier")
    return {"input": {"encoder": encoder}, "layers": layers + head, "output": output}


def _rules(config: Config, grid: list[int], parts: dict[str, str]) -> Rules:
    """Map the tensors that the families share, and those of a block's other `parts`."""
    positions = "embeddings.position_embeddings"
    rules: Rules = {
        r"patches\.(\w+)": r"embeddings.patch_embeddings.projection.\1",
        r"positions\.weight": Computed(lambda table: table[0, 1:].reshape(*grid, -1), [positions]),
        # The token's position is the same at every size, so it is added here.
        r"token\.weight": Computed(
            lambda token, table: token[0, 0] + table[0, 0], ["embeddings.cls_token", positions]
        ),
        r"norm\.(\w+)": r"layernorm.\1",
    }
    projections = [f"attention.attention.{name}" for name in ("query", "key", "value")]
    if not config.get("qkv_bias", True):
        rules[rf"{BLOCK}mix\.attention\.in_proj_bias"] = Computed(
            lambda weight: np.zeros(3 * len(weight), np.float32),
            [rf"{_BLOCKS}.\1.{projections[0]}.weight"],
        )
    parts = parts | {"mix.attention.out_proj": "attention.output.dense"}
    return rules | blocks.block_rules(_BLOCKS, parts, projections)
