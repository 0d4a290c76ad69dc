"""The text summaries that `train`, `tune`, `eval` and `info` print."""

from typing import Any

from netcli.arrays import as_sizes, describe
from netcli.cli.console import table
from netcli.errors import counted, listed, printable, quoted
from netcli.evaluation import postprocessing
from netcli.evaluation.baselines import PlainScores, included_baselines
from netcli.evaluation.metrics import Scores, by_head
from netcli.evaluation.score_text import SCORE_NAMES, format_margin, format_score
from netcli.model.model import Model
from netcli.model.record import TrainingRecord
from netcli.system.machine import format_bytes
from netcli.training.evaluate import baselines_of
from netcli.training.findings import (
    advice,
    describe_choices,
    describe_epochs,
    describe_scores,
    describe_validation,
    linear_baseline,
    score_warnings,
)

_MAX_CONFUSION_CLASSES = 20


def training_summary(model: Model) -> str:
    """Describe a model's training, its scores beside the baseline's, and any advice."""
    record, noun = model.record, model.example_noun
    lines = [_describe_run(record, noun, len(model.networks)), *describe_choices(record)]
    if "scores" not in record:
        return f"{lines[0]} The run was interrupted."
    if record["interrupted"]:
        lines.append("The run was interrupted.")
    lines += model.signature.describe_method(record)
    baselines = baselines_of(model.heads, record["scores"], record["baseline"])
    margins = by_head(record.get("margins", {}))
    kind = "Cross-validation" if record["out_of_fold"] else "Validation"
    kind = kind if record["validation_rows"] else "Training"
    for head, baseline in zip(model.heads, baselines, strict=True):
        name, scores = head.name, baseline.net
        title = kind if name is None else f"{name}, {kind.lower()}"
        title += f": {counted(scores['rows'], noun)}"
        others = linear_baseline(record, name) | baseline.columns()
        lines += ["", _score_table(title, scores, margins.get(name, {}), others)]
        lines += map(printable, postprocessing.describe(head.postprocessors))
    lines += ["", *describe_scores(record)]
    may_overlap = not record["split"]["is_clean"] and not record["validation_file"]
    if record["validation_rows"] and may_overlap:
        lines.append(
            "If earlier training saw any of these rows, the scores are optimistic, and any "
            "probabilities or prediction intervals overconfident. Training from the spec avoids "
            "that."
        )
    if "discarded_loss" in record:
        lines.append(
            f"Training raised the validation loss from {record['scores']['loss']:.3g} to "
            f"{record['discarded_loss']:.3g}, so the earlier weights are kept. "
            "Try a lower --learning-rate."
        )
    return "\n".join([*lines, *score_warnings(model), *advice(model)])


def _describe_run(record: TrainingRecord, noun: str, networks: int) -> str:
    """Say what was trained on how much data, and how it was validated and stopped."""
    members, rows = record["members"], counted(record["rows"], noun)
    validation = describe_validation(record, noun)
    if "search" in record:
        from netcli.cli.trials import search_summary  # It imports YAML, which would slow `info`.

        return search_summary(record["search"], f"{rows}, with {validation}")
    ensemble = f" an ensemble of {len(members)}" if len(members) > 1 else ""
    if networks > 1:
        ensemble = f" a blend of {networks} nets" + (ensemble and f", each{ensemble},")
    return f"Trained{ensemble} on {rows}: {validation}, {describe_epochs(record)}."


def _score_table(
    title: str, scores: PlainScores, margins: Scores, others: dict[str, PlainScores]
) -> str:
    """Tabulate one output's scores and their margins, beside those of the baselines."""
    rows = [
        (
            name,
            format_score(key, scores[key]),
            format_margin(key, margins.get(key), scores[key]),
            *(format_score(key, other[key]) for other in others.values()),
        )
        for key, name in SCORE_NAMES.items()
        if scores.get(key) is not None and any(key in other for other in others.values())
    ]
    return table((title, "this net", "", *others), rows, (0, 2)) if rows else printable(title)


def evaluation_summary(scores: Scores) -> str:
    """Lay out the scores of `netcli eval` as tables."""
    heads = by_head(scores).items()
    return "\n\n".join(
        text for name, head_scores in heads for text in _evaluation_tables(name, head_scores)
    )


def _evaluation_tables(output: str | None, scores: Scores) -> list[str]:
    """Tabulate one output's scores: overall, by target, by class, and as a confusion matrix."""
    names = {"loss": "loss"} | SCORE_NAMES
    others = included_baselines(scores)
    columns = (scores, *others.values())
    headline = [
        (name, *(format_score(key, column[key]) if key in column else "" for column in columns))
        for key, name in names.items()
        if key in scores
    ]
    heading = "" if output is None else f"Output {quoted(output)}\n"
    rows: list[tuple[Any, ...]]
    top = (counted(scores["rows"], "window"), "this net", *others)
    tables = [heading + table(top if others else ("rows", f"{scores['rows']:,}"), headline)]
    targets = scores.get("targets", {})
    if len(targets) > (1 if others else 0):  # A forecast lists even a lone target.
        rows = [(name, *map(format_score, row, row.values())) for name, row in targets.items()]
        tables.append(
            table(("target", *map(names.__getitem__, next(iter(targets.values())))), rows)
        )
    if classes := scores.get("classes"):
        by_step = "mean_iou" in scores
        keys = ["precision", "recall", "F1", *["IoU"] * by_step]
        rows = [
            (label, *(f"{row[key.lower()]:.3f}" for key in keys), row["support"])
            for label, row in classes.items()
            # Most of a published classifier's labels may be absent from the data.
            if row["support"] or len(classes) <= _MAX_CONFUSION_CLASSES
        ]
        tables.append(table(("class", *keys, "support"), rows))
        if "confusion_matrix" in scores and len(classes) <= _MAX_CONFUSION_CLASSES:
            rows = [
                (label, *row)
                for label, row in zip(classes, scores["confusion_matrix"], strict=True)
            ]
            tables.append(table(("actual \\ predicted", *classes), rows))
    return tables


