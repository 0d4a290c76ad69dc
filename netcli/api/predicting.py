"""Answers from a model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from netcli.api.loading import FIND_OUT, Net, Table, load, open_table, runnable
from netcli.data.source import Batch, Categories, ReadOptions, Source
from netcli.errors import NetcliError
from netcli.features.plain import natural_sizes
from netcli.heads.intervals import MOST_VALUES
from netcli.model.headerless import expected_columns
from netcli.model.model import Model
from netcli.model.predict import Answered, Form, Predictor
from netcli.model.signature import signature_of
from netcli.model.values import as_batch
from netcli.notices import refusing_notices

if TYPE_CHECKING:
    from netcli.model.explain import Explainer


def predict(
    net: Net,
    data: Table,
    *,
    layer: str | None = None,
    explain: int | None = None,
    threshold: float | None = None,
    interval: float | None = None,
    strict: bool = False,
    read: ReadOptions = FIND_OUT,
) -> dict[str, Any]:
    """Arrays with a row for each example, under the keys of `netcli run --format jsonl`.

    With `layer`, the "output" is that layer's values. With `strict`, any notice is an error.
    `interval` adds "lower" and "upper", between which that share of the targets lie.
    `explain` adds that many reasons for each answer. The second of two labels is answered where
    its probability reaches `threshold`.
    """
    with refusing_notices(strict):
        model, source = open_inputs(net, data, read)
        model = with_threshold(model, threshold, layer)
        model = with_interval(model, interval, layer)
        predictor = predictor_of(model, layer)
        form = Form(nested=True, explainer=explainer_of(model, explain, layer))
        parts = [
            predictor.fields(answered, form)
            for _, answered in stream_answers(model, predictor, source)
        ]
    return dict(_joined(parts or [predictor.fields(predictor.nothing(), form)]))


def open_inputs(net: Net, data: Table, read: ReadOptions) -> tuple[Model, Source]:
    loaded = load(net)
    signature = loaded.signature if isinstance(loaded, Model) else signature_of(loaded)
    source = open_table(data, read, expected_columns(signature), rereadable=False)
    model = loaded if isinstance(loaded, Model) else None
    model = model or runnable(loaded, natural_sizes(source.cell_shapes))
    return model, as_batch(model, source)


def predictor_of(model: Model, layer: str | None, batch_size: int | None = None) -> Predictor:
    if layer is None and batch_size is None:
        return model.predictor
    return Predictor(model.signature, model.blends, layer, batch_size)


def with_threshold(model: Model, threshold: float | None, layer: str | None) -> Model:
    """A model whose every output with two labels has this threshold."""
    if threshold is None:
        return model
    if not 0 <= threshold <= 1:
        raise NetcliError(f"--threshold is a probability, from 0 to 1, and not {threshold}.")
    if layer is not None:
        raise NetcliError("--threshold is for the net's answers, so it cannot go with --layer.")
    model.signature.require_labels()
    heads = [head.with_threshold(float(threshold)) for head in model.heads]
    if heads == list(model.heads):
        raise NetcliError(
            "--threshold decides between two labels for a row, and this net gives no such answer. "
            "Leave it out."
        )
    return replace(model, signature=replace(model.signature, heads=heads))


def explainer_of(model: Model, count: int | None, layer: str | None) -> "Explainer | None":
    if count is None:
        return None
    if layer is not None:
        raise NetcliError("--explain is for the net's answers, so it cannot go with --layer.")
    from netcli.model.explain import Explainer

    return Explainer(model, count)


def with_interval(model: Model, level: float | None, layer: str | None = None) -> Model:
    """A model whose every number comes with an interval that holds this share of the targets."""
    if level is None:
        return model
    if not 0 < level < 1:
        raise NetcliError(f"--interval is a share between 0 and 1, such as 0.9, and not {level:g}.")
    if layer is not None:
        raise NetcliError("--interval is for the net's answers, so it cannot go with --layer.")
    heads = [head.with_interval(level) for head in model.heads]
    if heads == list(model.heads):
        raise NetcliError(
            f"--interval is for a number decoder that gives up to {MOST_VALUES} numbers for a row, "
            "and this net has none. Leave it out."
        )
    return replace(model, signature=replace(model.signature, heads=heads))


def stream_answers(
    model: Model, predictor: Predictor, source: Source, kept: Sequence[int] = ()
) -> Iterator[tuple[Batch, Answered]]:
    """Each batch with its answers, and the notices about the model and the data."""
    model.note_if_random()
    yield from predictor.stream(source, kept)


def _joined(parts: Sequence[Any]) -> Any:
    """One field of several batches, with labels spelled out."""
    first = parts[0]
    if isinstance(first, dict):
        return {key: _joined([part[key] for part in parts]) for key in first}
    if isinstance(first, list):
        return [row for part in parts for row in part]
    if isinstance(first, Categories):
        parts = [np.array(part.names, object)[part.codes] for part in parts]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
