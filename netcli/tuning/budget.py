"""The budget of a search, and estimates of the time that it must reserve to score and refit."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from netcli.training.loop import Outcome
from netcli.training.prepare import Prepared
from netcli.training.selection import MAX_NETWORKS

_REFITTED_NETWORKS = 3  # Time is reserved for so many, and the blend has more if they fit in it.
_SAVING_SECONDS = 0.5
_MARGIN, _MAX_MARGIN_SECONDS = 0.03, 30  # The first is a fraction of the time budget.


class Budget(NamedTuple):
    """The most trials that a search may run, and the most time that it may take."""

    trials: int | None
    seconds: float  # It may be infinite.
    began: float  # By `time.monotonic`.

    def as_flags(self) -> str:
        trials = [f"--trials {self.trials}"] if self.trials else []
        minutes = [f"--minutes {self.seconds / 60:g}"] if math.isfinite(self.seconds) else []
        return " ".join(trials + minutes)


class TrialCost(NamedTuple):
    """The time that a finished trial's members took together, and their outcomes."""

    seconds: float
    outcomes: Sequence[Outcome]

    @property
    def seconds_per_epoch(self) -> float:
        return self.seconds / max(sum(len(outcome.history) for outcome in self.outcomes), 1)


class Timer:
    """Keeps a search within its time budget, which also covers preparing, scoring and the refit."""

    def __init__(self, budget: Budget, prepared: Prepared) -> None:
        self._limit, self._began = budget.seconds, budget.began
        self._trials_began = budget.began
        self._earlier_seconds = 0.0  # Spent before the run was resumed.
        self._refits = prepared.prepare_refit is not None
        self.limits_refit = self._refits and math.isfinite(budget.seconds)
        # A refit's epoch is longer than a trial's by this factor.
        self._refit_growth = len(prepared.split.folds) / len(prepared.training_rows(0).positions)
        self.workers = 1

    def start_trials(self, earlier_seconds: float) -> None:
        """Note that the data is prepared, and how long the search ran before it was resumed."""
        self._trials_began, self._earlier_seconds = time.monotonic(), earlier_seconds

    @property
    def spent(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._began

    @property
    def fraction(self) -> float:
        return self.spent / self._limit

    def left_for_trials(self, best: Sequence[TrialCost], selection_seconds: float) -> float:
        """Estimate the seconds left, after reserving enough to blend the `best` trials so far."""
        margin = min(_MARGIN * self._limit, _MAX_MARGIN_SECONDS)
        reserved = margin + self._to_score(best[:MAX_NETWORKS])
        if self._refits and best:
            reserved += self._to_refit(best[:_REFITTED_NETWORKS])
        elif self._refits:
            training = time.monotonic() - self._trials_began
            reserved += self._to_prepare + self._refit_growth * training
        return self._left(selection_seconds) - reserved

    def can_refit(self, trials: Sequence[TrialCost], selection_seconds: float) -> bool:
        """Tell whether there is time to score and refit a blend of these trials."""
        if not self.limits_refit:
            return True
        return self._to_score(trials) + self._to_refit(trials) < self._left(selection_seconds)

    def _left(self, selection_seconds: float) -> float:
        return self._limit - self.spent - _SAVING_SECONDS - selection_seconds

    @property
    def _to_prepare(self) -> float:
        return self._trials_began - self._began

    def _to_score(self, trials: Sequence[TrialCost]) -> float:
        """Estimate the time to score a blend as that of an epoch of every member."""
        return sum(trial.seconds_per_epoch * len(trial.outcomes) for trial in trials)

    def _to_refit(self, trials: Sequence[TrialCost]) -> float:
        *others, longest = sorted(
            trial.seconds_per_epoch * outcome.best_epoch
            for trial in trials
            for outcome in trial.outcomes
        )
        return self._to_prepare + self._refit_growth * (sum(others) / self.workers + longest)
