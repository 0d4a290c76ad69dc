"""A schedule sets the learning rate for each step of a run."""

import math

from netcli.options import Component, NonNegative, option


class Schedule(Component, family="schedule"):
    """A learning rate schedule, which multiplies the peak rate by a factor at each step."""

    def factor(self, step: int, steps: int) -> float:
        """Return the factor at `step`, counted from 0, of a run of `steps`."""
        raise NotImplementedError


class Constant(Schedule, type="constant"):
    """A constant learning rate."""

    def factor(self, step: int, steps: int) -> float:
        return 1.0


class Cosine(Schedule, type="cosine"):
    """Cosine annealing from the peak rate to 0, updated at every step."""

    warmup: NonNegative = option(
        "A linear warmup: below 1, that fraction of the steps; from 1, that many steps.",
        default=0.0,
    )

    def factor(self, step: int, steps: int) -> float:
        warmup_steps = math.ceil(self.warmup * steps if self.warmup < 1 else self.warmup)
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        return 0.5 + 0.5 * math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))
