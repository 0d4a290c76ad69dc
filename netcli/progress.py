"""What a long job tells whoever is watching it, and how a prediction is cancelled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import Any, NamedTuple


class Epoch(NamedTuple):
    loss: float
    validation_loss: float | None


class Status(NamedTuple):
    """How far one member has got."""

    fraction: float
    history: list[Epoch]
    is_finished: bool


class Trial(NamedTuple):
    """How far one variant of a spec has got in a search."""

    number: int  # From 1.
    values: dict[str, Any]
    state: str = "running"  # Then done, dropped, diverged, failed, unfinished or cut short.
    loss: float | None = None  # On the held-out rows, once it has finished.
    pruning_losses: Sequence[float] = ()  # The early losses by which it was kept or dropped.
    parameters: int = 0  # Those that its members train.
    seconds: float = 0.0  # Summed over its members.
    error: str = ""


class Observer:
    """Watches in silence. Override what is of interest."""

    def reading(self, task: str, fraction: float | None) -> None:
        """Called for each batch of a pass over the data."""

    def training(self, members: Sequence[Status], epochs: int) -> None:
        """Called a few times a second."""

    def searching(self, closed: Sequence[Trial], running: Sequence[Trial], fraction: float) -> None:
        """Called a few times a second. A trial that is `closed` stays as it is."""

    def wants_to_stop(self) -> bool:
        """Asked as often as those two are called. Yes ends the run with `Interrupted`."""
        return False


_observer = ContextVar("observer", default=Observer())  # noqa: B039 (it has no state)


def observer() -> Observer:
    """Whoever is watching this call."""
    return _observer.get()


@contextmanager
def watched_by(watcher: Observer) -> Iterator[None]:
    token = _observer.set(watcher)
    try:
        yield
    finally:
        _observer.reset(token)


class CancelledError(Exception):
    """Nobody is waiting for the result of this call any more."""


_cancellation = ContextVar[Event | None]("cancellation", default=None)


@contextmanager
def cancelled_by(event: Event) -> Iterator[None]:
    token = _cancellation.set(event)
    try:
        yield
    finally:
        _cancellation.reset(token)


def raise_if_cancelled() -> None:
    if (event := _cancellation.get()) and event.is_set():
        raise CancelledError
