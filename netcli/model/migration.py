"""A model file's document of an earlier format, as the current one would have it."""

from typing import Any


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    return _from_format_1(document) if document["format"] == 1 else document


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """It had one output, and kept every encoder's and decoder's state in one mapping."""
    state, inputs = document["state"], document["spec"]["input"]
    positions = range(len(inputs) if isinstance(inputs, list) else 1)
    return document | {
        "format": 2,
        "features": [
            {"state": state.get(f"input.{at}", {}), "step_limits": None} for at in positions
        ],
        "heads": [{"state": state.get("output", {}), "calibration": {}}],
        "decimal_marks": {},
    }
