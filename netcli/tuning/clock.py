"""The time that a search has left, and estimates of what it must keep for its end."""

import time
from collections.abc import Collection

from netcli.training.prepare import Prepared
from netcli.tuning.selection import ALL_ROWS, MOST_NETS
from netcli.tuning.trials import Trials

_REFITTED_NETS = 3  # Time is kept for so many, and the blend has more if they fit in it.
_SAVING_SECONDS = 0.5
_SAFETY, _MOST_SAFETY_SECONDS = 0.03, 30  # The first is a share of the limit.


class Clock:
    def __init__(self, prepared: Prepared, trials: Trials, limit: float, began: float) -> None:
        """`limit` may be infinite. The data has been prepared since `began`, by the same clock."""
        self._trials, self.limit, self._searching_since = trials, limit, time.monotonic()
        self._began, self._preparing = began - trials.earlier_seconds, time.monotonic() - began
        self._refits = prepared.prepare_refit is not None
        self._growth = len(prepared.split.folds) / len(prepared.training_rows(0).positions)
        self.workers = 1

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def _left(self) -> float:
        """Once the blend has been chosen and saved."""
        return self.limit - self.spent - _SAVING_SECONDS - self._trials.selection.seconds_to_choose

    def left_for_trials(self) -> float:
        trials = self._trials
        best = sorted(trials.selection.shortlists[ALL_ROWS], key=lambda n: trials[n].loss or 0)
        kept = min(_SAFETY * self.limit, _MOST_SAFETY_SECONDS) + self._to_score(best[:MOST_NETS])
        if self._refits and best:
            kept += self._to_refit(best[:_REFITTED_NETS])
        elif self._refits:
            kept += self._preparing + self._growth * (time.monotonic() - self._searching_since)
        return self._left - kept

    def can_refit(self, numbers: Collection[int]) -> bool:
        """Whether a blend of these trials leaves time for any refit."""
        return not self._refits or self._to_score(numbers) + self._to_refit(numbers) < self._left

    def _to_score(self, numbers: Collection[int]) -> float:
        """About as long as an epoch of every member."""
        return sum(self._per_epoch(n) * len(self._trials.outcomes(n)) for n in numbers)

    def _to_refit(self, numbers: Collection[int]) -> float:
        *others, longest = sorted(
            self._per_epoch(n) * each.best_epoch
            for n in numbers
            for each in self._trials.outcomes(n)
        )
        return self._preparing + self._growth * (sum(others) / self.workers + longest)

    def _per_epoch(self, number: int) -> float:
        epochs = sum(len(each.history) for each in self._trials.outcomes(number))
        return self._trials[number].seconds / max(epochs, 1)
