"""Expanding an input's `pretrained` option into an encoder, a backbone's layers and tensors."""

from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from netcli.arrays import describe
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError, Place, quoted
from netcli.features import Encoder
from netcli.features.tokenizer import Tokenizer
from netcli.heads.entities import EntityDecoder, encoder_for_entities
from netcli.layers.attention import Attention, Positions
from netcli.layers.base import Layer
from netcli.layers.containers import Chain, Residual
from netcli.layers.embedding import Embedding
from netcli.model.signature import Signature
from netcli.options import build, plain
from netcli.pretrained.sources import PretrainedNet, catalogue, pretrained_net
from netcli.spec.sections import Input, Pretrained, Spec

_POOLING = ("mean", "max", "first", "last", "sum", "weighted_sum", "parallel")


def with_backbones(spec: Spec) -> Spec:
    """Add the encoder and layers of each pretrained network that a spec names. It is idempotent."""
    is_tagger = any(isinstance(output.decoder, EntityDecoder) for output in spec.outputs)
    inputs = [_with_backbone(input, is_tagger) for input in spec.inputs]
    if is_tagger:  # Then encoders of text, a backbone's or not, must keep each word's place.
        inputs = [
            x.replace(encoder=encoder_for_entities(x.encoder)) if x.encoder else x for x in inputs
        ]
    return spec.with_parts(inputs, spec.outputs)


def without_backbones(spec: Spec) -> Spec:
    """Remove the layers that `pretrained` supplies, leaving the spec as one would write it."""
    return spec.with_parts(list(map(Input.without_backbone, spec.inputs)), spec.outputs)


def _with_backbone(input: Input, is_tagger: bool) -> Input:
    """Put an input's backbone after its augmentation, frozen or set up for fine-tuning."""
    if (choice := input.pretrained_net) is None:
        return input
    place = input.place("pretrained") or Place("spec")
    net, layers = _net_of(input, choice), list(input.layers)
    choice = _resolved(choice, net, place)
    input = input.replace(pretrained=choice)
    encoder = _encoder(net, input.encoder, place)
    if not any(input.is_backbone(layer) for layer in layers):
        backbone = _first_blocks(net, choice)
        if is_tagger and isinstance(encoder, Tokenizer):
            unpooled = takewhile(lambda layer: layer.type not in _POOLING, backbone)
            backbone = [_in_windows(layer, encoder.max_length) for layer in unpooled]
        augmenting = list(takewhile(lambda layer: layer.type == "augment", layers))
        layers.insert(len(augmenting), Chain(name=choice.layer_name, layers=backbone))
    frozen = choice.frozen or list(net.template.always_frozen) or False
    multiplier = 1.0 if choice.frozen else choice.lr_multiplier or net.lr_multiplier
    layers = [
        layer.replace(frozen=frozen, lr_multiplier=multiplier)
        if input.is_backbone(layer)
        else layer
        for layer in layers
    ]
    return input.replace(encoder=encoder, layers=layers)


def _first_blocks(net: PretrainedNet, choice: Pretrained) -> list[Layer]:
    """Return a backbone's layers, with only as many of a transformer's blocks as are chosen."""
    if choice.blocks is None:
        return net.backbone
    chains = [layer for layer in net.backbone if isinstance(layer, Chain) and layer.repeat]
    if len(chains) != 1 or choice.blocks > (chains[0].repeat or 0):
        message = f"{net.name} is not a transformer of {choice.blocks} blocks or more."
        raise NetcliError(f"{message} Lower this, or remove it.", choice.place("blocks"))
    return [
        x.replace(repeat=choice.blocks) if x.name == chains[0].name else x for x in net.backbone
    ]


def _in_windows(layer: Layer, size: int) -> Layer:
    """Make a transformer's layer treat each `size` steps as a sequence of their own."""
    if isinstance(layer, Chain | Residual):
        return layer.replace(layers=[_in_windows(inner, size) for inner in layer.layers])
    if isinstance(layer, Attention | Positions) or (
        isinstance(layer, Embedding) and layer.positions
    ):
        return layer.replace(window=size)
    return layer


