"""How a model was trained and whether it is any good, in a few lines."""

from netcli.cli.console import table
from netcli.cli.trials import summary_of_search
from netcli.errors import counted, printable
from netcli.evaluation.baselines import rivals
from netcli.evaluation.metrics import Scores, by_head
from netcli.evaluation.score_text import SCORE_NAMES, shown, shown_margin
from netcli.model.model import Model
from netcli.model.record import TrainingRecord
from netcli.training.advice import advice
from netcli.training.findings import findings
from netcli.training.held_out import meaning_of_scores


def verdict(model: Model) -> str:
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
