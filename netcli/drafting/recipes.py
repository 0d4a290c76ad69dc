"""The layers and training settings of a draft. benchmarks/ has what measures them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netcli.drafting.commented_yaml import Commented
from netcli.drafting.profile import WIDE, DataProfile
from netcli.drafting.sampling import ColumnSample

Layers = list[Any]
Settings = dict[str, Any]

_SMALL, _LARGE = 3000, 200_000  # Rows.
_LOW_NOISE, _LOW_NOISE_IF_CROWDED = 0.65, 0.9  # The share of the target that a quick fit explains.
_ROWS_PER_COLUMN = 40
_MANY_COLUMNS = 20
_FEW_OF_A_LABEL = 200  # Rows.
_FEW_TEXTS, _FEW_ANSWERS = 1000, 8
_LONG_TEXT = 800  # Characters, of the 1,000 that the sample keeps.
_WIDTHS = (96, 64, 64)  # Of the hidden layers for a table.
_UNITS_PER_LABEL, _WIDEST = 6, 160  # Many labels need wider ones.
_MOST_DECAY = 0.55
_STARTING_AT_ZERO = {"type": "linear", "init": "zeros"}
_SCHEDULE = {"type": "cosine", "warmup": 0.05}


class Recipe(NamedTuple):
    comment: str
    body: Layers  # Between the inputs and the last linear layer.
    training: Settings
    members: int
    last_layer: Any = _STARTING_AT_ZERO


class Hyperparameters(NamedTuple):
    """How freely a net for a table may fit."""

    activation: str
    dropout: float
    bin_multiplier: float
    decay: float  # Weight decay times the number of steps.
    batch_size: int
    steps: int
    most_epochs: int
    comment: str = ""


_NOISY = Hyperparameters(
    "silu", 0.1, 0.5, 140, 64, 400, 25, "Few, noisy rows: the net is held back."
)
_PRECISE = Hyperparameters(
    "silu", 0, 1.5, 30, 128, 1100, 250, "Few, precise rows: the net fits freely."
)
_MANY_ROWS = Hyperparameters("relu", 0, 2.5, 140, 256, 1000, 50)


def embeds_numbers(profile: DataProfile) -> bool:
    numbers = [role for role in profile.roles if role.kind == "number"]
    return len(numbers) <= WIDE and not all(role.is_trait for role in numbers)


def number_embedding(columns: Sequence[ColumnSample], profile: DataProfile) -> Layers:
    values = max(len(column.distinct) for column in columns)
    most, spread = (48, 1) if profile.rows < _SMALL else (128, 2)
    options = {"bins": max(min(values - 1, most), 1), "spread": spread, "waves": 0}
    multiplier = _hyperparameters(profile).bin_multiplier
    return [{"type": "numeric_embedding", **options, "lr_multiplier": multiplier}]


def label_embedding() -> Layers:
    return [{"type": "embedding", "size": 4, "init": {"type": "normal", "std": 0.1}}]


def bag_of_tokens(column: ColumnSample, profile: DataProfile) -> Layers:
    """A few long texts make a large table, whose width gains nothing for a few labels."""
    is_long = np.mean([len(text) for text in column.cells[column.present]]) > _LONG_TEXT
    is_simple = profile.rows < _FEW_TEXTS and profile.target_numbers.shape[1] <= _FEW_ANSWERS
    size = 16 if len(profile.roles) > 1 else 32 if is_long and is_simple else 128
    return [{"type": "embedding", "size": size, "init": {"type": "normal", "std": 0.01}}, "mean"]


def after_backbone(profile: DataProfile) -> Layers:
    """Beside columns, its hundreds of values are cut down, so that they do not drown the rest."""
    if _has_no_table(profile):
        return ["layer_norm"]
    return ["layer_norm", _dropout(0.3), {"type": "linear", "size": 32, "lr_multiplier": 0.2}]


def convolutions(height: int, width: int) -> Layers:
    """Each block halves the image, until it is a few pixels across."""
    layers: Layers = []
    channels = 16
    while not layers or (min(height, width) >= 2 and height * width > 16):
        convolution = {"type": "conv", "channels": channels, "kernel": 3, "padding": "same"}
        pooling = ["max_pool"] * (min(height, width) >= 2)
        layers += [convolution, *pooling, "batch_norm", "relu"]
        height, width, channels = height // 2, width // 2, min(2 * channels, 64)
    return layers


def sequence_reader(rank: int) -> Layers:
    steps = [] if rank == 2 else [{"type": "reshape", "shape": ["varying", 1]}]
    return [*steps, {"type": "gru", "size": 64}, "last"]


def recipe_for(profile: DataProfile, *, has_deep_input: bool, has_backbone: bool) -> Recipe:
    recipe, (first, *others) = _for_inputs(profile, has_deep_input, has_backbone), profile.targets
    if first.loss and not others:
        return recipe._replace(training={"loss": first.loss} | recipe.training)
    return recipe


def _for_inputs(profile: DataProfile, has_deep_input: bool, has_backbone: bool) -> Recipe:
    if has_backbone and not has_deep_input and _has_no_table(profile):
        return _for_backbones(profile)
    if all(role.kind == "text" for role in profile.roles):
        training = _epochs(profile, 64, 1000, 50) | {
            "learning_rate": 0.01,
            "schedule": _SCHEDULE,
        }
        return Recipe("", [_dropout(0.5)], training, 1)
    if has_deep_input:
        training = _epochs(profile, 64, 3000, 60) | {
            "learning_rate": 0.003,
            "schedule": _SCHEDULE,
        }
        return Recipe("", [128, "silu", _dropout(0.2)], training, 1)
    return _for_table(profile)


def _has_no_table(profile: DataProfile) -> bool:
    return all(role.kind in ("text", "image") for role in profile.roles)


def _for_backbones(profile: DataProfile) -> Recipe:
    """Members cost little past a shared backbone, but each would hold a bag of words of its own."""
    training = _epochs(profile, 64, 1300, 50) | {"learning_rate": 0.001, "schedule": _SCHEDULE}
    if any(role.kind == "text" for role in profile.roles):
        refit = {"refit": True} if profile.holding_out.refit is None else {}
        return Recipe("", [_dropout(0.5)], training | {"learning_rate": 0.003} | refit, 1)
    return Recipe("", [_dropout(0.5)], training, min(5, profile.rows))


def _hyperparameters(profile: DataProfile) -> Hyperparameters:
    if profile.rows >= _SMALL:
        return _MANY_ROWS
    low_noise = _LOW_NOISE_IF_CROWDED if _is_crowded(profile) else _LOW_NOISE
    return _NOISY if profile.explained_variance < low_noise else _PRECISE


def _is_crowded(profile: DataProfile) -> bool:
    return len(profile.roles) >= max(_MANY_COLUMNS, profile.rows / _ROWS_PER_COLUMN)


def _for_table(profile: DataProfile) -> Recipe:
    rows, chosen = profile.rows, _hyperparameters(profile)
    body: Layers = [Commented({"type": "scale", "lr_multiplier": 15}, "learns which inputs matter")]
    if _is_crowded(profile):
        body.append(Commented(_dropout(0.15), "many columns for so few rows"))
    labels = sum(len(each.columns[0].distinct) for each in profile.targets if each.kind == "class")
    least = min(_UNITS_PER_LABEL * labels, _WIDEST) // 16 * 16
    first, second, third = (max(width, least) for width in _WIDTHS)
    after = [chosen.activation, *[_dropout(chosen.dropout)] * (chosen.dropout > 0)]
    body += [first, *after, second, *after, third, chosen.activation]
    members = min(10 if rows < _SMALL else 5, rows)
    last = _STARTING_AT_ZERO if chosen is _NOISY else "linear"
    return Recipe(chosen.comment, body, _table_training(profile, chosen), members, last)


def _table_training(profile: DataProfile, chosen: Hyperparameters) -> Settings:
    rows = profile.rows
    batch_size = chosen.batch_size * (1 if rows < _LARGE else 2)
    training = _epochs(profile, batch_size, chosen.steps, chosen.most_epochs)
    steps = training["epochs"] * math.ceil(0.8 * rows * profile.copies / batch_size)
    decay = float(f"{min(chosen.decay / steps, _MOST_DECAY):.2g}")
    adam = {"betas": [0.9, 0.95], "weight_decay": decay}
    optimizer: Any = {"type": "adamw"} | adam
    # A number's embedded values are much alike, so Adam is slow on the layer that reads them.
    if embeds_numbers(profile):
        muon = {"type": "muon", "layers": 1, "lr_multiplier": 8, "momentum": 0.9, "iterations": 3}
        optimizer = Commented(
            muon | adam,
            "Muon on the first linear layer, and AdamW on the rest. `optimizer: adamw` is plainer.",
        )
    training |= {"learning_rate": 0.006, "optimizer": optimizer, "schedule": _SCHEDULE}
    training["averaging"] = Commented(0.15, "of the weights, over this share of the epochs")
    if not _needs_every_row_scored(profile):
        training["validation"] = Commented(0.1, "each member holds out its own tenth")
    return training


def _needs_every_row_scored(profile: DataProfile) -> bool:
    """Or else its score, or a rare label's threshold, would rest on few rows or few groups."""
    if profile.rows < _SMALL or profile.holding_out.group or profile.holding_out.time:
        return True
    counts = (target.columns[0].tally[2] for target in profile.targets if target.kind == "class")
    return any(each.min() / each.sum() * profile.rows < _FEW_OF_A_LABEL for each in counts)


def _epochs(profile: DataProfile, batch_size: int, steps: int, most_epochs: int) -> Settings:
    """About `steps` steps, and more where the rows would otherwise be seen only a few times."""
    rows = profile.rows
    batches = math.ceil(0.8 * rows / batch_size)
    fewest = 8 if rows < 1_000_000 else 3
    # A handful of rows gets one step an epoch, and still needs some hundreds.
    epochs = max(min(math.ceil(steps / batches), most_epochs), fewest, 200 // batches)
    epochs = math.ceil(epochs / profile.copies)  # An epoch sees every copy.
    return {"epochs": epochs, "patience": math.ceil(epochs / 2), "batch_size": batch_size}


def _dropout(rate: float) -> Settings:
    return {"type": "dropout", "rate": rate}
