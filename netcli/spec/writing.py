"""Specs are written as compact YAML that means the same to netcli and to any other parser."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from netcli.spec.parsing import NULLS, as_boolean, as_number

_WIDTH = 100
_MAX_SIMPLE_KEY_BYTES = 1000  # YAML looks 1,024 characters ahead for a key's colon.
# Starting with a letter rules out the indicators, dates, and numbers in other bases.
_PLAIN = re.compile(r"[^\W\d][\w.\-/()]*(?: [\w.\-/()]+)*")


def to_yaml(data: Mapping[str, Any]) -> str:
    """Format plain data as YAML, in flow style where a value is short enough."""
    return "".join(f"{line}\n" for line in _block(data, ""))


def to_file(data: Mapping[str, Any], path: Path) -> bytes:
    """Format plain data as the contents of a file: JSON if its name says so, and else YAML."""
    is_json = path.suffix.lower() == ".json"
    return (f"{json.dumps(data, indent=2)}\n" if is_json else to_yaml(data)).encode()


def scalar(text: str) -> str:
    """Format a string as a YAML scalar, quoted if it could be read as another type."""
    is_special = text.lower() in NULLS or (as_boolean(text), as_number(text)) != (None, None)
    if _PLAIN.fullmatch(text) and not is_special:
        return text
    return f'"{"".join(map(_escaped, text))}"'


def flow(value: Any) -> str:
    """Format any value on one line, in YAML's flow style."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_key(key)}: {flow(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(flow, value))}]"
    if isinstance(value, str):
        return scalar(value)
    if isinstance(value, float):
        return re.sub(r"^(-?\d)e", r"\1.0e", str(value))  # To YAML 1.1, 1e-05 is text.
    return "null" if value is None else str(value).lower()


def _escaped(character: str) -> str:
    if character == '"':
        return '\\"'
    if character.isprintable() and character != "\\":
        return character
    return character.encode("unicode_escape").decode()


def _key(key: str) -> str:
    """Format a mapping key, as an explicit key if it is too long for a simple one."""
    text = scalar(key)
    return f"? {text}" if len(text.encode()) > _MAX_SIMPLE_KEY_BYTES else text


def _block(value: Any, indent: str) -> Iterator[str]:
    """Yield the lines of a mapping or a list in block style."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            head = _key(key)
            if head.startswith("?"):
                yield indent + head
                head = ""
            yield from _entry(f"{head}:", item, indent)
    else:
        for item in value:
            yield from _entry("-", item, indent)


def _entry(head: str, value: Any, indent: str) -> Iterator[str]:
    """Yield the lines of one entry, in flow style if it fits and else in block style."""
    line, inner = f"{indent}{head} {flow(value)}", indent + "  "
    is_leaf = not value or not isinstance(value, Mapping | list)
    is_section = not indent and isinstance(value, Mapping)
    if is_leaf or (len(line) <= _WIDTH and not is_section and not _holds_mapping(value)):
        yield line
    elif isinstance(value, Mapping) or any(isinstance(item, Mapping | list) for item in value):
        first, *rest = _block(value, inner)
        yield from [f"{indent}- {first.lstrip()}"] if head == "-" else [indent + head, first]
        yield from rest
    else:
        yield from _wrapped(f"{indent}{head} [", value, inner)


def _holds_mapping(value: Any) -> bool:
    items = value.values() if isinstance(value, Mapping) else value
    return any(
        isinstance(item, Mapping) or (isinstance(item, list) and _holds_mapping(item))
        for item in items
    )


def _wrapped(line: str, items: Any, indent: str) -> Iterator[str]:
    """Yield a long list of scalars in flow style, wrapped to the line width."""
    for text in map(flow, items):
        if len(line) + len(text) >= _WIDTH:
            yield line.rstrip()
            line = indent
        line += f"{text}, "
    yield line.removesuffix(", ") + "]"
