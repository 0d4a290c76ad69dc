"""Which imported tensors a net takes: all of them, or those that fit."""

from netcli.arrays import describe
from netcli.engine.network import Network, Node, dotted
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError, counted, listed, quoted
from netcli.features.decoders import ClassDecoder
from netcli.layers.base import Trainable
from netcli.model.model import Model
from netcli.model.weights import Weights
from netcli.notices import notify
from netcli.options import plain
from netcli.spec.sections import Spec


def offered_tensors(spec: Spec, weights: Weights) -> list[Tensors]:
    """For each member, the file's tensors, less those whose meaning would change in this net."""
    source = weights.model
    if source is None or not weights.partial:
        return weights.members
    unfit = weights.unfit | {_head_for_other_outputs(spec, source)}
    names = [name for name, slot in source.network.slots.items() if slot.node.name not in unfit]
    return [{name: member[name] for name in names} for member in weights.members]


def matching_tensors(
    spec: Spec, network: Network, literals: Tensors, imported: list[Tensors], weights: Weights
) -> list[Tensors]:
    """For each member of the ensemble, the imported tensors that it takes."""
    if len(imported) not in (1, spec.ensemble):
        message = f"this is an ensemble of {len(imported)}. Set ensemble: {len(imported)}."
        raise NetcliError(message, weights.file)
    for tensors in imported if not weights.partial else ():
        _require_all(network, literals, tensors, weights.file)
    chosen = _partial_choice(network, imported[0], weights) if weights.partial else imported[0]
    for name in literals.keys() & chosen:
        message = f"both the spec and this file give {quoted(name)}. Remove it from the spec."
        raise NetcliError(message, weights.file)
    _require_stated([network.slots[name].node for name in chosen], weights)
    taken = [{name: tensors[name] for name in chosen} for tensors in imported]
    return taken * (spec.ensemble // len(taken))


def _require_stated(nodes: list[Node], weights: Weights) -> None:
    """Refuse a default that the weights may not have been trained with."""
    source = (
        {node.name: node.layer for node in weights.model.network.nodes()} if weights.model else {}
    )
    for node in nodes:
        for key in node.layer.unstated_for_import() if isinstance(node.layer, Trainable) else ():
            if getattr(source.get(node.name), key, None) != getattr(node.layer, key):
                raise NetcliError(
                    f"layer {node.name} ({node.layer.type}) takes its weights from {weights.file}, "
                    f"but their shapes do not tell its `{key}`. Set it as it was in training.",
                    node.layer.place(),
                )


def _require_all(network: Network, literals: Tensors, tensors: Tensors, file: str) -> None:
    faults = []
    for name, slot in network.slots.items():
        needed = describe(slot.tensor.shape)
        if name not in tensors and name not in literals:
            faults.append(f"missing: {quoted(name)} {needed}")
        elif name in tensors and (found := tensors[name].shape) != slot.tensor.shape:
            hint = " (is it layout: in_out?)" if found[::-1] == slot.tensor.shape else ""
            faults.append(f"misshapen: {quoted(name)} is {describe(found)}, not {needed}{hint}")
    faults += [
        f"extra: {quoted(name)} {describe(values.shape)}"
        for name, values in tensors.items()
        if name not in network.slots
    ]
    if faults:
        fix = "Give the layers these names and sizes, or pass --partial to load what matches."
        raise NetcliError("\n  ".join(["the tensors do not fit the net.", *faults, fix]), file)


def _partial_choice(network: Network, tensors: Tensors, weights: Weights) -> list[str]:
    """Layers load whole or not at all."""
    source = weights.model
    theirs = {node.name: node for node in source.network.nodes()} if source else {}
    owners = {name[:at] for name in tensors for at, letter in enumerate(name) if letter == "."}
    chosen: list[str] = []
    diverged_at = None
    for node in network.nodes():
        shapes = {dotted(node.name, name): each.shape for name, each in node.tensors().items()}
        found = {name: tensors[name].shape for name in shapes if name in tensors}
        fits = found == shapes and (source is None or _same_kind(node, theirs.get(node.name)))
        if source is None and not shapes:
            fits = bool(node.children) or node.name not in owners
        if fits and shapes:
            if diverged_at and node.name.replace(".", "").isdecimal():
                raise NetcliError(
                    f"layer {node.name} matches only by position, after the nets differ at layer "
                    f"{diverged_at}. Give it a new name, so that it starts afresh.",
                    node.layer.place(),
                )
            chosen += shapes
        elif not fits:
            diverged_at = diverged_at or node.name
    if not chosen:
        raise NetcliError(
            f"none of its tensors ({listed(weights.members[0])}) fits a layer of the net "
            f"({listed(network.slots)}). Give the layers the same names and sizes.",
            weights.file,
        )
    loaded = set(chosen)
    fresh = [name for name in network.slots if name not in loaded]
    unused = [name for name in weights.members[0] if name not in loaded]
    notify(
        f"loaded {counted(len(chosen), 'tensor')} from {weights.file}. Starting afresh: "
        f"{listed(fresh, 50) or 'none'}. Not used: {listed(unused, 50) or 'none'}."
    )
    return chosen


def _same_kind(mine: Node, theirs: Node | None) -> bool:
    return theirs is not None and mine.layer.type == theirs.layer.type


def _head_for_other_outputs(spec: Spec, source: Model) -> str | None:
    """The name of the source's last layer with tensors, unless its outputs mean the same here."""
    if not source.network.slots:
        return None
    mine, theirs = spec.output.decoder, source.spec.output.decoder
    if isinstance(theirs, ClassDecoder):
        is_same = isinstance(mine, ClassDecoder) and mine.labels == theirs.labels
    else:
        is_same = plain(mine) == plain(theirs) and spec.output.targets == source.spec.output.targets
    return None if is_same else list(source.network.slots.values())[-1].node.name
