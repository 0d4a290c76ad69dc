"""From a spec or a model, with data and weights where given, to a model that is ready to train."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netcli import machine
from netcli.arrays import Array
from netcli.engine.parameters import Tensors, initial_tensors
from netcli.features.decoders import ClassDecoder, Decoder
from netcli.layers.base import Trainable
from netcli.model.build import Assembly, assemble, attach_encoders, last_layer
from netcli.model.headerless import remember_columns
from netcli.model.import_weights import matching_tensors, offered_tensors
from netcli.model.inheritance import retargeted
from netcli.model.model import Layout, Model
from netcli.model.weights import Weights
from netcli.progress import Observer
from netcli.spec.sections import Spec, Training
from netcli.training.dataset import Data, Dataset
from netcli.training.implied import implied_decoder, target_labels
from netcli.training.split import NOBODY, Split, split_rows


class Reading(NamedTuple):
    """A dataset, which of its rows have a target, and how those rows are split."""

    dataset: Dataset
    usable: Array
    split: Split
    layout: Layout | None


def own_spec(start: Spec | Model, targets: Sequence[str] = ()) -> Spec:
    """A copy to resolve, with `targets` in place of its own if given."""
    spec = copy.deepcopy(start.spec if isinstance(start, Model) else start)
    if targets:
        has_learned = isinstance(start, Model) and not has_new_head(spec, start)
        spec.output.target = retargeted(spec.output.targets if has_learned else [], targets)
        spec.output.check()
    return spec


def read_data(
    spec: Spec,
    model: Model | None,
    data: Data,
    training: Training,
    observer: Observer,
    *,
    has_target: bool = True,
    has_new_head: bool,
) -> Reading:
    """Match, survey and split the data, and fit to it whatever in `spec` has yet to learn."""
    layout, output = model.layout if model else None, spec.output
    if data.targets and data.targets.names and not output.targets and not output.reconstruct:
        output.target = list(filter(None, data.targets.names))
    dataset = Dataset(spec, layout, data, observer, has_target)
    layout = remember_columns(spec, layout, data.source, dataset.match)
    target = dataset.target
    attach_encoders(spec)
    output.decoder = output.decoder or implied_decoder(spec, dataset, has_new_head)
    survey = dataset.survey(output.decoder or Decoder())
    if target and isinstance(output.decoder, ClassDecoder) and output.decoder.labels is None:
        outputs = int(np.prod(model.network.main.output)) if model and not has_new_head else None
        output.decoder.labels = target_labels(survey.labels, target, outputs)
    # A trained model keeps its split, so that on the same data it holds out the same rows.
    seed = model.training["split"]["seed"] if model and model.training else training.seed
    split = split_rows(int(survey.usable.sum()), survey.codes, training, spec.ensemble, seed)
    learning = survey.usable.copy()
    if spec.ensemble == 1:
        learning[survey.usable] = split.holders == NOBODY
    dataset.fit(spec, learning)
    return Reading(dataset, survey.usable, split, layout)


def has_new_head(spec: Spec, model: Model | None) -> bool:
    """Whether the last layer with a weight is still to be learned from nothing."""
    if model is None:
        last = last_layer(spec.layers)
        return not (isinstance(last, Trainable) and "weight" in last.literals())
    weights = [name for name, slot in model.network.slots.items() if slot.is_drawn]
    return bool(weights) and weights[-1] in model.unlearned


def build_model(
    spec: Spec, start: Model | None, reading: Reading | None, weights: Weights | None, seed: int
) -> Model:
    """Solve the net and fill its tensors: from `start`, the spec or `weights`, or at random."""
    network, literals, imported = solve(spec, reading, weights)
    layout = reading.layout if reading else None
    if start:
        return replace(start, spec=spec, network=network, layout=layout)
    largest = max(network.slots.values(), key=lambda slot: slot.size, default=None)
    machine.require_memory(
        4 * (spec.ensemble * network.parameters + network.values_per_example),
        f"this net of {spec.ensemble * network.parameters:,} parameters",
        "Make its layers smaller.",
        largest.node.layer.place("size") if largest else None,
    )
    taken: list[Tensors] = [{}] * spec.ensemble
    if weights:
        taken = matching_tensors(spec, network, literals, imported, weights)
    members = [initial_tensors(network, seed, at, literals | own) for at, own in enumerate(taken)]
    given = literals.keys() | taken[0].keys()
    if weights and weights.model:
        given -= set(weights.model.unlearned)
    unlearned = [
        name
        for name, slot in network.slots.items()
        if name not in given and (slot.is_drawn or slot.tensor.fitted)
    ]
    return Model(
        spec, network, members, "imported" if weights else "initialized", unlearned, layout
    )


def solve(spec: Spec, reading: Reading | None, weights: Weights | None) -> Assembly:
    dataset = reading.dataset if reading else None
    return assemble(
        spec,
        [part.shapes for part in dataset.inputs] if dataset else (),
        dataset.target.shapes if dataset and dataset.target else None,
        offered_tensors(spec, weights) if weights else (),
        is_oriented=bool(weights and weights.model),
    )
