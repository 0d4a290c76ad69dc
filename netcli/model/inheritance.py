"""What a new net takes over from a model with its weights: encoders, decoders and layers."""

from dataclasses import replace
from typing import TypeVar

from netcli.errors import NetcliError, listed, quoted
from netcli.features.base import Codec
from netcli.features.feature import Feature
from netcli.forecasting.encoder import WindowEncoder, require_same_windows
from netcli.heads import Head
from netcli.heads.implied import with_decoder
from netcli.model.import_weights import Weights, counterpart
from netcli.model.model import Model
from netcli.model.signature import Signature, retargeted
from netcli.notices import notify
from netcli.options import plain

AnyCodec = TypeVar("AnyCodec", bound=Codec)


def inherit(signature: Signature, weights: Weights) -> tuple[Signature, Weights]:
    """Carry over what a model's encoders learned, without which its weights mean nothing."""
    source = weights.model
    if source is None:
        return signature, weights
    ours, theirs = signature.features[0].encoder, source.features[0].encoder
    if source.spec.series or isinstance(ours, WindowEncoder):
        require_same_windows(ours, theirs, weights.file)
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
    inherited = Signature(features, heads, None, source.signature.decimal_marks, signature.reserved)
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
    if isinstance(encoder, WindowEncoder):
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
