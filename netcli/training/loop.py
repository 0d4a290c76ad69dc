"""The training loop of one net. It can pause after any step, and go on from a saved state."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import add
from typing import Any, NamedTuple

import numpy as np

from netcli.arrays import Array, Values
from netcli.engine.inference import Inference
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError
from netcli.layers.normalization import BatchNorm
from netcli.progress import Epoch, Status
from netcli.system import machine
from netcli.system.spill import writable_copy
from netcli.training.cluster import Cluster
from netcli.training.prepare import Prepared
from netcli.training.stepper import Stepper
from netcli.training.validation import Validation, mean_loss

_DIVERGED = 100  # Times the loss of the untrained net.


class DivergedError(NetcliError):
    pass


@dataclass
class Counters:
    step: int = 0
    # For each head, in this epoch so far: the summed loss, and what to divide it by.
    totals: list[float] = field(default_factory=list)
    divisors: list[float] = field(default_factory=list)
    best_epoch: int = 0
    history: list[Epoch] = field(default_factory=list)


class State(NamedTuple):
    """All that a member needs to go on. Randomness is keyed by the step, so it has no state."""

    counters: dict[str, Any]
    arrays: Tensors


class Outcome(NamedTuple):
    tensors: Tensors
    best_epoch: int
    history: list[Epoch]
    held_out_outputs: Sequence[Values]  # As `Validation` keeps them.


class Member:
    def __init__(
        self, prepared: Prepared, index: int, cluster: Cluster, state: State | None
    ) -> None:
        self._index, self._cluster, self._objective = index, cluster, prepared.objective
        self._settings, self._start = prepared.settings, prepared.model.members[index].tensors
        self._training, self._last_epoch = prepared.training_rows(index), prepared.last_epoch(index)
        self._stepper = Stepper(
            prepared.network,
            self._start,
            prepared.objective,
            prepared.settings.section,
            index,
            cluster,
        )
        net = Inference(
            self._stepper.network, self._stepper.parameters.tensors, tensors_change=True
        )
        # A fold with no peak would choose an epoch from before the peaks were learned.
        self._stops_early = stops = not prepared.split.has_peaks
        self._validation = Validation(
            self._objective, net, *prepared.validation_rows(index), cluster, stops_early=stops
        )
        self._current = self._stepper.parameters.changing()
        self._best = {name: array.copy() for name, array in self._current.items()}
        is_averaged = self._settings.section.averaging > 0
        self._average = {name: x.copy() for name, x in self._current.items() if is_averaged}
        self._order, self._shuffled_epoch = writable_copy(self._training.positions), -1
        rows = len(self._order)
        # Batch norm cannot train on one row, so no batch is added for one.
        slots = prepared.network.slots.values()
        needs_pairs = any(
            isinstance(slot.node.layer, BatchNorm) and slot.is_trained for slot in slots
        )
        self._batches = max(math.ceil((rows - needs_pairs) / prepared.settings.batch_size), 1)
        self._counters = Counters()
        # The held-out loss that an epoch must get below, to be kept in place of the start.
        self._to_beat = self._validation.favour_start() if prepared.starts_fitted else math.inf
        if state:
            self._counters = Counters(**state.counters)
            self._counters.history = [Epoch(*epoch) for epoch in self._counters.history]
            for name, array in self._arrays().items():
                array[...] = state.arrays[name]

    def _arrays(self) -> Tensors:
        groups = {"now": self._current, "best": self._best, "moment": self._stepper.updater.state()}
        groups |= {"average": self._average, "validation": self._validation.state()}
        return {f"{key}.{name}": group[name] for key, group in groups.items() for name in group}

    def state(self) -> State:
        return State(vars(self._counters), self._arrays())

    @property
    def _is_finished(self) -> bool:
        done = len(self._counters.history)
        stale = done - self._counters.best_epoch
        return done >= self._last_epoch or stale >= self._settings.patience

    def advance(self, seconds: float) -> Status:
        """Train for about this long, and at least one step. Pausing changes no result."""
        deadline = time.monotonic() + seconds
        # A loss that is not finite is reported in place of any warning.
        with machine.one_blas_thread(), np.errstate(all="ignore"):
            while not self._is_finished and self._train_until(deadline):
                pass
        steps = self._batches * self._last_epoch
        fraction = 1.0 if self._is_finished else self._counters.step / steps
        return Status(fraction, self._counters.history, self._is_finished)

    def _train_until(self, deadline: float) -> bool:
        """To the end of the epoch, at most. Returns whether there is time left."""
        counters, settings, examples = self._counters, self._settings, self._training.examples
        schedule, steps = settings.section.schedule, self._batches * settings.epochs
        epoch, first = divmod(counters.step, self._batches)
        order = self._shuffled(epoch)
        for batch in range(first, self._batches):
            # All are of one size: a last batch of a few rows would end the epoch on a wild step.
            start, stop = (len(order) * at // self._batches for at in (batch, batch + 1))
            rate = settings.learning_rate * schedule.factor(counters.step, steps)
            counters.step += 1
            totals, divisors = self._stepper.step(examples, order[start:stop], rate, counters.step)
            counters.totals = list(map(add, counters.totals, totals)) if batch else totals
            counters.divisors = list(map(add, counters.divisors, divisors)) if batch else divisors
            if not math.isfinite(sum(totals)):
                raise self._diverged("is no longer a finite number")
            if stop == len(order):
                self._end_epoch()
            if self._cluster.agree(time.monotonic() > deadline):
                return False
        return True

    def _shuffled(self, epoch: int) -> Array:
        if epoch != self._shuffled_epoch:
            self._order[:] = self._training.positions
            random = np.random.default_rng([self._settings.section.seed, self._index, epoch])
            random.shuffle(self._order)
            self._shuffled_epoch = epoch
        return self._order

    def _end_epoch(self) -> None:
        for array in self._arrays().values() if self._cluster.size > 1 else ():
            self._cluster.copy_from_first(array)  # Processors of different kinds may round apart.
        # Early on the window is a third of the epochs so far, so that it forgets the first ones.
        done = len(self._counters.history) + 1
        window = min(self._settings.section.averaging * self._settings.epochs, done / 3)
        for name, average in self._average.items():
            average += (self._current[name] - average) / max(window, 1)
        self._swap_average()
        self._validate()
        self._swap_average()

    def _swap_average(self) -> None:
        for name, average in self._average.items():
            average[...], self._current[name][...] = self._current[name], average.copy()

    def _validate(self) -> None:
        """Record the epoch's losses, and keep its tensors if they are the best so far."""
        counters = self._counters
        held_out = self._validation.loss()
        if not math.isfinite(held_out or 0):
            raise self._diverged("on the held-out rows is no longer a finite number")
        loss = self._objective.value([counters.totals, counters.divisors])
        counters.history.append(Epoch(loss, held_out))
        best = counters.history[counters.best_epoch - 1].validation_loss
        best = best if counters.best_epoch else self._to_beat
        if held_out is None or best is None or held_out < best or not self._stops_early:
            counters.best_epoch = len(counters.history)
            for name, array in self._current.items():
                self._best[name][...] = array

    def outcome(self) -> Outcome:
        """The best epoch's tensors, or the latest in the first epoch. Training ends here."""
        counters = self._counters
        if counters.history:
            for name, array in self._current.items():
                array[...] = self._best[name]
        if counters.best_epoch:
            self._require_no_blowup(counters.history[counters.best_epoch - 1].loss)
        if not all(np.isfinite(array).all() for array in self._current.values()):
            raise self._diverged("drove a weight past the largest number")
        return Outcome(
            self._stepper.parameters.tensors,
            counters.best_epoch,
            counters.history,
            self._validation.outputs,
        )

    def _require_no_blowup(self, loss: float) -> None:
        if self._is_finished and loss > _DIVERGED:
            net = Inference(self._stepper.network, self._start)
            untrained = mean_loss(self._objective, net, self._training, self._cluster)
            if loss > _DIVERGED * untrained:
                raise self._diverged(f"grew from {untrained:.3g} to {loss:.3g}")

    def _diverged(self, what: str) -> DivergedError:
        epoch = (self._counters.step - 1) // self._batches + 1
        return DivergedError(
            f"training diverged: by epoch {epoch} the loss {what}. No model was saved. Try a "
            f"--learning-rate below {self._settings.learning_rate:g}, or training.clip_norm, and "
            "scale large inputs with `encoder: number`."
        )
