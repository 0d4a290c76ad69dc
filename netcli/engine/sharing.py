"""Resolving `shares`: the layer that owns the tensors which another uses, and whether they fit."""

from collections.abc import Mapping

from netcli.arrays import describe
from netcli.errors import NetcliError, listed, quoted, suggestion
from netcli.layers.base import Container, Layer, Tensor, Trainable


def owners_of(layers: Mapping[str, Layer]) -> dict[str, str]:
    """Map the full name of each layer that shares tensors to that of the layer that it names."""
    owners: dict[str, str] = {}
    for name, layer in layers.items():
        if isinstance(layer, Trainable) and layer.shares and name not in owners:
            owner = _find(layer.shares, name, layers)
            if _is_inside(name, owner) or _is_inside(owner, name):
                raise _error(name, layer, f"cannot share {owner}, which is or holds itself")
            owners |= _paired(name, owner, layers)
    for name in owners:
        path = [name]
        while (next_name := owners.get(path[-1])) and next_name not in path:
            path.append(next_name)
        if next_name == name:
            cycle = " shares ".join([*path, name])
            raise _error(name, layers[name], f"is in a cycle: {cycle}", "Remove one `shares`.")
        if isinstance(layer := layers[name], Trainable) and layer.literals():
            fix = f"Give them to {path[-1]} alone."
            raise _error(name, layer, "shares its tensors, and so cannot give its own", fix)
    return owners


def _is_inside(name: str, container: str) -> bool:
    return f"{name}.".startswith(f"{container}.")


def _find(wanted: str, name: str, layers: Mapping[str, Layer]) -> str:
    """Look a name up among the layers beside the one `name`, then further out, then anywhere."""
    parts = name.split(".")
    nearby = (".".join([*parts[:depth], wanted]) for depth in reversed(range(len(parts))))
    found = [full for full in nearby if full in layers and full != name][:1]
    found = found or [full for full in layers if full.endswith(f".{wanted}") and full != name]
    if len(found) == 1:
        return found[0]
    if found:
        fix = f"Give one in full: {listed(found)}."
        raise _error(name, layers[name], f"shares {quoted(wanted)}, which names several", fix)
    if _is_inside(name, wanted) or name.endswith(f".{wanted}"):
        raise _error(name, layers[name], "cannot share itself")
    known = [layer.name for layer in layers.values() if layer.name]
    fix = suggestion(wanted, known).strip() or "Give that `name` to the layer that it shares."
    raise _error(name, layers[name], f"shares {quoted(wanted)}, but no layer has that name", fix)


def _paired(name: str, owner: str, layers: Mapping[str, Layer]) -> dict[str, str]:
    """Pair a layer with its owner or, in containers, the layers with tensors, in their order."""

    def leaves(root: str) -> list[str]:
        is_container = isinstance(layers[root], Container)
        return [
            full
            for full, layer in layers.items()
            if (_is_inside(full, root) if is_container else full == root)
            if isinstance(layer, Trainable) and not isinstance(layer, Container)
        ]

    ours, theirs = leaves(name), leaves(owner)
    if not theirs:
        raise _error(name, layers[name], f"shares {owner}, which has no tensors")
    kinds = [[layers[full].type for full in names] for names in (ours, theirs)]
    if kinds[0] != kinds[1] and sorted(kinds) != [["embedding"], ["linear"]]:
        problem = f"has the tensors of {listed(kinds[0]) or 'no layer'}, but {owner} has those of "
        fix = "Only an embedding and a linear layer can differ in type."
        raise _error(name, layers[name], problem + listed(kinds[1]), fix)
    return dict(zip(ours, theirs, strict=True))


def shared_tensors(
    name: str, layer: Layer, ours: Mapping[str, Tensor], owner: str, theirs: Mapping[str, Tensor]
) -> list[str]:
    """List the tensors that a layer takes from its owner, or refuse ones that do not agree."""
    common = [key for key in ours if key in theirs]
    for key in common:
        if ours[key].shape != theirs[key].shape:
            needed, found = describe(ours[key].shape), describe(theirs[key].shape)
            problem = f"needs a {key} of shape {needed}, but that of {owner} is {found}"
            raise _error(name, layer, problem, "Give them the same sizes, and inputs of one size.")
    # A weight may be tied alone, as an embedding's is to a linear layer that has a bias.
    if ours.keys() != theirs.keys() and common != ["weight"]:
        problem = f"has the tensors {listed(ours)}, but {owner} has {listed(theirs)}"
        raise _error(name, layer, problem, "Give them the same options.")
    return common


def _error(name: str, layer: Layer, problem: str, fix: str = "Name another layer.") -> NetcliError:
    return NetcliError(f"layer {name} ({layer.type}) {problem}. {fix}", layer.place("shares"))
