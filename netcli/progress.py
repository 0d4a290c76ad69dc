"""Progress callbacks for long jobs, and cancellation of a prediction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import Any, NamedTuple


class Epoch(NamedTuple):
    """The mean training loss and the validation loss of one epoch."""

    loss: float
    validation_loss: float | None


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

    def training(self, members: Sequence[Status], epochs: int) -> None:
        """Receive the progress of every member, a few times a second."""

    def searching(self, closed: Sequence[Trial], running: Sequence[Trial], fraction: float) -> None:
        """Receive the trials of a search, a few times a second. `closed` ones will not change."""

    def wants_to_stop(self) -> bool:
        """Whether training or a search should end now, with `Interrupted`."""
        return False


_observer = ContextVar("observer", default=Observer())  # noqa: B039 (it has no state)


def observer() -> Observer:
    """Return the progress observer of the current context."""
    return _observer.get()


@contextmanager
def watched_by(watcher: Observer) -> Iterator[None]:
    """Send the progress of the work in the block to `watcher`."""
    token = _observer.set(watcher)
    try:
        yield
    finally:
        _observer.reset(token)


class CancelledError(Exception):
    """The caller has stopped waiting for the result, as when a client disconnects."""


_cancellation = ContextVar[Event | None]("cancellation", default=None)


@contextmanager
def cancelled_by(event: Event) -> Iterator[None]:
    """Let `event` cancel the work in the block, at its next `raise_if_cancelled`."""
    token = _cancellation.set(event)
    try:
        yield
    finally:
        _cancellation.reset(token)


def raise_if_cancelled() -> None:
    if (event := _cancellation.get()) and event.is_set():
        raise CancelledError
