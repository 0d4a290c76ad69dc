"""The one input of a net for a series: which columns it reads, and what it has learned of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from netcli.arrays import Array
from netcli.data.source import CellShape
from netcli.errors import NetcliError, counted, listed
from netcli.features.base import Encoder
from netcli.features.classes import Class
from netcli.features.feature import Feature
from netcli.features.plain import Plain
from netcli.forecasting.grid import Grid
from netcli.forecasting.steps import Step
from netcli.forecasting.table import SeriesTable
from netcli.options import learned
from netcli.shapes import Origin, Shape
from netcli.spec.sections import Series

_RECENT_SEASONS, _RECENT_STEPS = 4, 24
PRIOR_CHANGES = 5  # What training tells of how far a series moves counts as this many of its own.


class WindowEncoder(Encoder):
    """Gives [history + horizon, channels]. The channels are the targets, the other columns of the
    history, those that are fixed for a group, those that are known ahead, the calendar, and
    the `ramp`.
    """

    type: ClassVar[str] = "window"
    is_composite = True

    series: Series = learned()
    # They encode a row at a time. Until they are fitted, they are as the spec states them.
    inputs: Sequence[Feature] = learned()

    def __str__(self) -> str:
        series = self.series
        facts = [
            f"{counted(series.horizon, 'step')} of {self.step}, from the last {self.history:,}"
        ]
        facts += [f"for each {listed(series.groups)}"] * bool(series.groups)
        facts += [f"given {listed(series.known_ahead)}"] * bool(series.known_ahead)
        return ", ".join(facts)

    @property
    def is_fitted(self) -> bool:
        return bool(self.state)

    @property
    def history(self) -> int:
        assert self.series.history, "it is chosen when the encoder is fitted"
        return self.series.history

    @property
    def season(self) -> int:
        return self.series.season or self.step.season

    @property
    def step(self) -> Step:
        return Step(*self.state["step"])

    @property
    def lowest(self) -> Array:
        """For each target: 0 if it was never negative in training, and else minus infinity."""
        return np.where(self.state["has_negatives"], -np.inf, 0)

    @property
    def by_median(self) -> list[int]:
        """The targets whose windows are scaled by their median.

        A known column's effect is a multiple of the window's scale, and the standard deviation of
        a series with rare peaks depends on how many of them the window happens to hold.
        """
        return list(self.state.get("by_median", ()))

    @property
    def ramp(self) -> Array:
        """Each step's distance from the origin, in histories. Its effect is a drift."""
        return np.arange(1 - self.history, self.series.horizon + 1, dtype=np.float32) / self.history

    @property
    def recency(self) -> Array:
        """A weight for each change in a history. Half of the whole is on the last few seasons."""
        ages = np.arange(self.history - self.state["fill_period"])[::-1]
        fading = np.exp(-ages / max(_RECENT_SEASONS * self.season, _RECENT_STEPS))
        return np.asarray(fading / fading.mean() + 1)

    @property
    def columns(self) -> list[str]:
        """All that it reads, apart from the targets."""
        others = (name for feature in self.inputs for name in feature.columns)
        series = self.series
        return list(dict.fromkeys([*series.times, *series.groups, *others, *series.known_ahead]))

    @cached_property
    def fitted(self) -> list[Feature]:
        """The inputs, with what they have learned."""
        pairs = zip(self.inputs, self.state["inputs"], strict=True)
        return [sized(replace(f, encoder=f.encoder.replace(state=state))) for f, state in pairs]

    def grid(self, table: SeriesTable, targets: Array) -> Grid:
        return Grid(table, targets, max(self.history, self.season), self.series.horizon)

    def is_known(self, feature: Feature) -> bool:
        return feature.columns[0] in self.series.known_ahead

    def constrain_shapes(
        self, shape: Shape, cells: Sequence[CellShape] | None, origin: Origin
    ) -> None:
        if not self.is_fitted:
            message = "the size of a window follows from the data. Give some, with --data."
            raise NetcliError(message, self.series.place())
        steps = self.history + self.series.horizon
        channels = len(self.lowest) + 2 * len(self.state["waves"]) + 1
        channels += sum(feature.sizes[0] for feature in self.fitted)
        claim = f"a window has the shape [{steps}, {channels}]"
        shape.fix((steps, channels), Origin(claim, self.series.place()))


def sized(feature: Feature) -> Feature:
    """A fitted input of a series, with the shape that it gives a row."""
    encoder, cells = feature.encoder, [()] * len(feature.columns)
    if isinstance(encoder, Class):
        return replace(feature, shape=(sum(map(len, encoder.vocabularies())),))
    return replace(feature, shape=encoder.natural_shape(cells))


def row_feature(columns: Sequence[str], encoder: Encoder | None) -> Feature:
    bare = Feature(
        name=None, columns=(), encoder=encoder or Plain(), feeds_embedding=False, shape=None
    )
    return bare.reading(columns)


def window_feature(encoder: WindowEncoder) -> Feature:
    return row_feature(encoder.columns, encoder)


def encoder_of(feature: Feature) -> WindowEncoder:
    assert isinstance(feature.encoder, WindowEncoder)
    return feature.encoder
