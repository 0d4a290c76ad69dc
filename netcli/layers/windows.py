"""A container that runs its layers on a long sequence one window at a time."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from netcli.arrays import VARYING, Array, concat_ranges, describe, offsets_of
from netcli.kernels.context import Context
from netcli.layers.base import Child, Container, Layer
from netcli.layers.containers import Chain
from netcli.options import Count, option
from netcli.progress import raise_if_cancelled
from netcli.shapes import LayerShapes, Shape

_STEPS_AT_ONCE = 2048


class Windows(Container, type="windows"):
    """Cuts [varying, features] into consecutive windows, runs its layers on each as a sequence of
    its own, and joins their outputs end to end. Attention then takes linear time.
    """

    length: Count = option("The steps in each window. The last one has the rest.")
    layers: list[Layer] = option("The layers, in order. They must give a sequence.")

    def connect_children(self, input: Shape, output: Shape) -> list[Child]:
        return [Child("", Chain(layers=self.layers), input, output)]

    def with_children(self, children: Sequence[Layer]) -> Self:
        assert isinstance(children[0], Chain)
        return self.replace(layers=children[0].layers)

    def constrain_shapes(self, shapes: LayerShapes) -> None:
        for verb, shape in (("gets", shapes.input), ("gives", shapes.output)):
            if (sizes := shape.partial) is not None and sizes[:1] not in ([VARYING], [None]):
                raise shapes.error(
                    f"needs sequences of varying length, but {verb} {describe(sizes)}. "
                    "Use a chain, or pool after it."
                )

    def _split(self, lengths: Array) -> tuple[Array, Array]:
        """Return the length of every window, and the offsets of each sequence's windows."""
        counts = np.maximum(-(-lengths // self.length), 1)
        firsts = offsets_of(counts)
        done = concat_ranges(np.zeros_like(counts), firsts) * self.length
        return np.minimum(lengths.repeat(counts) - done, self.length), firsts

    def joined_lengths(self, lengths: Array, of_windows: Callable[[Array], Array]) -> Array:
        """Compute the output's lengths, given a function that does so for single windows."""
        windows, firsts = self._split(lengths)
        return np.diff(offsets_of(of_windows(windows))[firsts])

    def forward(self, x: Array, ctx: Context) -> Array:
        (body,), (windows, firsts) = ctx.children, self._split(np.diff(ctx.offsets))
        offsets = offsets_of(windows)
        ctx.saved["is_split"] = len(offsets) > len(firsts)
        if ctx.needs_backward or not ctx.saved["is_split"]:
            y = body.forward(x, offsets)
            ctx.output_offsets = body.output_offsets[firsts]
            return y
        # With no backward pass, a few windows at a time reuse the layers' buffers.
        starts = np.unique(offsets[:-1] // _STEPS_AT_ONCE, return_index=True)[1]
        parts, lengths = [], []
        for first, last in pairwise([*starts, len(windows)]):
            raise_if_cancelled()
            bounds = offsets[first : last + 1]
            parts.append(body.forward(x[bounds[0] : bounds[-1]], bounds - bounds[0]).copy())
            lengths.append(np.diff(body.output_offsets))
        ctx.output_offsets = offsets_of(np.concatenate(lengths))[firsts]
        return np.concatenate(parts)

    def backward(self, gradient: Array, ctx: Context) -> Array:
        return ctx.children[0].backward(gradient)
