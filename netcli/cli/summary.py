"""How a model was trained and whether it is any good, in a few lines."""

from typing import Any

from netcli.arrays import as_sizes, describe
from netcli.cli.console import table
from netcli.cli.trials import summary_of_search
from netcli.errors import counted, listed, printable, quoted
from netcli.evaluation.baselines import rivals
from netcli.evaluation.metrics import Scores, by_head
from netcli.evaluation.score_text import SCORE_NAMES, shown, shown_margin
from netcli.model.model import Model
from netcli.model.record import TrainingRecord
from netcli.training.advice import advice
from netcli.training.findings import findings
from netcli.training.held_out import meaning_of_scores

_LARGEST_MATRIX_SHOWN = 20


def training_summary(model: Model) -> str:
    record = model.record
    noun = model.example_noun
    lines = [_summary_of_run(record, noun)]
    if "scores" not in record:
        return f"{lines[0]} The run was interrupted."
    lines += ["The search was interrupted."] * record["interrupted"]
    scores, baselines = record["scores"], by_head(record["baseline"])
    margins = by_head(record.get("margins", {}))
    kind = "Out-of-fold" if record["out_of_fold"] else "Held-out"
    kind = kind if record["validation_rows"] else "Training"
    for head, (name, own) in zip(model.heads, by_head(scores).items(), strict=True):
        lines += [
            "",
            _comparison(
                kind if name is None else f"{name}, {kind.lower()}",
                noun,
                own,
                rivals(own, baselines[name]),
                margins.get(name, {}),
            ),
            *map(printable, head.notes()),
        ]
    lines.append("")
    lines.append(meaning_of_scores(record))
    if (
        record["validation_rows"]
        and not record["split"]["is_clean"]
        and not record["validation_file"]
    ):
        lines.append(
            "If earlier training saw any of these rows, the scores are too good, and probabilities "
            "and intervals too sure. Training from the spec avoids that."
        )
    if "discarded_loss" in record:
        lines.append(
            f"Training raised the held-out loss from {scores['loss']:.3g} to "
            f"{record['discarded_loss']:.3g}, so the earlier weights are kept. "
            "Try a lower --learning-rate."
        )
    lines += [*findings(record), *advice(record)]
    return "\n".join(lines)


def _comparison(
    kind: str, noun: str, scores: Scores, others: dict[str, Scores], margins: Scores
) -> str:
    compared = [
        (
            name,
            shown(key, scores[key]),
            shown_margin(key, margins.get(key), scores[key]),
            *(shown(key, own[key]) for own in others.values()),
        )
        for key, name in SCORE_NAMES.items()
        if scores.get(key) is not None and any(key in own for own in others.values())
    ]
    rows = f"{kind}: {counted(scores['rows'], noun)}"
    return table((rows, "this net", "", *others), compared, (0, 2)) if compared else printable(rows)


def _summary_of_run(record: TrainingRecord, noun: str) -> str:
    members, rows = record["members"], counted(record["rows"], noun)
    if "search" in record:
        return summary_of_search(record["search"], rows)
    best = ", ".join(str(member["best_epoch"]) for member in members)
    ran = max(len(member["history"]) for member in members)
    if len(members) > 1:
        return f"Trained {len(members)} members on {rows}. Best epochs: {best} of {ran}."
    if best == "0":
        return f"Trained on {rows}. Kept the start, since no epoch of {ran} did clearly better."
    choice = "Best" if record["validation_rows"] else "Kept"
    return f"Trained on {rows}. {choice} epoch: {best} of {ran}."


def evaluation_summary(scores: Scores) -> str:
    """Lay out the scores of `netcli eval` as tables."""
    heads = by_head(scores).items()
    return "\n\n".join(text for name, head_scores in heads for text in _tables(name, head_scores))


def _tables(output: str | None, scores: dict[str, Any]) -> list[str]:

    names = {"loss": "loss"} | SCORE_NAMES
    others = rivals(scores, {})
    headline = [
        (name, *(shown(key, own[key]) if key in own else "" for own in (scores, *others.values())))
        for key, name in names.items()
        if key in scores
    ]
    heading = "" if output is None else f"Output {quoted(output)}\n"
    rows: list[tuple[Any, ...]]
    top = (counted(scores["rows"], "window"), "this net", *others)
    tables = [heading + table(top if others else ("rows", f"{scores['rows']:,}"), headline)]
    each = scores.get("targets", {})
    if len(each) > (1 if others else 0):  # A forecast lists even a lone target.
        rows = [(name, *map(shown, own, own.values())) for name, own in each.items()]
        tables.append(table(("target", *map(names.__getitem__, next(iter(each.values())))), rows))
    if classes := scores.get("classes"):
        by_step = "mean_iou" in scores
        keys = ["precision", "recall", "F1", *["IoU"] * by_step]
        rows = [
            (label, *(f"{own[key.lower()]:.3f}" for key in keys), own["support"])
            for label, own in classes.items()
        ]
        tables.append(table(("label", *keys, "steps" if by_step else "rows"), rows))
        if "confusion_matrix" in scores and len(classes) <= _LARGEST_MATRIX_SHOWN:
            rows = [
                (label, *row)
                for label, row in zip(classes, scores["confusion_matrix"], strict=True)
            ]
            tables.append(table(("actual \\ predicted", *classes), rows))
    return tables


def model_summary(model: Model) -> str:
    facts, lines = model.summary(), []
    for feature in model.features:
        encoder = f", {feature.encoder.type} encoder" if feature.stated_encoder else ""
        columns = f", from {listed(feature.columns, 6)}" if feature.columns else ""
        lines.append(f"Input   {describe(feature.sizes)}{encoder}{columns}")
    lines += model.signature.summary_lines()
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
        lines.append(training_summary(model).rstrip())
    elif model.origin != "described":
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
