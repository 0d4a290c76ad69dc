"""Answers as named columns, in the forms that `run` offers."""

import math
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Packed, Values
from netcli.data.source import Categories
from netcli.errors import NetcliError
from netcli.features.decoders import ClassDecoder, Decoder, Fields
from netcli.model.model import Model


class Form(NamedTuple):
    """`nested` is for JSON. `only_as` names a lone prediction, and `top` limits the labels."""

    nested: bool = False
    only_as: str | None = None
    top: int | None = None
    hidden_layer: bool = False


def result_fields(model: Model, answers: Values, form: Form) -> Fields:
    if isinstance(answers, Packed):
        return {form.only_as or "output": answers.unpacked()}
    decoder, targets = model.decoder, model.spec.output.targets
    if form.hidden_layer or (isinstance(decoder, ClassDecoder) and not decoder.labels):
        decoder = Decoder()
    predictions = decoder.predictions(answers, targets)
    if "output" in predictions and not form.nested:  # CSV gives each value a column.
        predictions = {"output": answers.reshape(-1, math.prod(answers.shape[1:]))}
    if form.only_as is not None:
        return {form.only_as: _lone(predictions, form.nested)}
    if form.top is not None:
        if not isinstance(decoder, ClassDecoder):
            raise NetcliError("--top ranks labels, and this output has none. Leave it out.")
        return predictions | _ranked(decoder.table(answers), decoder.labels or [], form)
    probabilities = decoder.probabilities(answers, targets)
    if not form.nested:
        return predictions | {f"p_{label}": column for label, column in probabilities.items()}
    if all(name.startswith("prediction_") for name in predictions):
        by_target = {name.removeprefix("prediction_"): each for name, each in predictions.items()}
        predictions = {"prediction": by_target}
    return predictions | ({"probabilities": probabilities} if probabilities else {})


def _lone(predictions: Fields, nested: bool) -> object:
    first, *others = predictions.values()
    values = math.prod(first.shape[1:]) if isinstance(first, np.ndarray) else 1
    if others or (values > 1 and not nested):
        raise NetcliError("--as names one prediction, but this net gives several. Leave it out.")
    return first.ravel() if isinstance(first, np.ndarray) and values == 1 else first


def _ranked(table: Array, labels: list[str], form: Form) -> Fields:
    order = np.argsort(-table, axis=1, kind="stable")[:, : form.top]
    chances = np.take_along_axis(table, order, axis=1)
    if form.nested:
        # Through text, so that a float32 keeps its short spelling.
        rows = zip(order.tolist(), chances.astype(str).tolist(), strict=True)
        return {
            "probabilities": [
                {labels[at]: float(p) for at, p in zip(*row, strict=True)} for row in rows
            ]
        }
    fields: Fields = {}
    for rank in range(order.shape[1]):
        fields[f"top_{rank + 1}"] = Categories(order[:, rank], labels)
        fields[f"top_{rank + 1}_p"] = chances[:, rank]
    return fields
