"""Multi-head self-attention.

Sequences of one length are handled together, so nothing is padded or masked. Their weights are
made a tile at a time. Unless they are few, they are made again for the gradient, so memory grows
only with the steps.
"""

from collections.abc import Mapping

import numpy as np

from netcli.arrays import Array, Sizes
from netcli.kernels.frame import NO_GRADIENT, Frame
from netcli.kernels.products import matmul
from netcli.kernels.sequences import Tile, by_length, each_tile
from netcli.kernels.tables import gather
from netcli.layers.base import Tensor, Trainable
from netcli.layers.initializers import Xavier
from netcli.options import Count, option
from netcli.shapes import Site

_MOST_KEPT_WEIGHTS = 2**21


class Attention(Trainable, type="attention"):
    """Self-attention: each step of [steps, features] becomes a learned mixture of its example's
    steps. It is blind to their order unless positions come first."""

    spares_output = True

    heads: Count = option(
        "How many mixtures to make. It must divide the features. Imported weights need it stated.",
        default=1,
    )
    causal: bool = option("Each step sees only itself and those before it.", default=False)

    def relate(self, site: Site) -> None:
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

    def unstated_for_import(self) -> list[str]:
        return [] if "heads" in self.written() else ["heads"]

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        features = input[1]
        return {
            "in_proj_weight": Tensor((3 * features, features), Xavier()),
            "in_proj_bias": Tensor((3 * features,)),
            "out_proj.weight": Tensor((features, features), Xavier()),
            "out_proj.bias": Tensor((features,)),
        }

    def forward(self, x: Array, frame: Frame) -> Array:
        rows, saved = x.reshape(-1, x.shape[-1]), frame.saved
        saved["lengths"], saved["order"] = by_length(frame.step_offsets())
        # What no gradient will need goes where other layers have left the cache warm.
        kept = frame.buffers if frame.needs_backward else frame.scratch
        if np.array_equal(saved["lengths"], np.diff(frame.step_offsets())):
            saved["order"] = None
        else:
            rows = gather(rows, saved["order"], kept.get("x", rows.shape))
        saved["x"], saved["weights"] = rows, {}
        are_few = self.heads * int(saved["lengths"] @ saved["lengths"]) <= _MOST_KEPT_WEIGHTS
        saved["projected"] = kept.get("projected", (len(rows), 3 * rows.shape[1]))
        _linear(rows, "in_proj_", saved["projected"], frame)
        queries, keys, values = self._thirds(saved["projected"])
        queries *= queries.shape[-1] ** -0.5
        saved["mixed"] = kept.get("mixed", rows.shape)
        mixed = saved["mixed"].reshape(queries.shape)

        def mix(tile: Tile) -> None:
            weights = self._weights(tile, queries, keys)
            np.matmul(weights.mT, tile.of(values), tile.asking(mixed))
            if are_few and frame.needs_backward:
                saved["weights"][tile.key] = weights

        each_tile(mix, saved["lengths"], self.heads, rows.shape[1])
        y, spare = frame.buffers.get("y", rows.shape), frame.scratch.get("values", rows.shape)
        if saved["order"] is None:
            _linear(saved["mixed"], "out_proj.", y, frame)
        else:
            y[saved["order"]] = _linear(saved["mixed"], "out_proj.", spare, frame)
        return y.reshape(x.shape)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        saved, tensors, shape = frame.saved, frame.tensors, frame.saved["x"].shape
        result, spare = frame.buffers.get("gradient", shape), frame.scratch.get("values", shape)
        gradient = gradient.reshape(shape)
        if (order := saved["order"]) is not None:
            gradient = gather(gradient, order, spare)
        frame.set_product("out_proj.weight", gradient.T, saved["mixed"])
        frame.set_sum("out_proj.bias", gradient)
        gradient = self._unmix(matmul(gradient, tensors["out_proj.weight"], result), frame)
        frame.set_product("in_proj_weight", gradient.T, saved["x"])
        frame.set_sum("in_proj_bias", gradient)
        if not frame.needs_input_gradient:
            return NO_GRADIENT
        if order is None:
            matmul(gradient, tensors["in_proj_weight"], result)
        else:
            result[order] = matmul(gradient, tensors["in_proj_weight"], spare)
        return result.reshape(frame.x.shape)

    def _unmix(self, gradient: Array, frame: Frame) -> Array:
        """From the gradient of the mixtures, that of the queries, keys and values."""
        queries, keys, values = self._thirds(frame.saved["projected"])
        result = frame.scratch.get("projected", frame.saved["projected"].shape)
        of_queries, of_keys, of_values = self._thirds(result)
        of_mixed, mixed = (each.reshape(queries.shape) for each in (gradient, frame.saved["mixed"]))

        def unmix(tile: Tile) -> None:
            if (weights := frame.saved["weights"].get(tile.key)) is None:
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

        each_tile(unmix, frame.saved["lengths"], self.heads, gradient.shape[1])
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


def _linear(x: Array, prefix: str, out: Array, frame: Frame) -> Array:
    matmul(x, frame.tensors[f"{prefix}weight"].T, out)
    out += frame.tensors[f"{prefix}bias"]
    return out
