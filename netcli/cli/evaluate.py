"""`netcli eval`."""

from pathlib import Path
from typing import Any

import click

from netcli.cli import options
from netcli.cli.console import clear_of, show, show_json, table
from netcli.errors import counted, quoted

_LARGEST_MATRIX_SHOWN = 20


@click.command("eval")
@click.argument("model", type=options.PATH)
@click.argument("data", type=options.PATH)
@click.argument("targets", type=options.PATH, required=False)
@options.target
@click.option(
    "--from",
    "from_",
    metavar="TIME",
    help="Of a series, score the forecasts that start here or later.",
)
@click.option(
    "--to", metavar="TIME", help="Of a series, score the forecasts that end here or earlier."
)
@options.report
@options.as_json
@options.force
@options.threads
@options.reading
def command(
    model: Path,
    data: Path,
    targets: Path | None,
    report: Path | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Score a model on examples whose targets are known."""
    from netcli.api.evaluating import evaluate
    from netcli.cli.progress import watching
    from netcli.evaluation.metrics import by_head

    with watching():
        scores = evaluate(model, data, targets, report=report, **choices)
    with clear_of(report):
        if as_json:
            show_json(scores)
        else:
            heads = by_head(scores).items()
            show("\n\n".join(each for name, own in heads for each in _tables(name, own)))


def _tables(output: str | None, scores: dict[str, Any]) -> list[str]:
    from netcli.evaluation.baselines import rivals
    from netcli.evaluation.score_text import SCORE_NAMES, shown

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
