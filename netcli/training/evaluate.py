"""Scoring a model on examples whose targets are known."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Values, steps_of
from netcli.engine.inference import Inference
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError
from netcli.features.decoders import ClassDecoder, NumberDecoder
from netcli.kernels.buffers import Buffers
from netcli.layers.activations import sigmoid
from netcli.layers.softmax import softmax_rows
from netcli.model.model import Model
from netcli.progress import Observer
from netcli.training.dataset import Data, Dataset
from netcli.training.examples import Rows
from netcli.training.implied import implied_decoder, target_labels
from netcli.training.metrics import ClassScorer, MultiLabelScorer, NumberScorer, Scorer, Scores
from netcli.training.objective import Objective
from netcli.training.prepare import own_spec


class Trial(NamedTuple):
    """Rows, and the members whose averaged answers are scored on them."""

    members: Sequence[Tensors]
    rows: Rows


class Evaluation(NamedTuple):
    model: Model
    scores: Scores
    trials: Sequence[Trial]
    # Whether the rows are those of the run that `model.training` records.
    is_from_training: bool = False


class Judge:
    """Puts a model's outputs and targets into the form that suits their scorer."""

    def __init__(self, model: Model, objective: Objective, targets: Values) -> None:
        self._decoder, self._last_layer = model.decoder, model.last_layer
        self._objective, self.width = objective, objective.outputs
        output, ending = model.spec.output, objective.loss.includes or self._last_layer
        # A loss may read logits that neither a last layer nor a decoder turns into probabilities.
        self._squash = ending if ending != self._last_layer and not objective.labels else None
        self.kind: type[Scorer] = NumberScorer
        if objective.labels or (
            ending == "softmax" and model.network.main.output[-1] == self.width
        ):
            self.kind = ClassScorer
        elif ending == "sigmoid" and not output.reconstruct:
            are_flags = np.isin(steps_of(targets)[:10_000], (0, 1)).all()
            self.kind = MultiLabelScorer if are_flags else NumberScorer
        self.names = objective.labels or (
            output.targets if len(output.targets) == self.width else []
        )
        if not self.names and self.kind is not NumberScorer:
            self.names = [str(position) for position in range(self.width)]

    def scorer(self, trials: Sequence[Trial]) -> Scorer:
        return self.kind(self.names, sum(len(trial.rows.positions) for trial in trials))

    def answers(self, outputs: Sequence[Values]) -> Array:
        """The members' outputs as one table of probabilities, or of numbers in their units."""
        mean: Array = np.mean([self._answers(steps_of(output)) for output in outputs], axis=0)
        if isinstance(self._decoder, ClassDecoder):
            return self._decoder.table(mean)
        return mean.reshape(-1, self.width)

    def _answers(self, outputs: Array) -> Array:
        if self._squash == "softmax":
            return softmax_rows(outputs.reshape(-1, outputs.shape[-1]))
        if self._squash == "sigmoid":
            with np.errstate(over="ignore"):
                return sigmoid(outputs, np.empty_like(outputs))
        return self._decoder.answers(outputs, self._last_layer)

    def truth(self, targets: Values) -> Array:
        steps = steps_of(targets)
        if self._objective.labels:
            return steps
        if isinstance(self._decoder, NumberDecoder):
            steps = self._decoder.answers(steps, None)
        table = steps.reshape(-1, self.width)
        return table.argmax(axis=1) if self.kind is ClassScorer else table

    def usual_answer(self, rows: Rows) -> Array:
        """The mean target, or each label's share: the best answer that ignores the input."""
        total, count = np.zeros(1), 0
        for truth in map(self.truth, rows.targets()):
            is_class = self.kind is ClassScorer
            sums = (
                np.bincount(truth, minlength=len(self.names)) if is_class else truth.sum(0, float)
            )
            total, count = total + sums, count + len(truth)
        return total / max(count, 1)


def score(network: Network, objective: Objective, judge: Judge, trials: Sequence[Trial]) -> Scores:
    """An ensemble's loss is the mean of its members'. Every other score is of their average."""
    body, ending = objective.cut(network)
    scorer, buffers, total, weight = judge.scorer(trials), Buffers(np.float32), 0.0, 0.0
    finish = Inference(ending, {})
    for members, rows in trials:
        nets = [Inference(body, tensors) for tensors in members]
        for chunk in rows.chunks(len(nets) * judge.width):
            raw = [net(chunk.inputs)[0] for net in nets]
            with np.errstate(all="ignore"):
                losses = [objective.measure(each, chunk.targets, 0.0, buffers)[0] for each in raw]
            total += sum(losses) / len(losses)
            weight += objective.weight(chunk.targets)
            if not math.isfinite(total):
                raise NetcliError(
                    "the net's output is not a finite number for some row. Check the data for "
                    "values far larger than those that the net was trained on."
                )
            finished = [finish([each])[0] for each in raw]
            scorer.add(judge.answers(finished), judge.truth(chunk.targets))
    if not weight:
        raise NetcliError("there is nothing to score: every target is empty, or has no weight.")
    count = sum(len(trial.rows.positions) for trial in trials)
    return {"rows": count, "loss": total / weight} | scorer.scores()


def baseline(judge: Judge, training: Rows, trials: Sequence[Trial]) -> Scores:
    """The scores of always giving the usual answer of the `training` rows."""
    scorer, answer = judge.scorer(trials), judge.usual_answer(training)
    for trial in trials:
        for truth in map(judge.truth, trial.rows.targets(judge.width)):
            scorer.add(np.broadcast_to(answer, (len(truth), len(answer))), truth)
    return scorer.scores()


def evaluate(model: Model, data: Data, targets: Sequence[str], observer: Observer) -> Evaluation:
    """Nothing is fitted. A net with no labels of its own takes positions from 0 as its labels."""
    spec = own_spec(model, targets)
    dataset = Dataset(spec, model.layout, data, observer, has_target=True)
    decoder = spec.output.decoder or implied_decoder(spec, dataset, has_new_head=False)
    spec.output.decoder = decoder
    model = replace(model, spec=spec)
    survey = dataset.survey(model.decoder)
    if isinstance(decoder, ClassDecoder) and decoder.labels is None and dataset.target:
        outputs = math.prod(model.network.main.output)
        decoder.labels = target_labels(survey.labels, dataset.target, outputs)
    objective = Objective(model)
    examples = dataset.encode(model, survey.usable, objective.check)
    trials = [Trial(model.members, Rows(examples, np.arange(len(examples.targets))))]
    objective.weigh(trials[0].rows)
    scores = score(model.network, objective, Judge(model, objective, examples.targets), trials)
    for input, (source, columns) in zip(spec.inputs, dataset.inputs, strict=True):
        if not input.columns and not source.is_array:  # So that a report can name them.
            input.columns = [source.column_name(column) for column in columns]
    return Evaluation(model, scores, trials)
