"""What `eval` measures in one pass: scores with margins, segments, worst rows, and a comparison."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.source import Categories
from netcli.errors import NetcliError, listed, quoted
from netcli.evaluation.margins import Dependence
from netcli.evaluation.metrics import Scorer, Scores, by_head, scalar_scores
from netcli.evaluation.score_text import SCORE_NAMES
from netcli.evaluation.segments import OTHERS
from netcli.heads.base import Head
from netcli.training.breakdown import (
    MARGIN_ROWS,
    MARGIN_VALUES,
    Breakdown,
    Predicted,
    sampled_blocks,
    with_means,
)
from netcli.training.eval_set import EvalSet
from netcli.training.evaluate import (
    Block,
    Evaluation,
    Fold,
    baseline_scores,
    best_naive_forecast,
    by_output,
    constant_predictions,
    predict_blocks,
    sample_folds,
    sample_size,
    score,
    scorer_factories,
)
from netcli.training.examples import StoredTargets
from netcli.training.objective import Objective

_MIN_SAMPLE = 500  # Of each segment's rows, for its margins.


class Questions(NamedTuple):
    """What is asked of a test set beyond the scores, by the names of the flags."""

    by: str | None = None
    worst: int | None = None
    keep: Sequence[str] = ()


class _Pass:
    """One model's pass over some rows, which hands each head's predictions to its listeners."""

    def __init__(self, heads: Sequence[Head], objective: Objective, folds: Sequence[Fold]) -> None:
        self.heads, self.objective, self.folds = heads, objective, folds
        self.examples = folds[0].rows.examples
        self._is_scored = np.zeros(len(self.examples.inputs[0]), bool)
        for fold in folds:
            self._is_scored[fold.rows.positions] = True
        self.new_scorers = scorer_factories(self.objective, self.folds)
        self.sample_size = sample_size(self.objective, self.folds, MARGIN_ROWS, MARGIN_VALUES)
        self.listeners: list[list[Callable[[Predicted], None]]] = [[] for _ in heads]

    def has_target(self, head: int) -> Array:
        """Mark the examples that are scored, and have this head's target."""
        rows = self.examples.targets[head].rows
        return self._is_scored if rows is None else self._is_scored & (rows >= 0)

    def breakdown(self, head: int, codes: Array, blocks: Array, **options: bool) -> Breakdown:
        """Start scoring a head on the segments that `codes` gives."""
        result = Breakdown(self.heads[head], self.new_scorers[head], codes, blocks, **options)
        self.listeners[head].append(result.add)
        return result

    def breakdowns(self, codes: Array, dependence: Dependence, **options: bool) -> list[Breakdown]:
        """Start scoring every head on these segments, which share the sample for the margins."""
        results, share = [], self.sample_size // (int(codes.max()) + 1)
        limit = max(share, min(self.sample_size, _MIN_SAMPLE))
        for head in range(len(self.heads)):
            own = np.where(self.has_target(head), codes, -1).astype(np.int8)
            blocks = sampled_blocks(own, dependence, limit)
            results.append(self.breakdown(head, own, blocks, **options))
        return results

    def by_segment(self, segments: Categories, dependence: Dependence) -> Callable[[], Scores]:
        """Start scoring these segments, and return the function that gives their scores."""
        heads = self.breakdowns(segments.codes, dependence)
        counts = np.bincount(segments.codes[self._is_scored], minlength=len(segments.names))

        def scores(segment: int) -> Scores:
            own = by_output(self.objective, [head.scores(segment) for head in heads])
            margins = by_output(self.objective, [x.margins(dependence, segment) for x in heads])
            return {"rows": int(counts[segment])} | own | {"margins": margins}

        return lambda: {name: scores(i) for i, name in enumerate(segments.names) if counts[i]}

    def run(self, predicted: Sequence[Block] = ()) -> tuple[Scores, list[Scorer]]:
        """Predict every row once, unless they are `predicted`, and return the overall scores."""
        blocks = self._announced(predicted or predict_blocks(self.objective, self.folds))
        return score(self.objective, self.folds, blocks, [self.heads])

    def _announced(self, blocks: Iterable[Block]) -> Iterator[Block]:
        scorers = [new_scorer(1) for new_scorer in self.new_scorers]
        for block in blocks:
            for index, (batch, owners) in enumerate(zip(block.batches, block.owners, strict=True)):
                if batch and len(owners) and self.listeners[index]:
                    head, scorer = self.heads[index], scorers[index]
                    predicted = with_means(head, scorer, batch, owners, self.examples)
                    for listener in self.listeners[index]:
                        listener(predicted)
            yield block


def _pass_over(data: EvalSet) -> _Pass:
    heads, rows = data.model.heads, data.examples.every_row()
    return _Pass(heads, Objective(heads, rows), [Fold(data.model.members, rows)])


