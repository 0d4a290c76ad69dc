"""Advancing the members of a run in short slices, with progress and checkpoints between."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from netcli.progress import Observer
from netcli.training.checkpoint import Checkpoint, Identity
from netcli.training.cluster import Cluster
from netcli.training.loop import DivergedError, Job, Member, Outcome, State
from netcli.training.parallel import team_for

_SLICE_SECONDS = 0.25
# Waiting this many times as long as the last checkpoint took keeps their cost near 1%.
_CHECKPOINT_SPACING = 100
_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 55.0


def drive(
    job: Job,
    identity: Identity,
    checkpoint: Checkpoint | None,
    cluster: Cluster,
    observer: Observer,
) -> tuple[list[Outcome], bool]:
    """Each member's outcome, and whether the run finished. Only rank 0 has the `checkpoint`."""
    restored = cluster.agree(checkpoint.restore(identity) if checkpoint else None)
    afresh: Sequence[State | None] = [None] * len(job.members)
    due = time.monotonic() + _SHORTEST_WAIT
    with _forgetting_divergence(checkpoint), team_for(job, restored or afresh, cluster) as team:
        while True:
            statuses = team.each(Member.advance, _SLICE_SECONDS / team.turns)
            observer.training(statuses, job.settings.epochs)
            if all(status.is_finished for status in statuses):
                return team.each(Member.outcome), True
            is_stopping = any(cluster.gather(observer.wants_to_stop()))
            began = time.monotonic()
            if cluster.agree(checkpoint is not None and (is_stopping or began > due)):
                states = team.each(Member.state)
                if checkpoint:
                    checkpoint.save(identity, states)
                due = time.monotonic() + _wait_after(time.monotonic() - began)
            if is_stopping:
                return team.each(Member.outcome), False


def _wait_after(cost: float) -> float:
    """Under a minute, unless checkpoints would then cost over 2%."""
    wait = _CHECKPOINT_SPACING * cost
    return max(min(wait, _LONGEST_WAIT), 0.55 * wait, _SHORTEST_WAIT)


@contextmanager
def _forgetting_divergence(checkpoint: Checkpoint | None) -> Iterator[None]:
    try:
        yield
    except DivergedError:
        if checkpoint:
            checkpoint.remove()  # It could only diverge again.
        raise
