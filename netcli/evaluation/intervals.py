"""Conformal intervals: each answer, give or take a multiple of the error that its row is likely to
have. Held-out rows tell which multiple holds any share of the targets."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netcli.arrays import Array, Stored, Values, is_varying, select, steps_of
from netcli.errors import NetcliError, counted
from netcli.evaluation.error_size import Curve, error_sizes, fit_error_sizes
from netcli.features.classes import Class
from netcli.features.dates import Date
from netcli.features.feature import Feature
from netcli.features.numbers import Number
from netcli.features.plain import Plain

if TYPE_CHECKING:
    from netcli.onnx_graph import Flow, Value

MOST_VALUES = 64  # In one answer.
_MOST_COVARIATES = 400
_KEPT_RANKS = 40

# An encoded value: the position of its input, and its own there.
Position = tuple[int, int]


class HeldOutErrors(NamedTuple):
    """One head's answers for held-out rows, and all else that its intervals are learned from."""

    answers: Array  # [rows, values]
    truth: Array
    covariates: Array  # [rows, covariates]
    blocks: Array
    # For each value: the share of a member's squared error that averaging the members removes.
    averaged_away: Array


def covariates_of(features: Sequence[Feature]) -> dict[str, Position]:
    """The encoded values that the size of an error may follow.

    Their names outlast a refit, in which a column may gain labels.
    """
    found: dict[str, Position] = {}
    for at, feature in enumerate(features):
        encoder, names = feature.encoder, []
        if isinstance(encoder, Class) and encoder.as_ != "index":
            pairs = enumerate(encoder.vocabularies())
            names = [f"{at}.{column}={label}" for column, labels in pairs for label in labels]
        elif isinstance(encoder, Number | Date | Plain) and not feature.feeds_embedding:
            count = 0 if is_varying(feature.sizes) else math.prod(feature.sizes)
            names = [f"{at}.{value}" for value in range(count * (count <= _MOST_COVARIATES))]
        found |= {name: (at, value) for value, name in enumerate(names)}
    return found


def candidates_of(features: Sequence[Feature]) -> dict[str, Position]:
    """As many of the covariates as are quick to try."""
    return dict(list(covariates_of(features).items())[:_MOST_COVARIATES])


def covariate(inputs: Sequence[Stored], position: Position) -> Array:
    values = steps_of(select(inputs[position[0]], slice(None)))
    return values.reshape(len(values), math.prod(values.shape[1:]))[:, position[1]]


def kept_ranks(rows: int) -> Array:
    """From 1: evenly spaced, and closer towards the top, where the scores rise fastest."""
    even, top = np.linspace(1, rows, _KEPT_RANKS), rows + 1 - np.geomspace(1, rows, _KEPT_RANKS)
    return np.union1d(even.round(), top.round()).astype(int)


def rank_at(level: float, rows: int) -> int:
    """That of the score, among those of so many held-out rows, below which this share will lie."""
    # A new row is as likely to take any place among the held-out ones.
    if (rank := math.ceil((rows + 1) * level - 1e-9)) > rows:
        raise NetcliError(
            f"--interval {level:g} needs {math.ceil(level / (1 - level) - 1e-6):,} held-out "
            f"rows, and this model learned its intervals from {counted(rows, 'row')}. "
            "Ask for a lower level, or train with more rows held out."
        )
    return rank


def learn_intervals(errors: HeldOutErrors, names: Sequence[str]) -> dict[str, Any]:
    """As plain data, for covariates with these names."""
    ranks, values = kept_ranks(len(errors.answers)), []
    for answers, truth, share in zip(
        errors.answers.T, errors.truth.T, errors.averaged_away, strict=True
    ):
        gaps = np.abs(truth - answers)
        curves, sizes = fit_error_sizes(gaps, [answers, *errors.covariates.T], errors.blocks)
        scores = np.sort(gaps / sizes)[ranks - 1] * math.sqrt(1 - share)
        named = {["answer", *names][at]: [knots, heights] for at, knots, heights in curves}
        values.append({"curves": named, "scores": [float(f"{each:.5g}") for each in scores]})
    return {"ranks": ranks.tolist(), "values": values}


class Intervals:
    """Those that hold the share `level` of the targets, from what `learn_intervals` gave."""

    def __init__(self, learned: dict[str, Any], level: float, features: Sequence[Feature]) -> None:
        ranks, known = learned["ranks"], covariates_of(features)
        self.level, rank = level, rank_at(level, ranks[-1])
        self._multiples = [np.interp(rank, ranks, each["scores"]) for each in learned["values"]]
        # A label that is no longer known never occurs, and its curve starts at 0.
        self._curves = [
            {
                known.get(name): curve
                for name, curve in each["curves"].items()
                if name in {"answer", *known}
            }
            for each in learned["values"]
        ]

    def half_widths(self, answers: Array, inputs: Sequence[Values]) -> Array:
        """[rows, values], as `answers` is."""
        widths = np.empty(answers.shape)
        for value, own in enumerate(self._curves):
            columns = [covariate(inputs, at) if at else answers[:, value] for at in own]
            curves = [Curve(at, *curve) for at, curve in enumerate(own.values())]
            widths[:, value] = error_sizes(curves, columns) * self._multiples[value]
        return widths

    def export_half_widths(self, answers: "Value", inputs: "Sequence[Flow]") -> "Value":
        """As `half_widths`."""
        widths = []
        for value, own in enumerate(self._curves):
            parts = []
            for at, (knots, heights) in own.items():
                table = inputs[at[0]].x.shaped((math.prod(inputs[at[0]].sizes),)) if at else answers
                x = table.op("Gather", [at[1] if at else value], axis=1).cast(np.float64)
                parts.append(_export_curve(x, np.array(knots), np.array(heights, float)))
            widths.append(sum(parts[1:], parts[0]).op("Exp") * self._multiples[value])
        return answers.graph.join(widths, 1)


def export_ends(
    answers: "Value", half_widths: "Value", lowest: "Value | np.float64", level: float
) -> "list[tuple[str, Value, str]]":
    """The name, the value and the meaning of each end of an interval."""
    end = f"end of an interval that holds {100 * level:g}% of targets"
    return [
        ("lower", (answers - half_widths).op("Max", lowest), f"The lower {end}"),
        ("upper", answers + half_widths, f"The upper {end}"),
    ]


def _export_curve(x: "Value", knots: Array, heights: Array) -> "Value":
    """As `np.interp`, for [rows, 1] values."""
    start = np.float64(heights[0])
    if len(knots) == 1:
        return x * np.float64(0) + start
    ramps: Value = ((x - knots[:-1]) / np.diff(knots)).op("Clip", np.float64(0), np.float64(1))
    return ramps.op("MatMul", np.diff(heights)[:, None]) + start
