"""Splitting texts into the words that a tagger labels, with each word's place in its text.

Annotated sentences and raw texts are split by the same rule, so "Paris ," and "Paris," look alike.
"""

import re
import string
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from netcli.arrays import Array, Packed, offsets_of
from netcli.data.text_lists import parse_label_list
from netcli.errors import NetcliError
from netcli.features.base import Cells

Splitting = Literal["whitespace", "bert", "wordpunct"]

# Patterns over the kinds of characters: (p)unctuation, (s)ymbol, (m)ark, (w)ord character, and
# invisible (f)ormat character, which BERT removes.
_PATTERNS = {
    "whitespace": r"[^ ]+",
    "bert": r"p|[smw](?:f*[smw])*",
    "wordpunct": r"p[mf]*|s[smf]*|[wmf]+",
}
# The same split over the characters themselves, for an ONNX graph's caller. `re` has no \p.
_ALONE = r"\p{P}$+<=>^`|~\p{Unified_Ideograph}"
WORDPUNCT = (
    rf"[{_ALONE}][\p{{M}}\p{{Cf}}]*|\p{{S}}(?:(?![{_ALONE}])[\p{{S}}\p{{M}}\p{{Cf}}])*"
    rf"|[^\s\p{{S}}{_ALONE}]+"
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # As from an argument that is not UTF-8.


class Sentence(NamedTuple):
    """A text, and the words that it is split into."""

    text: str  # For a list, its items joined by spaces.
    spans: Array  # [words, 2]: where each starts and ends, in characters.
    # For each word, the item that it is a part of: of a list, or of the text split at spaces.
    items: Array
    is_list: bool

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans.tolist()]


@dataclass(frozen=True, eq=False, repr=False)
class EncodedWords(Packed):
    """Encoded texts, with what is needed to map a prediction at each step back to its word."""

    sentences: Sequence[Sentence]
    first_steps: Sequence[Array]  # For each sentence, the step at which each of its words starts.


def joined_texts(cells: Cells) -> list[str]:
    """Read each row's text, with a space between its columns."""
    is_matrix = cells.source.is_array and len(cells.columns) > 1
    if is_matrix and cells.batch.column(cells.columns[0]).are_typed_numbers() is True:
        raise NetcliError(
            "this is an array of numbers, and the net reads text. To reuse embeddings, write them "
            "as Parquet.",
            cells.source.name,
        )
    columns = [cells.batch.texts(column) for column in cells.columns]
    for column, texts in enumerate(columns):
        _require_unicode(texts, cells, column)
    return list(map(" ".join, zip(*columns, strict=True)))


def _require_unicode(texts: Sequence[str], cells: Cells, column: int) -> None:
    for row, text in enumerate(texts):
        if not text.isascii() and _SURROGATE.search(text):
            message = "holds half of a surrogate pair. Give valid Unicode text."
            raise cells.error(row, column, message)


def read_sentences(cells: Cells, splitting: Splitting) -> list[Sentence]:
    """Split each row's text, or each item of its list, into words."""
    if not cells.hold_arrays:
        return [split_sentence(_text_or_list(text), splitting) for text in joined_texts(cells)]
    (codes, names), offsets, _ = cells.lists(" ")
    rows = Packed(np.array(names, object)[codes], offsets).unpacked()
    sentences = [split_sentence(row.tolist(), splitting) for row in rows]
    _require_unicode([sentence.text for sentence in sentences], cells, 0)
    return sentences


def _text_or_list(text: str) -> str | list[str]:
    """Parse a cell that holds a list of quoted words, and leave any other text as it is."""
    is_quoted = re.match(r"""\s*\[\s*(['"]|np\.str_|\]\s*$)""", text)
    items = parse_label_list(text.strip(), allows_bare=False) if is_quoted else None
    return text if items is None else items


def split_sentence(cell: str | list[str], splitting: Splitting) -> Sentence:
    """Split a text or a list of items. An item always has a word, even if it is blank."""
    text = cell if isinstance(cell, str) else " ".join(cell)
    kinds, find = "".join(map(_kind, text)), re.compile(_PATTERNS[splitting]).finditer
    if isinstance(cell, str):
        bounds = [match.span() for match in re.finditer(_PATTERNS["whitespace"], kinds)]
    else:
        starts = offsets_of([len(item) + 1 for item in cell]).tolist()
        bounds = [(start, start + len(item)) for start, item in zip(starts, cell, strict=False)]
    words = [
        (*span, item)
        for item, bound in enumerate(bounds)
        for span in [match.span() for match in find(kinds, *bound)] or [bound]
    ]
    table = np.array(words, np.intp).reshape(-1, 3)
    return Sentence(text, table[:, :2], table[:, 2], isinstance(cell, list))


@lru_cache(2**14)
def _kind(character: str) -> str:
    """Classify a character for `_PATTERNS`. As in BERT, a CJK ideograph stands alone."""
    category = unicodedata.category(character)
    if character.isspace():
        return " "
    is_ideograph = category == "Lo" and unicodedata.name(character, "").startswith("CJK")
    if category[0] == "P" or character in string.punctuation or is_ideograph:
        return "p"
    return "f" if category == "Cf" else {"M": "m", "S": "s"}.get(category[0], "w")


def word_shape(word: str) -> str:
    """Reduce a word to its runs of (u)pper case, (l)ower case and (d)igits: McLaren-7 is ulul-d."""
    marks = (
        "u" if c.isupper() else "l" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    return re.sub(r"(?s)(.)\1+", r"\1", "".join(marks))[:6]
