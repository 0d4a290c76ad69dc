"""What to change about a training run. Each piece of advice rests on something in its record."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from operator import itemgetter
from statistics import fmean
from typing import Any, NamedTuple

from netcli.errors import listed, quoted
from netcli.evaluation.baselines import beats
from netcli.evaluation.metrics import Scores, by_head
from netcli.model.record import EpochRecord, LayerDiagnostics, TrainingRecord


class Thresholds(NamedTuple):
    stuck: float  # The share of a layer's units.
    gradient: float  # Over the last layer's.
    squashed_gradient: float  # The same, in a net whose sigmoid or tanh layers would explain it.


# Healthy nets have some dead units too, so it takes more to blame a layer of a net that learned.
_IF_USELESS, _IF_USEFUL = Thresholds(0.75, 1e-3, 1e-2), Thresholds(0.9, 1e-4, 1e-4)
_SOLVED = 0.25  # Of the baseline's error. Such a net needs no mending.
_BEHIND = 1.03  # Of the baseline's error. A net could reach that without any telling column.
_STILL_FALLING = 0.99  # The loss at the end, over that at half-way.
_PARTED = 1.1  # How far the held-out loss rose, and the training loss fell, after the best epoch.


def advice(record: TrainingRecord) -> list[str]:
    """Sentences for a finished run, and none for a healthy one."""
    baselines = by_head(record["baseline"])
    scored = [(own, baselines[name]) for name, own in by_head(record["scores"]).items()]
    scored = [(own, baseline) for own, baseline in scored if "loss" in own]
    is_useless = not all(beats(*pair) for pair in scored)
    found = list(_about_inputs(record.get("unscaled_columns", []), is_useless))
    error = max((_relative_error(*pair) for pair in scored), default=0)
    layers = record["diagnostics"]["layers"] if "diagnostics" in record else []
    has_faded = _has_faded(layers, record["settings"])
    if error > _SOLVED and not has_faded:
        found += _about_layers(layers, _IF_USELESS if is_useless else _IF_USEFUL)
    if is_useless and not found and "discarded_loss" not in record:
        found.append(_about_curves(record, error))
        if has_faded:
            found.append("Weight decay has shrunk the net. If the columns are telling, lower it.")
    return found


def _has_faded(layers: Sequence[LayerDiagnostics], settings: Mapping[str, Any]) -> bool:
    """With nothing to learn, weight decay switches units off: an effect, and not a cause.

    Such units lie just below 0, while a high learning rate throws them far.
    """
    sizes = [layer["input"] for layer in layers if layer.get("dead", 0) >= _IF_USELESS.stuck]
    return bool(sizes and max(sizes) < 1 and settings["optimizer"]["weight_decay"])


def _relative_error(scores: Scores, baseline: Scores) -> float:
    """The net's, over the baseline's."""
    keys = ("deviance", "pinball_loss", "rmse", "log_loss")
    errors = (key for key in keys if key in scores and baseline.get(key))
    return float(next((scores[key] / baseline[key] for key in errors), 1))


def _about_inputs(unscaled: Sequence[str], is_useless: bool) -> Iterator[str]:
    if not unscaled:
        return
    names, fix = listed(unscaled, 5), "`encoder: number`, with its default scale,"
    if is_useless:
        yield f"Unscaled inputs are the likely reason: {names}. Give them {fix[:-1]}."
    else:
        yield f"Some inputs are large and unscaled: {names}. With {fix} the net may do better."


def _about_layers(layers: Sequence[LayerDiagnostics], limits: Thresholds) -> Iterator[str]:
    """Stuck units stop the gradient too, so where there are any, they alone are named."""
    dead = [layer for layer in layers if layer.get("dead", 0) >= limits.stuck]
    dead.sort(key=itemgetter("dead"), reverse=True)
    saturated = [layer for layer in layers if layer.get("saturated", 0) >= limits.stuck]
    saturated.sort(key=itemgetter("saturated"), reverse=True)
    for layer in dead[:1]:
        yield (
            f"{_named(dead)} has dead units: {layer['dead']:.0%} are off for every sampled row. "
            "Try a lower --learning-rate, or leaky_relu in its place."
        )
    for layer in saturated[:1]:
        yield (
            f"{_named(saturated)} is saturated: {layer['saturated']:.0%} of its units are at a "
            "limit for every sampled row. Try a lower --learning-rate, layer_norm before it, or "
            "relu in its place."
        )
    squashes = any("saturated" in layer for layer in layers)
    least = limits.squashed_gradient if squashes else limits.gradient
    # Exactly 0 means that the sample did not use the layer, as when its texts were all empty.
    faint = [layer for layer in layers if 0 < layer.get("gradient", 1) < least]
    faint.sort(key=itemgetter("gradient"))
    if faint and not dead and not saturated:
        yield (
            f"{_named(faint)} has a vanishing gradient: {faint[0]['gradient']:.1g} times the last "
            f"layer's. Try {'relu in place of sigmoid or tanh, ' * squashes}fewer layers, or "
            "residual layers."
        )


def _named(layers: Sequence[LayerDiagnostics]) -> str:
    first, *others = layers
    like = f", like {listed([layer['name'] for layer in others], 3)}," if others else ""
    return f"Layer {quoted(first['name'])} ({first['type']}){like}"


def _about_curves(record: TrainingRecord, error: float) -> str:
    """What most of the members' learning curves show."""
    members, is_held_out = record["members"], bool(record["validation_rows"])
    last_resort = "The columns may simply not tell the target."
    if "baselines" in record["scores"]:
        last_resort = (
            "The past may tell no more than that, or the series may have changed of late. More "
            "history, or columns that are known ahead, may help."
        )
        if not any(member["best_epoch"] for member in members):  # The curves had no part in it.
            return last_resort
    kind = "held-out" if is_held_out else "training"
    histories = [member["history"] for member in members]
    if any(len(history) < 2 for history in histories):
        return "One epoch makes no learning curve, so the cause is not known."
    curves = [list(map(_monitored_loss, history)) for history in histories]
    if _most(map(_is_falling, curves)):
        return f"The {kind} loss was still falling at the end. Try more epochs."
    if error > _BEHIND and _most(all(b < a for a, b in pairwise(curve)) for curve in curves):
        return f"The {kind} loss fell in every epoch, but slowly. Try a higher --learning-rate."
    if is_held_out and _most(map(_is_overfitting, histories)):
        return (
            "The curves show overfitting: the training loss went on falling while the held-out "
            "loss rose. More rows or a smaller net may help, if the columns tell the target at all."
        )
    return last_resort


def _monitored_loss(epoch: EpochRecord) -> float:
    """Return the validation loss, or the training loss of a run with no validation set."""
    return epoch["loss"] if epoch["validation_loss"] is None else epoch["validation_loss"]


def _most(findings: Iterable[bool]) -> bool:
    return fmean(findings) > 0.5


def _is_falling(losses: Sequence[float]) -> bool:
    """Lowest in the last tenth of the run, and well below all of its first half."""
    end, first_half = losses[-1 - len(losses) // 10 :], losses[: max(len(losses) // 2, 1)]
    return min(end) == min(losses) and max(end) < _STILL_FALLING * min(first_half)


def _is_overfitting(history: Sequence[EpochRecord]) -> bool:
    best, last = min(history, key=_monitored_loss), history[-1]
    has_risen = _monitored_loss(last) > _PARTED * _monitored_loss(best)
    return bool(has_risen and best["loss"] > _PARTED * last["loss"])
