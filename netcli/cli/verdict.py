"""How a model was trained and whether it is any good, in a few lines."""

from typing import Any

from netcli.cli.console import table
from netcli.errors import counted
from netcli.heads.scores import SCORE_NAMES, baseline_name, beats, shown
from netcli.model.model import Model


def verdict(model: Model) -> str:
    record = model.training or {}
    lines = [_summary_of_run(record)]
    if record["interrupted"]:
        return f"{lines[0]} The run was interrupted."
    scores, baseline = record["scores"], record["baseline"]
    kind = "Out-of-fold" if record["out_of_fold"] else "Held-out"
    rows = f"{kind if record['validation_rows'] else 'Training'}: {counted(scores['rows'], 'row')}"
    usual = baseline_name(scores)
    compared = [
        (name, shown(key, scores[key]), shown(key, baseline[key]))
        for key, name in SCORE_NAMES.items()
        if scores.get(key) is not None and key in baseline
    ]
    lines += ["", table((rows, "this net", usual), compared), ""]
    if not record["validation_rows"]:
        lines.append("No rows were held out, so these scores say little about new data.")
    elif not record["split"]["is_clean"] and not record["validation_file"]:
        lines.append("If earlier training saw any of these rows, the scores are too good.")
    if "discarded_loss" in record:
        lines.append(
            f"Training raised the held-out loss from {scores['loss']:.3g} to "
            f"{record['discarded_loss']:.3g}, so the earlier weights are kept. "
            "Try a lower --learning-rate."
        )
    if not beats(scores, baseline):
        lines.append(f"This net is no better than the baseline, which is {usual}.")
        if record["unscaled"]:
            lines.append("Unscaled inputs are the likely reason. Give them `encoder: number`.")
        else:
            lines.append("Try more epochs, another learning rate, or more telling columns.")
    elif record["unscaled"]:
        lines.append("The inputs are large and unscaled. `encoder: number` would likely do better.")
    return "\n".join(lines)


def _summary_of_run(record: dict[str, Any]) -> str:
    members, rows = record["members"], counted(record["rows"], "row")
    best = ", ".join(str(member["best_epoch"]) for member in members)
    ran = max(len(member["history"]) for member in members)
    if len(members) > 1:
        return f"Trained {len(members)} members on {rows}. Best epochs: {best} of {ran}."
    choice = "Best" if record["validation_rows"] else "Kept"
    return f"Trained on {rows}. {choice} epoch: {best} of {ran}."
