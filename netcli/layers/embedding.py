"""An embedding looks up a learned vector for each integer index."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from netcli.arrays import VARYING, Array, Sizes, describe
from netcli.errors import ExampleError
from netcli.kernels.buffers import Buffers
from netcli.kernels.context import NO_GRADIENT, Context
from netcli.kernels.lookup import embedding_bag, gather
from netcli.kernels.sequences import VaryingAxis
from netcli.layers.base import Container, Layer, Tensor, Trainable
from netcli.layers.initializers import Normal
from netcli.layers.pooling import Mean, Sum
from netcli.layers.reshaping import Reshaping
from netcli.options import Count, Name, Numbers, option
from netcli.shapes import LayerShapes

_MIN_SPARSE_ROWS = 10_000


class Embedding(Trainable, type="embedding"):
    """Looks up a row of weight, [count, size], for each index from 0: [...] becomes [..., size]."""

    allows_inplace = True
    supports_stacking = True

    size: Count | None = option("The embedding dimension. Leave it out to infer it.", default=None)
    count: Count | None = option(
        "The number of embeddings. It is inferred from the encoder.", default=None
    )
    weight: Numbers | Name | None = option(
        "The [count, size] table itself, or the path of a .npy or .csv file.", default=None
    )
    sparse: bool | None = option(
        "Use sparse gradients, so that a step updates only the rows that it looks up. Left out, "
        "true from 10,000 rows.",
        default=None,
    )
    segments: Count | None = option(
        "The number of segment embeddings, for pairs of texts. Each step of the input is then an "
        "index and a segment, whose row of segment_weight is added: [steps, 2] becomes "
        "[steps, size].",
        default=None,
    )

    def constrain_shapes(self, shapes: LayerShapes) -> None:
        if not self.segments:
            shapes.adds_axis(self.size)
            return
        shapes.set_input([None, 2], "segments")
        shapes.set_output([None, self.size], "size")
        shapes.input.equate(shapes.output, 0)

    def infer_from(self, given: Mapping[str, Sizes], shapes: LayerShapes) -> None:
        if "weight" not in given:
            return
        shape = given["weight"]
        if len(shape) != 2 or self.size not in (None, shape[1]):
            needed = describe([self.count, self.size])
            raise shapes.error(
                f"needs a weight of shape {needed}, not {describe(shape)}.", "weight"
            )
        shapes.infer(
            "count", shape[0], shapes.origin(f"has a weight of {shape[0]:,} rows", "weight")
        )
        shapes.inferred["size"] = shape[1]

    def unresolved_option(self) -> str | None:
        return "count" if self.count is None else None

    def resolve(self, input: Sizes, output: Sizes) -> Self:
        sparse = (self.count or 0) >= _MIN_SPARSE_ROWS if self.sparse is None else self.sparse
        return self.replace(size=output[-1], sparse=sparse, weight=None)

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        weight = Tensor((self.count or 0, output[-1]), Normal(), sparse=bool(self.sparse))
        if not self.segments:
            return {"weight": weight}
        return {"weight": weight, "segment_weight": Tensor((self.segments, output[-1]), Normal())}

    def literals(self) -> dict[str, object]:
        return {} if self.weight is None else {"weight": self.weight}

    def forward(self, x: Array, ctx: Context) -> Array:
        if not self.segments:
            return _look_up("weight", x, ctx.buffers, ctx)
        self._check_segments(x[..., 1].ravel(), ctx)
        y = _look_up("weight", x[..., 0], ctx.buffers, ctx)
        y += _look_up("segment_weight", x[..., 1], ctx.scratch, ctx)
        return y

    def _check_segments(self, segments: Array, ctx: Context) -> None:
        """Refuse a segment that has no row, since encoders check only against `count`."""
        for step in np.flatnonzero(segments >= self.segments)[:1]:
            raise ExampleError(
                f"a step is in segment {segments[step]}, but the embedding has segments: "
                f"{self.segments}. Number the segments from 0, or raise that.",
                self.place("segments"),
                int(ctx.step_offsets().searchsorted(step, "right")) - 1,
            )

    def backward(self, gradient: Array, ctx: Context) -> Array:
        rows = gradient.reshape(-1, gradient.shape[-1])
        indices = ctx.x.reshape(-1, 2 if self.segments else 1)
        ctx.set_table_gradient("weight", indices[:, 0], rows)
        if self.segments:
            ctx.set_table_gradient("segment_weight", indices[:, 1], rows)
        return NO_GRADIENT

    def fused(self, following: Layer, input: Sizes) -> Layer | None:
        if input == (VARYING,) and isinstance(following, Sum | Mean) and following.axis % 2 == 0:
            return EmbeddingBag(count=self.count, averages=isinstance(following, Mean))
        return None


def _look_up(name: str, indices: Array, storage: Buffers, ctx: Context) -> Array:
    """Return the rows of the table `name` at these indices."""
    table = ctx.tensors[name]
    rows = storage.get("y", (*indices.shape, table.shape[-1]))
    gather(table, ctx.by_member(indices), ctx.by_member(rows))
    return rows


class EmbeddingBag(Embedding):
    """An embedding is fused with the sum or mean after it, so no step's vector is stored."""

    averages: bool

    def forward(self, x: Array, ctx: Context) -> Array:
        y = ctx.buffers.get("y", (len(ctx.offsets) - 1, *ctx.output_sizes))
        embedding_bag(ctx.tensors["weight"], x, ctx.offsets, y)
        return VaryingAxis(ctx.offsets).divide_by_length(y) if self.averages else y

    def backward(self, gradient: Array, ctx: Context) -> Array:
        steps = VaryingAxis(ctx.offsets)
        if self.averages:
            steps.divide_by_length(gradient)
        ctx.set_table_gradient("weight", ctx.x, gradient, steps.broadcast(np.arange(len(gradient))))
        return NO_GRADIENT


def input_embeddings(layers: Sequence[Layer]) -> list[Embedding]:
    """Return the embeddings that read the input of `layers` directly, or only reshaped."""
    first = next((layer for layer in layers if not isinstance(layer, Reshaping)), None)
    if not isinstance(first, Container):
        return [first] if isinstance(first, Embedding) else []
    inner = first.sublayers()
    paths = [inner] if first.is_sequential else [[branch] for branch in inner]
    return [embedding for path in paths for embedding in input_embeddings(path)]
