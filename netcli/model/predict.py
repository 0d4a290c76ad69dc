"""A model's answers for the rows of a source, batch by batch, and their named columns."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from netcli.arrays import (
    Array,
    Packed,
    Sizes,
    Values,
    concatenate,
    example_of,
    is_varying,
    steps_of,
    value_count,
    with_steps,
)
from netcli.data.source import Batch, Categories, Source
from netcli.engine.inference import Inference
from netcli.errors import ExampleError, NetcliError, quoted
from netcli.features.base import Cells, ColumnNotices
from netcli.heads.base import Fields, Head
from netcli.kernels.threads import in_turns
from netcli.model.columns import match_inputs
from netcli.model.members import Member, member_of
from netcli.model.plan import PlanInference, shared_backbone
from netcli.model.signature import Signature
from netcli.system import machine

_BATCHES_A_CORE = 4


class Answered(NamedTuple):
    """Encoded inputs, and each head's answers for them."""

    inputs: Sequence[Values]
    answers: Sequence[Values]
    keys: Fields | None = None  # Columns that say what each row is for, unless it is a source's.


class Form(NamedTuple):
    """`nested` is for JSON. `only_as` names a lone prediction, and `top` limits the labels."""

    nested: bool = False
    only_as: str | None = None
    top: int | None = None
    explainer: Callable[[Answered], Sequence[Fields]] | None = None  # Gives each head's reasons.


