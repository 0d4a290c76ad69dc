"""Choosing the columns for an input of texts, images or sounds whose spec names none."""

import math
from collections.abc import Sequence

from netcli.data.names import CONLL_COLUMNS, TEXT_COLUMN, name_key, name_words
from netcli.data.source import Source
from netcli.errors import NetcliError, listed
from netcli.features.feature import Feature
from netcli.features.images import Image
from netcli.features.media import MediaEncoder
from netcli.notices import notify

# The last words of the names of columns that hold ids, other values than text, and files.
_ID_WORDS = ("id", "idx", "index", "uuid")
_VALUE_WORDS = (
    *("label", "labels", "class", "target", "sentiment"),
    *("score", "rating", "stars", "date"),
)
_FILE_WORDS = (
    *("image", "img", "photo", "picture", "audio", "sound", "clip", "wav"),
    *("file", "filename", "fname", "filepath", "path"),
)
_FIRST_OF_PAIR = ("query", "question", "premise")


def file_column(
    feature: Feature, columns: list[int], kept: Sequence[int], source: Source
) -> list[int]:
    """Find the column of images or sounds by its name or type, or as the only one not kept."""
    if not isinstance(encoder := feature.encoder, MediaEncoder) or source.names is None:
        return []
    has_arrays = any(source.cell_shapes[column] for column in columns)
    size = encoder.size if isinstance(encoder, Image) else None
    if has_arrays or (size and len(columns) >= math.prod(size)):
        return []  # The table holds the pixels themselves, perhaps beside the files' names.
    named = [
        column
        for column in columns
        if source.embeds_files(column) or _last_word(source, column) in _FILE_WORDS
    ]
    choices = ([x for x in named if x not in kept], named, [x for x in columns if x not in kept])
    return next((choice for choice in choices if len(choice) == 1), [])


def text_columns(columns: list[int], kept: Sequence[int], count: int, source: Source) -> list[int]:
    """Choose the column, or the two, for a pretrained text model, which must not read ids as text.

    Names alone decide: `text` is one, and the likes of `id` and `label` are not.
    """
    words = {column: _last_word(source, column) for column in columns}
    keys = {column: name_key(source.column_name(column)) for column in columns}
    others = [column for column in columns if words[column] not in _ID_WORDS] or columns
    likely = [column for column in others if words[column] not in _VALUE_WORDS]
    # A kept column is read only if too few others are likely to be.
    choices = ([column for column in likely if column not in kept], likely, others)
    found = next((choice for choice in choices if len(choice) >= count), [])
    if count == 1:
        usual = CONLL_COLUMNS[0] if list(source.names or ()) == CONLL_COLUMNS else TEXT_COLUMN
        found = [column for column in found if keys[column] == usual] or found
    names = listed(map(source.column_name, found or columns))
    if not found:
        message = f"the net reads a pair of texts, from two columns, and there is only {names}."
        raise NetcliError(f"{message} Add the other text.", source.name)
    if len(found) > count:
        raise NetcliError(
            f"the net reads {'a pair of texts' if count == 2 else 'one text'}, which could be "
            f"{names}. Pass the others to --keep, or name what it reads with import --column.",
            source.name,
        )
    found = sorted(found, key=lambda column: keys[column] not in _FIRST_OF_PAIR)
    skips_some = any(column not in (*found, *kept) for column in columns)
    if (source.names and skips_some) or found != sorted(found):
        notify(f"{source.name}: the net reads {listed(map(source.column_name, found))}.")
    return found


def id_columns(columns: list[int], source: Source) -> list[int]:
    """List those of the columns that are named like ids."""
    return [column for column in columns if _last_word(source, column) in _ID_WORDS]


def _last_word(source: Source, column: int) -> str:
    """Give the last word of a column's name in lower case: `id` for review_id and reviewId."""
    words = name_words(source.column_name(column))
    return next(filter(str.isalpha, reversed(words)), "")
