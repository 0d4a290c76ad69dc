"""Making the image encoder that does what a model's preprocessor_config.json says."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from netcli.errors import NetcliError
from netcli.pretrained.repository import Config, Repository

_FILE = "preprocessor_config.json"
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_CLIP = {
    "size": 224,
    "crop_size": 224,
    "do_center_crop": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
# What each of transformers' processors does, unless its file says otherwise.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {"size": 224, "resample": 2, **_HALVES},
    "DeiT": {"size": 256, "crop_size": 224, "do_center_crop": True, **_HALVES},
    "ConvNext": {"size": 384, **_HALVES},
    "Bit": _CLIP,
    "CLIP": _CLIP,
}
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # By Pillow's numbers.
_CONVNEXT_STRETCHES_FROM = 384  # Pixels.


def image_encoder(repository: Repository, usual: str) -> dict[str, Any]:
    """Return the encoder's options. `usual` is the processor for a file that names none."""
    if not repository.has(_FILE):
        raise NetcliError(
            f"there is no {_FILE}, which says how the model's images are resized and normalised. "
            "Save the image processor beside the model, with its save_pretrained.",
            str(repository),
        )
    config = repository.config(_FILE)
    kind = _processor(config, usual)
    stated = {key: value for key, value in config.values.items() if value is not None}
    config = replace(config, values=_DEFAULTS[kind] | stated)
    config.require("auto_map", {})
    config.require("do_resize", True)
    config.require("do_pad", False)
    config.require("resample", *_FILTERS)
    resize, size = _sizes(config, kind)
    return {
        "type": "image",
        "size": size,
        "color": color_of(repository.config(), "num_channels"),
        "fit": "crop" if isinstance(resize, int) else "stretch",
        "resize": resize,
        "resampling": _FILTERS[config.get("resample", 3)],
        **_normalization(config),
    }


def color_of(config: Config, key: str) -> str:
    """Return the encoder's `color` for the number of channels that `key` gives."""
    config.require(key, 1, 3)
    return "gray" if config.get(key, 3) == 1 else "rgb"


def whole_numbers(config: Config, key: str, default: list[int]) -> list[int]:
    """Read a list of whole numbers from 1."""
    if not (values := config.get(key, default)) or not all(map(_is_count, values)):
        raise config.refusal(key)
    return values


def height_and_width(config: Config, key: str, default: int) -> list[int]:
    """Read a size that is one number, a list of two, or an object with `height` and `width`."""
    value = config.values.get(key) or default
    if isinstance(value, dict):
        sides = {name: side for name, side in value.items() if side is not None}
        if sides.keys() != {"height", "width"}:
            raise config.refusal(key)
        value = [sides["height"], sides["width"]]
    sizes = value if isinstance(value, list) else [value, value]
    if len(sizes) != 2 or not all(map(_is_count, sizes)):
        raise config.refusal(key)
    return sizes


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _processor(config: Config, usual: str) -> str:
    for key in ("image_processor_type", "feature_extractor_type"):
        if name := config.get(key, ""):
            kind = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", name)
            if kind not in _DEFAULTS:
                raise config.refusal(key)
            return kind
    return usual


def _sizes(config: Config, kind: str) -> tuple[int | list[int], list[int]]:
    """Return the shorter side or the shape that an image is scaled to, and that of its crop."""
    stated = config.values["size"]
    if isinstance(stated, dict):
        sides = {name: side for name, side in stated.items() if side is not None}
        shorter = sides.get("shortest_edge") if len(sides) == 1 else None
    else:
        shorter = None if config.get("default_to_square", kind in ("ViT", "DeiT")) else stated
    resize = shorter if shorter and _is_count(shorter) else height_and_width(config, "size", 0)
    if kind == "ConvNext":
        return _convnext_sizes(config, resize)
    if not config.get("do_center_crop", False):
        if isinstance(resize, int):
            raise config.refusal("size", "With no crop, the images would differ in shape. ")
        return resize, resize
    crop = height_and_width(config, "crop_size", 0)
    if np.less(resize, crop).any():
        raise config.refusal("crop_size", "It is larger than size. ")
    return resize, crop


def _convnext_sizes(config: Config, side: int | list[int]) -> tuple[int | list[int], list[int]]:
    """Follow ConvNeXt's processor, which crops by `crop_pct`, but stretches to large sizes."""
    config.require("do_center_crop", False)
    if not isinstance(side, int):
        raise config.refusal("size")
    if side >= _CONVNEXT_STRETCHES_FROM:
        return [side, side], [side, side]
    if not 0 < (share := config.get("crop_pct", 0.875)) <= 1:
        raise config.refusal("crop_pct")
    return int(side / share), [side, side]


def _normalization(config: Config) -> dict[str, Any]:
    """Return the `mean` and the `std` of pixels in 0..1, with any other rescaling folded in."""
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1.0
    if not factor > 0:
        raise config.refusal("rescale_factor")
    normalizes, result = config.get("do_normalize", True), {}
    for name, neutral in (("mean", 0), ("std", 1)):
        stated = config.values[f"image_{name}"] if normalizes else neutral
        values = stated if isinstance(stated, list) else [stated]
        if not all(type(value) in (int, float) for value in values):
            raise config.refusal(f"image_{name}")
        scaled = [value / (255 * factor) for value in values]
        result[name] = scaled[0] if len(set(scaled)) == 1 else scaled
    return result
