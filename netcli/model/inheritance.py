"""Taking over the encoders and decoder that imported weights were trained with."""

import copy
from collections.abc import Sequence

from netcli.data.names import name_key
from netcli.errors import NetcliError, listed, quoted
from netcli.features.base import Codec
from netcli.features.decoders import NumberDecoder
from netcli.model.model import Model
from netcli.model.weights import Weights
from netcli.notices import notify
from netcli.options import plain
from netcli.spec.sections import Input, Output, Spec


def adopt_codecs(spec: Spec, weights: Weights) -> Weights:
    """Carry over what a model's encoders learned, without which its weights mean nothing."""
    if weights.model is None:
        return weights
    source = copy.deepcopy(weights.model.spec)
    origins = [_origin_of(position, spec, source) for position in range(len(spec.inputs))]
    for input, origin in zip(spec.inputs, origins, strict=True):
        if origin is not None:
            _adopt_input(input, copy.deepcopy(source.inputs[origin]), weights.file)
    unfit = _misled_layers(spec, origins, weights.model)
    if unfit and not weights.partial:
        columns = "; ".join(listed(input.column_names) or "an array" for input in source.inputs)
        raise NetcliError(
            f"these weights were trained on other inputs, or in another order: {columns}. "
            "Match them, or pass --partial to start the layers that read them afresh.",
            weights.file,
        )
    _adopt_output(spec.output, source.output, weights)
    return weights._replace(unfit=unfit)


def _origin_of(position: int, spec: Spec, source: Spec) -> int | None:
    """Which of the source's inputs reads the same things as the spec's input at `position`."""
    mine = spec.inputs[position]
    names = set(mine.column_names)
    same_columns = [
        at for at, each in enumerate(source.inputs) if names and names == set(each.column_names)
    ]
    same_name = [
        at for at, each in enumerate(source.inputs) if mine.name and mine.name == each.name
    ]
    same_place = [position] if len(spec.inputs) == len(source.inputs) else []
    for candidate in (*same_name, *same_place):
        if candidate in same_columns or (
            not same_columns and _may_stand_for(names, candidate, source)
        ):
            return candidate
    return next(iter(same_columns), None)


def _may_stand_for(names: set[str], position: int, source: Spec) -> bool:
    """Columns that are all new may be the old ones renamed. A mix of old and new is not."""
    theirs = source.inputs[position].column_names
    are_new = not any(names.intersection(input.column_names) for input in source.inputs)
    return not names or not theirs or (are_new and len(names) == len(theirs))


def _misled_layers(spec: Spec, origins: list[int | None], source: Model) -> frozenset[str]:
    """The source's first layers with weights, where the spec would feed them something else."""
    network = source.network
    prefixes = [f"input.{input.name or at}" for at, input in enumerate(spec.inputs)]
    feeding = dict(zip(prefixes, origins, strict=True))
    roots = [chain for at, chain in enumerate(network.inputs) if feeding.get(chain.name, at) != at]
    if origins != list(range(len(network.inputs))):
        roots.append(network.main)
    firsts = (next((node for node in root.walk() if node.tensors()), None) for root in roots)
    return frozenset(node.name for node in firsts if node)


def _adopt_input(mine: Input, theirs: Input, file: str) -> None:
    names, their_names = mine.column_names, theirs.column_names
    if not names or set(names) == set(their_names):
        mine.columns = theirs.columns
    elif their_names:
        notify(f"{file} was trained on {listed(their_names)}, which {listed(names)} now stand for.")
    if mine.encoder:
        _require_agreement(mine.encoder, theirs.encoder, file)
    mine.encoder = theirs.encoder
    if mine.shape is None and not getattr(mine.encoder, "size", None):
        mine.shape = theirs.shape


def _adopt_output(mine: Output, theirs: Output, weights: Weights) -> None:
    same_number = isinstance(theirs.decoder, NumberDecoder) and mine.targets == theirs.targets
    if theirs.decoder and (same_number or not weights.partial):
        if mine.decoder:
            _require_agreement(mine.decoder, theirs.decoder, weights.file)
        mine.decoder, mine.target = theirs.decoder, retargeted(theirs.targets, mine.targets) or None


def retargeted(learned: Sequence[str], asked: Sequence[str]) -> list[str]:
    """The columns that hold a trained net's targets, in the order of its outputs."""
    if not learned or not asked or set(map(name_key, asked)) == set(map(name_key, learned)):
        return list(learned or asked)
    fix = "For another target, give it a new head with init --weights --partial."
    if len(asked) != len(learned) or set(map(name_key, asked)) & set(map(name_key, learned)):
        raise NetcliError(f"the net was trained for {listed(learned)}, not {listed(asked)}. {fix}")
    notify(
        f"the net was trained for {listed(learned)}, which {listed(asked)} now stands for. {fix}"
    )
    return list(asked)


def _require_agreement(mine: Codec, theirs: Codec | None, file: str) -> None:
    ours, learned = plain(mine), plain(theirs) or {}
    for key in ("type", *mine.written()):
        if key == "size" and theirs:  # A convolutional trunk takes pictures of any size.
            setattr(theirs, key, ours[key])
        elif ours.get(key) != learned.get(key):
            raise NetcliError(
                f"the weights in {file} were trained with {key}: {quoted(learned.get(key))} for "
                f"this {mine.family}. Remove or match the {key} here"
                f"{', or pass --partial for a new head' if mine.family == 'decoder' else ''}.",
                mine.place(key),
            )
