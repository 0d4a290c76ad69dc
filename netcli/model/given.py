"""Tensors that are given, by the spec or by a file, as evidence of shapes."""

from collections.abc import Mapping, Sequence

import numpy as np

from netcli.arrays import Array, Sizes, describe
from netcli.engine.network import Network, dotted
from netcli.engine.parameters import Tensors
from netcli.engine.solver import Placement
from netcli.errors import NetcliError, raise_together
from netcli.layers.base import Trainable


def literal_tensors(placements: Sequence[Placement]) -> Tensors:
    """Read the tensors that the spec gives, and tell each placement the shapes of its own."""
    tensors: Tensors = {}
    for placement in placements:
        if isinstance(placement.layer, Trainable) and (literals := placement.layer.literals()):
            arrays = {name: _read(placement, name, given) for name, given in literals.items()}
            arrays = {name: placement.layer.oriented(name, array) for name, array in arrays.items()}
            placement.given = {name: array.shape for name, array in arrays.items()}
            tensors |= {dotted(placement.name, name): array for name, array in arrays.items()}
    return tensors


def _read(placement: Placement, name: str, given: object) -> Array:
    if isinstance(given, str):
        from netcli.data.formats.npy import load_array

        try:
            given = load_array(placement.layer.path(given))
        except NetcliError as error:
            raise NetcliError(str(error), placement.layer.place(name)) from error
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(given, np.float32)
    except ValueError:
        raise placement.site.error(f"has a {name} whose rows differ in length.", name) from None
    if not array.size or not np.isfinite(array).all():
        raise placement.site.error(f"needs a {name} of finite float32 numbers.", name)
    return array


def check_literals(literals: Tensors, network: Network) -> None:
    slots = (network.slots[name] for name in literals)
    raise_together(
        [
            NetcliError(
                f"layer {slot.node.name} needs a {slot.short_name} of shape "
                f"{describe(slot.tensor.shape)}, not {describe(literals[slot.name].shape)}.",
                slot.node.layer.place(slot.short_name),
            )
            for slot in slots
            if literals[slot.name].shape != slot.tensor.shape
        ]
    )


def oriented(tensors: Tensors, placements: Sequence[Placement]) -> Tensors:
    """Each tensor turned from the `layout` that its layer states to the layer's own."""
    layers = {placement.name: placement.layer for placement in placements}
    result = {}
    for name, values in tensors.items():
        owner, short_name = _owner_of(name, layers)
        layer = layers.get(owner)
        result[name] = (
            layer.oriented(short_name, values) if isinstance(layer, Trainable) else values
        )
    return result


def shapes_by_layer(
    tensors: Tensors, placements: Sequence[Placement]
) -> dict[str, dict[str, Sizes]]:
    shapes: dict[str, dict[str, Sizes]] = {placement.name: {} for placement in placements}
    for name, values in tensors.items():
        owner, short_name = _owner_of(name, shapes)
        shapes[owner][short_name] = values.shape
    return shapes


def _owner_of(name: str, layers: Mapping[str, object]) -> tuple[str, str]:
    """A tensor's layer, or "" for none, and its short name. Both may contain dots."""
    owner = name
    while owner and (owner := owner.rpartition(".")[0]) not in layers:
        pass
    return owner, name.removeprefix(f"{owner}.")
