"""The weights of another net, and the choice of those to take: all, or those that fit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from netcli.arrays import describe
from netcli.engine.network import Network, Node, dotted
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError, counted, listed, quoted
from netcli.features.base import Codec
from netcli.features.feature import Feature
from netcli.heads import Head
from netcli.heads.implied import with_decoder
from netcli.layers.base import Trainable
from netcli.model.build import layers_by_name
from netcli.model.file import KEY, load_model
from netcli.model.foreign_weights import new_names, read_foreign_tensors
from netcli.model.members import split_members
from netcli.model.model import Model
from netcli.model.signature import Signature, retargeted
from netcli.model.tensor_files import is_safetensors, read_document
from netcli.notices import notify
from netcli.options import plain
from netcli.spec.sections import Spec

AnyCodec = TypeVar("AnyCodec", bound=Codec)


class Weights(NamedTuple):
    """`model` is set where the file is a netcli model. `partial` lets some tensors not match."""

    file: str
    members: Sequence[Tensors]
    model: Model | None
    partial: bool
    # The model's layers whose inputs or outputs mean something else in the new net.
    unfit: frozenset[str] = frozenset()


def read_weights(path: Path, partial: bool) -> Weights:
    """From a netcli model, or from anyone's file of tensors."""
    if not is_safetensors(path) or read_document(path, KEY) is None:
        return Weights(str(path), split_members(read_foreign_tensors(path)), None, partial)
    model = load_model(path)
    model.require_one_net("give its weights to one", str(path))
    return Weights(str(path), [member.tensors for member in model.members], model, partial)


def named_for(spec: Spec, weights: Weights, rules: Mapping[str, str]) -> Weights:
    """With the names that the spec's layers have. `rules` map old starts of names to new ones."""
    if weights.model and rules:
        message = "a netcli model's layers keep their names. Give the spec's layers the same."
        raise NetcliError(f"--rename is for others' files: {message}", weights.file)
    if weights.model:
        return weights
    old = dict.fromkeys(name for member in weights.members for name in member)
    new = new_names(old, rules, layers_by_name(spec), weights.file)
    members = [{new[name]: each for name, each in member.items()} for member in weights.members]
    return weights._replace(members=members)


@contextmanager
def naming_strays(spec: Spec, weights: Weights | None) -> Iterator[None]:
    """Adds to an error the tensors that belong to no layer, whose sizes may be the missing ones."""
    try:
        yield
    except NetcliError as error:
        if weights is None or weights.model or weights.partial:
            raise
        starts = tuple(f"{name}." for name in layers_by_name(spec))
        if not (strays := [name for name in weights.members[0] if not name.startswith(starts)]):
            raise
        raise NetcliError(
            f"{error}\n{weights.file}: no layer takes {listed(strays)}. Name the layers to match, "
            "or change the file's names with --rename."
        ) from error


def offered_tensors(signature: Signature, weights: Weights) -> Sequence[Tensors]:
    """For each member, the file's tensors, less those whose meaning would change in this net."""
    source = weights.model
    if source is None or not weights.partial:
        return weights.members
    unfit = weights.unfit | _heads_for_other_outputs(signature, source)
    names = [name for name, slot in source.network.slots.items() if slot.node.name not in unfit]
    return [{name: member[name] for name in names} for member in weights.members]


