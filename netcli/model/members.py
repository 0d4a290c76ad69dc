"""The members of a model, and how their tensors are shared and named.

Every model is a list of weighted members. A spec with `ensemble: k` has k folds of one member each.
A blend of n networks has n members in each fold, listed network by network.
A tensor that all members share is one array, and is stored once.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors
from netcli.spec.sections import Spec


class Member(NamedTuple):
    """One network with its tensors. Members of the same spec hold the same `network` object."""

    spec: Spec  # Every size, label and default is explicit.
    network: Network
    tensors: Tensors
    weight: float = 1.0  # The weights in a fold sum to 1.
    fold: int = 0  # From 0 to `spec.ensemble - 1`. A fold's members have the same validation rows.


def ensemble_of(
    spec: Spec, network: Network, tensors: Iterable[Tensors] | None = None, weight: float = 1.0
) -> list[Member]:
    """Make a member of this network for each fold, with `tensors` for each if given."""
    tensors = [{} for _ in range(spec.ensemble)] if tensors is None else tensors
    return [Member(spec, network, named, weight, fold) for fold, named in enumerate(tensors)]


def by_network(members: Iterable[Member]) -> dict[Network, list[Member]]:
    """Group the members that have the same network, in their order."""
    groups: dict[Network, list[Member]] = {}
    for member in members:
        groups.setdefault(member.network, []).append(member)
    return groups


def read_inputs(members: Iterable[Member]) -> list[int]:
    """List the positions of the inputs that any of these members reads."""
    return sorted({index for member in members for index in member.network.read})


def by_fold(members: Iterable[Member]) -> list[list[Member]]:
    """Group the members whose outputs are blended, in their order."""
    folds: dict[int, list[Member]] = {}
    for member in members:
        folds.setdefault(member.fold, []).append(member)
    return list(folds.values())


def with_networks(members: Iterable[Member], change: Callable[[Network], Network]) -> list[Member]:
    """Change each member's network, so that members that shared one still do."""
    changed = cache(change)
    return [member._replace(network=changed(member.network)) for member in members]


def with_tensors(members: Iterable[Member], tensors: Iterable[Tensors]) -> list[Member]:
    """Give each member in turn these tensors, in place of those with the same names."""
    pairs = zip(members, tensors, strict=True)
    return [member._replace(tensors=member.tensors | new) for member, new in pairs]


def sharing_frozen(members: Sequence[Member]) -> list[Member]:
    """Make each frozen layer use the first member's arrays, wherever its tensors equal those."""
    first = members[0].tensors

    def equal_frozen_tensors(member: Member) -> Tensors:
        layers = map(member.network.slots_of, member.network.nodes())
        return {
            slot.name: first[slot.name]
            for slots in layers
            if not any(slot.multiplier or slot.name not in first for slot in slots)
            if all(are_equal(member.tensors[slot.name], first[slot.name]) for slot in slots)
            for slot in slots
        }

    return with_tensors(members, map(equal_frozen_tensors, members))


def are_equal(first: Array, second: Array) -> bool:
    """Whether two arrays hold the same values, which is quick if they are one array."""
    return first is second or np.array_equal(first, second)


def make_read_only(members: Iterable[Member]) -> None:
    """Make the members' arrays read-only, so that values cached from them cannot go stale."""
    for member in members:
        for values in member.tensors.values():
            values.flags.writeable = False


def shared_names(members: Sequence[Member]) -> set[str]:
    """Name the tensors that are one array in every member: all of them, for a single member."""
    first, *others = (member.tensors for member in members)
    return {name for name in first if all(other.get(name) is first[name] for other in others)}


def named_tensors(members: Sequence[Member]) -> Tensors:
    """Gather all tensors: shared ones by their names, and the others under `member.<k>.`."""
    shared = shared_names(members)
    return {
        name if name in shared else f"member.{index}.{name}": values
        for index, member in enumerate(members)
        for name, values in member.tensors.items()
    }


def member_of(name: str) -> tuple[int, str] | None:
    """Split a name such as `member.2.head.weight` into the member's index and the rest."""
    match = re.fullmatch(r"member\.([0-9]{1,9})\.(.+)", name, re.DOTALL)
    return (int(match[1]), match[2]) if match else None


def split_members(tensors: Tensors) -> list[Tensors]:
    """Undo `named_tensors`, giving each member's. If all are shared, there is one member."""
    members: dict[int, Tensors] = {}
    shared = {}
    for name, values in tensors.items():
        if parts := member_of(name):
            members.setdefault(parts[0], {})[parts[1]] = values
        else:
            shared[name] = values
    return [shared | members[index] for index in sorted(members)] or [shared]
