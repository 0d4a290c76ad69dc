"""What `netcli info` prints."""

from netcli.arrays import as_sizes, describe
from netcli.cli.console import table
from netcli.cli.verdict import verdict
from netcli.errors import listed
from netcli.features.decoders import ClassDecoder
from netcli.model.model import Model
from netcli.model.summary import summary


def description(model: Model) -> str:
    facts, output = summary(model), model.spec.output
    lines = []
    for input, chain in zip(model.spec.inputs, model.network.inputs, strict=True):
        encoder = f", {input.encoder.type} encoder" if input.encoder else ""
        columns = f", from {listed(input.column_names, 6)}" if input.columns else ""
        lines.append(f"Input   {describe(chain.input)}{encoder}{columns}")
    decoder = f", {output.decoder.type} decoder" if output.decoder else ""
    target = f", for {listed(output.targets, 6)}" if output.targets else ""
    lines.append(f"Output  {describe(model.network.main.output)}{decoder}{target}")
    if isinstance(output.decoder, ClassDecoder) and output.decoder.labels:
        lines.append(f"Labels  {listed(output.decoder.labels)}")
    rows = [
        (
            layer["name"],
            layer["type"],
            describe(as_sizes(layer["output_shape"])),
            f"{layer['parameters']:,}" if layer["parameters"] else "",
            ", ".join(layer["frozen"]),
        )
        for layer in facts["layers"]
    ]
    lines += [
        "",
        table(("layer", "type", "output", "parameters", "frozen"), rows, (0, 1, 2, 4)),
        "",
    ]
    members = f" in {facts['ensemble']} members" if facts["ensemble"] > 1 else ""
    trainable = f"{facts['trainable_parameters']:,} trainable"
    lines.append(f"{facts['parameters']:,} parameters{members}, {trainable}.")
    if model.training:
        settings = model.training["settings"]
        lines.append(
            f"Optimiser {settings['optimizer']['type']}, loss {settings['loss']['type']}, "
            f"learning rate {settings['learning_rate']:g} ({settings['schedule']['type']}), "
            f"batch size {settings['batch_size']}, seed {settings['seed']}."
        )
        lines.append(verdict(model).rstrip())
    elif model.members:
        lines.append("Not trained yet." if model.unlearned else "Its weights were given.")
    return "\n".join(lines)
