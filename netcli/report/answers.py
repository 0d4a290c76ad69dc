"""The cards that set a net's answers beside the truth."""

from collections.abc import Sequence

import numpy as np

from netcli.arrays import Array
from netcli.errors import counted
from netcli.evaluation.metrics import (
    Chart,
    Confusion,
    LabelScores,
    PrecisionRecall,
    Reliability,
    Scatter,
    Scores,
)
from netcli.evaluation.score_text import SCORE_NAMES, shown
from netcli.report import plots
from netcli.report.markup import Html, card, left_out, name, note, table, tag

_LARGEST_TABLE = 12
_LARGEST_MAP = 300
_LISTED, _MISTAKES, _PLOTTED_TARGETS, _POINTS, _BINS = 15, 8, 4, 5000, 10


def chart_cards(chart: Chart, threshold: float | None) -> list[Html]:
    match chart:
        case Confusion():
            return [_confusion(chart)]
        case PrecisionRecall():
            return [_precision_recall(chart, threshold)]
        case Reliability():
            return [_calibration(chart)]
        case LabelScores():
            return [_label_scores(chart.scores["classes"])]
        case Scatter():
            return _number_cards(chart)


def _precision_recall(chart: PrecisionRecall, threshold: float | None) -> Html:
    own, threshold = chart.scores["classes"][chart.label], 0.5 if threshold is None else threshold
    found = f"{own['recall']:.1%} of its rows are found"
    found += f", and {own['precision']:.1%} of those flagged have it" * bool(own["recall"])
    return card(
        "Precision and recall",
        note(
            "For ",
            name(chart.label),
            f". At the threshold of {threshold:.4g}, {found}. A lower one finds more.",
        ),
        plots.precision_recall(
            chart.precision, chart.recall, (own["recall"], own["precision"]), threshold
        ),
    )


def _calibration(chart: Reliability) -> Html:
    bins = np.minimum((chart.given * _BINS).astype(np.intp), _BINS - 1)
    sums = np.stack([np.bincount(bins, each) for each in (None, chart.given, chart.came_true)])
    counts, given, came_true = sums[:, sums[0] > 0]
    return card(
        "Calibration",
        note(
            "The probability of ",
            name(chart.subject) if chart.is_label else chart.subject,
            f" is off by {100 * np.abs(given - came_true).sum() / counts.sum():.1f} points on "
            "average. Below the line, it is too high. Larger dots hold more answers.",
            f" Probabilities add up to {given.sum():,.0f}, and {came_true.sum():,.0f} came true.",
        ),
        plots.reliability(given / counts, came_true / counts, counts),
    )


def _confusion(chart: Confusion) -> Html:
    labels, scores, mistakes = chart
    total = sum(each["support"] for each in scores["classes"].values())
    parts = [note(f"Wrong: {mistakes.total():,} of {counted(total, 'answer')}.")]
    if len(labels) <= _LARGEST_TABLE:
        return card("Confusion matrix", *parts, _matrix(scores["confusion_matrix"], labels))
    if has_map := len(labels) <= _LARGEST_MAP:
        parts.append(plots.confusion_map(np.array(scores["confusion_matrix"])))
    rows = [
        (name(labels[actual]), name(labels[predicted]), f"{count:,}")
        for (actual, predicted), count in mistakes.most_common(_MISTAKES)
    ]
    if rows:
        parts.append(table(("actual", "most often mistaken for", "times"), rows, words=2))
    return card("Confusion matrix" if has_map else "Commonest mistakes", *parts)


def _matrix(counts: Sequence[Sequence[int]], labels: Sequence[str]) -> Html:
    def cell(count: int, total: int, is_right: bool) -> Html:
        depth = (count / max(total, 1)) ** 0.5
        kind = "none" if not count else "right" if is_right else "wrong"
        return tag(f"td.{kind}{'.deep' * (depth > 0.75)}", f"{count:,}", style=f"--d:{depth:.2f}")

    rows = [
        tag(
            "tr",
            tag("th", name(label), scope="row"),
            *(cell(count, sum(row), at == actual) for at, count in enumerate(row)),
        )
        for actual, (label, row) in enumerate(zip(labels, counts, strict=True))
    ]
    above = tag("tr", tag("th"), tag("th.axis", "predicted", colspan=str(len(labels))))
    headings = tag("tr", tag("th.axis", "actual"), *(tag("th", name(each)) for each in labels))
    style = ".dense" * (len(labels) > 4) + ".upright" * (len(labels) * max(map(len, labels)) > 40)
    head = tag("thead", above, headings)
    return tag("div.scroll", tag(f"table.matrix{style}", head, tag("tbody", *rows)))


def _label_scores(classes: Scores) -> Html:
    labels = list(classes)
    if len(labels) > _LISTED:
        labels.sort(key=lambda label: (not classes[label]["support"], classes[label]["f1"]))
    rows = [
        (
            name(label),
            *(f"{classes[label][key]:.1%}" for key in ("precision", "recall", "f1")),
            f"{classes[label]['support']:,}",
        )
        for label in labels[:_LISTED]
    ]
    return card(
        "Each label",
        left_out(len(labels), _LISTED, "label", "with the lowest F1"),
        table(("label", "precision", "recall", "F1", "actual"), rows),
    )


def _number_cards(chart: Scatter) -> list[Html]:
    names, answers, truth, total, scores = chart
    sample = f" A sample of {len(truth):,} of the {total:,} rows." if len(truth) < total else ""
    subjects: list[tuple[str, Array, Array]] = [
        (name(target), answers[:, at], truth[:, at])
        for at, target in enumerate(names[:_PLOTTED_TARGETS])
    ] or [("the output" if truth.shape[1] == 1 else "all outputs", answers.ravel(), truth.ravel())]
    scatters, calibrations = [], []
    for subject, predicted, actual in subjects:
        points = np.random.default_rng(0).choice(len(actual), min(len(actual), _POINTS), False)
        scatters.append(
            card(
                "Predicted against actual",
                note("For ", subject, f". Exact answers lie on the line.{sample}"),
                plots.predicted_against_actual(predicted[points], actual[points]),
            )
        )
        calibrations.append(
            card(
                "Calibration",
                note("For ", subject, ", by tenths. Below the line, predictions run too high."),
                plots.mean_actual(predicted, actual),
            )
        )
    targets = scores.get("targets")
    return [*([_target_scores(targets)] if targets else []), *scatters, *calibrations]


def _target_scores(targets: Scores) -> Html:
    keys, names = list(next(iter(targets.values()))), list(targets)
    if len(names) > _LISTED:
        names.sort(key=lambda target: targets[target]["r2"])
    rows = [(name(each), *(shown(key, targets[each][key]) for key in keys)) for each in names]
    return card(
        "Each target",
        note("The scores at the top are the means of the targets' scores."),
        left_out(len(names), _LISTED, "target", "with the lowest R²"),
        table(("target", *(SCORE_NAMES[key] for key in keys)), rows[:_LISTED]),
        left_out(len(names), _PLOTTED_TARGETS, "target", "that come first are plotted"),
    )
