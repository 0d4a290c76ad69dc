"""The tensors that layers take from the training data."""

import numpy as np

from netcli.arrays import steps_of, value_count
from netcli.engine.inference import Inference
from netcli.engine.network import Slot
from netcli.layers.base import Trainable
from netcli.model.model import Model
from netcli.training.examples import Examples
from netcli.training.split import Split

_SAMPLE_ROWS = 100_000
_SAMPLE_VALUES = 2**23


def awaiting_data(model: Model) -> list[Slot]:
    slots = model.network.slots
    return [slots[name] for name in model.unlearned if slots[name].tensor.fitted]


def fit_tensors(model: Model, examples: Examples, split: Split) -> None:
    """Fill the tensors that layers take from the data, from a sample of the training rows."""
    waiting = awaiting_data(model)
    if not waiting:
        return
    rows = split.rows(0 if len(model.members) == 1 else len(model.members), held_out=False)
    width = sum(value_count(chain.input) for chain in model.network.inputs)
    count = min(len(rows), _SAMPLE_ROWS, max(_SAMPLE_VALUES // width, 100))
    sample = examples.select(np.sort(np.random.default_rng(0).choice(rows, count, replace=False)))
    model.members = [dict(member) for member in model.members]
    for node in {slot.node.name: slot.node for slot in waiting}.values():
        assert isinstance(node.layer, Trainable)
        inputs, named = None, {}
        for member in model.members:
            own = steps_of(Inference(model.network, member, input_of=node.name)(sample.inputs)[0])
            if inputs is None or not np.array_equal(own, inputs):  # Mostly, all see the same.
                inputs, fitted = own, node.layer.fit(own)
                named = {
                    f"{node.name}.{name}": each.astype(np.float32) for name, each in fitted.items()
                }
            member |= named
    model.unlearned = [
        name for name in model.unlearned if not model.network.slots[name].tensor.fitted
    ]