def matching_tensors(
    members: int, network: Network, literals: Tensors, imported: list[Tensors], weights: Weights
) -> list[Tensors]:
    """For each member of the ensemble, the imported tensors that it takes."""
    if len(imported) not in (1, members):
        message = f"this is an ensemble of {len(imported)}. Set ensemble: {len(imported)}."
        raise NetcliError(message, weights.file)
    for tensors in imported if not weights.partial else ():
        _require_all(network, literals, tensors, weights.file)
    first = imported[0]
    chosen = _partial_choice(network, literals, first, weights) if weights.partial else first
    for name in literals.keys() & chosen:
        message = f"both the spec and this file give {quoted(name)}. Remove it from the spec."
        raise NetcliError(message, weights.file)
    _require_stated([network.slots[name].node for name in chosen], weights)
    taken = [{name: tensors[name] for name in chosen} for tensors in imported]
    return taken * (members // len(taken))


def _require_stated(nodes: list[Node], weights: Weights) -> None:
    """Refuse a default that the weights may not have been trained with."""
    source = (
        {node.name: node.layer for node in weights.model.network.nodes()} if weights.model else {}
    )
    for node in nodes:
        for key in node.layer.required_for_import() if isinstance(node.layer, Trainable) else ():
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
        fix = (
            "Give the layers these names and sizes, change the file's names with --rename, "
            "or pass --partial to load what matches."
        )
        raise NetcliError("\n  ".join(["the tensors do not fit the net.", *faults, fix]), file)


def _partial_choice(
    network: Network, literals: Tensors, tensors: Tensors, weights: Weights
) -> list[str]:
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
    fresh = [name for name in network.slots if name not in loaded and name not in literals]
    unused = [name for name in weights.members[0] if name not in loaded]
    notify(
        f"loaded {counted(len(chosen), 'tensor')} from {weights.file}. Starting afresh: "
        f"{listed(fresh, 50) or 'none'}. Not used: {listed(unused, 50) or 'none'}."
    )
    return chosen


def _same_kind(mine: Node, theirs: Node | None) -> bool:
    return theirs is not None and mine.layer.type == theirs.layer.type


def _heads_for_other_outputs(signature: Signature, source: Model) -> set[str]:
    """The source's last layer with tensors before each output that means something else here."""
    return {
        slot.node.name
        for position, theirs in enumerate(source.heads)
        if not (mine := counterpart(theirs, signature.heads)) or not theirs.means_the_same(mine)
        for slot in source.network.slots_before(position)[-1:]
    }


def counterpart(head: Head, others: Sequence[Head]) -> Head | None:
    """The head of another net that has this one's name or, where either has none, its target."""
    alike = (
        other
        for other in others
        if other.name == head.name
        or (None in (other.name, head.name) and list(other.targets) == list(head.targets))
    )
    return next(alike, None)


def inherit(signature: Signature, weights: Weights) -> tuple[Signature, Weights]:
    """Carry over what a model's encoders learned, without which its weights mean nothing."""
    source = weights.model
    if source is None:
        return signature, weights
    signature.require_same_examples(source.signature, weights.file)
    origins = [_origin_of(at, signature, source) for at in range(len(signature.features))]
    features = [
        feature if origin is None else _inherited_feature(feature, source.features[origin], weights)
        for feature, origin in zip(signature.features, origins, strict=True)
    ]
    unfit = _misled_layers(signature, origins, source)
    if unfit and not weights.partial:
        columns = "; ".join(listed(each.columns) or "an array" for each in source.features)
        raise NetcliError(
            f"these weights were trained on other inputs, or in another order: {columns}. "
            "Match them, or pass --partial to start the layers that read them afresh.",
            weights.file,
        )
    heads = [
        _inherited_head(head, counterpart(head, source.heads), weights) for head in signature.heads
    ]
    marks = source.signature.decimal_marks
    inherited = replace(signature, features=features, heads=heads, layout=None, decimal_marks=marks)
    if _columns(inherited) == _columns(source.signature):
        inherited = replace(inherited, layout=source.signature.layout)
    return inherited, weights._replace(unfit=unfit)


def _columns(signature: Signature) -> list[list[str]]:
    return [*(list(each.columns) for each in signature.features), signature.target_names]


def _origin_of(position: int, signature: Signature, source: Model) -> int | None:
    """Which of the source's features reads the same things as the one at `position`."""
    mine, theirs = signature.features[position], list(enumerate(source.features))
    names = set(mine.columns)
    same_columns = [at for at, each in theirs if names and names == set(each.columns)]
    same_name = [at for at, each in theirs if mine.name and mine.name == each.name]
    same_place = [position] if len(signature.features) == len(theirs) else []
    for candidate in (*same_name, *same_place):
        if candidate in same_columns or (
            not same_columns and _may_stand_for(names, candidate, source)
        ):
            return candidate
    return next(iter(same_columns), None)


def _may_stand_for(names: set[str], position: int, source: Model) -> bool:
    """Columns that are all new may be the old ones renamed. A mix of old and new is not."""
    theirs = source.features[position].columns
    are_new = names.isdisjoint(source.signature.input_names)
    return not names or not theirs or (are_new and len(names) == len(theirs))


def _misled_layers(
    signature: Signature, origins: list[int | None], source: Model
) -> frozenset[str]:
    """The source's first layers with weights, where they would be fed something else."""
    network = source.network
    prefixes = [f"input.{each.name or at}" for at, each in enumerate(signature.features)]
    feeding = dict(zip(prefixes, origins, strict=True))
    roots = [chain for at, chain in enumerate(network.inputs) if feeding.get(chain.name, at) != at]
    if origins != list(range(len(network.inputs))):
        roots.append(network.main)
    firsts = (next((node for node in root.walk() if node.tensors()), None) for root in roots)
    return frozenset(node.name for node in firsts if node)


def _inherited_feature(mine: Feature, theirs: Feature, weights: Weights) -> Feature:
    columns, encoder = mine.columns, theirs.encoder
    if not columns or set(columns) == set(theirs.columns):
        columns = theirs.columns
    elif theirs.columns:
        old, new = listed(theirs.columns), listed(columns)
        notify(f"{weights.file} was trained on {old}, which {new} now stand for.")
    if encoder.is_composite:
        return theirs
    if mine.stated_encoder:
        encoder = _agreed(mine.encoder, theirs.stated_encoder, weights.file)
    is_open = mine.shape is None and not getattr(encoder, "size", None)
    shape = theirs.shape if is_open else mine.shape
    inherited = replace(mine, encoder=encoder, shape=shape, step_limits=theirs.step_limits)
    typical = theirs.typical if shape == theirs.shape and not weights.partial else None
    return replace(inherited, typical=typical).reading(columns)


def _inherited_head(mine: Head, theirs: Head | None, weights: Weights) -> Head:
    if theirs is None or theirs.decoder is None:
        return mine
    # Under --partial a head is new, unless it is for the numbers whose scale the old one learned.
    if weights.partial and not (theirs.decoder.state and list(mine.targets) == theirs.targets):
        return mine
    decoder = _agreed(mine.decoder, theirs.decoder, weights.file) if mine.decoder else None
    head = replace(mine, targets=retargeted(theirs.targets, mine.targets))
    if not weights.partial:  # Then it is the same net, with the same faults.
        head = replace(head, calibration=theirs.calibration)
    return with_decoder(head, decoder or theirs.decoder)


def _agreed(mine: AnyCodec, theirs: AnyCodec | None, file: str) -> AnyCodec:
    """`theirs`, unless the spec states something else of it."""
    ours, learned = plain(mine), plain(theirs) or {}
    for key in ("type", *mine.written()):
        if key == "size" and theirs:  # A convolutional backbone takes images of any size.
            theirs = theirs.replace(size=ours[key])
        elif key in mine.adjustable and theirs:
            theirs = theirs.replace(**{key: ours.get(key)})
        elif ours.get(key) != learned.get(key):
            raise NetcliError(
                f"the weights in {file} were trained with {key}: {quoted(learned.get(key))} for "
                f"this {mine.family}. Remove or match the {key} here"
                f"{', or pass --partial for a new head' if mine.family == 'decoder' else ''}.",
                mine.place(key),
            )
    assert theirs
    return theirs
