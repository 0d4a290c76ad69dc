"""Multi-head self-attention.

Sequences of one length are handled together, so nothing is padded or masked. Their weights are
made a tile at a time. Unless they are few, they are made again for the gradient, so memory grows
only with the steps.
"""

from collections.abc import Mapping

import numpy as np

from netcli.arrays import Array, Sizes
from netcli.errors import ExampleError
from netcli.kernels.context import NO_GRADIENT, Context
from netcli.kernels.lookup import gather
from netcli.kernels.matmul import matmul
from netcli.kernels.sequences import Tile, by_length, each_tile, step_numbers
from netcli.layers.base import Tensor, Trainable
from netcli.layers.initializers import Normal, Xavier
from netcli.options import Count, option
from netcli.shapes import Site

_MOST_KEPT_WEIGHTS = 2**21


class Attention(Trainable, type="attention"):
    """Self-attention: each step of [steps, features] becomes a learned mixture of its example's
    steps. It is blind to their order unless positions come first."""

    allows_inplace = True

    heads: Count = option(
        "How many mixtures to make. It must divide the features. Imported weights need it stated.",
        default=1,
    )
    causal: bool = option("Each step sees only itself and those before it.", default=False)

    def constrain_shapes(self, site: Site) -> None:
        site.require_steps()
        site.input.equate(site.output)
        if (features := site.input.known(1) or 0) % self.heads:
            raise site.error(
                f"cannot share {features} features evenly among {self.heads} heads. "
                "Change heads, or the size of the layer before it.",
                "heads",
            )

    def infer_from(self, given: Mapping[str, Sizes], site: Site) -> None:
        if len(shape := given.get("out_proj.weight", ())) == 2:
            site.takes([None, shape[1]])

    def required_for_import(self) -> list[str]:
        return [] if "heads" in self.written() else ["heads"]

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        features = input[1]
        return {
            "in_proj_weight": Tensor((3 * features, features), Xavier()),
            "in_proj_bias": Tensor((3 * features,)),
            "out_proj.weight": Tensor((features, features), Xavier()),
            "out_proj.bias": Tensor((features,)),
        }

    def forward(self, x: Array, ctx: Context) -> Array:
        rows, saved = x.reshape(-1, x.shape[-1]), ctx.saved
        saved["lengths"], saved["order"] = by_length(ctx.step_offsets())
        # What no gradient will need goes where other layers have left the cache warm.
        kept = ctx.buffers if ctx.needs_backward else ctx.scratch
        if np.array_equal(saved["lengths"], np.diff(ctx.step_offsets())):
            saved["order"] = None
        else:
            rows = gather(rows, saved["order"], kept.get("x", rows.shape))
        saved["x"], saved["weights"] = rows, {}
        are_few = self.heads * int(saved["lengths"] @ saved["lengths"]) <= _MOST_KEPT_WEIGHTS
        saved["projected"] = kept.get("projected", (len(rows), 3 * rows.shape[1]))
        _linear(rows, "in_proj_", saved["projected"], ctx)
        queries, keys, values = self._thirds(saved["projected"])
        queries *= queries.shape[-1] ** -0.5
        saved["mixed"] = kept.get("mixed", rows.shape)
        mixed = saved["mixed"].reshape(queries.shape)

        def mix(tile: Tile) -> None:
            weights = self._weights(tile, queries, keys)
            np.matmul(weights.mT, tile.of(values), tile.asking(mixed))
            if are_few and ctx.needs_backward:
                saved["weights"][tile.key] = weights

        each_tile(mix, saved["lengths"], self.heads, rows.shape[1])
        y, spare = ctx.buffers.get("y", rows.shape), ctx.scratch.get("values", rows.shape)
        if saved["order"] is None:
            _linear(saved["mixed"], "out_proj.", y, ctx)
        else:
            y[saved["order"]] = _linear(saved["mixed"], "out_proj.", spare, ctx)
        return y.reshape(x.shape)

    def backward(self, gradient: Array, ctx: Context) -> Array:
        saved, tensors, shape = ctx.saved, ctx.tensors, ctx.saved["x"].shape
        result, spare = ctx.buffers.get("gradient", shape), ctx.scratch.get("values", shape)
        gradient = gradient.reshape(shape)
        if (order := saved["order"]) is not None:
            gradient = gather(gradient, order, spare)
        ctx.set_product("out_proj.weight", gradient.T, saved["mixed"])
        ctx.set_sum("out_proj.bias", gradient)
        gradient = self._unmix(matmul(gradient, tensors["out_proj.weight"], result), ctx)
        ctx.set_product("in_proj_weight", gradient.T, saved["x"])
        ctx.set_sum("in_proj_bias", gradient)
        if not ctx.needs_input_gradient:
            return NO_GRADIENT
        if order is None:
            matmul(gradient, tensors["in_proj_weight"], result)
        else:
            result[order] = matmul(gradient, tensors["in_proj_weight"], spare)
        return result.reshape(ctx.x.shape)

    def _unmix(self, gradient: Array, ctx: Context) -> Array:
        """From the gradient of the mixtures, that of the queries, keys and values."""
        queries, keys, values = self._thirds(ctx.saved["projected"])
        result = ctx.scratch.get("projected", ctx.saved["projected"].shape)
        of_queries, of_keys, of_values = self._thirds(result)
        of_mixed, mixed = (each.reshape(queries.shape) for each in (gradient, ctx.saved["mixed"]))

        def unmix(tile: Tile) -> None:
            if (weights := ctx.saved["weights"].get(tile.key)) is None:
                weights = self._weights(tile, queries, keys)
            upstream = tile.asking(of_mixed)
            of_scores = np.matmul(tile.of(values), upstream.mT, np.empty_like(weights))
            # The weighted mean of a query's gradients, by way of the mixture that they made.
            of_scores -= np.einsum("shqw,shqw->shq", upstream, tile.asking(mixed), order="C")[
                :, :, None
            ]
            of_scores *= weights
            np.matmul(of_scores.mT, tile.of(keys), tile.asking(of_queries))
            tile.add_product(of_scores, tile.asking(queries), of_keys)
            tile.add_product(weights, upstream, of_values)

        each_tile(unmix, ctx.saved["lengths"], self.heads, gradient.shape[1])
        of_queries *= queries.shape[-1] ** -0.5
        return result

    def _thirds(self, projected: Array) -> Array:
        """Queries, keys and values, each [row, head, width]."""
        width = projected.shape[1] // (3 * self.heads)
        return projected.reshape(-1, 3, self.heads, width).swapaxes(0, 1)

    def _weights(self, tile: Tile, queries: Array, keys: Array) -> Array:
        """[sequence, head, key, query], with the keys outermost in memory, to reduce fastest."""
        asking = tile.asking(queries)
        scores = np.empty((tile.length, *asking.shape[:3]), keys.dtype).transpose(1, 2, 0, 3)
        np.matmul(tile.of(keys), asking.mT, scores)
        if self.causal:
            steps = np.arange(tile.length)
            np.copyto(scores, -np.inf, where=steps[:, None] > steps[tile.queries])
        scores -= scores.max(axis=2, keepdims=True)
        np.exp(scores, scores)
        scores /= scores.sum(axis=2, keepdims=True)
        return scores