class Predictor:
    """Gives a net's answers, or the values of its layer named `layer`."""

    def __init__(
        self,
        signature: Signature,
        members: Sequence[Member],
        layer: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        self._signature, self.heads = signature, signature.heads
        self._outputs: Callable[[Sequence[Values]], Sequence[Sequence[Values]]]
        if layer is None:
            self._outputs = PlanInference(members, batch_size)
            return
        member, layer = _member_and_layer(layer, members)
        self.heads = [Head(sizes=member.network.find(layer).output)]
        net = Inference(member.network, member.tensors, output_of=layer, batch_size=batch_size)
        self._outputs = lambda inputs: [net(inputs)]

    def with_signature(self, signature: Signature) -> "Predictor":
        """The same net, for heads that answer otherwise, as with another threshold."""
        if signature is self._signature:
            return self
        predictor = copy(self)
        predictor._signature, predictor.heads = signature, signature.heads
        return predictor

    def answers(self, inputs: Sequence[Values]) -> list[Values]:
        """For each head, the members' probabilities or numbers, averaged."""
        return self.combined(self._outputs(inputs))

    def combined(self, members: Sequence[Sequence[Values]]) -> list[Values]:
        """As `answers`, from each blend's outputs."""
        answers = []
        for head, outputs in zip(self.heads, zip(*members, strict=True), strict=True):
            steps = list(map(steps_of, outputs))
            with np.errstate(all="ignore"):
                linked = head.link(steps_of(concatenate(steps)))  # All the members' in one call.
                mean = head.corrected(head.averaged(linked.reshape(len(steps), *steps[0].shape)))
            answers.append(with_steps(outputs[0], mean))
        return answers

    def stream(self, source: Source, kept: Sequence[int] = ()) -> Iterator[tuple[Batch, Answered]]:
        """Every row, in order. The `kept` columns can be read from each batch as well."""
        self._signature.require_labels()
        features, notices = self._signature.features, ColumnNotices(source.name)
        match = match_inputs(self._signature, source, spare=kept)
        columns = [selection.columns for selection in match.inputs]
        pairs = list(zip(features, columns, strict=True))
        encoded = (
            (batch, [each.encode(Cells(source, batch, own), notices) for each, own in pairs])
            for batch in match.batches(source, [*columns, kept], self._values_per_row)
        )
        yield from map(self._answered, islice(encoded, 1))
        if _has_batches_for_every_core(source):
            yield from in_turns(self._answered, encoded, machine.cores())
        else:
            yield from map(self._answered, encoded)
        notices.report()

    def _answered(self, encoded: tuple[Batch, Sequence[Values]]) -> tuple[Batch, Answered]:
        batch, inputs = encoded
        try:
            answers = self.answers(inputs)
        except ExampleError as error:
            raise NetcliError(error.message, batch.place(error.example)) from error
        return batch, Answered(inputs, [_finite(each, batch) for each in answers])

    @cached_property
    def _values_per_row(self) -> int:
        inputs = sum(value_count(each.sizes) for each in self._signature.features)
        return inputs + sum(head.width for head in self.heads)

    def nothing(self) -> Answered:
        """The answers for no rows."""
        inputs = [_no_rows(feature.sizes) for feature in self._signature.features]
        outputs = [(head, _no_rows(head.sizes)) for head in self.heads]
        return Answered(inputs, [with_steps(y, head.link(steps_of(y))) for head, y in outputs])

    def fields(self, answered: Answered, form: Form) -> Fields:
        """The answers as named columns."""
        fields: Fields = {}
        # Where no head can rank its labels, the first is asked all the same, and says why not.
        ranked = [head for head in self.heads if head.is_ranked] or self.heads[:1]
        reasons = form.explainer(answered) if form.explainer else [{}] * len(self.heads)
        for head, answers, why in zip(self.heads, answered.answers, reasons, strict=True):
            own = head.fields(answers, answered.inputs)
            if form.top is not None and head in ranked:
                likeliest = _likeliest(head, answers, form.top, form.nested)
                own = {key: own[key] for key in own if key != "probabilities"} | likeliest
            own |= {key: why[key] for key in why if form.nested or key != "typical"}
            for key, field in own.items():
                fields[key] = (
                    field if head.name is None else fields.get(key, {}) | {head.name: field}
                )
        if form.only_as is not None:
            return {form.only_as: _lone(fields, form.nested, len(self.heads))}
        return fields if form.nested else _flattened(fields)

    def array(self, answered: Answered) -> Array:
        """The answers as NPY holds them."""
        if len(self.heads) > 1:
            raise NetcliError("NPY holds one output, and this net has several. Write CSV or JSON.")
        return steps_of(answered.answers[0])

    def images(self, answered: Answered) -> Array:
        """Those of the first head that gives any."""
        *others, (head, answers) = zip(self.heads, answered.answers, strict=True)
        for other, own in others:
            with suppress(NetcliError):
                return other.images(own)
        return head.images(answers)


def _has_batches_for_every_core(source: Source) -> bool:
    """Going by its first. With fewer, the cores do better to share the rows of each."""
    share, cores = source.fraction_read() or 1, machine.cores()
    return source.rereadable and cores > 1 and share * _BATCHES_A_CORE * cores < 1


def _no_rows(sizes: Sizes) -> Values:
    if is_varying(sizes):
        return Packed(np.empty((0, *sizes[1:]), np.float32), np.zeros(1, np.intp))
    return np.empty((0, *sizes), np.float32)


def _finite(answers: Values, batch: Batch) -> Values:
    if np.count_nonzero(finite := np.isfinite(steps_of(answers))) < finite.size:
        step = int(finite.argmin()) // (finite.size // len(finite))
        raise NetcliError(
            "the net's output for this row is not a finite number. Check the row for values far "
            "larger than those that the net was trained on.",
            batch.place(example_of(answers, step)),
        )
    return answers


def _member_and_layer(name: str, members: Sequence[Member]) -> tuple[Member, str]:
    """A layer of the members' common backbone needs no member."""
    parts = member_of(name)
    if len(members) == 1 or (parts is None and _is_shared(name, members)):
        return members[0], name
    if parts is None or parts[0] >= len(members):
        raise NetcliError(
            f"each of the {len(members)} members has hidden values of its own. Name one, as in "
            f"--layer {quoted(f'member.0.{name}')}."
        )
    return members[parts[0]], parts[1]


def _is_shared(layer: str, members: Sequence[Member]) -> bool:
    shared = {node.name for stem in shared_backbone(members).networks for node in stem.nodes()}
    return all(step.name in shared for step in members[0].network.find(layer).steps())


def _flattened(fields: Fields) -> Fields:
    """For CSV: columns within columns join their names, and each output value gets a column."""
    flat: Fields = {}
    for name, field in _leaves({{"probabilities": "p"}.get(k, k): v for k, v in fields.items()}):
        if name in flat:
            raise NetcliError(f"two answers would be named {quoted(name)}. Use --format jsonl.")
        is_array = name.startswith("output") and isinstance(field, np.ndarray)
        flat[name] = field.reshape(-1, math.prod(field.shape[1:])) if is_array else field
    return flat


def _leaves(fields: Fields, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, field in fields.items():
        if isinstance(field, dict):
            yield from _leaves(field, f"{prefix}{key}_")
        else:
            yield f"{prefix}{key}", field


def _lone(fields: Fields, nested: bool, heads: int) -> Any:
    first = next(iter(fields.values()))
    while isinstance(first, dict) and len(first) == 1:
        (first,) = first.values()
    values = math.prod(first.shape[1:]) if isinstance(first, np.ndarray) else 1
    if heads > 1 or isinstance(first, dict) or (values > 1 and not nested):
        raise NetcliError("--as names one prediction, but this net gives several. Leave it out.")
    return first.ravel() if isinstance(first, np.ndarray) and values == 1 else first


def _likeliest(head: Head, answers: Values, count: int, nested: bool) -> Fields:
    order, chances = head.ranked(answers, count)
    if nested:
        # Through text, so that a float32 keeps its short spelling.
        rows = zip(order.tolist(), chances.astype(str).tolist(), strict=True)
        labelled = [{head.labels[at]: float(p) for at, p in zip(*row, strict=True)} for row in rows]
        return {"probabilities": labelled}
    fields: Fields = {}
    for rank in range(order.shape[1]):
        fields[f"top_{rank + 1}"] = Categories(order[:, rank], head.labels)
        fields[f"top_{rank + 1}_p"] = chances[:, rank]
    return fields
