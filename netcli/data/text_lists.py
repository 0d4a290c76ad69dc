"""Cells that hold several labels or words: as a list, as a list in text, or with a separator."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from netcli.arrays import offsets_of
from netcli.data.cells import CellError, Lists, factorize, text_of
from netcli.data.numerals import is_bare_number
from netcli.errors import quoted

SEPARATORS = "|;,"
SPACE = " "  # As a separator, it stands for any run of white space.

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BARE = r"""[^\s,'"\[\]{}][^,\[\]{}]*+"""
_ITEM = rf"(?s)(?:np\.str_\()?({_QUOTED})\)?|np\.\w+\(([^()]*+)\)|({_BARE})"
_NULLS = frozenset({"None", "null", "NULL", "nan"})
_CLOSING = {"[": "]", "{": "}", "(": ")"}
_SEVERAL = (list, tuple, set, frozenset, dict)


def lists_of(cells: Sequence[Any], separator: str | None) -> Lists:
    """As `Batch.lists`, for cells that are Python values."""
    split = cache(lambda text: split_text(text, separator))
    lists: list[list[str] | None] = []
    for row, cell in enumerate(cells):
        try:
            cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
            lists.append(_texts(cell) if isinstance(cell, _SEVERAL) else split(text_of(cell)))
        except ValueError as problem:
            raise CellError(row, cell, str(problem)) from None
    items = factorize(chain.from_iterable(filter(None, lists)))
    offsets = offsets_of([len(own or ()) for own in lists])
    return Lists(items, offsets, np.array([own is None for own in lists], bool))


def split_text(text: str, separator: str | None) -> list[str] | None:
    """The items of one cell, or None if it is blank. A ValueError says why it cannot be read."""
    if not (text := text.strip()):
        return None
    # A sentence such as [ 1 ] has brackets among its words.
    if separator == SPACE and re.fullmatch(r"""(?s)[\[{(]\s(?!.*['"],).*\s\S+(?<!\d\])""", text):
        return text.split()
    if (items := written_list(text, allows_bare=separator in (None, ","))) is not None:
        return items
    if re.match(r"""[\[{][\[{\s]*['"]""", text):
        raise ValueError('which is not a whole, flat list. Write it like ["a", "b"].')
    if separator is None:
        for mark in filter(text.__contains__, SEPARATORS):
            raise ValueError(
                f"which may be several labels. Write it as a list, or give the spec "
                f"separator: {quoted(mark)}."
            )
        return [text]
    return [item.strip() for item in text.split(None if separator == SPACE else separator)]


def written_list(text: str, *, allows_bare: bool = True) -> list[str] | None:
    """The items of a list as JSON, Python, NumPy or PostgreSQL writes it, or else None.

    Without `allows_bare`, words must be in quotes.
    """
    if text == "set()":
        return []
    if len(text) < 2 or _CLOSING.get(text[0]) != text[-1]:
        return None
    with suppress(ValueError, RecursionError):
        return _texts(json.loads(text))
    inside, items = text[1:-1], list[str]()
    if re.sub(_ITEM, "", inside).replace(",", " ").strip():
        return None
    found = re.findall(_ITEM, inside)
    # Only commas part bare words, and not the colons of a mapping or the dots of a cut list.
    if any(bare for *_, bare in found) and inside.count(",") < len(found) - 1:
        return None
    for in_quotes, number, bare in found:
        words = (number or bare).split()
        if in_quotes:
            items.append(_trimmed(_unescaped(in_quotes)))
        elif all(word in _NULLS or is_bare_number(word) for word in words):
            items += ("" if word in _NULLS else word for word in words)
        elif allows_bare and text[0] != "(" and not bare.startswith((":", "...")):
            items.append((number or bare).strip())
        else:
            return None
    return items


def _unescaped(in_quotes: str) -> str:
    if "\\" in in_quotes:
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(in_quotes))
    return in_quotes[1:-1]


def _texts(items: Any) -> list[str]:
    is_nested = any(isinstance(item, (*_SEVERAL, np.ndarray)) for item in items)
    if is_nested or (isinstance(items, dict) and items):
        raise ValueError('but a flat list is needed here, such as ["a", "b"].')
    return [_trimmed(text_of(item)) for item in items]


def _trimmed(item: str) -> str:
    """In a list, an item of white space alone was put there on purpose, and is a label."""
    return item.strip() or item