def model_summary(model: Model) -> str:
    """Describe a model's inputs, outputs and layers, and how it was trained."""
    summary, lines = model.summary(), []
    for feature in model.features:
        encoder = f", {feature.encoder.type} encoder" if feature.stated_encoder else ""
        columns = f", from {listed(feature.columns, 6)}" if feature.columns else ""
        lines.append(f"Input   {describe(feature.sizes)}{encoder}{columns}")
    lines += model.signature.summary_lines()
    if not model.training:  # Or else the training summary has it.
        lines += [f"        {line}" for line in model.signature.describe_method(None)]
    for head in model.heads:
        decoder = f", {head.decoder.type} decoder" if head.decoder else ""
        target = f", for {listed(head.targets, 6)}" if head.targets else ""
        name = "" if head.name in (None, *head.targets) else f", named {quoted(head.name)}"
        lines.append(f"Output  {describe(head.sizes)}{decoder}{target}{name}")
        if head.labels:
            lines.append(f"Labels  {listed(head.labels)}")
        if "scores" not in (model.training or {}):  # Or else the training summary has them.
            lines += [f"        {note}" for note in postprocessing.describe(head.postprocessors)]
    first = 0
    for part in summary["blend"]:
        last = first + part["members"] - 1
        which = f"Member {first}" if first == last else f"Members {first} to {last}"
        which += f" ({quoted(part['name'])})" if "name" in part else ""
        lines += [
            "",
            f"{which}, with {part['weight']:.0%} of the blend:",
            _layer_table(model, part),
        ]
        first = last + 1
    lines += [""] if summary["blend"] else ["", _layer_table(model, summary), ""]
    members = f" in {summary['ensemble']} members" if summary["ensemble"] > 1 else ""
    trainable = f"{summary['trainable_parameters']:,} trainable"
    lines.append(f"{summary['parameters']:,} parameters{members}, {trainable}.")
    lines += [
        f"Layer {slot.node.name} is a frozen ONNX graph of {format_bytes(slot.size)}, not counted."
        for slot in model.network.slots.values()
        if slot.tensor.serialized
    ]
    if source := model.source:
        revision = f", at revision {source['revision']}" if source["revision"] else ""
        lines.append(printable(f"Imported from {source['name']}{revision}."))
    if model.training:
        settings = model.training["settings"]
        loss = " + ".join(
            f"{head.loss_weight:g} * " * (head.loss_weight != 1) + head.loss.type
            for head in model.heads
        )
        optimizer, steps = settings["optimizer"]["type"], ""
        if optimizer != "lbfgs":
            steps = (
                f"learning rate {settings['learning_rate']:g} ({settings['schedule']['type']}), "
            )
            steps += f"batch size {settings['batch_size']}, "
        lines.append(f"Optimiser {optimizer}, loss {loss}, {steps}seed {settings['seed']}.")
        lines.append(training_summary(model).rstrip())
    elif model.origin != "described" and not model.source:
        lines.append("Not trained yet." if model.unlearned else "Its weights were given.")
    return "\n".join(lines)


def _layer_table(model: Model, summary: dict[str, Any]) -> str:
    """Tabulate the layers of one net, from its part of `Model.summary`."""
    rows = [
        (
            layer["name"],
            layer["type"],
            describe(as_sizes(layer["output_shape"])),
            f"{layer['parameters']:,}" if layer["parameters"] else "shared" * _shares(layer),
            ", ".join(layer["frozen"]),
        )
        for layer in _collapse_backbones(model, summary["layers"])
    ]
    return table(("layer", "type", "output", "parameters", "frozen"), rows, (0, 1, 2, 4))


def _shares(layer: dict[str, Any]) -> bool:
    return "shares" in layer and bool(layer["tensors"] or layer["type"] == "pretrained")


def _collapse_backbones(model: Model, layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Collapse each frozen pretrained backbone to one row, so that it does not bury the rest."""
    for name in model.backbone_names(frozen=True):
        inside = [layer for layer in layers if layer["name"].startswith(f"{name}.")]
        total = sum(layer["parameters"] for layer in inside)
        collapsed = {"type": "pretrained", "parameters": total, "frozen": ["all"]}
        layers = [x | collapsed if x["name"] == name else x for x in layers if x not in inside]
    return layers
