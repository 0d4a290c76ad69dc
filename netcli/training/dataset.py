"""Passes over examples and their targets: to survey them, to fit encoders, and to encode them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from netcli.arrays import Array, Sizes, Values, value_count
from netcli.data.source import Batch, Source
from netcli.errors import NetcliError, counted
from netcli.features import Decoder
from netcli.features.base import Cells, Codec, cell_shapes
from netcli.features.decoders import ClassDecoder
from netcli.features.labels import label_counts
from netcli.features.remarks import Remarks
from netcli.model.build import Columns
from netcli.model.columns import match_examples, match_inputs, match_targets
from netcli.model.headerless import Match
from netcli.model.model import Layout, Model
from netcli.model.predict import pieces
from netcli.notices import notify
from netcli.progress import Observer
from netcli.spec.sections import Spec
from netcli.spill import GrowingValues
from netcli.training.examples import Examples


class Data(NamedTuple):
    """Examples, with their targets beside them or in a source of their own."""

    source: Source
    targets: Source | None = None


class Part(NamedTuple):
    """The columns of one input, or of the target."""

    source: Source
    columns: Sequence[int]

    @property
    def shapes(self) -> Columns:
        return Columns(self.source.name, cell_shapes(self.source, self.columns))

    @property
    def is_one_value(self) -> bool:
        return list(self.shapes.cells) in ([()], [(1,)])


class Survey(NamedTuple):
    """Which rows have a target and, for classes, each of those rows' index into `labels`."""

    usable: Array
    labels: list[str]
    codes: Array | None


