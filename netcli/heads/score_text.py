"""Scores as people read them."""

import numpy as np

SCORE_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "mean_iou": "mean IoU",
    "log_loss": "log-loss",
    "auc": "AUC",
    "average_precision": "average precision",
    "deviance": "deviance",
    "pinball_loss": "pinball loss",
    "share_below": "targets below",
    "rmse": "RMSE",
    "mae": "MAE",
    "mase": "MASE",
    "r2": "R²",
}


def shown(key: str, value: float | None) -> str:
    """A score as people read it."""
    if value is None:
        return "-"
    if _is_share(key):
        return f"{value:.2%}"
    if key in ("auc", "average_precision", "r2", "mean_iou"):
        return f"{round(value, 4) + 0.0:.4f}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def shown_margin(key: str, margin: float | None) -> str:
    """A score's margin of error, to two digits."""
    if margin is None:
        return ""
    digits = np.format_float_positional(
        margin * (100 if _is_share(key) else 1), 2, True, False, "-"
    )
    return f"± {digits}{'%' * _is_share(key)}"


def _is_share(key: str) -> bool:
    return key.endswith("accuracy") or key == "share_below"
