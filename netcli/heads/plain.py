"""Heads that predict the net's outputs as they are: with no decoder, or as an image."""

from typing import TYPE_CHECKING

import numpy as np

from netcli.arrays import Array, Sizes, Values, describe, steps_of
from netcli.errors import NetcliError
from netcli.evaluation.metrics import ClassScorer, Scorer
from netcli.evaluation.step_metrics import binary_scorer
from netcli.heads.base import (
    Decoder,
    Explainable,
    HasImageTargets,
    Head,
    ImageSpan,
    names_or_indices,
)

if TYPE_CHECKING:
    from netcli.onnx_graph import Value


class PlainHead(Explainable):
    """An output with no decoder. Its final activation tells how to score it."""

    @property
    def _is_distribution(self) -> bool:
        return final_activation(self) == "softmax" and self.sizes[-1] == self.width

    def link(self, outputs: Array) -> Array:
        return np.exp(outputs) if self.loss.has_log_link else outputs

    def link_to_onnx(self, outputs: "Value") -> "Value":
        return outputs.op("Exp") if self.loss.has_log_link else outputs

    def scorer(self, rows: int, has_binary_targets: bool) -> Scorer:
        names = names_or_indices(self)
        if self._is_distribution:
            return ClassScorer(names, rows)
        if has_binary_targets and final_activation(self) == "sigmoid":
            return binary_scorer(names, self.sizes)
        return super().scorer(rows, has_binary_targets)

    def truth(self, targets: Values) -> Array:
        table = super().truth(targets)
        return table.argmax(axis=1) if self._is_distribution else table


class ImageDecoder(Decoder, type="image"):
    """An image, [channels, height, width] or [height, width] in 0..1, for `run -o out.png`."""

    def head_type(self) -> type[Head]:
        return ImageHead


class ImageHead(PlainHead, HasImageTargets):
    """An output that is an image."""

    takes_sequences = False

    def image_span(self, input_index: int, sizes: Sizes) -> ImageSpan | None:
        return (slice(None), (1, *self.sizes)) if len(self.sizes) == 2 else None

    def images(self, predictions: Values) -> Array:
        return as_images(self, predictions)


def final_activation(head: Head) -> str | None:
    """Name the function that a head's stated loss includes, such as softmax, or its last layer."""
    return (head.stated_loss and head.stated_loss.activation) or head.ending


def as_images(head: Head, predictions: Values) -> Array:
    """Reshape a head's predictions to [rows, channels, height, width], if they are images."""
    sizes = head.sizes
    if len(sizes) == 2 or (len(sizes) == 3 and sizes[0] in (1, 3)):
        return steps_of(predictions).reshape(-1, *(1, *sizes)[-3:])
    raise NetcliError(
        f"the output {describe(sizes)} is not an image of 1 or 3 channels. "
        "Set output.shape to [channels, height, width].",
        head.decoder.place() if head.decoder else None,
    )


def has_binary_targets(head: Head, targets: Values) -> bool:
    """Tell from its first targets whether a sigmoid predicts 0/1 labels, and not fractions."""
    is_sigmoid = final_activation(head) == "sigmoid"
    return is_sigmoid and bool(np.isin(steps_of(targets)[:10_000], (0, 1)).all())
