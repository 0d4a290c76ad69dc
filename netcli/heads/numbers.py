"""Numbers as the answer, in the target's units."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from netcli.arrays import Array, Packed, Values, is_varying, steps_of, with_steps
from netcli.errors import NetcliError, listed
from netcli.features.base import Cells
from netcli.features.numbers import Scaling
from netcli.features.plain import natural_sizes
from netcli.features.remarks import Remarks
from netcli.heads.base import Decoder, Expectation, Fields, Head, by_name, complete_rows
from netcli.shapes import Shape

if TYPE_CHECKING:
    from netcli.onnx_graph import Flow, Port, Value


class NumberDecoder(Scaling, Decoder, type="number"):
    """Numbers. Targets are standardised for training, and answers come back in their units."""

    def head_type(self) -> type[Head]:
        return NumberHead


class NumberHead(Head):
    decoder: NumberDecoder

    def relate(self, shape: Shape, data: Expectation | None) -> Expectation:
        if self.ending in ("relu", "sigmoid", "tanh", "softmax"):
            raise NetcliError(
                f"a number decoder standardises its targets, which a final {self.ending} cannot "
                "reach. End the net with a linear layer.",
                self.decoder.place(),
            )
        return super().relate(shape, data)

    def present(self, cells: Cells) -> Array:
        values, table = self.decoder.read(cells, natural_sizes(cells.shapes))
        complete = with_steps(values, complete_rows(table))
        if isinstance(complete, Packed):
            return np.array([steps.all() for steps in complete.unpacked()], bool)
        return complete

    def encode(self, cells: Cells, remarks: Remarks) -> Values:
        values, table = self.decoder.read(cells, self.sizes)
        mean, std = self.decoder.scaling(self.width)
        return with_steps(values, ((table - mean) / std).reshape(steps_of(values).shape))

    @property
    def loss_in_words(self) -> str:
        return f"{super().loss_in_words} of standardised targets"

    def weighed(self, targets: Iterator[Values]) -> Self:
        if self.loss.includes:
            raise self.loss_error("does not suit a number decoder. Use mse, mae or huber.")
        return self

    def _scaling(self) -> tuple[Array, Array]:
        """The mean and the standard deviation, in the shape of one output or one step."""
        step = self.sizes[is_varying(self.sizes) :]
        mean, std = (each.reshape(step).astype(float) for each in self.decoder.scaling(self.width))
        return mean, std

    def link(self, outputs: Array) -> Array:
        mean, std = self._scaling()
        answers: Array = outputs * std + mean
        return answers

    def fields(self, answers: Values, inputs: Sequence[Values]) -> Fields:
        mean, std = self._scaling()
        # float32 prints just the digits that matter, unless the spread is tiny beside the mean.
        if (np.abs(mean) < 1000 * std).all() and std.max() < 1e30:
            answers = with_steps(answers, steps_of(answers).astype(np.float32))
        if isinstance(answers, Packed):
            return super().fields(answers, inputs)
        if self.width == 1:
            return {"prediction": answers.ravel()}
        return {"prediction": by_name(self.value_names(), answers)}

    def truth(self, targets: Values) -> Array:
        return self.table(self.link(steps_of(targets)))

    def export_link(self, outputs: "Value") -> "Value":
        mean, std = self._scaling()
        return outputs.cast(np.float64) * std + mean

    def export_fields(
        self, answers: "Flow", inputs: "Sequence[Flow]"
    ) -> "Iterator[tuple[Port, Value]]":
        if is_varying(self.sizes):
            return answers.ports("output", "float64", "The net's output")
        named = f" for {listed(self.targets)}" if self.value_names() else ""
        flat = answers.shaped(() if self.width == 1 else (math.prod(self.sizes),))
        meaning = f"The answer{named}, in its own units"
        return flat.ports("prediction", "float64", meaning, targets=list(self.targets))