class Dataset:
    def __init__(
        self, spec: Spec, layout: Layout | None, data: Data, observer: Observer, has_target: bool
    ) -> None:
        self.name, self._observer = data.source.name, observer
        if spec.output.reconstruct and data.targets:
            message = "output.reconstruct makes the input the target, so this file has no use."
            raise NetcliError(message, data.targets.name)
        has_target &= not spec.output.reconstruct
        beside = has_target and data.targets is None
        if beside:
            self.match = match_examples(spec, layout, data.source)
        else:
            self.match = Match(match_inputs(spec, layout, data.source), [])
        self.inputs = [Part(data.source, columns) for columns in self.match.inputs]
        self.target = Part(data.source, self.match.targets) if beside else None
        if data.targets:
            self.target = Part(data.targets, match_targets(spec, data.targets))

    def scan(
        self, parts: Sequence[Part], task: str, keep: Array | None = None, values_per_row: int = 1
    ) -> Iterator[tuple[int, Cells]]:
        """Each part's index and cells, in the rows where `keep` holds. A source is read once."""
        for source in dict.fromkeys(part.source for part in parts):
            mine = {at: part.columns for at, part in enumerate(parts) if part.source is source}
            batches = pieces(source, list(mine.values()), values_per_row)
            for batch in batches if keep is None else self._kept(batches, keep):
                self._observer.reading(f"{task} {source.name}", source.fraction_read())
                for index, columns in mine.items():
                    yield index, Cells(source, batch, columns)

    def _kept(self, batches: Iterator[Batch], keep: Array) -> Iterator[Batch]:
        seen = 0
        for batch in batches:
            rows = np.flatnonzero(keep[seen : seen + batch.rows])
            seen += batch.rows
            if len(rows):
                yield batch if len(rows) == batch.rows else batch.take(rows)
        if seen != len(keep):
            targets = (self.target or self.inputs[0]).source.name
            raise unequal_rows(self.name, seen, targets, len(keep))

    def survey(self, decoder: Decoder) -> Survey:
        is_class = decoder.reads == "label" and self.target is not None
        part = self.target or self.inputs[0]
        if is_class and not part.is_one_value:
            message = "a class decoder takes one label for each row. Name one target column."
            raise NetcliError(message, part.source.name)
        if (
            self.target
            and not decoder.takes_sequences
            and any(None in cell for cell in part.shapes.cells)
        ):
            message = f"these targets vary in length, so remove the {decoder.type} decoder."
            raise NetcliError(message, part.source.name)
        if is_class and isinstance(decoder, ClassDecoder):
            return self._survey_labels(decoder, part)
        usable = [np.empty(0, bool)]
        for _, cells in self.scan([part], "Reading"):
            usable.append(
                decoder.present(cells) if self.target else np.ones(cells.batch.rows, bool)
            )
        mask = np.concatenate(usable)
        _report_unusable(mask, part.source.name)
        return Survey(mask, [], None)

    def _survey_labels(self, decoder: ClassDecoder, part: Part) -> Survey:
        spellings: dict[str, int] = {}
        counts, rows = Counter[str](), [np.empty(0, np.int32)]
        for _, cells in self.scan([part], "Reading"):
            column = cells.batch.labels(cells.columns[0])
            counts.update(label_counts(column))
            found = [spellings.setdefault(name, len(spellings)) for name in column.names]
            rows.append(np.array(found, np.int32)[column.codes])
        meanings = decoder.meanings(counts)
        labels = {label: at for at, label in enumerate(dict.fromkeys(meanings.values()))}
        table = [labels[meanings[name]] if name in meanings else -1 for name in spellings]
        codes = np.array(table, np.int32)[np.concatenate(rows)]
        usable = codes >= 0
        _report_unusable(usable, part.source.name, decoder.min_count)
        return Survey(usable, list(labels), codes[usable])

    def fit(self, spec: Spec, keep: Array) -> None:
        """Let each encoder and decoder that has not yet learned do so, from the rows in `keep`."""
        codecs: list[tuple[Codec | None, Part | None, Sizes | None]] = [
            (input.encoder, part, input.sizes)
            for input, part in zip(spec.inputs, self.inputs, strict=True)
        ]
        learners = [
            (part, codec.learn(int(keep.sum()), sizes))
            for codec, part, sizes in (*codecs, (spec.output.decoder, self.target, None))
            if codec and part and not codec.is_fitted
        ]
        for _, learner in learners:
            next(learner)
        parts = [part for part, _ in learners]
        width = sum(part.shapes.values for part in parts)
        for index, cells in self.scan(parts, "Learning from", keep, width):
            learners[index][1].send(cells)
        for _, learner in learners:
            with suppress(StopIteration):
                learner.send(None)

    def encode(
        self, model: Model, keep: Array, check_target: Callable[[Cells, Values], None] | None
    ) -> Examples:
        """With no `check_target`, the targets are left unread and the first input stands in."""
        parts, codecs = list(self.inputs), list[Codec](model.encoders)
        shapes = [chain.input for chain in model.network.inputs]
        if self.target and check_target:
            parts.append(self.target)
            codecs.append(model.decoder)
            shapes.append(model.network.main.output)
        stores, remarks = [GrowingValues(len(parts)) for _ in parts], Remarks()
        width = sum(map(value_count, shapes))
        for index, cells in self.scan(parts, "Encoding", keep, width):
            values = codecs[index].encode(cells, shapes[index], remarks)
            if check_target and index == len(parts) - 1:
                check_target(cells, values)
            stores[index].append(values)
        remarks.report(self.name)
        encoded = [store.finish() for store in stores]
        return Examples(encoded[: len(self.inputs)], encoded[-1])


def unequal_rows(examples: str, rows: int, targets: str, target_rows: int) -> NetcliError:
    return NetcliError(
        f"this has {counted(rows, 'row')}, but {targets} has {target_rows:,}. "
        "Give one target for each example, in the same order.",
        examples,
    )


def _report_unusable(usable: Array, name: str, min_count: int = 1) -> None:
    too_rare = f" (or a label that fewer than {min_count} rows have)" * (min_count > 1)
    if not len(usable):
        raise NetcliError("there are no rows of data here.", name)
    if not usable.any():
        raise NetcliError(
            f"the target is empty{too_rare} in every row. Fill it in, or name another.", name
        )
    if not usable.all():
        rows = counted(len(usable) - int(usable.sum()), "row")
        notify(f"{name}: left out {rows} with no target{too_rare}.")
