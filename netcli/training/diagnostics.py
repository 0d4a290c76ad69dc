"""Signs of trouble in a trained net: units that are stuck, gradients that vanish, large inputs."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from netcli.arrays import Array, Packed, is_image, select, steps_of, value_count
from netcli.engine.network import Network, Node
from netcli.engine.parameters import Parameters, Tensors
from netcli.engine.runner import Runner
from netcli.features.feature import name_of_group
from netcli.kernels.context import Context
from netcli.layers.normalization import Normalization
from netcli.model.record import Diagnostics, LayerDiagnostics
from netcli.system import machine
from netcli.training.examples import Examples
from netcli.training.objective import Objective
from netcli.training.prepare import Prepared

Figures = dict[str, float]

_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 32, 256, 2**21
_SHARE_OF_TRAINING = 0.01
# Each activation's word for a stuck unit, and the slope below which it passes on next to nothing.
_FLAT = {
    **dict.fromkeys(("relu", "elu", "silu", "gelu"), ("dead", 0.01)),
    "sigmoid": ("saturated", 0.0025),
    "tanh": ("saturated", 0.01),
}
_UNSCALED, _UNSCALED_ROWS = 50, 1000


def diagnose(prepared: Prepared, members: Sequence[Tensors], epochs: int) -> Diagnostics:
    """Each layer's figure on a sample of the training rows, as the median of the members'."""
    objective, sample = prepared.objective, _sample(prepared, epochs)
    network = objective.body(prepared.network)
    with machine.one_blas_thread(), np.errstate(all="ignore"):
        each = [_measure(network, tensors, objective, sample) for tensors in members]
    layers = []
    for node in network.nodes():
        measured = [own[node.name] for own in each if node.name in own]
        if measured := [own for own in measured if all(map(math.isfinite, own.values()))]:
            medians = {key: np.median([own[key] for own in measured]) for key in measured[0]}
            figures = {key: float(f"{median:.3g}") for key, median in medians.items()}
            layer = {"name": node.name, "type": node.layer.type} | figures
            layers.append(cast(LayerDiagnostics, layer))
    return {"rows": len(sample.inputs[0]), "layers": layers}


def _sample(prepared: Prepared, epochs: int) -> Examples:
    """Few beside the rows that training went through, and not many more than a batch if large."""
    examples, positions = prepared.training_rows(0)
    lengths = [len(x.steps) / len(x) for x in examples.inputs if isinstance(x, Packed)]
    fitting = _MOST_VALUES / (prepared.network.values_per_example * max([1, *lengths]))
    cheap = max(_SHARE_OF_TRAINING * epochs * len(positions), _FEWEST_ROWS)
    held = max(fitting, min(prepared.settings.batch_size, _FEWEST_ROWS))
    count = int(min(cheap, held, _MOST_ROWS, len(positions)))
    return examples.select(np.sort(np.random.default_rng(0).choice(positions, count, False)))


def _measure(
    network: Network, tensors: Tensors, objective: Objective, sample: Examples
) -> dict[str, Figures]:
    """By layer: the share of its units that are stuck, or its gradient over the last layer's."""
    parameters = Parameters(network, tensors, np.float32)
    runner = Runner(network, parameters.tensors, parameters, in_place=False)
    runner.shared.training = False  # As the net answers: with no dropout, and fixed statistics.
    outputs = runner.forward(sample.inputs)
    figures = {
        node.name: _activation(node, runner.contexts[node.name])
        for node in network.nodes()
        if node.layer.type in _FLAT and runner.contexts[node.name].y.size
    }
    *_, gradients = objective.measure(outputs, sample.targets, objective.buffers())
    runner.backward(gradients)
    sparse = {name: own.values for name, own in parameters.sparse_gradients.items()}
    norms: dict[str, float] = {}
    for name, gradient in (parameters.gradients | sparse).items():
        layer = network.slots[name].node.name
        norms[layer] = math.hypot(norms.get(layer, 0), _norm(gradient))
    ways = (network.slots_before(head) for head in range(len(network.heads)))
    lasts = [[slot for slot in way if slot.is_trained][-1:] for way in ways]
    last = max((norms[slot.node.name] for slots in lasts for slot in slots), default=0)
    return figures | {layer: {"gradient": norm / last} for layer, norm in norms.items() if last}


def _norm(gradient: Array) -> float:
    """In float64, where the squares of a vanishing gradient do not round to 0."""
    values = gradient.ravel("K")
    return math.sqrt(np.einsum("i,i", values, values, dtype=float))


def _activation(node: Node, ctx: Context) -> Figures:
    """The share of units, or of channels, with no slope in any row; and the inputs' mean size."""
    word, flat = _FLAT[node.layer.type]
    slopes = np.abs(ctx.backward(np.ones_like(ctx.y)))
    if is_image(node.output):
        steepest = slopes.max(axis=(0, 2, 3))
    else:
        steepest = slopes.reshape(-1, value_count(node.output[-1:])).max(axis=0)
    return {word: float(np.mean(steepest < flat)), "input": float(np.abs(ctx.x).mean())}


def unscaled_columns(prepared: Prepared) -> list[str]:
    """Columns with large values that neither an encoder nor a first layer scales."""
    model, names = prepared.model, []
    for at, (feature, values) in enumerate(
        zip(model.features, prepared.examples.inputs, strict=True)
    ):
        first = [*model.network.inputs[at].steps(), *model.network.main.steps()][:1]
        is_normalized = any(isinstance(node.layer, Normalization) for node in first)
        if not feature.encoder.leaves_unscaled or feature.feeds_embedding or is_normalized:
            continue
        table = steps_of(select(values, slice(_UNSCALED_ROWS))).reshape(
            -1, value_count(feature.sizes)
        )
        large = np.flatnonzero(
            (table.max(0, initial=0) > _UNSCALED) | (table.min(0, initial=0) < -_UNSCALED)
        )
        if behind := feature.behind:
            columns = feature.column_names
            names += [columns[behind[value]] for value in large]
        elif len(large):
            names.append(name_of_group(feature.column_names))
    return list(dict.fromkeys(names))
