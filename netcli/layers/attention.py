"""Multi-head self-attention.

Sequences of one length are handled together, so nothing is padded or masked. Their weights are
made a tile at a time, and made again for the gradient, so memory grows only with the steps.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Sizes, offsets_of
from netcli.initializers import Xavier
from netcli.kernels.frame import NO_GRADIENT, Frame
from netcli.kernels.sequences import gather, step_numbers, step_offsets
from netcli.kernels.threads import PASS, workers
from netcli.layers.base import Tensor, Trainable
from netcli.options import Count, option
from netcli.shapes import Site

_TILE = 2**16  # The most weights of one head at once: few enough to stay in cache.


class Tile(NamedTuple):
    """Some of the queries of sequences of one length, which lie end to end in `rows`."""

    rows: slice
    length: int
    queries: slice
    heads: slice = slice(None)

    def of(self, steps: Array) -> Array:
        """[row, head, width] seen as [sequence, head, step, width]."""
        own = steps[self.rows].reshape(-1, self.length, *steps.shape[1:])
        return own[:, :, self.heads].swapaxes(1, 2)

    def asking(self, steps: Array) -> Array:
        return self.of(steps)[:, :, self.queries]


def tiles(lengths: Array) -> Iterator[Tile]:
    """For sequences that are in order of length."""
    distinct, counts = np.unique(lengths[lengths > 0], return_counts=True)
    bounds = offsets_of(distinct * counts).tolist()
    for length, start, stop in zip(distinct.tolist(), bounds, bounds[1:], strict=False):
        queries = max(_TILE // length, 1)
        rows = max(queries // length, 1) * length
        for row in range(start, stop, rows):
            for query in range(0, length, queries):
                asking = slice(query, min(query + queries, length))
                yield Tile(slice(row, min(row + rows, stop)), length, asking)


class Attention(Trainable, type="attention"):
    """Self-attention: each step of [steps, features] becomes a learned mixture of its example's
    steps. It is blind to their order unless positions come first."""

    spares_output = True

    heads: Count = option(
        "How many mixtures to make. It must divide the features, and be stated if weights are "
        "imported.",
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
        saved["lengths"], saved["order"] = _by_length(step_offsets(frame))
        ordered = saved["x"] = gather(rows, saved["order"], frame.buffers.get("x", rows.shape))
        saved["projected"] = frame.buffers.get("projected", (len(rows), 3 * rows.shape[1]))
        queries, keys, values = self._thirds(
            _linear(ordered, "in_proj_", saved["projected"], frame)
        )
        queries *= queries.shape[-1] ** -0.5
        saved["mixed"] = frame.buffers.get("mixed", rows.shape)
        mixed = saved["mixed"].reshape(queries.shape)

        def mix(tile: Tile) -> None:
            weights = self._weights(tile, queries, keys)
            np.matmul(weights.mT, tile.of(values), tile.asking(mixed))

        self._each_tile(mix, frame)
        y, spare = frame.buffers.get("y", rows.shape), frame.scratch.get("values", rows.shape)
        y[saved["order"]] = _linear(saved["mixed"], "out_proj.", spare, frame)
        return y.reshape(x.shape)

    def backward(self, gradient: Array, frame: Frame) -> Array:
        saved, shape = frame.saved, frame.saved["x"].shape
        spare = gather(gradient.reshape(shape), saved["order"], frame.scratch.get("values", shape))
        _linear_gradients(saved["mixed"], "out_proj.", spare, frame)
        result = frame.buffers.get("gradient", shape)
        of_mixed = workers.matmul(spare, frame.tensors["out_proj.weight"], result)
        of_projected = self._unmix(of_mixed, frame)
        _linear_gradients(saved["x"], "in_proj_", of_projected, frame)
        if not frame.needs_input_gradient:
            return NO_GRADIENT
        result[saved["order"]] = workers.matmul(
            of_projected, frame.tensors["in_proj_weight"], spare
        )
        return result.reshape(frame.x.shape)

    def _unmix(self, gradient: Array, frame: Frame) -> Array:
        """From the gradient of the mixtures, that of the queries, keys and values."""
        queries, keys, values = self._thirds(frame.saved["projected"])
        result = frame.scratch.get("projected", frame.saved["projected"].shape)
        result.fill(0)
        of_queries, of_keys, of_values = self._thirds(result)
        of_mixed = gradient.reshape(queries.shape)

        def unmix(tile: Tile) -> None:
            weights, upstream = self._weights(tile, queries, keys), tile.asking(of_mixed)
            of_scores = tile.of(values) @ upstream.mT
            of_scores -= np.einsum("shkq,shkq->shq", of_scores, weights)[:, :, None]
            of_scores *= weights
            np.matmul(of_scores.mT, tile.of(keys), tile.asking(of_queries))
            tile.of(of_keys)[...] += of_scores @ tile.asking(queries)
            tile.of(of_values)[...] += weights @ upstream

        self._each_tile(unmix, frame)
        of_queries *= queries.shape[-1] ** -0.5
        return result

    def _thirds(self, projected: Array) -> Array:
        """Queries, keys and values, each [row, head, width]."""
        width = projected.shape[1] // (3 * self.heads)
        return projected.reshape(-1, 3, self.heads, width).swapaxes(0, 1)

    def _weights(self, tile: Tile, queries: Array, keys: Array) -> Array:
        """[sequence, head, key, query], as NumPy reduces an inner axis faster than the last."""
        scores: Array = tile.of(keys) @ tile.asking(queries).mT
        if self.causal:
            steps = np.arange(tile.length)
            np.copyto(scores, -np.inf, where=steps[:, None] > steps[tile.queries])
        scores -= scores.max(axis=2, keepdims=True)
        np.exp(scores, scores)
        scores /= scores.sum(axis=2, keepdims=True)
        return scores

    def _each_tile(self, function: Callable[[Tile], None], frame: Frame) -> None:
        def some_heads(heads: slice) -> None:
            for tile in tiles(lengths):
                function(tile._replace(heads=heads))

        lengths = frame.saved["lengths"]
        pairs = int(lengths @ lengths)
        workers.split(some_heads, self.heads, pairs * (frame.input_sizes[1] + self.heads * PASS))


def _by_length(offsets: Array) -> tuple[Array, Array]:
    """The lengths in rising order, and the rows of the batch in the order that this gives."""
    sequences = np.argsort(np.diff(offsets), kind="stable")
    lengths = np.diff(offsets)[sequences]
    return lengths, np.repeat(offsets[sequences], lengths) + step_numbers(offsets_of(lengths))


def _linear(x: Array, prefix: str, out: Array, frame: Frame) -> Array:
    workers.matmul(x, frame.tensors[f"{prefix}weight"].T, out)
    out += frame.tensors[f"{prefix}bias"]
    return out


def _linear_gradients(x: Array, prefix: str, gradient: Array, frame: Frame) -> None:
    if (name := f"{prefix}weight") in frame.gradients:
        workers.matmul(gradient.T, x, frame.gradients[name])
    if (name := f"{prefix}bias") in frame.gradients:
        frame.sum_rows(gradient, frame.gradients[name])
