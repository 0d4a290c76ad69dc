"""Expanding an input's `pretrained` option into an encoder, a backbone's layers and tensors."""

from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile

from netcli.arrays import describe
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError, Place, quoted
from netcli.features import Encoder
from netcli.layers.containers import Chain
from netcli.model.signature import Signature
from netcli.options import build, plain
from netcli.pretrained.catalogue import PublishedNet, published_net
from netcli.pretrained.weights import load_published
from netcli.spec.sections import Input, Spec


def with_backbones(spec: Spec) -> Spec:
    """Add the encoder and layers of each pretrained network that a spec names. It is idempotent."""
    return spec.with_parts(list(map(_with_backbone, spec.inputs)), spec.outputs)


def without_backbones(spec: Spec) -> Spec:
    """Remove the layers that `pretrained` supplies, leaving the spec as one would write it."""
    return spec.with_parts(list(map(Input.without_backbone, spec.inputs)), spec.outputs)


def _with_backbone(input: Input) -> Input:
    """Put an input's backbone after its augmentation, frozen or set up for fine-tuning."""
    if (choice := input.pretrained_net) is None:
        return input
    place = input.place("pretrained")
    net, layers = published_net(choice.type, place), list(input.layers)
    if not any(input.is_backbone(layer) for layer in layers):
        augmenting = list(takewhile(lambda layer: layer.type == "augment", layers))
        layers.insert(len(augmenting), Chain(name=net.name, layers=net.backbone()))
    frozen = choice.frozen or list(net.always_frozen) or False
    multiplier = 1.0 if choice.frozen else choice.lr_multiplier or net.lr_multiplier
    layers = [
        layer.replace(frozen=frozen, lr_multiplier=multiplier)
        if input.is_backbone(layer)
        else layer
        for layer in layers
    ]
    encoder = _encoder(net, input.encoder, place or Place("spec"))
    return input.replace(pretrained=choice, encoder=encoder, layers=layers)


def _encoder(net: PublishedNet, stated: Encoder | None, place: Place) -> Encoder:
    """Build the pretrained network's encoder, with any options that the spec changes."""
    options = plain(net.spec().inputs[0].encoder)
    if stated and stated.type != options["type"]:
        raise NetcliError(
            f"{net.name} brings its own {options['type']} encoder. Remove this one, or move it to "
            "another input, which may read the same column.",
            stated.place(),
        )
    changes = {k: v for k, v in plain(stated).items() if k in stated.written()} if stated else {}
    if changes.get("fit", "crop") != "crop":
        options.pop("crop_share", None)
    return build(Encoder, options | changes, lambda _: (stated and stated.place()) or place)


def load_backbones(
    spec: Spec, signature: Signature, network: Network, imported: Collection[str]
) -> tuple[Signature, Tensors]:
    """Load the backbones' tensors that were not `imported`, and add their tokenizers."""
    features = list(signature.features)
    tensors: Tensors = {}
    for index, (input, chain) in enumerate(zip(spec.inputs, network.inputs, strict=True)):
        if (choice := input.pretrained_net) is None:
            continue
        prefix, place = f"{chain.name}.{choice.type}.", input.place("pretrained")
        shapes = {
            name.removeprefix(prefix): slot.tensor.shape
            for name, slot in network.slots.items()
            if name.startswith(prefix)
        }
        assert shapes, "with_backbones comes first"
        if all(prefix + name in imported for name in shapes):
            continue
        net = published_net(choice.type, place)
        encoder, weights = load_published(net, choice.folder, features[index].encoder, shapes)
        for name, shape in shapes.items():
            if name not in weights or weights[name].shape != shape:
                raise NetcliError(
                    f"{net.name} has no tensor {quoted(name)} of shape {describe(shape)}. "
                    f"Rename or remove the chain named {net.name}, which stands in for its layers.",
                    place,
                )
        features[index] = replace(features[index], encoder=encoder)
        tensors |= {
            prefix + name: weights[name] for name in weights if prefix + name not in imported
        }
    return replace(signature, features=features), tensors
