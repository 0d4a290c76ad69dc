"""Seeded samples of the rows that were scored."""

import math
from collections.abc import Sequence

import numpy as np

from netcli.arrays import steps_of
from netcli.training.evaluate import Trial

_MOST_VALUES = 2**23


def sampled(trials: Sequence[Trial], rows: int) -> list[Trial]:
    """About `rows` rows, or as many as are quick to hold, with the same share of each trial."""
    examples = trials[0].rows.examples
    width = sum(steps_of(each).size / len(each) for each in (*examples.inputs, examples.targets))
    share = min(rows, _MOST_VALUES / max(width, 1)) / count_rows(trials)
    random, result = np.random.default_rng(0), []
    for trial in trials:
        positions = trial.rows.positions
        count = min(max(math.floor(share * len(positions) + 0.5), 2), len(positions))
        chosen = np.sort(random.choice(positions, count, replace=False))
        result.append(trial._replace(rows=trial.rows._replace(positions=chosen)))
    return [trial for trial in result if len(trial.rows.positions)]


def count_rows(trials: Sequence[Trial]) -> int:
    return sum(len(trial.rows.positions) for trial in trials)
