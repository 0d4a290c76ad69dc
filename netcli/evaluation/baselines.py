"""What a head's scores are compared with, and whether they are better by more than chance."""

import numpy as np

from netcli.evaluation.metrics import Scores

BASELINE_NAMES = {
    "last_value": "the last value",
    "seasonal_naive": "seasonal naive",
    "mean": "the mean",
}
# A net must cut the baseline's error by more than chance in choosing the best epoch could.
_MARGIN = 0.97
# On noise, held-out log-loss sums to this much below the baseline's one time in exp(3), at most.
_EVIDENCE = 3.0
_LEAST_GAIN, _PLAIN_GAIN = 0.005, 0.1  # Shares of the baseline's log-loss.
_LEAST_AUC, _STANDARD_ERRORS = 0.6, 3.0
_DEVIANCE_ROWS = 20  # On noise, deviance falls by less than the share of this many rows.
_NEARLY_PERFECT = 0.02  # Of the baseline's mistakes, or of the target's variance.


def baseline_name(scores: Scores) -> str:
    if "pinball_loss" in scores:
        return "always the quantile"
    return "always the mean" if "rmse" in scores else "always the commonest"


def rivals(scores: Scores, baseline: Scores) -> dict[str, Scores]:
    """What a head is compared with, by name: the naive forecasts that differ, or its `baseline`."""
    if "baselines" not in scores:
        return {baseline_name(scores): baseline} if baseline else {}
    naive = {BASELINE_NAMES[key]: own for key, own in scores["baselines"].items()}
    first, *others = naive.items()
    return dict([first, *(pair for pair in others if pair[1] != first[1])])


def unbeaten(scores: Scores, others: dict[str, Scores]) -> str:
    """The names of those `rivals` that the net does not beat, in words. Empty if there is none."""
    return " or ".join(name for name, own in others.items() if not beats(scores, own))


def is_more_accurate(scores: Scores, baseline: Scores) -> bool:
    """Whether the net's predicted labels are wrong clearly less often than the baseline's."""
    return bool(1 - scores["accuracy"] <= _MARGIN * (1 - baseline["accuracy"]))


def is_nearly_perfect(scores: Scores, baseline: Scores) -> bool:
    """Whether the net has next to none of the baseline's error left."""
    key = "accuracy" if "accuracy" in baseline else "r2"
    return key in baseline and 1 - scores[key] < _NEARLY_PERFECT * min(1 - baseline[key], 1)


def beats(scores: Scores, baseline: Scores) -> bool:
    """Whether the net is better than the baseline by more than chance."""
    for key in scores.keys() & {"deviance", "pinball_loss"}:
        # Rare events leave little to gain, and many rows can show that it is no chance.
        gain = np.clip(_DEVIANCE_ROWS / scores["rows"], _LEAST_GAIN, 1 - _MARGIN)
        return bool(scores[key] < (1 - gain) * baseline[key])
    if scores.get("mase") is not None:  # One error alone would favour large series, or zeros.
        ours, theirs = (own["rmse"] * own["mase"] for own in (scores, baseline))
        return bool(ours < _MARGIN**2 * theirs)
    if "rmse" in scores:
        return bool(scores["rmse"] < _MARGIN * baseline["rmse"])
    rows, usual = scores["rows"], baseline["log_loss"]
    needed = np.clip(_EVIDENCE / rows, _LEAST_GAIN * usual, _PLAIN_GAIN * usual)
    if usual - scores["log_loss"] > needed:
        return True
    # Class weights spoil uncalibrated probabilities, however well they rank the rows.
    auc, share = scores.get("auc") or 0, baseline["accuracy"]
    # On noise, the variance of AUC is 1 / (12 * rows * share * (1 - share)).
    errors = (auc - 0.5) * np.sqrt(12 * rows * share * (1 - share))
    return bool(auc > _LEAST_AUC and errors > _STANDARD_ERRORS)
