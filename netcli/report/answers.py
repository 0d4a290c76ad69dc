"""The cards that set a net's answers beside the truth."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from netcli.arrays import Array, steps_of
from netcli.engine.inference import Inference
from netcli.errors import counted
from netcli.report import plots
from netcli.report.markup import Html, card, left_out, name, note, table, tag
from netcli.report.sampling import count_rows, sampled
from netcli.training.evaluate import Evaluation, Judge, Trial
from netcli.training.metrics import SCORE_NAMES, ClassScorer, NumberScorer, Scores, shown

_LARGEST_TABLE = 12
_LARGEST_MAP = 300
_LISTED, _MISTAKES, _PLOTTED_TARGETS, _POINTS, _BINS = 15, 8, 4, 5000, 10


def answer_cards(evaluation: Evaluation, judge: Judge) -> list[Html]:
    """The most telling card comes first."""
    if not steps_of(evaluation.trials[0].rows.examples.targets).size:
        return []  # Every sequence is empty.
    if judge.kind is NumberScorer:
        return _number_cards(evaluation, judge)
    is_class, labels = judge.kind is ClassScorer, judge.names
    bins, mistakes = np.zeros((3, _BINS)), Counter[tuple[int, int]]()
    for answers, truth in _answered(evaluation, judge, evaluation.trials):
        bins += _binned(*_claims(answers, truth, is_class))
        if is_class:
            predicted = answers.argmax(axis=1)
            wrong = predicted != truth
            mistakes.update(zip(truth[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    cards = [_label_scores(evaluation.scores["classes"]), _calibration(bins, labels, is_class)]
    if not is_class:
        return cards
    return [_confusion(evaluation.scores, labels, mistakes), *reversed(cards)]


def _answered(
    evaluation: Evaluation, judge: Judge, trials: Sequence[Trial]
) -> Iterator[tuple[Array, Array]]:
    for members, rows in trials:
        nets = [Inference(evaluation.model.network, tensors) for tensors in members]
        for chunk in rows.chunks(judge.width):
            yield judge.answers([net(chunk.inputs)[0] for net in nets]), judge.truth(chunk.targets)


def _claims(answers: Array, truth: Array, is_class: bool) -> tuple[Array, Array]:
    """Probabilities that the net gave, and whether each came true."""
    if not is_class:
        return answers.ravel(), truth.ravel() > 0.5
    if answers.shape[1] == 2:
        return answers[:, 1], truth == 1
    return answers.max(axis=1), answers.argmax(axis=1) == truth


def _binned(given: Array, came_true: Array) -> Array:
    """[3, bins]: the count, the summed probability, and how many came true."""
    bins = np.minimum((given * _BINS).astype(np.intp), _BINS - 1)
    return np.stack([np.bincount(bins, weights, _BINS) for weights in (None, given, came_true)])


def _calibration(bins: Array, labels: Sequence[str], is_class: bool) -> Html:
    counts, given, came_true = bins[:, bins[0] > 0]
    subject: str = "the predicted label" if is_class else "every label"
    return card(
        "Calibration",
        note(
            "The probability of ",
            name(labels[1]) if is_class and len(labels) == 2 else subject,
            f" is off by {100 * np.abs(given - came_true).sum() / counts.sum():.1f} points on "
            "average. Below the line, it is too high. Larger dots hold more answers.",
        ),
        plots.reliability(given / counts, came_true / counts, counts),
    )


def _confusion(scores: Scores, labels: Sequence[str], mistakes: Counter[tuple[int, int]]) -> Html:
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


def _number_cards(evaluation: Evaluation, judge: Judge) -> list[Html]:
    trials = sampled(evaluation.trials, _POINTS)
    batches = zip(*_answered(evaluation, judge, trials), strict=True)
    answers, truth = (np.concatenate(each, dtype=np.float64) for each in batches)
    if not truth.size:
        return []
    rows, total = count_rows(trials), evaluation.scores["rows"]
    sample = f" A sample of {rows:,} of the {total:,} rows." if rows < total else ""
    subjects: list[tuple[str, Array, Array]] = [
        (name(target), answers[:, at], truth[:, at])
        for at, target in enumerate(judge.names[:_PLOTTED_TARGETS])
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
    targets = evaluation.scores.get("targets")
    return [*([_target_scores(targets)] if targets else []), *scatters, *calibrations]


def _target_scores(targets: Scores) -> Html:
    keys, names = ("rmse", "mae", "r2"), list(targets)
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
