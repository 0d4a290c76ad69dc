"""The autoregression layer forecasts linearly from a window of a time series."""

from typing import Annotated, Self

import numpy as np

from netcli.arrays import Array, Sizes, describe
from netcli.kernels.context import NO_GRADIENT, Context
from netcli.layers.base import Tensor, Trainable
from netcli.layers.initializers import Zeros
from netcli.options import Count, Natural, Schema, option
from netcli.shapes import LayerShapes


class Autoregression(Trainable, type="autoregression"):
    """A linear forecast: [history + horizon, channels] becomes [horizon, targets], where the
    targets are the first channels. Each channel has a linear effect at its own step, which is
    subtracted from the history and added to the forecast. One weight, shared by the targets, maps
    the residual history to the future. In a series model it is initialised by ridge regression.
    """

    size: Annotated[list[Count], Schema(minItems=2, maxItems=2)] | None = option(
        "[horizon, targets]. Leave it out to infer it.", default=None
    )
    recent: Natural = option(
        "Also regress on this many lags of every channel, for columns that lead the targets.",
        default=0,
    )

    def constrain_shapes(self, shapes: LayerShapes) -> None:
        shapes.require_sequence()
        shapes.require_fixed("Give it windows of one length.")
        shapes.set_output(self.size or [None, None], "size")
        if shapes.input.is_solved and shapes.output.is_solved:
            (steps, channels), (horizon, targets) = shapes.input.sizes, shapes.output.sizes
            if steps - horizon < max(self.recent, 1) or channels < targets:
                needed = describe([horizon + max(self.recent, 1), targets])
                message = f"needs an input of {needed} or more, not {describe(shapes.input.sizes)}."
                raise shapes.error(f"{message} Make the history longer, or `recent` shorter.")

    def resolve(self, input: Sizes, output: Sizes) -> Self:
        return self.replace(size=list(output))

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        (steps, channels), (horizon, targets) = input, output
        shapes = {"weight": (horizon, steps - horizon), "effects": (targets, channels)}
        if self.recent:
            shapes["recent_weight"] = (horizon * targets, self.recent * channels)
        return {name: Tensor(shape, Zeros()) for name, shape in shapes.items()}

    def _recent(self, x: Array, history: int) -> Array:
        """View the last `recent` steps of the history."""
        return x[:, history - self.recent : history]

    def forward(self, x: Array, ctx: Context) -> Array:
        weight, targets = ctx.tensors["weight"], ctx.output_sizes[1]
        (count, steps, channels), (horizon, history) = x.shape, weight.shape
        effects = x.reshape(-1, channels) @ ctx.tensors["effects"].T
        effects = np.ascontiguousarray(effects.reshape(count, steps, targets).mT)
        effects -= effects[..., :history].mean(axis=-1, keepdims=True)
        # [count, targets, history]
        residuals = x[:, :history, :targets].mT - effects[..., :history]
        residuals = ctx.saved["residuals"] = residuals.reshape(-1, history)
        y = ctx.buffers.get("y", (count, horizon, targets))
        np.add(
            (residuals @ weight.T).reshape(count, targets, horizon), effects[..., history:], y.mT
        )
        if self.recent:
            recent = self._recent(x, history).reshape(count, self.recent * channels)
            y += (recent @ ctx.tensors["recent_weight"].T).reshape(y.shape)
        return y

    def backward(self, gradient: Array, ctx: Context) -> Array:
        x, weight, targets = ctx.x, ctx.tensors["weight"], ctx.output_sizes[1]
        count, channels, (horizon, history) = len(x), ctx.input_sizes[1], weight.shape
        rows, flat = gradient.mT.reshape(-1, horizon), gradient.reshape(count, -1)
        ctx.set_gradient_to_product("weight", rows.T, ctx.saved["residuals"])
        residuals_grad = (rows @ weight).reshape(count, targets, history).mT
        effects_grad = np.concatenate([-residuals_grad, gradient], axis=1)
        effects_grad[:, :history] -= effects_grad.sum(axis=1, keepdims=True) / history
        ctx.set_gradient_to_product(
            "effects", effects_grad.reshape(-1, targets).T, x.reshape(-1, channels)
        )
        if self.recent:
            ctx.set_gradient_to_product(
                "recent_weight", flat.T, self._recent(x, history).reshape(count, -1)
            )
        if not ctx.needs_input_gradient:
            return NO_GRADIENT
        result: Array = effects_grad @ ctx.tensors["effects"]
        result[:, :history, :targets] += residuals_grad
        if self.recent:
            recent = self._recent(result, history)
            recent += (flat @ ctx.tensors["recent_weight"]).reshape(recent.shape)
        return result