def analyse(data: EvalSet, asked: Questions, other: EvalSet | None = None) -> Evaluation:
    """Score a model on a test set, with nothing fitted, and answer what is asked."""
    model, main, dependence = data.model, _pass_over(data), data.dependence()
    objective, record = main.objective, model.training
    overall = main.breakdowns(np.zeros(len(data.keys()), np.int8), dependence, is_scored=False)
    by = None if asked.by is None else data.segments(asked.by)
    if by and list(by.names) == [OTHERS]:
        raise NetcliError(
            f"column {quoted(asked.by)} has a different label in every row, so --by finds no "
            "segments in it. To see single rows, use --worst K with --keep."
        )
    divisions = {"by": by, "series": data.series()}
    segments = {key: main.by_segment(x, dependence) for key, x in divisions.items() if x}
    worst = [_Worst(main, head, asked.worst) for head in range(len(model.heads)) if asked.worst]
    comparison = other and _Comparison(data, main, dependence, other)

    are_few = len(data.keys()) <= main.sample_size
    blocks = list(predict_blocks(objective, main.folds)) if are_few else []
    scores, scorers = main.run(blocks)
    for own, head in zip(by_head(scores).values(), overall, strict=True):
        own |= head.scores()
    if steps := scorers[0].steps():
        scores["steps"] = steps
    scores["margins"] = by_output(objective, [head.margins(dependence) for head in overall])
    constants = record and record.get("constant_predictions")
    scores["baseline"] = best_naive_forecast(scores) or scalar_scores(
        baseline_scores(
            objective, constant_predictions(objective, main.folds[0].rows, constants), main.folds
        )
    )
    scores["training_scores"] = record.get("scores") if record else None
    scores["training_overlap"] = data.training_overlap()
    scores |= {key: result() for key, result in segments.items()}
    if worst:
        scores["worst"] = [row for head in worst for row in head.rows(data, asked.keep)]
    if comparison:
        scores["against"] = comparison.result()
    return Evaluation(model, objective, main.folds, scores, scorers, None, data, asked.by, blocks)


def segment_scores(evaluation: Evaluation, segments: Categories, dependence: Dependence) -> Scores:
    """Score some segments of an evaluation's rows, or of a sample of many, for its report."""
    folds = sample_folds(evaluation.folds, MARGIN_ROWS)
    again = _Pass((evaluation.scored or evaluation.model).heads, evaluation.objective, folds)
    result = again.by_segment(segments, dependence)
    again.run(evaluation.blocks)
    return result()


class _Worst:
    """Keeps the examples on which one head's loss is highest. A sequence's is its steps' mean."""

    def __init__(self, source: _Pass, head: int, count: int) -> None:
        self._index, self._head, self._count = head, source.heads[head], count
        self._scorer = source.new_scorers[head](1)
        self._examples, self._losses = np.empty(0, np.intp), np.empty(0)
        source.listeners[head].append(self._add)

    def _add(self, predicted: Predicted) -> None:
        batch, owners, _ = predicted
        losses = self._scorer.losses(self._head.final_predictions(batch), batch.truth)
        table = losses.reshape(len(owners), -1)
        examples, index = np.unique(owners, return_inverse=True)
        totals, counts = (np.bincount(index, np.nansum(x, 1)) for x in (table, ~np.isnan(table)))
        examples = np.append(self._examples, examples[counts > 0])
        losses = np.append(self._losses, totals[counts > 0] / counts[counts > 0])
        kept = np.argsort(-losses, kind="stable")[: self._count]
        self._examples, self._losses = examples[kept], losses[kept]

    def rows(self, data: EvalSet, keep: Sequence[str]) -> list[dict[str, Any]]:
        """List the examples from the highest loss down, with their `keep` columns last."""
        if not len(examples := np.sort(self._examples)):
            return []
        described = dict(zip(examples, data.describe(self._index, examples, keep), strict=True))
        output = {} if self._head.name is None else {"output": self._head.name}
        rows = []
        for example, loss in zip(self._examples, self._losses.tolist(), strict=True):
            row = described[example]
            kept = {name: row.pop(name) for name in keep}
            rows.append(output | row | {"loss": loss} | kept)
        return rows


