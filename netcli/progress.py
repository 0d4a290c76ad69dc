"""What a long job tells whoever is watching it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Epoch(NamedTuple):
    loss: float
    validation_loss: float | None


class Status(NamedTuple):
    """How far one member has got."""

    fraction: float
    history: list[Epoch]
    is_finished: bool


class Observer:
    """Watches in silence. Override what is of interest."""

    def reading(self, task: str, fraction: float | None) -> None:
        """Called for each batch of a pass over the data."""

    def training(self, members: Sequence[Status], epochs: int) -> None:
        """Called a few times a second."""

    def wants_to_stop(self) -> bool:
        """Asked as often as `training` is called. Yes ends the run with `Interrupted`."""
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
