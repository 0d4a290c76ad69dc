"""The net's own input as its target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from netcli.arrays import Array, Sizes, Values, steps_of
from netcli.features.feature import Feature
from netcli.features.images import Image
from netcli.heads.base import Head
from netcli.heads.images import as_pictures


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ReconstructionHead(Head):
    reconstructs = True

    features: Sequence[Feature] = ()

    def solved(self, sizes: Sizes, features: Sequence[Feature]) -> Self:
        return replace(super().solved(sizes, features), features=features)

    def finished(self, outputs: Values) -> Array:
        return self.squashed(outputs) if self.loss.includes else steps_of(outputs)

    def pictures(self, answers: Values) -> Array:
        if self.decoder is None:
            return super().pictures(answers)
        pixels, encoder = as_pictures(self, answers), self.features[0].encoder
        mean, std = encoder.scaling() if isinstance(encoder, Image) else (0, 1)
        return pixels * std + mean
