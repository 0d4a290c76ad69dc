"""Running the members of an ensemble: where they are small, stacked as one net."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from netcli.arrays import Array, Values, is_varying, steps_of
from netcli.engine.inference import Inference
from netcli.engine.network import Network, Slot
from netcli.layers.base import Trainable

Members = Sequence[Mapping[str, Array]]
# Stacking copies the tensors, and spares only the interpreter's time, which a larger net outweighs.
_MOST_PARAMETERS = 2**20


def members_inference(
    network: Network, members: Members, batch_size: int | None
) -> Callable[[Sequence[Values]], list[list[Values]]]:
    """A function that gives each member's outputs."""
    if len(members) == 1 or not _stacks(network):
        nets = [Inference(network, each, batch_size=batch_size) for each in members]
        return lambda inputs: [net(inputs) for net in nets]
    tensors = {name: _stacked(slot, members) for name, slot in network.slots.items()}
    stack = Inference(network, tensors, batch_size=batch_size, members=len(members))

    def outputs(inputs: Sequence[Values]) -> list[list[Values]]:
        heads = (np.ascontiguousarray(steps_of(each).swapaxes(0, 1)) for each in stack(inputs))
        return list(map(list, zip(*heads, strict=True)))

    return outputs


def _stacks(network: Network) -> bool:
    layers = (slot.node.layer for slot in network.slots.values())
    return (
        network.parameters <= _MOST_PARAMETERS
        and all(isinstance(layer, Trainable) and layer.supports_stacking for layer in layers)
        and not any(is_varying(node.input) for chain in network.chains for node in chain.walk())
    )


def _stacked(slot: Slot, members: Members) -> Array:
    """In the memory order that the tensor asks for."""
    order = slot.tensor.memory_order or range(len(slot.tensor.shape))
    stored = np.array([own[slot.name].transpose(order) for own in members], order="C")
    stacked = stored.transpose(0, *(1 + np.argsort(order)).tolist())
    return stacked[:, None] if slot.tensor.broadcast else stacked
