"""The encoder of Whisper (Radford and others, 2022), without the decoder that transcribes."""

from typing import Any

import numpy as np

from netcli.pretrained.families import blocks
from netcli.pretrained.repository import Repository
from netcli.pretrained.template import Computed, Rules, Template, activation, family


@family("whisper")
def whisper(repository: Repository) -> Template:
    config = repository.config()
    processor = repository.config("preprocessor_config.json", optional=True)
    # A classifier was trained on the mean over 30 seconds, most of them padding.
    config.architecture(dict.fromkeys(["WhisperModel", "WhisperForConditionalGeneration"]))
    size, heads = config.count("d_model", 384), config.count("encoder_attention_heads", 6)
    mels, steps = config.count("num_mel_bins", 80), config.count("max_source_positions", 1500)
    if size % heads:
        raise config.refusal("encoder_attention_heads", "It must divide d_model. ")
    stated = {"sampling_rate": 16_000, "n_fft": 400, "hop_length": 160, "feature_size": mels}
    for key, value in (stated | {"dither": 0, "padding_value": 0, "do_normalize": False}).items():
        processor.require(key, value)
    norm = {"type": "layer_norm", "name": "norm"}
    width = config.count("encoder_ffn_dim", 1536)
    feed_forward = blocks.mlp(width, activation(config, "activation_function"))
    block = [
        blocks.residual("mix", norm, blocks.attention(heads)),
        blocks.residual("feed", norm, *feed_forward),
    ]
    convolution = {"type": "conv", "channels": size, "kernel": 3, "padding": 1}
    depth = config.count("encoder_layers", 4)
    encoder: list[Any] = [
        convolution | {"name": "conv1"},
        "gelu",
        convolution | {"name": "conv2", "stride": 2},
        "gelu",
        {"type": "positions", "name": "positions", "length": steps, "frozen": True},
        blocks.repeated(block, depth),
        norm,
    ]
    layers = [
        {"type": "windows", "name": "windows", "length": 2 * steps, "layers": encoder},
        {"type": "mean", "name": "features"},
    ]
    return Template(
        {"input": {"encoder": {"type": "audio", "mels": mels}}, "layers": layers},
        _rules(),
        unused=[r"decoder\..*", r"proj_out\.weight"],
        prefix="model.",
        remark="this is only Whisper's encoder, which gives embeddings, and does not transcribe.",
    )


def _rules() -> Rules:
    query, key, value = (f"self_attn.{name}_proj" for name in "qkv")
    parts = {
        "mix.norm": "self_attn_layer_norm",
        "mix.attention.out_proj": "self_attn.out_proj",
        "feed.norm": "final_layer_norm",
        "feed.up": "fc1",
        "feed.down": "fc2",
    }
    rules: Rules = {
        r"(conv\d\.\w+)": r"encoder.\1",
        r"positions\.weight": "encoder.embed_positions.weight",
        r"norm\.(\w+)": r"encoder.layer_norm.\1",
        # The keys have no bias, since the softmax would cancel it.
        rf"{blocks.BLOCK}mix\.attention\.in_proj_bias": Computed(
            lambda first, last: np.concatenate([first, np.zeros_like(first), last]),
            [rf"encoder.layers.\1.{name}.bias" for name in (query, value)],
        ),
        **blocks.block_rules("encoder.layers", parts, [query, key, value]),
    }
    return {rf"windows\.{pattern}": rule for pattern, rule in rules.items()}
