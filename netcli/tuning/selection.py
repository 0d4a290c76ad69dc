"""Choosing a blend of trials by their held-out outputs (after Caruana et al. 2004).

Choosing flatters the rows that choose. So three blends are chosen side by side: one by all the
rows, which is kept, and one by each half of them, by which the other half is scored.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Packed, Values, concatenate, select, steps_of
from netcli.model.members import Member
from netcli.model.plan import Outputs, weighted_mean
from netcli.progress import Epoch
from netcli.training.cluster import Cluster
from netcli.training.evaluate import Fold
from netcli.training.held_out import sample_of
from netcli.training.loop import Outcome, State
from netcli.training.prepare import Prepared

MOST_NETS = 6
ALL_ROWS = 2  # Beside the halves, 0 and 1.
_ROUNDS = 12
_LONGEST_SHORTLIST, _SHORTEST_SHORTLIST = 12, 8
# From more rows or values than this a sample chooses, and luck adds little to the score.
_MOST_ROWS, _MOST_VALUES = 50_000, 2**20

Weights = dict[int, float]  # By trial, from the heaviest.
Fits = Callable[[Collection[int]], bool]  # Whether so many trials make an acceptable blend.


class Candidate(NamedTuple):
    """A finished trial. Only one that may join the kept blend has tensors."""

    outcomes: Sequence[Outcome]
    outputs: Outputs  # For each member's sample in turn.

    def state(self) -> State:
        arrays = {f"steps.{at}": steps_of(y) for at, y in enumerate(self.outputs)}
        packed = ((at, y) for at, y in enumerate(self.outputs) if isinstance(y, Packed))
        arrays |= {f"offsets.{at}": y.offsets for at, y in packed}
        for at, outcome in enumerate(self.outcomes):
            arrays |= {f"{at}.{name}": values for name, values in outcome.tensors.items()}
        return State({"members": [[x.best_epoch, x.history] for x in self.outcomes]}, arrays)

    @classmethod
    def restored(cls, state: State) -> "Candidate":
        def under(prefix: object) -> dict[str, Array]:
            pairs = ((key.split(".", 1), array) for key, array in state.arrays.items())
            return {name: array for (start, name), array in pairs if start == str(prefix)}

        steps, offsets = under("steps"), under("offsets")
        heads = map(str, range(len(steps)))
        outputs = [Packed(steps[at], offsets[at]) if at in offsets else steps[at] for at in heads]
        outcomes = [
            Outcome(under(at), best_epoch, [Epoch(*epoch) for epoch in history], ())
            for at, (best_epoch, history) in enumerate(state.counters["members"])
        ]
        return cls(outcomes, outputs)


def _sample(prepared: Prepared, member: int, outputs: Outputs = ()) -> Fold:
    """A member's held-out rows, or its share of as many as are quick to choose by."""
    count = prepared.model.spec.ensemble
    fold = Fold(
        prepared.model.members[:1],
        *prepared.validation_rows(member),
        outputs=[outputs] if outputs else (),
    )
    return sample_of(prepared.objective, [fold], _MOST_ROWS // count, _MOST_VALUES // count)[0]


def with_sampled_outputs(prepared: Prepared, member: int, outcome: Outcome) -> Outcome:
    """With outputs for just its sample of the held-out rows."""
    fold, objective = _sample(prepared, member, outcome.held_out_outputs), prepared.objective
    if fold.outputs:
        return outcome._replace(held_out_outputs=fold.outputs[0])
    net = objective.inference([Member(prepared.model.spec, prepared.network, outcome.tensors)])
    chunks = fold.rows.chunks(objective.width)
    parts = [net(chunk.inputs)[0] for chunk in chunks]
    parts = parts or net(fold.rows.examples.select(fold.rows.positions).inputs)
    return outcome._replace(held_out_outputs=_joined(parts))


def losses_by_half(prepared: Prepared, outputs: Outputs) -> list[float]:
    """For the first member's sample."""
    fold = _sample(prepared, 0)
    return [(own := _Rows(prepared, [fold], half)).loss(own.of(outputs)) for half in (0, 1)]


def _joined(parts: Sequence[Outputs]) -> list[Values]:
    return [concatenate(head) for head in zip(*parts, strict=True)]


def _halves(folds: Sequence[Fold]) -> Array:
    return np.concatenate([fold.blocks % 2 for fold in folds if fold.blocks is not None])


class _Rows:
    """One half of the rows of some folds, or ALL_ROWS."""

    def __init__(self, prepared: Prepared, folds: Sequence[Fold], half: int) -> None:
        self._objective = prepared.objective
        self._chosen = np.flatnonzero((_halves(folds) == half) | (half == ALL_ROWS))
        positions = np.concatenate([fold.rows.positions for fold in folds])[self._chosen]
        self._targets = [own.select(positions) for own in folds[0].rows.examples.targets]

    def of(self, outputs: Outputs) -> Outputs:
        return [select(values, self._chosen) for values in outputs]

    def loss(self, outputs: Outputs) -> float:
        if not len(self._chosen):
            return 0.0
        return self._objective.value(self._objective.sums(outputs, self._targets))


class BlendChooser:
    """Keeps a shortlist of trials for each blend, so memory does not grow with their number."""

    def __init__(self, prepared: Prepared, cluster: Cluster) -> None:
        self._prepared, self._objective, self._cluster = prepared, prepared.objective, cluster
        self._folds = [_sample(prepared, at) for at in range(prepared.model.spec.ensemble)]
        self._rows = [_Rows(prepared, self._folds, half) for half in (0, 1, ALL_ROWS)]
        self.candidates: dict[int, Candidate] = {}
        self.shortlists: list[list[int]] = [[], [], []]
        self._seconds_for_loss = 0.0

    @property
    def seconds_to_choose(self) -> float:
        """An estimate, for all three blends."""
        return 4 * _ROUNDS * len(self.shortlists[ALL_ROWS]) * self._seconds_for_loss

    def candidate(self, outcomes: Sequence[Outcome]) -> tuple[Candidate, float]:
        """From a trial's members, with its held-out loss."""
        outputs = _joined([each.held_out_outputs for each in outcomes])
        began = time.monotonic()
        loss = self._cluster.agree(self._rows[ALL_ROWS].loss(outputs))
        self._seconds_for_loss = time.monotonic() - began
        return Candidate([each._replace(held_out_outputs=()) for each in outcomes], outputs), loss

    def add(self, trial: int, candidate: Candidate, halves: Collection[int], fits: Fits) -> None:
        """`halves` are those that would have let it finish on their own evidence."""
        self.candidates[trial] = candidate
        for half in (*halves, ALL_ROWS):
            self.shortlists[half].append(trial)
            if len(self.shortlists[half]) > _LONGEST_SHORTLIST:
                weights, ranked = self._greedy(half, fits)
                kept = list(dict.fromkeys([*weights, *ranked]))[:_SHORTEST_SHORTLIST]
                self.shortlists[half] = sorted(kept)
        self.candidates = {
            number: each if number in self.shortlists[ALL_ROWS] else each._replace(outcomes=())
            for number, each in self.candidates.items()
            if any(number in shortlist for shortlist in self.shortlists)
        }

    def weights(self, half: int, fits: Fits) -> Weights:
        return self._greedy(half, fits)[0]

    def _greedy(self, half: int, fits: Fits) -> tuple[Weights, list[int]]:
        """The best blend on the way, each round adding the trial that helps most, perhaps again.

        With it come the trials from the best alone to the worst.
        """
        rows, objective = self._rows[half], self._objective
        outputs = {
            trial: objective.of_whole_net(rows.of(self.candidates[trial].outputs))
            for trial in self.shortlists[half] or self.shortlists[ALL_ROWS]
        }
        alone = {trial: rows.loss(objective.of_body(own)) for trial, own in outputs.items()}
        ranked = sorted(alone, key=alone.__getitem__)
        picks, losses, blend = ranked[:1], [alone[ranked[0]]], outputs[ranked[0]]
        for size in range(2, _ROUNDS + 1):
            shares = [1 - 1 / size, 1 / size]
            tried = {
                trial: rows.loss(objective.of_body(weighted_mean([blend, own], shares)))
                for trial, own in outputs.items()
                if trial in picks or fits({trial, *picks})
            }
            picks.append(best := min(tried, key=tried.__getitem__))
            losses.append(tried[best])
            blend = weighted_mean([blend, outputs[best]], shares)
        picks = picks[: int(np.argmin(losses)) + 1]
        weights = {trial: count / len(picks) for trial, count in Counter(picks).most_common()}
        return self._cluster.agree((weights, ranked))  # Processors may round apart.

    def cross_fitted(self, fits: Fits) -> list[Outputs]:
        """For each fold's blend, outputs by the weights that the other half of the rows chose.

        There are none where only a sample of the rows chose.
        """
        sizes = [len(fold.rows.positions) for fold in self._folds]
        if sizes != [len(self._prepared.validation_rows(at)[1]) for at in range(len(sizes))]:
            return []
        both = _joined([self._mixed(self.weights(1 - half, fits)) for half in (0, 1)])
        order = np.arange(sum(sizes)) + sum(sizes) * _halves(self._folds).astype(np.intp)
        parts = np.split(order, list(accumulate(sizes))[:-1])
        return [[select(values, own) for values in both] for own in parts]

    def _mixed(self, weights: Mapping[int, float]) -> Outputs:
        outputs = [self.candidates[trial].outputs for trial in weights]
        return self._objective.mix(outputs, list(weights.values()))
