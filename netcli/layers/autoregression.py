"""A linear forecast from the window of a series."""

from typing import Annotated, Self

import numpy as np

from netcli.arrays import Array, Sizes, describe
from netcli.kernels.context import NO_GRADIENT, Context
from netcli.layers.base import Tensor, Trainable
from netcli.layers.initializers import Zeros
from netcli.options import Count, Natural, Schema, option
from netcli.shapes import Site


class Autoregression(Trainable, type="autoregression"):
    """A linear forecast: [history + horizon, channels] becomes [horizon, targets], where the
    targets are the first channels. Each channel has an effect at its own step, which is taken off
    the history and put on the forecast, and one weight maps every target's history to its future.
    Where it reads the windows of a series, it starts from a ridge regression on them.
    """

    size: Annotated[list[Count], Schema(minItems=2, maxItems=2)] | None = option(
        "[horizon, targets]. Leave it out to infer it.", default=None
    )
    recent: Natural = option(
        "Also weigh every channel at this many last steps of the history, for columns that lead "
        "the targets.",
        default=0,
    )

    def constrain_shapes(self, site: Site) -> None:
        site.require_steps()
        site.require_fixed("Give it windows of one length.")
        site.gives(self.size or [None, None], "size")
        if site.input.is_solved and site.output.is_solved:
            (steps, channels), (horizon, targets) = site.input.sizes, site.output.sizes
            if steps - horizon < max(self.recent, 1) or channels < targets:
                needed = describe([horizon + max(self.recent, 1), targets])
                message = f"needs an input of {needed} or more, not {describe(site.input.sizes)}."
                raise site.error(f"{message} Make the history longer, or `recent` shorter.")

    def resolve(self, input: Sizes, output: Sizes) -> Self:
        return self.replace(size=list(output))

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        (steps, channels), (horizon, targets) = input, output
        shapes = {"weight": (horizon, steps - horizon), "effects": (targets, channels)}
        if self.recent:
            shapes["recent_weight"] = (horizon * targets, self.recent * channels)
        return {name: Tensor(shape, Zeros()) for name, shape in shapes.items()}

    def _recent(self, x: Array, history: int) -> Array:
        return x[:, history - self.recent : history]

    def forward(self, x: Array, ctx: Context) -> Array:
        weight, targets = ctx.tensors["weight"], ctx.output_sizes[1]
        (count, steps, channels), (horizon, history) = x.shape, weight.shape
        effects = x.reshape(-1, channels) @ ctx.tensors["effects"].T
        effects = np.ascontiguousarray(effects.reshape(count, steps, targets).mT)
        effects -= effects[..., :history].mean(axis=-1, keepdims=True)
        rest = x[:, :history, :targets].mT - effects[..., :history]  # [count, targets, history]
        rest = ctx.saved["rest"] = rest.reshape(-1, history)
        y = ctx.buffers.get("y", (count, horizon, targets))
        np.add((rest @ weight.T).reshape(count, targets, horizon), effects[..., history:], y.mT)
        if self.recent:
            recent = self._recent(x, history).reshape(count, self.recent * channels)
            y += (recent @ ctx.tensors["recent_weight"].T).reshape(y.shape)
        return y

    def backward(self, gradient: Array, ctx: Context) -> Array:
        x, weight, targets = ctx.x, ctx.tensors["weight"], ctx.output_sizes[1]
        count, channels, (horizon, history) = len(x), ctx.input_sizes[1], weight.shape
        rows, flat = gradient.mT.reshape(-1, horizon), gradient.reshape(count, -1)
        ctx.set_product("weight", rows.T, ctx.saved["rest"])
        of_rest = (rows @ weight).reshape(count, targets, history).mT
        of_effects = np.concatenate([-of_rest, gradient], axis=1)
        of_effects[:, :history] -= of_effects.sum(axis=1, keepdims=True) / history
        ctx.set_product("effects", of_effects.reshape(-1, targets).T, x.reshape(-1, channels))
        if self.recent:
            ctx.set_product("recent_weight", flat.T, self._recent(x, history).reshape(count, -1))
        if not ctx.needs_input_gradient:
            return NO_GRADIENT
        result: Array = of_effects @ ctx.tensors["effects"]
        result[:, :history, :targets] += of_rest
        if self.recent:
            recent = self._recent(result, history)
            recent += (flat @ ctx.tensors["recent_weight"]).reshape(recent.shape)
        return result
