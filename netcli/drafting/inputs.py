"""The inputs of a draft: columns that are alike share an encoder and layers."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from netcli.arrays import Array
from netcli.data.images import load_image
from netcli.drafting import labels, recipes
from netcli.drafting.amounts import peak_rows
from netcli.drafting.column_types import misfit, type_flags
from netcli.drafting.profile import DataProfile
from netcli.drafting.roles import Role, is_unspaced
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.thinning import evenly
from netcli.errors import NetcliError, counted, quoted, raise_together

Item = TypeVar("Item")

_IMAGES_OPENED = 16
_LONGEST_SIDE = 64
_SHORTEST_SIDE = 8
_WORDS = {"ngrams": 2, "subwords": [3, 4]}


class InputDraft(NamedTuple):
    comment: str
    columns: Sequence[ColumnSample]
    encoder: Any
    layers: Sequence[Any] = ()
    is_deep: bool = False  # Its own layers do most of the net's work.
    notice: str = ""  # What the user should not miss about it.
    pretrained: str = ""  # The net that reads it.
    kind: Literal["text", "image", "other"] = "other"  # Of what a pretrained net could read.
    shorter_side: float = 0  # Of its images, as they are stored.


def inputs_of(profile: DataProfile) -> Iterator[InputDraft]:
    def having(kind: str) -> list[ColumnSample]:
        return [role.column for role in profile.roles if role.kind == kind]

    yield from _numbers([role for role in profile.roles if role.kind == "number"], profile)
    yield from _classes([role for role in profile.roles if role.kind == "class"])
    yield from _classes([role for role in profile.roles if role.kind == "embedded class"])
    for role in (role for role in profile.roles if role.kind == "set"):
        comment = "Sets of labels, with a 0/1 value for each label."
        comment += " Rare labels are not stored, and are ignored." * (
            role.options.get("min_count", 1) > 1
        )
        yield InputDraft(comment, [role.column], component("set", role.options))
    for columns in _grouped(having("date"), labels.has_free_text):
        comment = "Dates, as a trend and a place in the year, week and day."
        options = labels.missing_options(columns)
        notice = labels.describe_missing(options, columns)
        yield InputDraft(comment, columns, component("date", options), notice=notice)
    yield from (bag_of_words(column, profile) for column in having("text"))
    yield from (_image_files(column) for column in having("image"))
    yield from map(_array, having("array"))


def component(type: str, options: Mapping[str, Any]) -> Any:
    """An encoder or a decoder, as a spec writes it."""
    return {"type": type, **options} if options else type


def _grouped(items: Iterable[Item], key: Callable[[Item], Any]) -> list[list[Item]]:
    return [list(group) for _, group in groupby(sorted(items, key=key), key)]


def _numbers(roles: Sequence[Role], profile: DataProfile) -> Iterator[InputDraft]:
    def has_blanks(column: ColumnSample) -> bool:
        return not column.present.all() or bool(column.words)

    def blanks(role: Role) -> Any:
        return has_blanks(role.column), list(role.sentinels), labels.has_free_text(role.column)

    is_embedded = recipes.embeds_numbers(profile)
    for group in _grouped(roles, lambda role: (role.is_trait, blanks(role))):
        columns = [role.column for role in group]
        missing = labels.missing_options(columns, group[0].sentinels)
        encoder, comment = {"type": "number", "scale": "robust"}, "Numbers."
        if has_blanks(columns[0]):
            encoder |= {"missing": "flag", **missing}
            comment = "Numbers with blanks, which are filled in and flagged."
        layers = recipes.number_embedding(columns, profile) if is_embedded else []
        if group[0].is_trait:
            comment += " They are fixed for each subject, so an embedding would learn who is who."
            layers = []
        notice = labels.describe_missing(missing, columns)
        yield InputDraft(comment, columns, encoder, layers, notice=notice)
    peaks = {row for target in profile.targets for c in target.columns for row in peak_rows(c)}
    for role in (role for role in roles if peaks and peaks.intersection(peak_rows(role.column))):
        comment = "It peaks where the target does, which robust scaling would hide."
        encoder = component("number", labels.missing_options([role.column], role.sentinels))
        yield InputDraft(comment, [role.column], encoder, [])
    if columns := [role.column for role in roles if role.acts_as_label]:
        comment = "Here, values that are close have unlike targets, so they count as labels too."
        comment += f" To undo that, pass {type_flags([(c.name, 'number') for c in columns])}."
        encoder = component("class", {"min_count": labels.MIN_COUNT})
        yield InputDraft(comment, columns, encoder, recipes.label_embedding())


def _classes(roles: Sequence[Role]) -> Iterator[InputDraft]:
    for group in _grouped(roles, lambda role: list(role.options)):
        columns, options = [role.column for role in group], group[0].options
        comment, layers = "Classes, with a 0/1 value for each label.", []
        if group[0].kind == "embedded class":
            most = max(len(column.distinct) for column in columns)
            comment = f"Classes with many labels (up to {most:,}). Each label learns a few numbers."
            layers = recipes.label_embedding()
        if "min_count" in options:
            comment += " A label that just one row has is not stored, and counts as unknown."
        merges = "merge_spellings" in options
        notice = labels.describe_spellings(columns[0].labels) if merges else ""
        yield InputDraft(comment, columns, component("class", options), layers, notice=notice)


def bag_of_words(
    column: ColumnSample, profile: DataProfile, *, has_subwords: bool = True
) -> InputDraft:
    if is_unspaced(column):
        comment, options = "runs of characters", {"unit": "character", "ngrams": 3}
    elif has_subwords:
        comment, options = "words, pairs of words and parts of words", _WORDS
    else:
        comment, options = "words and pairs of words", {"ngrams": 2}
    layers = recipes.bag_of_tokens(column, profile)
    role = next(role for role in profile.roles if role.column is column)
    encoder = {"type": "tokens", **options, **role.options}
    return InputDraft(f"Text, as a bag of {comment}.", [column], encoder, layers, kind="text")


def _image_files(column: ColumnSample) -> InputDraft:
    sizes, is_gray = [], True
    faults = []
    for file in column.images[evenly(column.images, _IMAGES_OPENED)]:
        try:
            pixels = load_image(file, "rgb")
        except NetcliError as fault:  # Training lists every damaged image.
            faults.append(fault)
            continue
        sizes.append(pixels.shape[1:])
        is_gray &= bool((pixels == pixels[0]).all())
    if not sizes:
        raise_together(faults)
    return _image(column, np.median(sizes, axis=0).tolist(), is_gray, {})


def _image(
    column: ColumnSample, size: Sequence[float], is_gray: bool, options: dict[str, Any]
) -> InputDraft:
    shrink = min(_LONGEST_SIDE / max(size), 1)
    height, width = (max(round(side * shrink), 1) for side in size)
    encoder = {"type": "image", "size": [height, width], "color": "gray" if is_gray else "rgb"}
    comment = "Images." + " They are shrunk, to train quickly." * (shrink < 1)
    layers = recipes.convolutions(height, width)
    draft = InputDraft(comment, [column], encoder | options, layers, is_deep=True)
    return draft._replace(kind="image", shorter_side=min(size))


def _array(column: ColumnSample) -> InputDraft:
    if column.shape[0] is None and column.declared != "image":
        layers = recipes.sequence_reader(len(column.shape))
        return InputDraft("Sequences of numbers.", [column], "number", layers, is_deep=True)
    sizes = [size or 1 for size in column.shape]
    is_first = len(sizes) == 3 and sizes[0] <= 4 < sizes[2]
    *sides, channels = [*sizes[1:], sizes[0]] if is_first else [*sizes, 1][:3]
    is_shaped = len(sizes) in (2, 3) and channels in (1, 3, 4) and min(sides) >= _SHORTEST_SIDE
    is_shaped &= None not in column.shape and column.declared != "number"
    if is_shaped and (white := _white_of(np.concatenate(list(column.cells)))):
        options = {"range": white} | ({"channels_first": True} if is_first else {})
        return _image(column, sides, channels == 1, options)
    if column.declared == "image":
        problem = (
            f"column {quoted(column.name)} holds arrays that are no images. Give them one size of "
            f"at least {_SHORTEST_SIDE} by {_SHORTEST_SIDE}, with values in 0..1 or 0..255."
        )
        raise misfit(column.name, "image", problem)
    return InputDraft(f"Arrays of {counted(math.prod(sizes), 'number')}.", [column], "number")


def _white_of(values: Array) -> int | None:
    """The top of the scale, if these could be pixels."""
    if not values.min() >= 0:
        return None
    if values.max() <= 1:
        return 1
    return 255 if values.max() <= 255 and not (values % 1).any() else None
