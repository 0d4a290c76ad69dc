"""The JSON Schema of a spec, derived from the records in sections.py.

It takes few forms, which `choices` and `member` rely on: a union is an `anyOf` whose branches
differ in JSON type, and a family picks its member by `if` and `then` on `type`.
"""

import dataclasses
import inspect
import json
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from netcli.errors import NetcliError, quoted, suggestion
from netcli.options import Component, Record, alternatives, plain
from netcli.spec.sections import Spec

JsonSchema = dict[str, Any]

NUMBERS = {"$ref": "#/$defs/numbers"}
# A name or a label is taken as typed, even where YAML or JSON would see a number or a boolean.
TEXT = ["string", "number", "boolean"]
_JSON_TYPES: dict[Any, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
}


@cache
def spec_schema() -> JsonSchema:
    """One shared object: do not change it."""
    definitions: JsonSchema = {}
    root = _record(Spec, definitions)
    definitions["numbers"] = {"anyOf": [{"type": "number"}, {"type": "array", "items": NUMBERS}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}


def option_schema(name: str, annotation: Any) -> JsonSchema:
    """That of a mapping with just one of the spec's options, under this name."""
    definitions = spec_schema()["$defs"]
    properties = {name: _annotation(annotation, definitions)}
    return {"type": "object", "properties": properties, "required": [name], "$defs": definitions}


def choices(schema: JsonSchema) -> Iterator[tuple[str, JsonSchema]]:
    """The forms that a schema allows, each with its JSON type, or "text" for free text."""
    if "$ref" in schema:
        yield from choices(_resolve(schema))
    elif "anyOf" in schema:
        for branch in schema["anyOf"]:
            yield from choices(branch)
    elif "type" in schema:
        yield "text" if schema["type"] == TEXT else schema["type"], schema


def member(family: JsonSchema, name: object) -> JsonSchema | None:
    """The schema of the full form whose `type` is `name`."""
    for rule in family.get("allOf", ()):
        if rule["if"]["properties"]["type"]["const"] == name:
            return _resolve(rule["then"])
    return None


def _resolve(reference: JsonSchema) -> JsonSchema:
    definition: JsonSchema = spec_schema()["$defs"][reference["$ref"].rpartition("/")[2]]
    return definition


def _annotation(annotation: Any, definitions: JsonSchema) -> JsonSchema:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if len(alternatives(annotation)) > 1:
        return {"anyOf": [_annotation(each, definitions) for each in arguments]}
    if origin is Annotated:
        schema = _annotation(arguments[0], definitions)
        for extra in arguments[1:]:
            schema |= extra.keywords
        return schema
    if origin is Literal:
        return {"type": _JSON_TYPES[type(arguments[0])], "enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _annotation(arguments[0], definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _annotation(arguments[1], definitions)}
    if annotation is Any:
        return {}
    if annotation in _JSON_TYPES:
        return {"type": TEXT if annotation is str else _JSON_TYPES[annotation]}
    name = _title(annotation)
    if name not in definitions:
        definitions[name] = {}  # Layers contain layers.
        define = _family if issubclass(annotation, Component) else _record
        definitions[name] = define(annotation, definitions)
    return {"$ref": f"#/$defs/{name}"}


def _record(kind: type[Record], definitions: JsonSchema) -> JsonSchema:
    head = {"type": {"const": kind.type}} if issubclass(kind, Component) else {}
    own = inspect.get_annotations(kind)
    fields = sorted(kind.options().items(), key=lambda pair: pair[1].name not in own)
    return {
        "title": _title(kind),
        "description": _summary(kind),
        "type": "object",
        "properties": head | {key: _option(field, definitions) for key, field in fields},
        "required": _required(kind),
        "additionalProperties": False,
    }


def _option(field: dataclasses.Field[Any], definitions: JsonSchema) -> JsonSchema:
    schema = {"description": field.metadata["description"], **_annotation(field.type, definitions)}
    if field.default_factory is not dataclasses.MISSING:
        schema["default"] = plain(field.default_factory())
    elif field.default not in (None, dataclasses.MISSING):
        schema["default"] = plain(field.default)
    return schema


def _family(family: type[Component], definitions: JsonSchema) -> JsonSchema:
    members, title = family.members, family.family
    rules = []
    for name, kind in members.items():
        definitions[f"{title}.{name}"] = _record(kind, definitions)
        condition = {"required": ["type"], "properties": {"type": {"const": name}}}
        rules.append({"if": condition, "then": {"$ref": f"#/$defs/{title}.{name}"}})
    bare = {name: kind for name, kind in members.items() if not _required(kind)}
    full = {"type": "object", "required": ["type"], "properties": {"type": _words(title, members)}}
    forms = [_words(title, bare), {"title": title, **full, "allOf": rules}]
    if family.integer_shorthand:
        name, key = family.integer_shorthand
        size = dict(choices(definitions[f"{title}.{name}"]["properties"][key]))["integer"]
        forms.append({**size, "description": f"Short for {{type: {name}, {key}: this number}}."})
    return {"title": title, "description": _summary(family), "anyOf": forms}


def _words(title: str, members: dict[str, Any]) -> JsonSchema:
    """Editors show `enumDescriptions` beside each completion."""
    summaries = [_summary(kind) for kind in members.values()]
    return {"title": title, "type": "string", "enum": list(members), "enumDescriptions": summaries}


def _required(kind: type[Record]) -> list[str]:
    return [
        key
        for key, field in kind.options().items()
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    ]


def _title(kind: type[Record]) -> str:
    if not issubclass(kind, Component):
        return kind.__name__.lower()
    return f"{kind.type} {kind.family}" if hasattr(kind, "type") else kind.family


def _summary(kind: type[Record]) -> str:
    return " ".join(inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].split())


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
