"""The cards on how training went inside the net, and on what to change."""

import math
from typing import Literal

from netcli.errors import counted
from netcli.model.record import LayerDiagnostics, TrainingRecord
from netcli.report.markup import Html, card, left_out, name, note, tag
from netcli.training.advice import advice
from netcli.training.findings import findings

_ROWS = 24
_DECADES = 6  # The length of a gradient's bar.


def advice_cards(record: TrainingRecord | None) -> list[Html]:
    if not record or record["interrupted"]:
        return []
    cards = {"Verdict": findings(record), "Advice": advice(record)}
    return [card(title, *(tag("p", each) for each in own)) for title, own in cards.items() if own]


def layer_cards(record: TrainingRecord | None) -> list[Html]:
    found = record.get("diagnostics") if record else None
    if not found or len(layers := found["layers"]) < 2:
        return []
    worst = sorted(range(len(layers)), key=lambda at: -_trouble(layers[at]))[:_ROWS]
    text = (
        f"After training, on {counted(found['rows'], 'training row')}. Blue is a layer's gradient "
        "over the last layer's, on a log scale; it vanishes below about 0.001. Orange is the share "
        "of units that are dead or saturated for every row."
    )
    rows = tag("tbody", *(_row(layers[at]) for at in sorted(worst)))
    more = left_out(len(layers), _ROWS, "layer", "that fare worst")
    return [card("Gradients and dead units", note(text), tag("table.bars", rows), more)]


def _kind(layer: LayerDiagnostics) -> Literal["gradient", "dead", "saturated"]:
    return "gradient" if "gradient" in layer else "dead" if "dead" in layer else "saturated"


def _trouble(layer: LayerDiagnostics) -> float:
    """From 0, for a healthy layer, to 1."""
    if "gradient" not in layer:
        return float(layer[_kind(layer)])
    return -math.log10(min(max(layer["gradient"], 10**-_DECADES), 1)) / _DECADES


def _row(layer: LayerDiagnostics) -> Html:
    kind, trouble = _kind(layer), _trouble(layer)
    if kind == "gradient":
        bar, figure = tag("div", style=f"width:{1 - trouble:.1%}"), f"{layer[kind]:.2g}"
    else:
        bar, figure = tag("div.stuck", style=f"width:{trouble:.1%}"), f"{trouble:.0%} {kind}"
    return tag(
        "tr",
        tag("th", name(layer["name"]), scope="row"),
        tag("td.spread", layer["type"]),
        tag("td.bar", bar),
        tag("td.number", figure),
    )