class _Comparison:
    """A paired test of two models, on the examples that both can score."""

    def __init__(self, data: EvalSet, main: _Pass, dependence: Dependence, other: EvalSet) -> None:
        _, own, theirs = np.intersect1d(data.keys(), other.keys(), return_indices=True)
        matches = _matching_heads(data, other)
        other = _with_weights_of(data, other, matches, own, theirs)
        self._main, self._second, self._other = main, _pass_over(other), other
        if dependence.is_independent:  # The other model may know of groups or times.
            found = other.dependence()
            times, groups = (
                None if values is None else _moved(values, theirs, own, len(data.keys()))
                for values in found[:2]
            )
            dependence = found._replace(times=times, groups=groups)
        self._dependence, self._pairs = dependence, {}
        limit = min(main.sample_size, self._second.sample_size)
        for head, match in matches.items():
            is_shared = main.has_target(head)[own] & self._second.has_target(match)[theirs]
            codes = np.full(len(data.keys()), -1, np.int8)
            codes[own[is_shared]] = 0
            blocks = sampled_blocks(codes, dependence, limit)
            move = partial(_moved, source=own, target=theirs, size=len(other.keys()))
            self._pairs[head] = (
                main.breakdown(head, codes, blocks),
                self._second.breakdown(match, move(codes), move(blocks)),
                self._second.heads[match],
            )
        if not any(first.rows(0) for first, *_ in self._pairs.values()):
            raise NetcliError("no row can be scored by both models, so leave out --against.")

    def result(self) -> Scores:
        """Run the other model, and compare each head that it shares with the first."""
        self._second.run()
        heads = range(len(self._main.heads))
        results = [self._compared(head) if head in self._pairs else {} for head in heads]
        overlap = {"training_overlap": self._other.training_overlap()}
        return by_output(self._main.objective, results) | overlap

    def _compared(self, head: int) -> Scores:
        """Subtract the other model's scores from the first's, and judge by their error."""
        first, second, other_head = self._pairs[head]
        own, theirs = first.scores(), second.scores()
        keys = [key for key in SCORE_NAMES if None not in (own.get(key), theirs.get(key))]
        if list(self._main.heads[head].labels) != list(other_head.labels):
            keys = [key for key in keys if key != "average_precision"]  # It is of the second label.
        preferred = self._main.new_scorers[head](1).baseline.error_metric
        if not (metric := next((key for key in (preferred, "rmse") if key in keys), None)):
            return {}

        def differences(a: Scores, b: Scores) -> Scores:
            return {key: a[key] - b[key] for key in keys if None not in (a.get(key), b.get(key))}

        ours, others = first.replicates(), second.replicates()
        paired = [differences(ours[block], others[block]) for block in ours if block in others]
        margins = first.margins(self._dependence, replicates=paired)
        difference, margin = own[metric] - theirs[metric], margins.get(metric)
        is_clear = margin is not None and abs(difference) > margin
        return {
            "scores": theirs,
            "metric": metric,
            "difference": difference,
            "margin": margin,
            "verdict": "unclear" if not is_clear else "better" if difference < 0 else "worse",
            "differences": differences(own, theirs),
            "margins": margins,
        }


def _moved(values: Array, source: Array, target: Array, size: int) -> Array:
    """Carry values from one model's examples to the other's. The unshared ones get -1."""
    moved = np.full(size, -1, values.dtype)
    moved[target] = values[source]
    return moved


def _matching_heads(data: EvalSet, other: EvalSet) -> dict[int, int]:
    """Pair the two models' heads that predict the same columns in the same way, or refuse."""

    def task(head: Head) -> tuple[object, ...]:
        # What is reconstructed is the encoded input, so its errors are on the model's own scale.
        inputs = [list(feature.columns) for feature in head.features] if head.reconstructs else []
        return sorted(head.targets), inputs, bool(head.labels), getattr(head, "horizon", None)

    theirs = list(map(task, other.model.heads))
    tasks = enumerate(map(task, data.model.heads))
    if matches := {head: theirs.index(own) for head, own in tasks if own in theirs}:
        return matches
    first, second = (listed(x.model.signature.target_names) or "its input" for x in (data, other))
    cause = f"this one predicts {first}, and that one {second}"
    if first == second:
        cause = "these differ in their kind of output, their horizon or what they reconstruct"
    raise NetcliError(f"--against needs a model for the same task, but {cause}. Give another.")


def _with_weights_of(
    data: EvalSet, other: EvalSet, matches: dict[int, int], own: Array, theirs: Array
) -> EvalSet:
    """Give the other model's examples the first's sample weights, so that their scores compare."""

    def target_rows(targets: StoredTargets, examples: Array) -> Array:
        return examples if targets.rows is None else targets.rows[examples]

    heads = list(other.examples.targets)
    for head, match in matches.items():
        first, weights = data.examples.targets[head], None
        if first.weights is not None:
            source, target = target_rows(first, own), target_rows(heads[match], theirs)
            is_shared = (source >= 0) & (target >= 0)
            weights = np.ones(len(heads[match].values), np.float32)
            weights[target[is_shared]] = first.weights[source[is_shared]]
        heads[match] = heads[match]._replace(weights=weights)
    return replace(other, examples=other.examples._replace(targets=heads))
