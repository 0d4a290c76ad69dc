"""The tensors of an ensemble's members. One that they share is one array, and is stored once."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from netcli.engine.network import Network
from netcli.engine.parameters import Tensors


def sharing_frozen(network: Network, members: Iterable[Tensors]) -> list[Tensors]:
    """With the first member's arrays for each frozen layer in which another's are equal."""
    layers = [
        [slot.name for slot in slots]
        for slots in map(network.slots_of, network.nodes())
        if not any(slot.multiplier for slot in slots)
    ]
    result: list[Tensors] = []
    for member in members:
        first = result[0] if result else member
        alike = (
            names
            for names in layers
            if all(member[n] is first[n] or np.array_equal(member[n], first[n]) for n in names)
        )
        result.append(member | {name: first[name] for names in alike for name in names})
    return result


def make_read_only(members: Iterable[Tensors]) -> None:
    """Lock their arrays, once something has been derived that a change would not reach."""
    for member in members:
        for values in member.values():
            values.flags.writeable = False


def shared_names(members: Sequence[Tensors]) -> set[str]:
    """The tensors that are one array in every member: all of them, for a single net."""
    first, *others = members
    return {name for name in first if all(other.get(name) is first[name] for other in others)}


def named_by_member(members: Sequence[Tensors]) -> Tensors:
    """Shared tensors as they are, and each member's own under `member.<k>.`."""
    if len(members) <= 1:
        return members[0] if members else {}
    shared = shared_names(members)
    return {
        name if name in shared else f"member.{index}.{name}": values
        for index, member in enumerate(members)
        for name, values in member.items()
    }


def member_of(name: str) -> tuple[int, str] | None:
    """The member and the rest of a name such as `member.2.head.weight`."""
    match = re.fullmatch(r"member\.([0-9]{1,9})\.(.+)", name, re.DOTALL)
    return (int(match[1]), match[2]) if match else None


def split_members(tensors: Tensors) -> list[Tensors]:
    """The reverse of `named_by_member`. If all tensors are shared, there is one member."""
    members: dict[int, Tensors] = {}
    shared = {}
    for name, values in tensors.items():
        if parts := member_of(name):
            members.setdefault(parts[0], {})[parts[1]] = values
        else:
            shared[name] = values
    return [shared | members[index] for index in sorted(members)] or [shared]
