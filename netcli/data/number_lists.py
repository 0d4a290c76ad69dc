"""A list of numbers in a cell of text, as JSON, Python, NumPy or PostgreSQL writes it."""

import json
import re
from typing import Any

CLOSINGS = frozenset("])}")
# A parenthesis opens a list only before a comma and a space: (1,5) is a debt.
_OPENING = r"[\[{]|(?:array|tensor)\(\[|\([^ ]*, "
_WRAPPING = r"np\.\w+\(([^()]*)\)|^\w+\(|,\s*(?:dtype|shape|device|grad_fn)=.*|(?<=\])\)$"
_TOKEN = r"[\[\]]|[^\[\]\s,]+"
_ITEM = r"(?ai)[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_WORDS = {"none": None, "null": None, "na": None, "true": True, "false": False}
_MAX_DEPTH = 32


def read_list(text: str) -> list[Any] | None:
    """Nested lists of numbers, with None for a missing one. None if the text is anything else."""
    text = text.strip()
    if text[-1:] not in CLOSINGS or not re.match(_OPENING, text):
        return None
    if re.fullmatch(r"\[[-+\d.eE,\s]*\]", text):
        try:
            return list(json.loads(text))
        except ValueError:
            pass  # NumPy's spaces, or its 1. for 1.0.
    if text[0] in "({" and text[-1] != "]":
        text = re.sub(_WRAPPING, r"\1", text) if "np." in text else text
        return _parse(text.translate(str.maketrans("(){}", "[][]")))
    return _parse(re.sub(_WRAPPING, r"\1", text).translate(str.maketrans("()", "[]")))


def _parse(text: str) -> list[Any] | None:
    # [1,5 2,5] has decimal commas, and [1,,2] a gap: neither is a list of its digits.
    if re.search(r"[\[,]\s*,", text) or ("," in text and re.search(r"[^\s,\[]\s+[^\s,\]]", text)):
        return None
    stack: list[list[Any]] = [[]]
    for token in re.findall(_TOKEN, text):
        if token == "[" and len(stack) <= _MAX_DEPTH:
            stack[-1].append(inner := list[Any]())
            stack.append(inner)
        elif len(stack) == 1:
            return None
        elif token == "]":
            stack.pop()
        elif re.fullmatch(_ITEM, token):
            stack[-1].append(float(token))
        elif token.lower() in _WORDS:
            stack[-1].append(_WORDS[token.lower()])
        else:
            return None
    return list(stack[0][0]) if len(stack) == len(stack[0]) == 1 else None
