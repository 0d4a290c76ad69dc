"""Progress callbacks for long jobs, and cancellation of a prediction."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from threading import Event
from typing import Any, NamedTuple

from netcli.notices import assigned


class Epoch(NamedTuple):
    """The mean training loss and the validation loss of one epoch."""

    loss: float
    validation_loss: float | None
    # For the optimizer lbfgs: the penalty's strength, and the size of any sample that it fitted.
    alpha: float | None = None
    sample: int | None = None


class Status(NamedTuple):
    """The training progress of one ensemble member."""

    fraction: float
    history: list[Epoch]
    is_finished: bool


class Trial(NamedTuple):
    """The state of one trial of a hyperparameter search."""

    number: int  # From 1.
    values: dict[str, Any]
    state: str = "running"  # Then done, dropped, diverged, failed, unfinished or cut short.
    loss: float | None = None  # The validation loss, once it has finished.
    pruning_losses: Sequence[float] = ()  # The early losses by which it was kept or dropped.
    parameters: int = 0  # Those that its members train.
    seconds: float = 0.0  # Summed over its members.
    error: str = ""


class Observer:
    """Progress callbacks that do nothing. A subclass overrides those that it needs."""

    def reading(self, task: str, fraction: float | None) -> None:
        """Receive the progress of a pass over the data, after each batch."""

    def training(self, members: Sequence[Status], epochs: int, stage: str) -> None:
        """Receive the progress of every member, a few times a second. The main stage is ""."""

    def searching(
        self, finished: Sequence[Trial], running: Sequence[Trial], fraction: float
    ) -> None:
        """Receive the trials of a search, finished and running, a few times a second."""

    def wants_to_stop(self) -> bool:
        """Whether training or a search should end now, with `Interrupted`."""
        return False


_observer = ContextVar("observer", default=Observer())  # noqa: B039 (it has no state)


def observer() -> Observer:
    """Return the progress observer of the current context."""
    return _observer.get()


def watched_by(watcher: Observer) -> AbstractContextManager[None]:
    """Send the progress of the work in the block to `watcher`."""
    return assigned(_observer, watcher)


class CancelledError(Exception):
    """The caller has stopped waiting for the result, as when a client disconnects."""


_cancellation = ContextVar[Event | None]("cancellation", default=None)


def cancelled_by(event: Event) -> AbstractContextManager[None]:
    """Let `event` cancel the work in the block, at its next `raise_if_cancelled`."""
    return assigned(_cancellation, event)


def raise_if_cancelled() -> None:
    if (event := _cancellation.get()) and event.is_set():
        raise CancelledError
