"""The inputs of a draft: columns that are alike share an encoder and layers."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from netcli.arrays import Array
from netcli.data.images import load_image, picture_path
from netcli.drafting import recipes
from netcli.drafting.profile import WIDE, DataProfile
from netcli.drafting.roles import Role, is_unspaced
from netcli.drafting.sampling import ColumnSample
from netcli.errors import NetcliError, counted, listed, raise_together

_PICTURES_OPENED = 16
_LONGEST_SIDE = 64
_SHORTEST_SIDE = 8
_WORDS = {"ngrams": 2, "subwords": [3, 4]}


class InputDraft(NamedTuple):
    comment: str
    columns: Sequence[ColumnSample]
    encoder: Any
    layers: Sequence[Any] = ()
    is_deep: bool = False  # Its own layers do most of the net's work.


def inputs_of(profile: DataProfile) -> Iterator[InputDraft]:
    def having(kind: str) -> list[ColumnSample]:
        return [role.column for role in profile.roles if role.kind == kind]

    yield from _numbers([role for role in profile.roles if role.kind == "number"], profile)
    if columns := having("class"):
        yield InputDraft("Classes, with a 0/1 value for each label.", columns, "class")
    if columns := having("embedded class"):
        most = max(len(column.distinct) for column in columns)
        comment = f"Classes with many labels (up to {most:,}). Each label learns a few numbers."
        yield InputDraft(comment, columns, "class", recipes.label_embedding())
    if columns := having("date"):
        yield InputDraft(
            "Dates, as a trend and a place in the year, week and day.", columns, "date"
        )
    yield from (_text(column, is_alone=len(profile.roles) == 1) for column in having("text"))
    yield from (_picture_files(column, profile) for column in having("picture"))
    yield from map(_array, having("array"))


def missing_options(sentinels: Sequence[float], columns: Sequence[ColumnSample]) -> dict[str, Any]:
    """The options of a `number` encoder or decoder that say what stands for a blank."""
    numbers = [int(value) if value.is_integer() else value for value in sentinels]
    words = list(dict.fromkeys(word for column in columns for word in column.words))
    options = {"missing_values": numbers, "missing_words": words}
    return {key: values for key, values in options.items() if values}


def missing_comment(options: dict[str, Any]) -> str:
    comment = ""
    if numbers := options.get("missing_values"):
        found = " and ".join(map(str, numbers))
        comment += f" {found} stands apart from the other values, so it is read as a blank."
    if words := options.get("missing_words"):
        comment += f" Words among the numbers are read as blanks: {listed(words, 3)}."
    return comment


def _numbers(roles: Sequence[Role], profile: DataProfile) -> Iterator[InputDraft]:
    groups: dict[tuple[bool, tuple[float, ...]], list[ColumnSample]] = defaultdict(list)
    for role in roles:
        has_blanks = not role.column.present.all() or bool(role.column.words)
        groups[has_blanks, tuple(role.sentinels)].append(role.column)
    for (has_blanks, sentinels), columns in sorted(groups.items()):
        missing = missing_options(sentinels, columns)
        encoder = {"type": "number", "scale": "robust"}
        comment = "Numbers."
        if has_blanks:
            encoder |= {"missing": "flag", **missing}
            comment = (
                f"Numbers with blanks, which are filled in and flagged.{missing_comment(missing)}"
            )
        layers = [] if len(roles) > WIDE else recipes.number_embedding(columns, profile)
        yield InputDraft(comment, columns, encoder, layers)
    label_like = [role.column for role in roles if role.acts_as_label]
    if label_like:
        comment = "Here, values that are close have unlike targets, so they count as labels too."
        yield InputDraft(comment, label_like, "class", recipes.label_embedding())


def _text(column: ColumnSample, *, is_alone: bool) -> InputDraft:
    if is_unspaced(column):
        comment, options = "runs of characters", {"unit": "character", "ngrams": 3}
    else:
        comment, options = "words, pairs of words and parts of words", _WORDS
    layers = recipes.bag_of_tokens(is_alone=is_alone)
    return InputDraft(
        f"Text, as a bag of {comment}.", [column], {"type": "tokens", **options}, layers
    )


def _picture_files(column: ColumnSample, profile: DataProfile) -> InputDraft:
    paths = column.distinct[:: -(-len(column.distinct) // _PICTURES_OPENED)]
    sizes, is_gray = [], True
    faults = []
    for cell in column.pictures or paths:
        file = cell if isinstance(cell, bytes) else picture_path(profile.folder, cell)
        try:
            pixels = load_image(file, "rgb")
        except NetcliError as fault:  # Training lists every damaged picture.
            faults.append(fault)
            continue
        sizes.append(pixels.shape[1:])
        is_gray &= bool((pixels == pixels[0]).all())
    if not sizes:
        raise_together(faults)
    return _picture(column, np.median(sizes, axis=0).tolist(), is_gray, {})


def _picture(
    column: ColumnSample, size: Sequence[float], is_gray: bool, options: dict[str, Any]
) -> InputDraft:
    shrink = min(_LONGEST_SIDE / max(size), 1)
    height, width = (max(round(side * shrink), 1) for side in size)
    encoder = {"type": "image", "size": [height, width], "color": "gray" if is_gray else "rgb"}
    comment = "Pictures." + " They are shrunk, to train quickly." * (shrink < 1)
    layers = recipes.convolutions(height, width)
    return InputDraft(comment, [column], encoder | options, layers, is_deep=True)


def _array(column: ColumnSample) -> InputDraft:
    if column.shape[0] is None:
        layers = recipes.sequence_reader(len(column.shape))
        return InputDraft("Sequences of numbers.", [column], "number", layers, is_deep=True)
    sizes = [size or 1 for size in column.shape]
    is_first = len(sizes) == 3 and sizes[0] <= 4 < sizes[2]
    *sides, channels = [*sizes[1:], sizes[0]] if is_first else [*sizes, 1][:3]
    is_shaped = len(sizes) in (2, 3) and channels in (1, 3, 4) and min(sides) >= _SHORTEST_SIDE
    if is_shaped and (white := _white_of(np.concatenate(list(column.cells)))):
        options = {"range": white} | ({"channels_first": True} if is_first else {})
        return _picture(column, sides, channels == 1, options)
    return InputDraft(f"Arrays of {counted(math.prod(sizes), 'number')}.", [column], "number")


def _white_of(values: Array) -> int | None:
    """The top of the scale, if these could be pixels."""
    if not values.min() >= 0:
        return None
    if values.max() <= 1:
        return 1
    return 255 if values.max() <= 255 and not (values % 1).any() else None