def _net_of(input: Input, choice: Pretrained) -> PretrainedNet:
    """Resolve an input's source. Only two columns, or its encoder, make it read a pair of texts."""
    place = input.place("pretrained")
    texts = getattr(input.encoder, "texts", None) or (None if len(input.column_names) == 2 else 1)
    return pretrained_net(
        choice.type,
        place,
        relative_to=input.path(""),
        files=choice.folder,
        texts=texts,
        prompt=getattr(input.encoder, "prompt", None),
    )


def _resolved(choice: Pretrained, net: PretrainedNet, place: Place) -> Pretrained:
    """Write a source unambiguously: with its commit if it is on the Hub, or else as a `path`."""
    repository = net.repository
    if choice.path_ or choice.type in catalogue():
        return choice
    if repository.revision:
        return choice.replace(type=f"{repository.name}@{repository.revision}")
    name = Pretrained(type=repository.name).layer_name
    options = {key: value for key, value in plain(choice).items() if key in choice.written()}
    options |= {"type": f"{name}_" if name in catalogue() else name, "path": choice.type}
    return build(Pretrained, options, lambda _: place)


def _encoder(net: PretrainedNet, stated: Encoder | None, place: Place) -> Encoder | None:
    """Build the pretrained network's encoder, with any options that the spec changes."""
    options = plain(net.spec.inputs[0].encoder)
    if options is None:
        return stated
    if options.get("texts") == 1:  # A backbone joins its input's columns.
        del options["texts"]
    if stated and stated.type != options["type"]:
        raise NetcliError(
            f"{net.name} brings its own {options['type']} encoder. Remove this one, or move it to "
            "another input, which may read the same column.",
            stated.place(),
        )
    changes = {k: v for k, v in plain(stated).items() if k in stated.written()} if stated else {}
    changes.pop("prompt", None)  # The net has read it, as it may be the name of one.
    if changes.get("fit", "crop") != "crop":
        options.pop("crop_share", None)
    if changes.keys() & {"size", "fit", "crop_share"}:  # `resize` suits only the published size.
        options.pop("resize", None)
    if "resize" in changes:
        options.pop("crop_share", None)
    return build(Encoder, options | changes, lambda _: (stated and stated.place()) or place)


def without_absolute_paths(spec: Spec) -> Spec:
    """Keep only the name of a backbone's absolute path, so that a model reveals no folders."""
    inputs = [
        input.replace(pretrained=choice.replace(path_=path.name))
        if (choice := input.pretrained_net) and (path := Path(choice.path_ or "")).is_absolute()
        else input
        for input in spec.inputs
    ]
    return spec.with_parts(inputs, spec.outputs)


def load_backbones(
    spec: Spec, signature: Signature, network: Network, imported: Collection[str]
) -> tuple[Signature, Tensors]:
    """Load the backbones' tensors that were not `imported`, and add their tokenizers."""
    features = list(signature.features)
    tensors: Tensors = {}
    for index, (input, chain) in enumerate(zip(spec.inputs, network.inputs, strict=True)):
        if (choice := input.pretrained_net) is None:
            continue
        prefix, place = f"{chain.name}.{choice.layer_name}.", input.place("pretrained")
        shapes = {
            name.removeprefix(prefix): slot.tensor.shape
            for name, slot in network.slots.items()
            if name.startswith(prefix)
        }
        assert shapes, "with_backbones comes first"
        if all(prefix + name in imported for name in shapes):
            continue
        net = _net_of(input, choice)
        encoder, weights = net.completed(features[index].encoder), net.tensors()
        for name, shape in shapes.items():
            if name not in weights or weights[name].shape != shape:
                raise NetcliError(
                    f"{net.name} has no tensor {quoted(name)} of shape {describe(shape)}. "
                    f"Rename or remove the chain named {choice.layer_name}, which stands in for "
                    "its layers.",
                    place,
                )
        features[index] = replace(features[index], encoder=encoder)
        tensors |= {
            prefix + name: weights[name] for name in shapes if prefix + name not in imported
        }
    return replace(signature, features=features), tensors
