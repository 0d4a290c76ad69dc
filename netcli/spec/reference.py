"""The schema in words, for the spec reference and for `netcli schema NAME`."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from netcli.errors import NetcliError, quoted, suggestion
from netcli.spec.schema import JsonSchema, choices, spec_schema

_KINDS = {"array": "list", "object": "mapping", "boolean": "true or false", "text": "text"}


class OptionText(NamedTuple):
    """What would be typed is in backticks."""

    key: str
    values: str
    default: str
    meaning: str


def option_texts(record: JsonSchema) -> Iterator[OptionText]:
    for key, option in record["properties"].items():
        if "const" not in option:
            yield OptionText(key, _values(option), _default(key, record), option["description"])


def _values(schema: JsonSchema) -> str:
    words = []
    for kind, form in choices(schema):
        if "title" in form:
            words.append(form["title"])
        elif "enum" in form:
            words += [f"`{word}`" for word in form["enum"]]
        elif kind != "null" and "description" not in form.keys() - schema.keys():
            words.append(_KINDS.get(kind, kind))
    return ", ".join(dict.fromkeys(words))


def _default(key: str, record: JsonSchema) -> str:
    default = record["properties"][key].get("default")
    if key in record["required"]:
        return "required"
    return "" if default in (None, []) or isinstance(default, dict) else f"`{json.dumps(default)}`"


def members_of(family: str) -> dict[str, JsonSchema]:
    definitions = sorted(spec_schema()["$defs"].items())
    return {
        key.partition(".")[2]: each for key, each in definitions if key.startswith(f"{family}.")
    }


def definitions_named(name: str) -> list[JsonSchema]:
    """A section, a family, or every family's member of this name: `encoder.class` picks one."""
    definitions = {key: each for key, each in spec_schema()["$defs"].items() if "title" in each}
    found = [each for key, each in definitions.items() if name in (key, key.partition(".")[2])]
    if not found:
        known = dict.fromkeys(key.rpartition(".")[2] for key in definitions)
        families = ", ".join(key for key in definitions if members_of(key))
        raise NetcliError(
            f"nothing in a spec is named {quoted(name)}.{suggestion(name, known)} "
            f"For a list, give one of: {families}."
        )
    return found
