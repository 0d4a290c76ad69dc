"""The page as a whole, and the cards that every kind of net has."""

from collections.abc import Iterator
from importlib.resources import files

import numpy as np

from netcli.arrays import Sizes, describe
from netcli.engine.network import Network, Node
from netcli.errors import counted
from netcli.evaluation.baselines import rivals
from netcli.evaluation.metrics import Scores, by_head
from netcli.evaluation.score_text import SCORE_NAMES, shown, shown_margin
from netcli.features.feature import name_of_group
from netcli.model.model import Model
from netcli.report import plots
from netcli.report.answers import chart_cards
from netcli.report.diagnostics import advice_cards, layer_cards
from netcli.report.markup import Html, card, left_out, name, names, note, table, tag, titled
from netcli.training.evaluate import Evaluation
from netcli.training.held_out import meaning_of_scores
from netcli.training.importance import Importance, measure_importance

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_BARS = 20


def render_report(evaluation: Evaluation) -> bytes:
    """One HTML file that needs nothing else. The same evaluation gives the same bytes."""
    targets = evaluation.model.signature.target_names
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", **{"http-equiv": "Content-Security-Policy"}, content=_POLICY),
        tag("title", " · ".join([*targets[:1], "netcli report"])),
        tag("style", Html(files("netcli.report").joinpath("style.css").read_text("utf-8"))),
    )
    record = evaluation.model.training if evaluation.is_from_training else None
    top = [_header(evaluation), *_scores(evaluation), *advice_cards(record)]
    body = tag("body", *top, tag("main", *_cards(evaluation)))
    page = f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"
    return page.encode("utf-8", "backslashreplace")


def _cards(evaluation: Evaluation) -> list[Html]:
    model, scored = evaluation.model, by_head(evaluation.scores).items()
    each = [
        [
            titled(card, name)
            for chart in scorer.charts()
            for card in chart_cards(chart, head.threshold)
        ]
        for (name, own), scorer, head in zip(scored, evaluation.scorers, model.heads, strict=True)
        if "loss" in own
    ]
    # Every head's most telling card comes before any head's others.
    firsts, others = [own[0] for own in each if own], [card for own in each for card in own[1:]]
    rest = [*_learning(model), *others, *layer_cards(model.training)]
    rest += [_net(model, network) for network in model.networks]
    return model.signature.implementation("report_cards", _with_importance)(
        evaluation, firsts, rest
    )


def _with_importance(evaluation: Evaluation, firsts: list[Html], rest: list[Html]) -> list[Html]:
    """Put the card of feature importance between the heads' first cards and the rest."""
    model, cards = evaluation.model, [*firsts, *rest]
    if all(len(fold.rows.positions) < 2 for fold in evaluation.folds):
        return [*cards, card("Column importance", note("Shuffling takes two rows or more."))]
    importance = measure_importance(
        evaluation.scored or model, evaluation.objective, evaluation.folds
    )
    # A lone bar compares nothing, so it comes last.
    cards.insert(len(firsts) if len(importance.groups) > 1 else len(cards), _importance(importance))
    return cards


def _header(evaluation: Evaluation) -> Html:
    targets, head = evaluation.model.signature.target_names, evaluation.model.heads[0]
    unnamed = "Reconstructing the input" if head.reconstructs else "How the net does"
    title = ["Predicting ", names(targets, 3)] if targets else [unnamed]
    return tag("header", tag("p.brand", "netcli report"), tag("h1", *title), _scored_on(evaluation))


def _scored_on(evaluation: Evaluation) -> Html:
    record, noun = evaluation.model.training, evaluation.model.example_noun
    if not record or not evaluation.is_from_training:
        kind, rest = noun, " of the data given to eval."
    elif not record["validation_rows"]:
        kind = f"training {noun}"
        rest = ". None were held out, so the scores say little of new data."
    elif record["out_of_fold"]:
        who = "the one member" if len(evaluation.model.networks) == 1 else "the members"
        kind, rest = "out-of-fold row", f", each by {who} that did not train on it."
        rest += f" {meaning_of_scores(record)}"
    else:
        kind, rest = f"held-out {noun}", f". {meaning_of_scores(record)}"
    return tag("p", "Scored on ", tag("strong", counted(evaluation.scores["rows"], kind)), rest)


def _scores(evaluation: Evaluation) -> Iterator[Html]:
    record = evaluation.model.training if evaluation.is_from_training else None
    baselines = by_head(record["baseline"]) if record else {}
    margins = by_head(record.get("margins", {})) if record else {}
    for output, scores in by_head(evaluation.scores).items():
        if output is not None:
            yield tag("h2", name(output), f", on {counted(scores['rows'], 'row')}")
        yield _tiles(scores, baselines.get(output, {}), margins.get(output, {}))


