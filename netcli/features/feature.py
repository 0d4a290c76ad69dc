"""One input of a model: the columns that it reads, and the encoder that has learned them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from netcli.arrays import Array, Packed, Sizes, Values, is_varying, offsets_of, runs
from netcli.features.base import Cells, ColumnNotices, Encoder
from netcli.features.plain import Plain
from netcli.features.typical import Typical


class StepLimits(NamedTuple):
    """A sequence is cut to the `trained` steps, and refused if it has more than `most`."""

    trained: int
    most: int


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Feature:
    """It never changes: what it learns comes back in a copy."""

    name: str | None
    columns: Sequence[str]  # Empty until a file names them, and for an array.
    encoder: Encoder
    feeds_embedding: bool
    shape: Sizes | None  # Of one encoded example: as stated, until the net is solved.
    step_limits: StepLimits | None = None  # Where the net has learned positions.
    typical: Typical | None = None  # Of the latest training data.

    @property
    def sizes(self) -> Sizes:
        assert self.shape is not None, "the net is solved before anything is encoded"
        return self.shape

    @property
    def stated_encoder(self) -> Encoder | None:
        return None if isinstance(self.encoder, Plain) else self.encoder

    @property
    def column_names(self) -> Sequence[str]:
        """Its columns, with names made up for those of an array."""
        if self.columns or not (behind := self.behind):
            return self.columns or [self.name or "the whole input"]
        return [f"{self.name or 'column'} {at + 1}" for at in range(max(behind) + 1)]

    @property
    def behind(self) -> list[int]:
        """Which column gave each encoded value. Empty where they make one whole, as of a text."""
        behind = None if is_varying(self.sizes) else self.encoder.columns_behind(self.sizes)
        if behind is None:
            return []
        are_apart = behind.max() + 1 == len(self.columns) if self.columns else len(self.sizes) == 1
        return behind.tolist() if are_apart else []

    def reading(self, columns: Sequence[str]) -> Self:
        """This feature for these columns."""
        encoder = self.encoder.attached(columns, self.feeds_embedding)
        return replace(self, columns=columns, encoder=encoder)

    @property
    def is_fitted(self) -> bool:
        return self.encoder.is_fitted

    def partial_fit(self, cells: Cells, summary: Any, rows: int) -> Any:
        return self.encoder.partial_fit(cells, summary, rows, self.shape)

    def finish(self, summary: Any) -> Self:
        return replace(self, encoder=self.encoder.finish(summary))

    def fits(self, cells: Cells) -> Array:
        """As `Codec.fits`."""
        return self.encoder.fits(cells)

    def encode(self, cells: Cells, notices: ColumnNotices) -> Values:
        values = self.encoder.encode(cells, self.sizes, notices)
        if self.step_limits is None or not isinstance(values, Packed):
            return values
        (trained, most), lengths = self.step_limits, np.diff(values.offsets)
        for row in np.flatnonzero(lengths > most)[:1]:
            message = (
                f"has {lengths[row]:,} steps, but the positions layer takes {most:,} as it was "
                "trained. Shorten the sequence, or train on longer ones, with a greater length."
            )
            raise cells.error(int(row), 0, message)
        if not (too_long := np.count_nonzero(lengths > trained)):
            return values
        remark = f"cut to the {trained:,} steps of the longest in training"
        notices.count(cells.name(0), int(too_long), "sequence", remark)
        offsets = offsets_of(np.minimum(lengths, trained))
        return Packed(values.steps[runs(values.offsets[:-1], offsets)], offsets)


def name_of_group(columns: Sequence[str]) -> str:
    return ", ".join(columns) if len(columns) < 3 else f"{columns[0]} … {columns[-1]}"
