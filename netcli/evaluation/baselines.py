"""Baselines: what a head's scores are compared with, and whether they beat it by more than chance.

Each scorer names its class of baseline. An instance needs only plain scores, as records keep them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

# The keys of a forecast's scores["baselines"], and their names in a summary.
NAIVE_FORECASTS = {
    "last_value": "the last value",
    "seasonal_naive": "seasonal naive",
    "mean": "the mean",
}
# A net must cut the baseline's error by more than chance in choosing the best epoch could.
MARGIN = 0.97
# On noise, validation log-loss sums to this much below the baseline's one time in exp(3), at most.
_EVIDENCE = 3.0
# The least gain and AUC guard large data, whose rows may be far from independent.
_LEAST_GAIN, _PLAIN_GAIN = 0.005, 0.1  # Shares of the baseline's loss.
_LEAST_AUC, _STANDARD_ERRORS = 0.6, 3.0
_DEVIANCE_ROWS = 20  # On noise, deviance falls by less than the share of this many rows.
_NEARLY_PERFECT = 0.02  # Of the baseline's errors, or of the target's variance.

PlainScores = Mapping[str, Any]


@dataclass(frozen=True)
class Baseline:
    """One head's scores, beside those of the best prediction that ignores the inputs."""

    name: ClassVar[str]
    error: ClassVar[str]  # The score that tells which of the two is better. Lower is better.
    quality: ClassVar[str] = "r2"  # The score that is 1 for a perfect net.

    net: PlainScores
    scores: PlainScores  # Empty where the baseline was not scored.

    def columns(self) -> dict[str, PlainScores]:
        """Return the scores to show beside the net's, by the name of what gave them."""
        return {self.name: self.scores} if self.scores else {}

    def is_beaten(self, other: PlainScores) -> bool:
        """Tell whether the net is better than one of the `columns` by more than chance."""
        return bool(self.net[self.error] < MARGIN * other[self.error])

    def unbeaten(self) -> str:
        """Name the `columns` that the net does not beat, if there are any."""
        return " or ".join(name for name, x in self.columns().items() if not self.is_beaten(x))

    def shortfall(self) -> str | None:
        """Say how the net falls short, in words that follow "This net", or None if it does not."""
        names = self.unbeaten()
        return f"is no better than the baseline ({names})" if names else None

    def relative_error(self) -> float:
        """Divide the net's error by the baseline's."""
        error = self.scores.get(self.error)
        return float(self.net[self.error] / error) if error else 1.0

    def is_nearly_perfect(self) -> bool:
        """Tell whether the net has next to none of the baseline's error left."""
        if (usual := self.scores.get(self.quality)) is None:
            return False
        return bool(1 - self.net[self.quality] < _NEARLY_PERFECT * min(1 - usual, 1))


class Mean(Baseline):
    """Predicts the training targets' mean, and is judged by RMSE."""

    name, error = "constant mean", "rmse"


class MeanByDeviance(Baseline):
    """Predicts the training targets' mean, and is judged by a Poisson or Tweedie deviance."""

    name, error = "constant mean", "deviance"

    def is_beaten(self, other: PlainScores) -> bool:
        # Rare events leave little to gain, and many rows can show that it is no chance.
        gain = np.clip(_DEVIANCE_ROWS / self.net["rows"], _LEAST_GAIN, 1 - MARGIN)
        return bool(self.net[self.error] < (1 - gain) * other[self.error])


class ConstantQuantile(MeanByDeviance):
    """Predicts a quantile of the training targets, and is judged by the pinball loss."""

    name, error = "constant quantile", "pinball_loss"


class MajorityClass(Baseline):
    """Predicts the training rows' class frequencies, and so always their majority class."""

    name, error, quality = "majority class", "log_loss", "accuracy"

    def is_beaten(self, other: PlainScores) -> bool:
        rows, usual = self.net["rows"], other["log_loss"]
        needed = np.clip(_EVIDENCE / rows, _LEAST_GAIN * usual, _PLAIN_GAIN * usual)
        if usual - self.net["log_loss"] > needed:
            return True
        # Class weights spoil uncalibrated probabilities, however well they rank the rows.
        auc, share = self.net.get("auc") or 0, other["accuracy"]
        # On noise, the variance of AUC is 1 / (12 * rows * share * (1 - share)).
        z_score = (auc - 0.5) * np.sqrt(12 * rows * share * (1 - share))
        return bool(auc > _LEAST_AUC and z_score > _STANDARD_ERRORS)

    def shortfall(self) -> str | None:
        if (worse := super().shortfall()) or not self.scores:
            return worse
        if 1 - self.net["accuracy"] <= MARGIN * (1 - self.scores["accuracy"]):
            return None
        return (
            f"is no more accurate than the baseline ({self.name}), "
            "though its probabilities are better"
        )


def naive_forecasts(scores: PlainScores) -> dict[str, PlainScores]:
    """Name the naive forecasts that these scores include, less any that repeat the first."""
    named = [(NAIVE_FORECASTS[key], row) for key, row in scores.get("baselines", {}).items()]
    return dict(named[:1] + [pair for pair in named[1:] if pair[1] != named[0][1]])