def _tiles(scores: Scores, baseline: Scores, margins: Scores) -> Html:
    others = rivals(scores, baseline).items()
    tiles = [
        tag(
            "div",
            tag("dt", title),
            tag("dd.score", shown(key, scores[key])),
            tag("dd", shown_margin(key, margins[key], scores[key])) if key in margins else "",
            *(tag("dd", f"{rival}: {shown(key, own[key])}") for rival, own in others if key in own),
        )
        for key, title in SCORE_NAMES.items()
        if scores.get(key) is not None
    ]
    return tag("dl", *tiles)


def _learning(model: Model) -> list[Html]:
    record = model.training
    if not record or not all(member["history"] for member in record["members"]):
        return []
    members = record["members"]
    loss = ", plus ".join(
        f"{head.loss_weight:g} times " * (head.loss_weight != 1) + head.loss_in_words
        for head in model.heads
    )
    best = ", ".join(str(member["best_epoch"]) for member in members)
    ran = max(len(member["history"]) for member in members)
    choice = "Best" if record["validation_rows"] else "Kept"
    facts = f"{choice} epoch{'s' * (len(members) > 1)}: {best} of {ran}."
    facts += f" The data had {counted(record['rows'], model.example_noun)}."
    text = f"{facts} The loss is {loss}.{' The run was interrupted.' * record['interrupted']}"
    text += " These are the members of the blend's first net." * (len(model.networks) > 1)
    return [card("Learning curves", note(text), plots.learning_curves(members))]


def _importance(importance: Importance) -> Html:
    groups, rises, loss, rows = importance
    means, repeats = rises.mean(axis=1), rises.shape[1]
    longest = means[np.isfinite(means)].max(initial=0) or 1
    bars = [
        tag(
            "tr",
            tag("th", name(name_of_group(groups[at].columns)), scope="row"),
            tag("td.bar", tag("div", style=f"width:{np.clip(means[at] / longest, 0, 1):.1%}")),
            tag("td.number", f"{means[at]:+.3g}"),
            tag("td.spread", f"± {rises[at].std(ddof=1):.2g}" if repeats > 1 else ""),
        )
        for at in np.argsort(-means, kind="stable")[:_BARS]
    ]
    has_runs = any(group.is_run for group in groups)
    return card(
        "Column importance",
        note(
            f"How far the loss rises from {loss:.3g} when a column is shuffled, over "
            f"{counted(repeats, 'shuffle')} of {counted(rows, 'row')}.",
            " To save time, neighbouring columns were shuffled together." * has_runs,
        ),
        tag("table.bars", tag("tbody", *bars)),
        left_out(len(groups), _BARS, "group" if has_runs else "column", "that matter most"),
    )


def _net(model: Model, network: Network) -> Html:
    members, rows = model.networks[network], list[tuple[str, ...]]()
    for feature, chain in zip(model.features, network.inputs, strict=True):
        source = names(feature.columns, 1) if feature.columns else "input"
        kind = f"{feature.encoder.type} encoder" if feature.stated_encoder else "numbers"
        rows.append((source, tag("span.input", kind), _shape(chain.input), ""))
        rows += _layers(chain, network)
    if len(network.inputs) > 1:
        join = "joined" if network.join == "concat" else network.join
        rows.append(("", tag("span.input", join), _shape(network.main.input), ""))
    rows += _layers(network.main, network)
    for head, chain in zip(model.heads, network.heads, strict=True):
        if head.name is not None:
            rows.append((name(head.name), tag("span.input", "output"), _shape(chain.input), ""))
        rows += _layers(chain, network)
    each = f" in each of {len(members)} members" if len(members) > 1 else ""
    trainable = f"{network.trainable_parameters:,} trainable"
    return card(
        "The net"
        if len(model.networks) == 1
        else f"A net with {members[0].weight:.0%} of the blend",
        note(f"{counted(network.parameters, 'parameter')}{each}, {trainable}."),
        table(("name", "type", "shape", "parameters"), rows, words=3),
    )


def _layers(parent: Node, network: Network, depth: int = 0) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for node in parent.children:
        learned = [slot for slot in network.slots_of(node) if not slot.tensor.statistic]
        is_frozen = bool(learned) and not any(slot.is_trained for slot in learned)
        kind = tag("span.layer", f"{node.layer.type}{', frozen' * is_frozen}", style=f"--d:{depth}")
        count = f"{sum(slot.size for slot in learned):,}" if learned else ""
        rows.append((name(node.name), kind, _shape(node.output), count))
        rows += _layers(node, network, depth + 1)
    return rows


def _shape(sizes: Sizes) -> Html:
    return tag("code", describe(sizes))
