"""The encoder of Whisper (Radford and others, 2022), without the decoder that transcribes."""

from typing import Any

import numpy as np

from netcli.pretrained.repository import Repository
from netcli.pretrained.template import Computed, Template, activation, family

_BLOCK, _PUBLISHED_BLOCK = r"windows\.block\.(\d+)\.", r"encoder.layers.\1."


@family("whisper")
def whisper(repository: Repository) -> Template:
    config, processor = (
        repository.config(),
        repository.config("preprocessor_config.json", optional=True),
    )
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
    attention = {"type": "attention", "name": "attention", "heads": heads}
    linear = {"type": "linear", "last_axis": True}
    feed_forward = [
        linear | {"name": "up", "size": config.count("encoder_ffn_dim", 1536)},
        activation(config, "activation_function"),
        linear | {"name": "down"},
    ]
    block = [
        {"type": "residual", "name": "mix", "layers": [norm, attention]},
        {"type": "residual", "name": "feed", "layers": [norm, *feed_forward]},
    ]
    convolution = {"type": "conv", "channels": size, "kernel": 3, "padding": 1}
    depth = config.count("encoder_layers", 4)
    encoder: list[Any] = [
        convolution | {"name": "conv1"},
        "gelu",
        convolution | {"name": "conv2", "stride": 2},
        "gelu",
        {"type": "positions", "name": "positions", "length": steps, "frozen": True},
        {"type": "chain", "name": "block", "repeat": depth, "layers": block},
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


def _rules() -> dict[str, Any]:
    query, key, value = (f"{_PUBLISHED_BLOCK}self_attn.{name}_proj" for name in "qkv")
    parts = {
        "mix.norm": "self_attn_layer_norm",
        "mix.attention.out_proj": "self_attn.out_proj",
        "feed.norm": "final_layer_norm",
        "feed.up": "fc1",
        "feed.down": "fc2",
    }
    return {
        r"windows\.(conv\d\.\w+)": r"encoder.\1",
        r"windows\.positions\.weight": "encoder.embed_positions.weight",
        r"windows\.norm\.(\w+)": r"encoder.layer_norm.\1",
        rf"{_BLOCK}mix\.attention\.in_proj_weight": [f"{x}.weight" for x in (query, key, value)],
        # The keys have no bias, since the softmax would cancel it.
        rf"{_BLOCK}mix\.attention\.in_proj_bias": Computed(
            lambda first, last: np.concatenate([first, np.zeros_like(first), last]),
            [f"{query}.bias", f"{value}.bias"],
        ),
        **{
            rf"{_BLOCK}{part}\.(\w+)": rf"{_PUBLISHED_BLOCK}{name}.\2"
            for part, name in parts.items()
        },
    }
