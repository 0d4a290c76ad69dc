"""The file beside the output from which a run can go on."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from netcli.errors import NetcliError
from netcli.model.file import KEY, load_model, require_savable
from netcli.model.model import Model
from netcli.model.tensor_files import (
    checksum,
    is_safetensors,
    read_document,
    read_tensors,
    write_tensors,
)
from netcli.notices import notify
from netcli.system.files import remove
from netcli.training.cluster import Cluster
from netcli.training.loop import State

_KEY = "netcli.checkpoint"
_FORMAT = 1
# Waiting this many times as long as the last checkpoint took keeps their cost near 1%.
_SPACING = 100
_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 55.0


class Identity(NamedTuple):
    """Digests of a run: of its spec, settings and data, and of the tensors that it starts from.

    A search also has a `budget`, as the flags that set it, which resuming may change.
    """

    run: str
    start: str
    budget: str = ""

    def continues(self, earlier: "Identity") -> bool:
        return (self.run, self.start) == (earlier.run, earlier.start)


def checkpoint_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.checkpoint")


class Checkpoint:
    """For the run that will write `output`."""

    def __init__(self, output: Path, resume: bool, force: bool) -> None:
        self.output, self._resume, self._force = output, resume, force
        self.path = checkpoint_path(output)

    def close_if_finished(self, identity: Identity) -> Model | None:
        """When resuming: the output, if it is this run's result. No checkpoint is left then."""
        if not self._resume or not is_safetensors(self.output):
            return None
        if read_document(self.output, KEY) is None:
            return None
        model = load_model(self.output)
        record = model.training
        if not record or record["interrupted"]:
            return None
        starts_from_output = checksum({}, model.tensors) == identity.start
        made_by = Identity(*record["identity"])
        # A run that saves over its own start can no longer see what that start was.
        is_ours = made_by.run == identity.run if starts_from_output else identity.continues(made_by)
        if self.path.exists():
            # Only a kill just after saving leaves both the result and its checkpoint.
            saved_by = (read_document(self.path, _KEY) or {}).get("identity")
            is_ours &= saved_by == list(made_by) and made_by.budget == identity.budget
        elif not is_ours and not starts_from_output:
            raise _other_run(self.output, "leave out --resume")
        elif is_ours and made_by.budget != identity.budget:
            raise NetcliError(
                f"cannot resume: this search has finished, with {made_by.budget}, and its trials "
                "are not kept. Leave out --resume to start afresh.",
                str(self.output),
            )
        if not is_ours:
            return None
        self.remove()
        notify(f"this run has already finished, so {self.output} stays as it is.")
        return model

    def restore(self, identity: Identity) -> list[State] | None:
        if not self.path.exists():
            if self._resume:
                notify(f"there is no checkpoint {self.path} yet: starting from the beginning.")
            return None
        try:
            document = read_document(self.path, _KEY) or {}
            arrays = read_tensors(self.path, document)
            made_by = Identity(*document["identity"])
            if document["format"] != _FORMAT or not identity.continues(made_by):
                raise _other_run(self.path, "pass --force in place of --resume")
        except NetcliError:
            if self._resume:
                raise
            self._give_up("not a checkpoint of this run", "Finish the run that left it")
            return None
        if made_by.budget != identity.budget and not self._resume:
            what = f"the checkpoint of a search with {made_by.budget}"
            self._give_up(what, "Pass --resume to keep its trials")
            return None
        # Even without --resume: starting afresh would only take longer to write the same bytes.
        states = [State(counters, {}) for counters in document["members"]]
        for key, array in arrays.items():
            index, name = key.split(".", 1)
            states[int(index)].arrays[name] = array
        return states

    def save(self, identity: Identity, states: Sequence[State]) -> None:
        arrays = {
            f"{index}.{name}": array
            for index, state in enumerate(states)
            for name, array in state.arrays.items()
        }
        members = [state.counters for state in states]
        write_tensors(
            self.path, arrays, _KEY, {"format": _FORMAT, "identity": identity, "members": members}
        )

    def remove(self) -> None:
        remove(self.path)

    def _give_up(self, what: str, way_on: str) -> None:
        """Let this run replace the file that is there, which takes `force`."""
        if not self._force:
            raise NetcliError(
                f"this file is {what}, and would be lost. {way_on}, choose another output with -o, "
                "or pass --force to start afresh.",
                str(self.path),
            )
        notify(f"{self.path} is from another run, and this one will replace it.")


def begin(
    start: Model, identity: Identity, checkpoint: Checkpoint | None, cluster: Cluster
) -> Model | list[State]:
    """The model of a run that has finished, or else any states to go on from.

    Only rank 0 has a `checkpoint`.
    """
    if finished := cluster.agree(checkpoint and checkpoint.close_if_finished(identity)):
        return finished
    if checkpoint:
        require_savable(start)
    if len(set(cluster.gather(identity))) > 1:
        raise NetcliError("the ranks read different data or specs. Give each the same files.")
    return cluster.agree(checkpoint.restore(identity) if checkpoint else None) or []


class Pace:
    """Checkpoints are under a minute apart, unless they would then cost over 2% of the time."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _SHORTEST_WAIT

    def is_due(self) -> bool:
        return time.monotonic() > self._due

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        wait = _SPACING * (time.monotonic() - began)
        self._due = time.monotonic() + max(min(wait, _LONGEST_WAIT), 0.55 * wait, _SHORTEST_WAIT)


def _other_run(path: Path, way_out: str) -> NetcliError:
    return NetcliError(
        "cannot resume: this comes from a run with other data, or another spec or settings. "
        f"Repeat that run's command, or {way_out} to start afresh.",
        str(path),
    )
