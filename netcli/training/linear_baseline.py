"""A linear model of a small table, to compare with a net that has no linear candidate."""

import math
from dataclasses import replace

from netcli.engine.backbone import Backbone
from netcli.errors import NetcliError
from netcli.layers.embedding import input_embeddings
from netcli.layers.linear import Linear
from netcli.model.model import Model
from netcli.optimization.optimizers import Lbfgs
from netcli.spec.sections import Spec
from netcli.system.cluster import SINGLE_PROCESS
from netcli.training.blend import Blend
from netcli.training.linear import LinearPath
from netcli.training.prepare import Prepared
from netcli.training.variants import Variants

_MAX_WORK = 2**20  # Rows times input values times outputs. The fit then takes a moment.


def linear_baseline(prepared: Prepared) -> Blend | None:
    """Fit a ridge model to a run's inputs and folds, if they are those of a small table."""
    model, rows = prepared.model, len(prepared.split.folds)
    is_table = model.signature.rows_are_examples and all(
        len(feature.sizes) <= 1 and feature.value_columns for feature in model.features
    )
    is_table &= all(len(head.sizes) <= 1 and not head.reconstructs for head in model.heads)
    if not is_table or prepared.is_linear or not len(prepared.validation_rows(0)[1]):
        return None
    if rows * prepared.examples.values_per_row * prepared.objective.width > _MAX_WORK:
        return None
    # It shares no tensor with the net, frozen or trained.
    untrained = replace(model, origin="initialized", unlearned=list(model.network.slots))
    fresh = prepared._replace(model=untrained, settings=prepared.settings._replace(freeze=()))
    variants = Variants(fresh, Backbone(model.network, [0] * len(model.features)), {})
    try:
        path = LinearPath(run := variants.initialized(_linear_spec(model)))
        trainers = [path.trainer(member, SINGLE_PROCESS) for member in range(model.spec.ensemble)]
        trainers[0].advance(math.inf)
    except NetcliError:  # No linear net has such outputs, or too few rows can choose its penalty.
        return None
    outcomes = [trainer.outcome() for trainer in trainers]
    return Blend({0: 1.0}, {0: run}, {0: outcomes}, [x.validation_outputs for x in outcomes])


def _linear_spec(model: Model) -> Spec:
    """Keep of a model's layers just the embeddings of its labels, and the last activations."""
    spec, width = model.spec, sum(head.width for head in model.heads)
    inputs = []
    for position, input in enumerate(spec.inputs):
        tables = input_embeddings(spec.route_of(position))[:1]
        size = width * spec.owners.count(input)  # Inputs that share a table are fitted apart.
        layers = [type(x)(size=size, count=x.count) for x in tables if size]
        inputs.append(input.replace(layers=layers))
    outputs = []
    for position, output in enumerate(spec.outputs):
        last = spec.last_layer(position)
        activation = [last] if last and last.type in ("softmax", "sigmoid") else []
        outputs.append(output.replace(layers=[Linear(), *activation]))
    training = spec.training.replace(optimizer=Lbfgs())
    return spec.with_parts(inputs, outputs).replace(layers=[], join="concat", training=training)
