"""Answers from a model."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netcli.api.loading import FIND_OUT, Net, Table, open_table, runnable
from netcli.arrays import concatenate
from netcli.data.source import Categories, ReadOptions, Source
from netcli.errors import NetcliError
from netcli.features.remarks import Remarks
from netcli.model.headerless import expected_columns
from netcli.model.model import Model
from netcli.model.predict import Answered, Predictor
from netcli.model.results import Form, result_fields
from netcli.model.values import as_batch
from netcli.notices import are_notices_refused, refusing_notices
from netcli.spec.sections import Spec


def predict(
    net: Net,
    data: Table,
    *,
    layer: str | None = None,
    strict: bool = False,
    read: ReadOptions = FIND_OUT,
) -> dict[str, Any]:
    """Arrays with a row for each example, under the keys of `netcli run --format jsonl`.

    With `layer`, the "output" is that layer's values. With `strict`, any notice is an error.
    """
    with refusing_notices(strict):
        model = runnable(net)
        source, predictor = open_inputs(model, data, read), Predictor(model, layer)
        parts = [answered.answers for answered in stream_answers(model, predictor, source)]
    form = Form(nested=True, hidden_layer=layer is not None)
    fields = result_fields(model, concatenate(parts or [predictor.nothing()]), form)
    return {
        key: np.array(field.names, object)[field.codes] if isinstance(field, Categories) else field
        for key, field in fields.items()
    }


def stream_answers(
    model: Model, predictor: Predictor, source: Source, kept: Sequence[int] = ()
) -> Iterator[Answered]:
    """Each batch with its answers, and the notices about the model and the data."""
    model.note_if_random()
    remarks = Remarks(at_once_about=source.name if are_notices_refused() else None)
    yield from predictor.stream(source, remarks, kept)
    remarks.report(source.name)


def runnable_on(net: Spec | Model, value: str) -> Model:
    """As `runnable`, but the JSON `value` is one example to a spec that cannot tell its shape."""
    try:
        return runnable(net)
    except NetcliError as error:
        if isinstance(net, Model) or len(net.inputs) > 1:
            raise
        input = net.inputs[0]
        if input.shape is not None or input.encoder:
            raise
        try:
            shape = list(np.array(json.loads(value), float).shape)
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise error from None
        if 0 in shape:
            raise
    return runnable(replace(net, input=replace(input, shape=shape)))


def open_inputs(model: Model, data: Table, read: ReadOptions) -> Source:
    expected = expected_columns(model.spec, model.layout)
    return as_batch(model, open_table(data, read, expected, rereadable=False))
