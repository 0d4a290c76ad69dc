"""Layers that read a sequence step by step."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

import numpy as np

from netcli.arrays import Array, Sizes
from netcli.kernels.context import NO_GRADIENT, Context
from netcli.kernels.recurrence import GruCell, LstmCell, RecurrentCell, recur, time_major
from netcli.layers.base import Tensor, Trainable
from netcli.layers.containers import combine
from netcli.layers.initializers import Uniform, Xavier
from netcli.options import Count, Schema, option
from netcli.shapes import Site

_DEEPEST = 100


class Recurrent(Trainable):
    cell: ClassVar[type[RecurrentCell]]
    allows_inplace = True

    size: Count | None = option(
        "The values in each direction's state. Leave it out to infer it.", default=None
    )
    bidirectional: bool = option(
        "Also read from the end to the start, with weights of its own. Each step then has "
        "2 * size values: the forward state, then the backward one.",
        default=False,
    )
    depth: Annotated[Count, Schema(maximum=_DEEPEST)] | None = option(
        "How many are stacked, as PyTorch's num_layers. Left out, 1, or as in imported weights.",
        default=None,
    )

    @property
    def tensor_suffixes(self) -> list[list[str]]:
        """For each level of the stack, how each direction's tensors' names end."""
        ends = ["", "_reverse"][: self.directions]
        return [[f"_l{level}{end}" for end in ends] for level in range(self.depth or 1)]

    @property
    def directions(self) -> int:
        return 1 + self.bidirectional

    def options_from(self, given: Mapping[str, Sizes]) -> dict[str, object]:
        depth = next((at for at in range(_DEEPEST) if f"weight_ih_l{at}" not in given), _DEEPEST)
        return {"depth": depth} if depth > 1 and self.depth is None else {}

    def constrain_shapes(self, site: Site) -> None:
        site.require_steps()
        site.gives([None, self.size and self.size * self.directions], "size")
        site.input.equate(site.output, 0)
        if (width := site.output.known(1) or 0) % self.directions:
            raise site.error(
                f"must give {width} values a step, which two directions cannot share. "
                "Set its size, and follow it with a linear layer."
            )

    def infer_from(self, given: Mapping[str, Sizes], site: Site) -> None:
        if len(shape := given.get("weight_ih_l0", ())) == 2:
            site.takes([None, shape[1]])
        if len(shape := given.get("weight_hh_l0", ())) == 2 and self.size is None:
            site.gives([None, shape[1] * self.directions])

    def resolve(self, input: Sizes, output: Sizes) -> Self:
        return self.replace(size=output[1] // self.directions)

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        size = output[1] // self.directions
        gates = len(self.cell.gate_factors) * size
        tensors: dict[str, Tensor] = {}
        for level, ends in enumerate(self.tensor_suffixes):
            each = {
                "weight_ih": Tensor((gates, (output if level else input)[1]), Xavier()),
                "weight_hh": Tensor((gates, size), Uniform()),
                "bias_ih": Tensor((gates,)),
                "bias_hh": Tensor((gates,)),
            }
            tensors |= {name + end: tensor for end in ends for name, tensor in each.items()}
        return tensors

    def forward(self, x: Array, ctx: Context) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        orders, ctx.saved["bounds"] = time_major(ctx.step_offsets())
        for ends in self.tensor_suffixes:
            ctx.saved.update(zip(ends, orders, strict=False))
            cells = [self.cell(ctx, end) for end in ends]
            recur(cells, [cell.forward(rows) for cell in cells])
            rows = ctx.buffers.get("y", (len(rows), ctx.output_sizes[1]))
            for cell, half in zip(cells, np.hsplit(rows, len(cells)), strict=True):
                half[cell.order] = cell.hidden[: len(rows)]
        return ctx.as_output(rows)

    def backward(self, gradient: Array, ctx: Context) -> Array:
        rows = gradient.reshape(-1, gradient.shape[-1])
        for level, ends in reversed(list(enumerate(self.tensor_suffixes))):
            cells = [self.cell(ctx, end) for end in ends]
            is_wanted = level > 0 or ctx.needs_input_gradient
            halves = zip(cells, np.hsplit(rows, len(cells)), strict=True)
            recur(cells, [cell.backward(half, is_wanted) for cell, half in halves])
            for cell in cells:
                cell.set_gradients()
            if not is_wanted:
                return NO_GRADIENT
            terms = [cell.input_gradient() for cell in cells]
            rows = combine("sum", terms, terms[0])
        return rows.reshape(ctx.x.shape)


class Lstm(Recurrent, type="lstm"):
    """Long short-term memory: [steps, features] becomes each step's state, [steps, size]."""

    cell = LstmCell


class Gru(Recurrent, type="gru"):
    """Gated recurrent unit: [steps, features] becomes each step's state, [steps, size]."""

    cell = GruCell
