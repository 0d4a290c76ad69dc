"""What `pretrained` on an input stands for: an encoder, a chain of layers and its tensors."""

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
    """With the encoder and layers of each net that it names. Doing it twice changes nothing."""
    return spec.with_parts(list(map(_with_backbone, spec.inputs)), spec.outputs)


def without_backbones(spec: Spec) -> Spec:
    """Less the layers that `pretrained` supplies, as one would write it."""
    return spec.with_parts(list(map(Input.without_backbone, spec.inputs)), spec.outputs)


def _with_backbone(input: Input) -> Input:
    if (choice := input.pretrained_net) is None:
        return input
    place = input.place("pretrained")
    net, layers = published_net(choice.type, place), list(input.layers)
    if not any(input.is_backbone(layer) for layer in layers):
        augmenting = list(takewhile(lambda layer: layer.type == "augment", layers))
        layers.insert(len(augmenting), Chain(name=net.name, layers=net.backbone()))
    multiplier = 1.0 if choice.frozen else choice.lr_multiplier or net.lr_multiplier
    layers = [
        layer.replace(frozen=choice.frozen or list(net.kept) or False, lr_multiplier=multiplier)
        if input.is_backbone(layer)
        else layer
        for layer in layers
    ]
    encoder = _encoder(net, input.encoder, place or Place("spec"))
    return input.replace(pretrained=choice, encoder=encoder, layers=layers)


def _encoder(net: PublishedNet, stated: Encoder | None, place: Place) -> Encoder:
    """The net's own, with any options that the spec changes."""
    own = plain(net.spec().inputs[0].encoder)
    if stated and stated.type != own["type"]:
        raise NetcliError(
            f"{net.name} brings its own {own['type']} encoder. Remove this one, or move it to "
            "another input, which may read the same column.",
            stated.place(),
        )
    changes = {k: v for k, v in plain(stated).items() if k in stated.written()} if stated else {}
    if changes.get("fit", "crop") != "crop":
        own.pop("crop_share", None)
    return build(Encoder, own | changes, lambda _: (stated and stated.place()) or place)


def load_backbones(
    spec: Spec, signature: Signature, network: Network, imported: Collection[str]
) -> tuple[Signature, Tensors]:
    """The signature with the nets' tokenizers, and the tensors of the backbones not `imported`."""
    features = list(signature.features)
    tensors: Tensors = {}
    for at, (input, chain) in enumerate(zip(spec.inputs, network.inputs, strict=True)):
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
        encoder, own = load_published(net, choice.folder, features[at].encoder, shapes)
        for name, shape in shapes.items():
            if name not in own or own[name].shape != shape:
                raise NetcliError(
                    f"{net.name} has no tensor {quoted(name)} of shape {describe(shape)}. "
                    f"Rename or remove the chain named {net.name}, which stands in for its layers.",
                    place,
                )
        features[at] = replace(features[at], encoder=encoder)
        tensors |= {prefix + name: own[name] for name in own if prefix + name not in imported}
    return replace(signature, features=features), tensors
