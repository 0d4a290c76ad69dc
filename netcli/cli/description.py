"""What `netcli info` prints."""

from typing import Any

from netcli.arrays import as_sizes, describe
from netcli.cli.console import table
from netcli.cli.verdict import verdict
from netcli.errors import listed, quoted
from netcli.forecasting.encoder import encoder_of
from netcli.model.model import Model


def description(model: Model) -> str:
    facts, lines = model.summary(), []
    for feature in model.features:
        encoder = f", {feature.encoder.type} encoder" if feature.stated_encoder else ""
        columns = f", from {listed(feature.columns, 6)}" if feature.columns else ""
        lines.append(f"Input   {describe(feature.sizes)}{encoder}{columns}")
    if model.spec.series:
        lines.append(f"Series  {encoder_of(model.features[0])}")
    for head in model.heads:
        decoder = f", {head.decoder.type} decoder" if head.decoder else ""
        target = f", for {listed(head.targets, 6)}" if head.targets else ""
        name = "" if head.name in (None, *head.targets) else f", named {quoted(head.name)}"
        lines.append(f"Output  {describe(head.sizes)}{decoder}{target}{name}")
        if head.labels:
            lines.append(f"Labels  {listed(head.labels)}")
        if "scores" not in (model.training or {}):  # Or else the verdict has them.
            lines += [f"        {note}" for note in head.notes()]
    first = 0
    for part in facts["blend"]:
        last = first + part["members"] - 1
        which = f"Member {first}" if first == last else f"Members {first} to {last}"
        lines += ["", f"{which}, with {part['weight']:.0%} of the blend:", _layers(model, part)]
        first = last + 1
    lines += [""] if facts["blend"] else ["", _layers(model, facts), ""]
    members = f" in {facts['ensemble']} members" if facts["ensemble"] > 1 else ""
    trainable = f"{facts['trainable_parameters']:,} trainable"
    lines.append(f"{facts['parameters']:,} parameters{members}, {trainable}.")
    if model.training:
        settings = model.training["settings"]
        loss = " + ".join(
            f"{head.loss_weight:g} * " * (head.loss_weight != 1) + head.loss.type
            for head in model.heads
        )
        lines.append(
            f"Optimiser {settings['optimizer']['type']}, loss {loss}, "
            f"learning rate {settings['learning_rate']:g} ({settings['schedule']['type']}), "
            f"batch size {settings['batch_size']}, seed {settings['seed']}."
        )
        lines.append(verdict(model).rstrip())
    elif model.members:
        lines.append("Not trained yet." if model.unlearned else "Its weights were given.")
    return "\n".join(lines)


def _layers(model: Model, facts: dict[str, Any]) -> str:
    rows = [
        (
            layer["name"],
            layer["type"],
            describe(as_sizes(layer["output_shape"])),
            f"{layer['parameters']:,}" if layer["parameters"] else "",
            ", ".join(layer["frozen"]),
        )
        for layer in _with_backbones_folded(model, facts["layers"])
    ]
    return table(("layer", "type", "output", "parameters", "frozen"), rows, (0, 1, 2, 4))


def _with_backbones_folded(model: Model, layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A frozen pretrained backbone takes one row, or its scores of layers would bury the user's."""
    for name in model.backbone_names(frozen=True):
        inside = [layer for layer in layers if layer["name"].startswith(f"{name}.")]
        total = sum(layer["parameters"] for layer in inside)
        folded = {"type": "pretrained", "parameters": total, "frozen": ["all"]}
        layers = [x | folded if x["name"] == name else x for x in layers if x not in inside]
    return layers
