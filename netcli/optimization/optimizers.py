"""Update rules, with PyTorch's formulas and defaults.

Each works in place on flat values, and uses up the gradient as its scratch space.
"""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np

from netcli.arrays import Array
from netcli.engine.network import Network
from netcli.kernels.matmul import orthogonalized
from netcli.layers.linear import Linear
from netcli.options import Component, Count, Fraction, NonNegative, Positive, Schema, option

Arrays = Sequence[Array]


class Optimizer(Component, family="optimizer"):
    """A rule that turns gradients into steps."""

    # The default learning rate, relative to Adam's.
    relative_rate: ClassVar[float] = 1.0

    weight_decay: NonNegative = option("Adds this times each value to its gradient.", default=0.0)

    @property
    def moments(self) -> int:
        """How many running averages it keeps for each value."""
        raise NotImplementedError

    def coefficients(self, rate: float, step: int) -> Sequence[float]:
        """The numbers that `update` needs at `step`, counted from 1."""
        raise NotImplementedError

    def update(self, values: Array, gradient: Array, moments: Arrays, coefficients: Arrays) -> None:
        raise NotImplementedError

    def decay(self, values: Array, gradient: Array, rate: float) -> None:
        gradient += self.weight_decay * values


class Sgd(Optimizer, type="sgd"):
    """Gradient descent, with optional momentum."""

    relative_rate = 10.0

    momentum: Fraction = option("The share of the last step that is kept.", default=0.0)

    @property
    def moments(self) -> int:
        return 1 if self.momentum else 0

    def coefficients(self, rate: float, step: int) -> Sequence[float]:
        return rate, self.momentum

    def update(self, values: Array, gradient: Array, moments: Arrays, coefficients: Arrays) -> None:
        rate, momentum = coefficients
        direction = gradient
        if moments:
            direction = moments[0]
            direction *= momentum
            direction += gradient
        values -= np.multiply(direction, rate, gradient)


class Adam(Optimizer, type="adam"):
    """Steps by the running mean of the gradient over its running root mean square."""

    betas: Annotated[list[Fraction], Schema(minItems=2, maxItems=2)] = option(
        "How slowly the two averages forget.", factory=lambda: [0.9, 0.999]
    )
    eps: Positive = option("Added to the denominator.", default=1e-8)

    @property
    def moments(self) -> int:
        return 2

    def coefficients(self, rate: float, step: int) -> Sequence[float]:
        # The moments are kept as plain decayed sums. Their (1 - beta) factors and the bias
        # corrections fold into the step size and eps, which saves four passes over the values.
        first, second = self.betas
        mean_scale = (1 - first) / (1 - first**step)
        root_scale = math.sqrt((1 - second) / (1 - second**step))
        return first, second, self.eps / root_scale, rate * mean_scale / root_scale

    def update(self, values: Array, gradient: Array, moments: Arrays, coefficients: Arrays) -> None:
        (total, squares), (first, second, eps, step_size) = moments, coefficients
        total *= first
        total += gradient
        squares *= second
        squares += np.square(gradient, gradient)
        step = np.sqrt(squares, gradient)
        step += eps
        np.divide(total, step, step)
        step *= step_size
        values -= step


class AdamW(Adam, type="adamw"):
    """Adam with weight decay applied to the values directly."""

    weight_decay: NonNegative = option(
        "Each step shrinks the values by this times the rate.", default=0.01
    )

    def decay(self, values: Array, gradient: Array, rate: float) -> None:
        values *= 1 - rate * self.weight_decay


class Muon(AdamW, type="muon"):
    """Steps a linear layer's weight as far in every direction, by orthogonalising its momentum
    (Jordan et al. 2024). Every other tensor takes the steps of adamw.
    """

    layers: Count | None = option(
        "Only so many first linear layers of the main chain. Left out, all linear layers. Frozen "
        "ones do not count, nor do those that give an output.",
        default=None,
    )
    lr_multiplier: Positive = option("Multiplies the rate of their weights.", default=1.0)
    momentum: Fraction = option("Their Nesterov momentum.", default=0.95)
    iterations: Annotated[Count, Schema(maximum=20)] = option(
        "Of Newton-Schulz. Fewer are quicker, and lengthen the weakest directions less.", default=5
    )

    def matrices(self, network: Network) -> list[str]:
        """The tensors that take `update_matrix` in place of `update`."""
        lasts = {slot.name for slot in network.last_weights() if slot is not None}
        nodes = network.main.walk() if self.layers else network.nodes()
        slots = (
            x for node in nodes if isinstance(node.layer, Linear) for x in network.slots_of(node)
        )
        hidden = (slot for slot in slots if slot.is_drawn and slot.name not in lasts)
        return [slot.name for slot in hidden if slot.is_trained][: self.layers]

    def update_matrix(self, values: Array, gradient: Array, velocity: Array, rate: float) -> None:
        velocity *= self.momentum
        velocity += gradient
        gradient += self.momentum * velocity
        step = orthogonalized(gradient, self.iterations)
        # This gives it the size of a usual step of Adam's, whose values average 0.2.
        step *= rate * 0.2 * math.sqrt(max(values.shape))
        values -= step


class RmsProp(Optimizer, type="rmsprop"):
    """Steps by the gradient over its running root mean square."""

    relative_rate = 0.3

    alpha: Fraction = option("How slowly the average forgets.", default=0.99)
    eps: Positive = option("Added to the denominator.", default=1e-8)

    @property
    def moments(self) -> int:
        return 1

    def coefficients(self, rate: float, step: int) -> Sequence[float]:
        root_scale = math.sqrt(1 - self.alpha)  # Folded in as for Adam.
        return self.alpha, self.eps / root_scale, rate / root_scale

    def update(self, values: Array, gradient: Array, moments: Arrays, coefficients: Arrays) -> None:
        (squares,), (alpha, eps, step_size) = moments, coefficients
        squares *= alpha
        squares += np.square(gradient)
        gradient /= np.sqrt(squares) + eps
        gradient *= step_size
        values -= gradient
