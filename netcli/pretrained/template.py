"""A family of networks is a function from a repository's settings to a `Template`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from netcli.arrays import Array
from netcli.errors import NetcliError, listed, quoted
from netcli.pretrained.repository import THROUGH_ONNX, Config, Repository

NUMBERS: dict[str, Any] = {"decoder": {"type": "number", "mean": 0, "std": 1}}  # An output.
_TANH_GELU = {"type": "gelu", "approximate": "tanh"}
_ACTIVATIONS: dict[str, Any] = {
    **dict.fromkeys(["gelu", "gelu_python"], "gelu"),
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_accurate"], _TANH_GELU),
    **dict.fromkeys(["gelu_pytorch_tanh", "gelu_python_tanh"], _TANH_GELU),
    **{name: name for name in ("relu", "leaky_relu", "silu", "tanh", "sigmoid")},
    "swish": "silu",
}
_GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ForCTC")


class Computed(NamedTuple):
    """A tensor that is a function of published ones."""

    function: Callable[..., Array]
    sources: Sequence[str]


Rule = str | list[str] | Computed  # A published tensor's name, or several to concatenate.
# By patterns of a spec's tensor names, to whose groups a rule may refer. The first match counts.
Rules = dict[str, Rule]


class Template(NamedTuple):
    """A published network's spec, and where its tensors are in the published files."""

    # Plain data, as in a spec file. The backbone ends with the layer named `features`.
    spec: Mapping[str, Any]
    tensors: Mapping[str, Rule] = {}  # One that no pattern matches has its published name.
    unused: Sequence[str] = ()  # Patterns of the published tensors that have no effect.
    prefix: str = ""  # It is removed from the published names that have it.
    # Folders with more weights, whose names then start with the folder's and a slash.
    subfolders: Sequence[str] = ()
    lr_multiplier: float = 0.01  # Lowers the default learning rate to one that suits fine-tuning.
    always_frozen: Sequence[str] = ()  # The tensors of each layer that fine-tuning leaves frozen.
    remark: str = ""  # What someone who imports it might wrongly expect.


Family = Callable[[Repository], Template]
FAMILIES: dict[str, Family] = {}


def family(*model_types: str) -> Callable[[Family], Family]:
    """Register a family for these values of `model_type`, or for "timm"."""

    def register(function: Family) -> Family:
        FAMILIES.update(dict.fromkeys(model_types, function))
        return function

    return register


def template_of(repository: Repository) -> Template:
    """Fill in the template of a repository's family, or refuse it. No weights are read."""
    config = repository.config()
    kind = config.get("model_type", "timm" if "architecture" in config.values else "")
    classes: list[object] = config.get("architectures", [])
    if kind not in FAMILIES:
        if any(str(name).endswith(_GENERATING) for name in classes):
            raise generation_error(config, "model_type")
        raise NetcliError(
            f"netcli does not know the model_type {quoted(kind)}. It imports "
            f"{listed(sorted(FAMILIES), 20)}. {THROUGH_ONNX}",
            config.place,
        )
    if config.values.get("auto_map"):
        raise config.refusal("auto_map", "It names the model's own code, which is never run. ")
    for key in ("quantization_config", "pruned_heads"):
        config.require(key, {})
    return FAMILIES[kind](repository)


def generation_error(config: Config, key: str) -> NetcliError:
    """Make the error for a model that writes text."""
    return NetcliError(
        f"this model, with {key}: {quoted(config.values.get(key))}, generates text or "
        "transcribes speech, which netcli does not do. Use llama.cpp or whisper.cpp. A net that "
        "takes one pass can come through ONNX, with: netcli import FILE.onnx",
        config.place,
    )


def activation(config: Config, key: str, default: str = "gelu") -> Any:
    """Return the layer for an activation that has one of transformers' names."""
    return config.choose(key, _ACTIVATIONS, default)


def labels_of(config: Config) -> list[str]:
    """List a classifier's labels in order. Those that repeat get their index as a suffix."""
    named: dict[str, object] = config.get("id2label", {})
    if not named:
        return [f"LABEL_{index}" for index in range(config.count("num_labels", 2))]
    if set(named) != set(map(str, range(len(named)))):
        raise NetcliError("id2label must number its labels from 0. Correct it.", config.place)
    labels: dict[str, str] = {}
    for index in range(len(named)):
        label = str(named[str(index)]).strip()
        label = f"{label} ({index})" if label.casefold() in labels or not label else label
        labels[label.casefold()] = label
    return list(labels.values())


def task_head(
    config: Config, name: str, labels: Sequence[str] | None = None
) -> tuple[list[Any], dict[str, Any]]:
    """Make a classifier's last layers and its output, as transformers' pipelines read it.

    Its linear layer is called `name`.
    """
    labels = list(labels or labels_of(config))
    linear = {"type": "linear", "name": name, "size": len(labels)}
    has_names = len(labels) > 1 and labels[0] != "LABEL_0"
    sigmoid = [linear, "sigmoid"]
    # Beside labels such as "1 star", a target of 1 would be ambiguous.
    has_numbers = any(re.fullmatch(r"\W*\d+(\.\d+)?\b.*", label) for label in labels)
    decoder = {"type": "class", "labels": labels} | ({} if has_numbers else {"indices": True})
    classes = [linear, "softmax"], {"decoder": decoder}
    heads: dict[str, tuple[list[Any], dict[str, Any]]] = {
        "single_label_classification": classes if len(labels) > 1 else (sigmoid, {}),
        "multi_label_classification": (
            sigmoid,
            {"decoder": {"type": "multi_label", "labels": labels}},
        ),
        "regression": ([linear], NUMBERS | ({"target": labels} if has_names else {})),
    }
    return config.choose("problem_type", heads, "single_label_classification")
