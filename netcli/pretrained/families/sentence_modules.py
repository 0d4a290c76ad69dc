"""What Sentence Transformers adds to a text encoder: pooling, dense layers, and a prompt."""

from typing import Any

from netcli.errors import NetcliError, listed, quoted
from netcli.pretrained.repository import Config, Repository

# In the order in which several are concatenated, each with its key in older files.
_POOLING: dict[str, tuple[str, dict[str, Any]]] = {
    "cls": ("cls_token", {"type": "first"}),
    "max": ("max_tokens", {"type": "max"}),
    "mean": ("mean_tokens", {"type": "mean"}),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", {"type": "weighted_sum", "weights": "sqrt"}),
    "weightedmean": ("weightedmean_tokens", {"type": "weighted_sum", "weights": "position"}),
    "lasttoken": ("lasttoken", {"type": "last"}),
}
# The modules that may come first, second, and after those.
_MODULE_ORDER = (["Transformer"], ["Pooling"], ["Dense", "Normalize", "Dropout"])
_ACTIVATIONS = ("Identity", "Tanh", "Sigmoid", "ReLU", "GELU", "SiLU")


def sentence_modules(repository: Repository, has_prompt: bool) -> tuple[list[Any], dict[str, str]]:
    """Make the layers after the encoder, and name the folder of each that has weights.

    A checkpoint without a modules.json is mean-pooled, as Sentence Transformers does.
    """
    # transformers never fetches this file, so its absence from a cache proves nothing.
    if not repository.has("modules.json", surely=True):
        return [{"type": "mean", "name": "features"}], {}
    place, layers = repository.place("modules.json"), []
    folders: dict[str, str] = {}
    for position, entry in enumerate(repository.json("modules.json", list)):
        module = Config(entry if isinstance(entry, dict) else {}, place)
        library, _, kind = module.get("type", "").rpartition(".")
        expected = _MODULE_ORDER[min(position, 2)]
        if not library.startswith("sentence_transformers.") or kind not in expected:
            raise module.refusal("type")
        folder = module.get("path", "")
        if kind == "Transformer":
            module.require("path", "")
        elif kind == "Pooling":
            layers.append(_pooling(repository.config(f"{folder}/config.json"), has_prompt))
        elif kind == "Dense":
            name = f"dense{len(folders) + 1}"
            folders[name] = folder
            layers += _dense(repository.config(f"{folder}/config.json"), name)
        elif kind == "Normalize":
            layers.append({"type": "normalize"})
    if not layers:
        raise NetcliError("there is no Pooling module. Add one, or remove this file.", place)
    if folders.get(layers[-1].get("name", "")):  # It is named after its weights.
        folders["features"] = folders.pop(layers[-1]["name"])
    return [*layers[:-1], layers[-1] | {"name": "features"}], folders


def _pooling(config: Config, has_prompt: bool) -> dict[str, Any]:
    flagged = [
        mode for mode, (key, _) in _POOLING.items() if config.get(f"pooling_mode_{key}", False)
    ]
    modes = config.values.get("pooling_mode") or flagged or "mean"
    choices = {mode: layer for mode, (_, layer) in _POOLING.items()}
    layers = [
        Config({"pooling_mode": mode}, config.place).choose("pooling_mode", choices, "mean")
        for mode in (modes if isinstance(modes, list) else [modes])
    ]
    if has_prompt:
        config.require("include_prompt", True)
    return {"type": "parallel", "branches": layers} if layers[1:] else layers[0]


def _dense(config: Config, name: str) -> list[dict[str, Any]]:
    config.require("use_residual", False)
    for key in ("module_input_name", "module_output_name"):
        config.require(key, "sentence_embedding")
    size, bias = config.count("out_features", 0), config.get("bias", True)
    linear = {"type": "linear", "name": name, "size": size} | ({} if bias else {"bias": False})
    return [linear, *torch_activation(config, "activation_function", "Tanh")]


def torch_activation(config: Config, key: str, default: str) -> list[dict[str, Any]]:
    """Return the layers, none or one, for an activation that is named by its PyTorch class."""
    library, _, name = config.get(key, f"torch.nn.{default}").rpartition(".")
    if not library.startswith("torch.nn") or name not in _ACTIVATIONS:
        raise config.refusal(key)
    return [] if name == "Identity" else [{"type": name.lower()}]


def library_config(repository: Repository) -> Config:
    return repository.config("config_sentence_transformers.json", optional=True)


def encoder_config(repository: Repository) -> Config:
    """Read the settings of the Transformer module, whose file was once named after the family."""
    if not repository.has("modules.json"):
        return Config({}, str(repository))
    kind = repository.config().get("model_type", "")
    file = "sentence_bert_config.json"
    config = repository.config(
        file if repository.has(file) else f"sentence_{kind}_config.json", optional=True
    )
    for key in ("processing_kwargs", "tokenizer_args", "config_args", "query_expansion"):
        config.require(key, {})
    config.require("transformer_task", "feature-extraction", "sequence-classification")
    return config


def prompt_of(repository: Repository) -> str:
    """Return the prompt that the user chose, by its name or as text, or else the default one."""
    config = library_config(repository)
    chosen = repository.choices.get("prompt")
    prompts = config.section("prompts")
    if chosen is None:
        return prompts.get(config.get("default_prompt_name", ""), "")
    if chosen.isidentifier() and chosen not in (*prompts.values, *prompts.values.values()):
        raise NetcliError(
            f"there is no prompt named {quoted(chosen)}. The model has "
            f"{listed(prompts.values) or 'none'}. For that text itself, end it with a space.",
            str(repository),
        )
    return prompts.get(chosen, str(chosen))
