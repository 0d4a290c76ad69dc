"""Which of a file's columns feed each input, and which hold each target, by name."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from netcli.arrays import is_varying
from netcli.data.names import TEXT_COLUMN, NameIndex, name_key
from netcli.data.source import Batch, Source
from netcli.errors import NetcliError, listed, quoted, suggestion
from netcli.features.base import Selection
from netcli.features.classes import Class
from netcli.features.feature import Feature
from netcli.features.images import Image
from netcli.features.tokenizer import Tokenizer
from netcli.model.headerless import checked_batches, positional_names, reads_one_text
from netcli.model.signature import Layout, Signature
from netcli.notices import notify

# Encoding can make far more of a row than the file holds, as with images and one-hot labels.
_ENCODED_VALUES = 2**22


class Match(NamedTuple):
    """The columns of each feature and of each head. A head may have none to read."""

    signature: Signature
    inputs: Sequence[Selection]
    targets: Sequence[Selection | None]
    # The model's names for the columns of the inputs' source, where they go by position.
    known_as: Sequence[str] | None = None
    # A first training file settles its decimal marks for itself, and the model learns them.
    teaches_marks: bool = False

    @property
    def source(self) -> Source:
        return self.inputs[0].source

    @property
    def target_source(self) -> Source:
        return next(filter(None, self.targets), self.inputs[0]).source

    def has_column(self, name: str) -> bool:
        return bool(_present([name], self.source, self.known_as))

    def column(self, name: str) -> Selection:
        """One more column, from beside the inputs."""
        return Selection(self.source, find_columns([name], self.source, self.known_as))

    def _named_columns(self) -> Iterator[tuple[str, Source, int]]:
        names = [feature.columns for feature in self.signature.features]
        names += [head.targets for head in self.signature.heads]
        for own, selection in zip(names, (*self.inputs, *self.targets), strict=True):
            if selection and len(own) == len(selection.columns):
                for name, column in zip(own, selection.columns, strict=True):
                    yield name, selection.source, column

    def decimal_marks(self) -> dict[str, str]:
        """Those that the model knows, and those that reading has settled since."""
        found = {
            name: source.parse_format(at).stored_decimal
            for name, source, at in self._named_columns()
        }
        marks = {name: mark for name, mark in found.items() if mark}
        return marks | dict(self.signature.decimal_marks)

    def batches(
        self, source: Source, columns: Sequence[Sequence[int]], values_per_row: int
    ) -> Iterator[Batch]:
        """A source's batches, none empty, cut down to what can be encoded at once."""
        for selection in filter(None, (*self.inputs, *self.targets)):
            selection.source.formats.used.update(selection.columns)
        marks = self.signature.decimal_marks
        named = self._named_columns() if marks else ()
        if marks or not self.teaches_marks:
            source.formats.start_inference(
                {at: marks[name] for name, own, at in named if own is source and name in marks}
            )
        known_as = self.known_as if source is self.source else None
        most = max(_ENCODED_VALUES // max(values_per_row, 1), 1)
        for batch in checked_batches(self.signature, source, known_as, set(chain(*columns))):
            for start in range(0, batch.rows, most):
                stop = min(start + most, batch.rows)
                yield batch if batch.rows <= most else batch.take(np.arange(start, stop))

    def remembered(self) -> "Match":
        """With the names and the order of a first training file's columns in its signature."""
        signature, source, first = self.signature, self.source, self.signature.features[0]
        if signature.layout and set(signature.target_names) <= set(signature.layout.columns):
            return self
        is_whole = source.is_array and len(self.inputs[0].columns) == source.width
        if is_whole and len(first.columns) != source.width and not isinstance(first.encoder, Class):
            return self  # An array has a shape, and needs no names.
        found = names_of(source)
        index = NameIndex(found, source.name)

        def names(own: Sequence[str], selection: Selection | None) -> Sequence[str]:
            if own or selection is None or selection.source is not source:
                return own
            for column in selection.columns:
                index.find(found[column])  # Refuses a doubled name.
            return [found[column] for column in selection.columns]

        features = zip(signature.features, self.inputs, strict=True)
        heads = zip(signature.heads, self.targets, strict=True)
        signature = replace(
            signature,
            features=[each.reading(names(each.columns, own)) for each, own in features],
            heads=[replace(each, targets=names(each.targets, own)) for each, own in heads],
        )
        # The spec's spellings win, and it may have named the columns of a file with no header.
        named = self._replace(signature=signature)._named_columns()
        spelled = {column: name for name, own, column in named if own is source}
        columns = [spelled.get(column, name) for column, name in enumerate(found)]
        layout = Layout(columns, has_header=source.names is not None or columns != found)
        return self._replace(signature=replace(signature, layout=layout), known_as=None)


def names_of(source: Source) -> list[str]:
    return list(source.names or map(source.column_name, range(source.width)))


def find_columns(
    names: Sequence[str],
    source: Source,
    known_as: Sequence[str] | None = None,
    rivals: Sequence[str] = (),
) -> list[int]:
    """Positions by the source's own names, or by those that its columns are `known_as`.

    `rivals` are other wanted names, whose columns none of `names` may take.
    """
    if not names:
        return []
    available = known_as or names_of(source)
    found = _positions_of((*names, *rivals), tuple(available), source.name)
    if missing := [name for name in dict.fromkeys(names) if found[name] is None]:
        headerless = " It has no header, so they are named by position." * (source.names is None)
        raise NetcliError(
            f"there is no column {listed(missing)}.{suggestion(missing[0], available)}{headerless} "
            f"The columns are {listed(available, 30) or 'none'}.",
            source.name,
        )
    return [position for name in names if (position := found[name]) is not None]


@lru_cache(maxsize=16)
def _positions_of(
    names: tuple[str, ...], available: tuple[str, ...], source_name: str
) -> Mapping[str, int | None]:
    """Remembered, since a model that answers row by row meets the same columns again and again."""
    return NameIndex(available, source_name).find_all(names)


def match_inputs(signature: Signature, source: Source, spare: Sequence[int] = ()) -> Match:
    """Each input's columns. One that lists none takes the rest, less needless `spare` ones."""
    no_targets = [None] * len(signature.heads)
    if _is_whole_input(signature, source):
        return Match(signature, [Selection(source, range(source.width))], no_targets)
    known_as = _known_as(signature, source)
    names = [feature.columns for feature in signature.features]
    inputs = _find_each(names, source, known_as, signature.target_names)
    if not all(inputs):
        others = _present([*signature.target_names, *signature.reserved], source, known_as)
        rest, position = _unclaimed(source, [*inputs, others]), _the_open_input(signature)
        feature = signature.features[position]
        count = _columns_needed(feature, rest, source)
        if count is not None and count < len(rest):
            rest = [column for column in rest if column not in spare]
        if isinstance(feature.encoder, Tokenizer):
            rest = _one_text(rest, spare, source)
        reads_images = isinstance(feature.encoder, Image) and count == 1
        inputs[position] = _not_empty(rest[:1] if reads_images else rest, source)
    return Match(signature, [Selection(source, own) for own in inputs], no_targets, known_as)


def _one_text(columns: list[int], spare: Sequence[int], source: Source) -> list[int]:
    """The one column for a published net, which would read ids and text run together."""
    unkept = [column for column in columns if column not in spare] or columns
    if len(unkept) > 1:
        raise NetcliError(
            f"the net reads one text, which could be {listed(map(source.column_name, unkept))}. "
            "Pass the others to --keep, or give the input `columns` in a spec.",
            source.name,
        )
    return unkept


def match_examples(signature: Signature, source: Source, targets: Source | None) -> Match:
    """The inputs and the targets, which are beside them or in a source of their own."""
    if all(head.reconstructs for head in signature.heads):
        if targets:
            message = "output.reconstruct makes the input the target, so this file has no use."
            raise NetcliError(message, targets.name)
        return match_inputs(signature, source)
    if targets is None:
        return _match_beside(signature, source)
    if targets.names and not signature.target_names:
        signature = signature.with_targets(list(filter(None, targets.names)))
    names = signature.target_names
    # With several heads, a file with no header holds their targets in order.
    in_order = names if targets.names is None and len(names) == targets.width else None
    find = _own_columns if len(signature.heads) == 1 else partial(find_columns, known_as=in_order)
    selections = [
        None if head.reconstructs else Selection(targets, find(head.targets, targets))
        for head in signature.heads
    ]
    return match_inputs(signature, source)._replace(targets=selections)


def match_scored(signature: Signature, source: Source, targets: Source | None) -> Match:
    """As `match_examples`, for rows that are only scored. They may lack some heads' targets."""
    holder, layout = targets or source, signature.layout
    is_by_name = holder.names is not None and (layout is None or layout.has_header)
    lacking = [
        head
        for head in signature.heads
        if is_by_name and head.targets and not _present(head.targets, holder, None)
    ]
    if len(lacking) in (0, len(signature.heads)):
        return match_examples(signature, source, targets)
    for head in lacking:
        absent = f"there is no column {listed(head.targets)}"
        notify(f"{holder.name}: {absent}, so the output {quoted(head.name or '')} is not scored.")
    others = [head for head in signature.heads if head not in lacking]
    match = match_examples(replace(signature, heads=others), source, targets)
    found = dict(zip(others, match.targets, strict=True))
    return match._replace(signature=signature, targets=list(map(found.get, signature.heads)))


def _match_beside(signature: Signature, source: Source) -> Match:
    """The targets are as named, or else what the inputs leave over."""
    known_as, names = _known_as(signature, source), [each.columns for each in signature.features]
    inputs = _find_each(names, source, known_as, signature.target_names)
    targets = _find_each([head.targets for head in signature.heads], source, known_as)
    for column in set(chain(*targets)).intersection(chain(*inputs)):
        raise NetcliError(
            f"column {quoted(source.column_name(column))} is both an input and the target, which "
            "gives the answer away. Leave it out of the input in the spec.",
            source.name,
        )
    reserved = _present(signature.reserved, source, known_as)
    if not all(inputs):
        rest, position = (
            _unclaimed(source, [*inputs, *targets, reserved]),
            _the_open_input(signature),
        )
        needed = _columns_needed(signature.features[position], rest, source)
        inputs[position] = _not_empty(rest if any(targets) else rest[:needed], source)
    selections = [
        None
        if head.reconstructs
        else Selection(source, own or _left_over(inputs, reserved, source))
        for head, own in zip(signature.heads, targets, strict=True)
    ]
    return Match(signature, [Selection(source, own) for own in inputs], selections, known_as)


def match_kept(names: Sequence[str], layout: Layout | None, source: Source) -> list[int]:
    """The columns to keep. With no header, a file as wide as the training file has its names."""
    by_layout = layout and source.names is None and len(layout.columns) == source.width
    if layout and by_layout and not all(map(str.isdecimal, names)):
        return find_columns(names, source, layout.columns)
    return find_columns(names, source)


def _find_each(
    groups: Sequence[Sequence[str]],
    source: Source,
    known_as: Sequence[str] | None,
    rivals: Sequence[str] = (),
) -> list[list[int]]:
    """One search for them all, so that every missing column is named at once."""
    found = iter(find_columns(list(chain(*groups)), source, known_as, rivals))
    return [list(islice(found, len(names))) for names in groups]


def _present(names: Sequence[str], source: Source, known_as: Sequence[str] | None) -> list[int]:
    """The positions of those of the names that the source has."""
    index = NameIndex((known_as or names_of(source)) if names else [])
    return [at for name in names if (at := index.find(name)) is not None]


def _own_columns(names: Sequence[str], source: Source) -> list[int]:
    """A target's columns in a file of its own."""
    columns = _unclaimed(source, [])
    if not names or source.names is None:
        return columns
    if len(columns) == len(names) == 1 and NameIndex(source.names).find(names[0]) is None:
        found = quoted(source.names[columns[0]])
        notify(f"{source.name}: its one column, {found}, is taken as the target {listed(names)}.")
        return columns
    return find_columns(names, source)


def _unclaimed(source: Source, claimed: Sequence[Sequence[int]]) -> list[int]:
    """A column with no name, such as pandas' index, is never taken unasked."""
    taken = set(chain(*claimed))
    return [at for at in range(source.width) if at not in taken and source.column_name(at)]


def _not_empty(columns: list[int], source: Source) -> list[int]:
    if not columns:
        raise NetcliError("no column is left for the input. Check the target.", source.name)
    return columns


def _is_whole_input(signature: Signature, source: Source) -> bool:
    """Whether an unnamed array is one input's values, whatever columns they once came from."""
    (feature, *others), layout = signature.features, signature.layout
    if others or source.names is not None:
        return False
    if source.width == 1 and source.cell_shapes[0]:
        return True
    is_training_width = layout is not None and len(layout.columns) == source.width
    reads_images = isinstance(feature.encoder, Image)
    holds_arrays = len(feature.columns) == 1 and (reads_images or not is_training_width)
    return source.is_array and (not feature.columns or holds_arrays)


def _known_as(signature: Signature, source: Source) -> list[str] | None:
    """The model's names for a source's columns, where the source's own will not do."""
    feature, *others = signature.features
    is_folder = list(source.names or []) in (["image"], ["image", "label"])
    if is_folder and not others and isinstance(feature.encoder, Image):
        # A folder of images suits any net of one image, whatever its columns were called.
        names = [(feature.columns or ["image"])[0], (signature.target_names or ["label"])[0]]
        return names[: source.width]
    is_text = source.width == 1 and name_key(source.column_name(0)) == TEXT_COLUMN
    if is_text and feature.columns and reads_one_text(signature):
        return list(feature.columns)  # Likewise a lone column of this name, any net of one text.
    return positional_names(signature, source)


def _the_open_input(signature: Signature) -> int:
    first, *others = (at for at, feature in enumerate(signature.features) if not feature.columns)
    if others:
        message = f"only one input may leave out `columns`. List those of input {others[0] + 1}."
        raise NetcliError(message, signature.features[others[0]].encoder.place())
    return first


def _columns_needed(feature: Feature, available: Sequence[int], source: Source) -> int | None:
    """How many of the first columns fill an input, where that can be told."""
    encoder, sizes = feature.encoder, feature.shape
    if isinstance(encoder, Image) and len(available) > 2:
        return encoder.channels * math.prod(encoder.size) if encoder.size else None
    is_whole = isinstance(encoder, Image) or encoder.reads == "text"
    if is_whole or (available and source.cell_shapes[available[0]]):
        return 1 if len(available) <= 2 else None
    is_fixed = sizes is not None and not is_varying(sizes)
    return math.prod(sizes or ()) if is_fixed and encoder.reads == "number" else None


def _left_over(
    inputs: Sequence[Sequence[int]], reserved: Sequence[int], source: Source
) -> list[int]:
    rest = _unclaimed(source, [*inputs, reserved])
    if not rest or rest[0] < max(map(max, inputs)):
        raise NetcliError(
            "which column is the target? Name it with --target or output.target, or give a second "
            f"file of targets. The columns are {listed(names_of(source), 30)}.",
            source.name,
        )
    names = listed(source.column_name(column) for column in rest)
    notify(f"{source.name}: no target was named, so it is {names}, which the input leaves over.")
    return rest