def _linear(x: Array, prefix: str, out: Array, ctx: Context) -> Array:
    matmul(x, ctx.tensors[f"{prefix}weight"].T, out)
    out += ctx.tensors[f"{prefix}bias"]
    return out


class Positions(Trainable, type="positions"):
    """Adds row i of weight, [length, features], to step i of each [steps, features] example."""

    allows_inplace = True

    length: Count = option("The most steps that an example may have. More is an error.")

    def constrain_shapes(self, site: Site) -> None:
        site.require_steps()
        site.input.equate(site.output)
        if (steps := site.input.known(0) or 0) > self.length:
            message = f"has length: {self.length}, but gets {steps} steps. Raise its length."
            raise site.error(message, "length")

    def infer_from(self, given: Mapping[str, Sizes], site: Site) -> None:
        if len(shape := given.get("weight", ())) == 2:
            site.takes([None, shape[1]])

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        return {"weight": Tensor((self.length, input[1]), Normal())}

    def forward(self, x: Array, ctx: Context) -> Array:
        offsets = ctx.step_offsets()
        lengths = np.diff(offsets)
        for example in np.flatnonzero(lengths > self.length)[:1]:
            raise ExampleError(
                f"a sequence has {lengths[example]:,} steps, but the positions layer has "
                f"length: {self.length}. Shorten the sequence, or train with a greater length.",
                self.place("length"),
                int(example),
            )
        numbers = ctx.saved["numbers"] = step_numbers(offsets)
        y = ctx.buffers.get("y", x.shape)
        gather(ctx.tensors["weight"], numbers, y.reshape(-1, x.shape[-1]))
        y += x
        return y

    def backward(self, gradient: Array, ctx: Context) -> Array:
        ctx.set_rows("weight", ctx.saved["numbers"], gradient.reshape(-1, gradient.shape[-1]))
        return gradient
