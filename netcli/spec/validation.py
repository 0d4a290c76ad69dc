"""A parsed spec is typed, validated against the schema, and its violations explained.

jsonschema's own `anyOf` and `allOf` try every branch, which is slow on long chains and buries the
error that matters. Here they go straight to the one branch that can apply. The verdict is the same,
except that among several forms only a string counts as text.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from netcli.errors import Place, counted, listed, printable, quoted, suggestion
from netcli.options import KeyPath
from netcli.spec.parsing import (
    NULLS,
    MappingNode,
    Node,
    ScalarNode,
    SequenceNode,
    as_boolean,
    as_number,
    node_at,
)
from netcli.spec.schema import NUMBERS, TEXT, JsonSchema, allowed_forms, member_schema, spec_schema

Errors = Iterator[ValidationError]

Forms = dict[str, JsonSchema]
Problem = tuple[Place, str]
# Other libraries' names, which are too different for `suggestion` to find.
_SYNONYMS = {
    "linear": ["dense", "fc", "fully_connected", "affine"],
    "size": ["units", "neurons", "out_features", "outputs", "dim", "embedding_dim"],
    "rate": ["p", "probability"],
    "learning_rate": ["lr"],
    "labels": ["classes", "categories"],
    "class": ["category", "categorical", "one_hot"],
    "tokens": ["text"],
    "mse": ["mean_squared_error"],
    "mae": ["mean_absolute_error", "l1"],
    "binary_cross_entropy": ["bce"],
}
_BOUNDS = {
    "minimum": "of at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
_SEARCH_FORMS = (
    "Write each as a path with dots and then {choose: [...]} or {between: [LOW, HIGH]}, as in "
    "training.epochs: {choose: [10, 30]}."
)
_TYPE_NAMES = {"boolean": "true or false", "text": "text", "object": "a mapping of keys to values"}


def to_typed_data(node: Node, schema: JsonSchema) -> Any:
    """Convert a node to plain data, giving each unquoted scalar the type that the schema expects.

    A value that fits no form is passed on, for validation to report.
    """
    return _typed(node, dict(allowed_forms(schema)))


def _typed(node: Node, forms: Forms) -> Any:
    if isinstance(node, ScalarNode):
        return _typed_scalar(node, forms)
    if isinstance(node, SequenceNode):
        item_forms = dict(allowed_forms(forms.get("array", {}).get("items", {})))
        return [_typed(item, item_forms) for item in node.items]
    return _typed_mapping(node, forms.get("object", {}))


def _typed_mapping(node: MappingNode, schema: JsonSchema) -> dict[str, Any]:
    """Convert a mapping, and drop optional keys whose value is null."""
    if isinstance(name := node.values.get("type"), ScalarNode):
        schema = member_schema(schema, name.text) or schema
    options, others = schema.get("properties", {}), schema.get("additionalProperties") or {}
    optional = options.keys() - schema.get("required", ())
    data = {
        key: to_typed_data(value, options.get(key, others)) for key, value in node.values.items()
    }
    return {key: value for key, value in data.items() if value is not None or key not in optional}


def _typed_scalar(node: ScalarNode, forms: Forms) -> Any:
    text = node.text
    if not node.plain or (text and _expects_string(forms)):
        return text
    if text.lower() in NULLS:
        return None
    if ("boolean" in forms or not forms) and (boolean := as_boolean(text)) is not None:
        return boolean
    number = as_number(text)
    return text if number is None else number


def _expects_string(forms: Forms) -> bool:
    """Tell whether a scalar stays text. Where numbers are also allowed, 0.5 is not a path."""
    if "text" not in forms or forms.keys() & {"boolean", "integer", "number"}:
        return False
    return bool(forms.get("array", {}).get("items") != NUMBERS)


def violations(data: Any, schema: JsonSchema) -> Errors:
    """Yield the schema errors, each with the branch meant for its value, or else the `anyOf`."""
    errors: Errors = _Validator(schema).iter_errors(data)
    return errors


def _is_number(value: Any) -> bool:
    """Tell whether a value is a finite number. NaN would pass every bound."""
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _all_numbers(value: Any) -> bool:
    return all(map(_all_numbers, value)) if isinstance(value, list) else _is_number(value)


def _any_of(validator: Any, branches: Any, instance: Any, schema: JsonSchema) -> Errors:
    """Validate against the one branch whose JSON type matches."""
    for kind, branch in allowed_forms(schema):
        if validator.is_type(instance, "string" if kind == "text" else kind):
            yield from validator.descend(instance, branch)
            return
    yield ValidationError("fits no form")


def _all_of(validator: Any, rules: Any, instance: Any, schema: JsonSchema) -> Errors:
    """Validate a component against the schema of the member that its `type` names."""
    if isinstance(instance, dict) and (chosen := member_schema(schema, instance.get("type"))):
        yield from validator.descend(instance, chosen)


def _items(validator: Any, items: Any, instance: Any, schema: JsonSchema) -> Errors:
    """Validate a list's items, with a fast path for long weights and vocabularies."""
    if items == NUMBERS and _all_numbers(instance):
        return
    if items == {"type": TEXT} and isinstance(instance, list) and set(map(type, instance)) == {str}:
        return
    yield from Draft202012Validator.VALIDATORS["items"](validator, items, instance, schema)


def _unique_items(validator: Any, wanted: Any, instance: Any, schema: JsonSchema) -> Errors:
    """Report each duplicate. jsonschema's check is quadratic on a list that cannot be sorted."""
    seen: set[str] = set()
    for index, item in enumerate(map(repr, instance if isinstance(instance, list) else ())):
        if item in seen:
            yield ValidationError("repeats", path=[index])
        seen.add(item)


_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {"anyOf": _any_of, "allOf": _all_of, "items": _items, "uniqueItems": _unique_items},
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine(
        "number", lambda _, value: _is_number(value)
    ),
)


def explain_violation(error: ValidationError, root: Node) -> Iterator[Problem]:
    """Yield the position and a readable message for each problem in one schema error."""
    path: KeyPath = tuple(error.absolute_path)
    node = node_at(root, path)
    schema: Any = error.schema
    if isinstance(node, MappingNode) and error.validator == "additionalProperties":
        for key in node.keys:
            if key not in schema["properties"]:
                yield node.keys[key], _unknown_key(key, schema)
    elif path[:1] == ("search",) and len(path) == 2 and error.validator == "type":
        yield node.place, f"{_format_path(path)} is {_describe_node(node)}. {_SEARCH_FORMS}"
    elif isinstance(node, MappingNode) and error.validator == "required":
        for message in _missing_keys(node, schema):
            yield node.place, message
    elif isinstance(node, ScalarNode) and "enum" in schema and "title" in schema:
        yield node.place, _unknown_type(node.text, schema["title"])
    elif error.validator == "uniqueItems":
        yield node.place, f"{_format_path(path[:-1])} has {_describe_node(node)} twice. Keep one."
    else:
        expected, found = _describe_schema(schema), _describe_node(node)
        message = f"{_format_path(path)} must be {expected}, but is {found}."
        yield node.place, message + _hint(node, schema, error.instance)


def _unknown_key(key: str, record: JsonSchema) -> str:
    """Write the message for an unknown key, with a suggestion or the section it belongs in."""
    known = [name for name in record["properties"] if name != "type"]
    if "type" in record["properties"]:
        message = f"unknown option {quoted(key)} for {_with_article(record['title'])}."
    else:
        message = f"unknown key {quoted(key)} in the {record['title']}."
    if record["title"] == "search":
        return message + (_suggest(key, known) or f" {_SEARCH_FORMS}")
    if key == "activation":
        return f"{message} An activation is a layer of its own, as in [16, relu]."
    if key in ("lr", "learning_rate") and "learning_rate" not in known:
        return f"{message} Set learning_rate under training."
    close = _suggest(key, known)
    if "type" not in record["properties"] and (section := _section_of(key)):
        return f"{message} It belongs {section}.{close}"
    return message + (close or (f" It takes {listed(known, 20)}." if known else " It takes none."))


def _section_of(key: str) -> str | None:
    """Say where a wrongly indented key belongs."""
    sections = spec_schema()["properties"]
    if key in sections:
        return "at the top level"
    owners = [
        name
        for name, section in sections.items()
        if key in dict(allowed_forms(section)).get("object", {}).get("properties", {})
    ]
    return f"under {' or '.join(owners)}" if owners else None


def _missing_keys(node: MappingNode, schema: JsonSchema) -> Iterator[str]:
    """Yield a message for each required key that is missing and not merely misspelt."""
    if "allOf" in schema:
        yield f"this {schema['title']} has no type. Write {_suggested_full_form(node, schema)}."
        return
    misspelt = [key for key in node.keys if key not in schema["properties"]]
    for key in schema["required"]:
        if key not in node.keys and not any(_suggest(other, [key]) for other in misspelt):
            description = schema["properties"][key]["description"]
            yield f"this {schema['title']} needs the key {quoted(key)}. {description}"


def _suggested_full_form(node: MappingNode, family: JsonSchema) -> str:
    """Suggest the full form of a mapping such as {linear: 10}."""
    names = family["properties"]["type"]["enum"]
    for key, value in node.values.items():
        name = _canonical_name(key, names)
        if record := member_schema(family, name):
            options = list(record["properties"])[1:]
            if isinstance(value, ScalarNode) and value.text and options:
                return f"{{type: {name}, {options[0]}: {printable(value.text[:60])}}}"
            return f"{{type: {name}, ...}}, with its options beside the type"
    return f"{{type: NAME, ...}}, where NAME is one of {listed(names, 40)}"


def _unknown_type(word: str, title: str) -> str:
    """Write the message for a bare type name that is unknown or lacks required options."""
    forms = dict(allowed_forms(spec_schema()["$defs"][title]))
    family = forms["object"]
    if record := member_schema(family, word):
        options = ", ".join(f"{key}: ..." for key in record["required"])
        needs = listed(record["required"])
        return f"{_with_article(record['title'])} needs {needs}. Write {{type: {word}, {options}}}."
    if as_number(word) is not None and "integer" in forms:
        return f"unknown {title} {quoted(word)}. A size goes alone, with no quotes."
    names = family["properties"]["type"]["enum"]
    advice = _suggest(word, names) or f" Choose from {listed(names, 40)}."
    return f"unknown {title} {quoted(word)}.{advice}"


def _canonical_name(word: str, known: Iterable[str]) -> str:
    """Translate another library's name to netcli's, or return the word in lower case."""
    lowercase = word.lower()
    return next((name for name in known if lowercase in _SYNONYMS.get(name, ())), lowercase)


def _suggest(word: str, known: list[str]) -> str:
    return suggestion(_canonical_name(word, known), known)


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeio' else 'a'} {noun}"


def _format_path(path: KeyPath) -> str:
    """Format a key path as `training.epochs` or `layers[2].size`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in path)
    return printable("".join(steps).removeprefix(".")) or "a spec"


def _describe_node(node: Node) -> str:
    if isinstance(node, ScalarNode):
        return quoted(node.text) if node.text else "empty"
    if isinstance(node, SequenceNode):
        return f"a list of {counted(len(node.items), 'item')}"
    return "a mapping"


def _describe_schema(schema: JsonSchema) -> str:
    """Describe in words the values that a schema allows."""
    *others, last = (
        _describe_form(kind, form) for kind, form in allowed_forms(schema) if kind != "null"
    )
    return f"{', '.join(others)}, or {last}" if others else last


def _describe_form(kind: str, schema: JsonSchema) -> str:
    """Describe in words one form that a schema allows, with its bounds."""
    if "enum" in schema:
        if "title" in schema:
            return f"the name of {_with_article(schema['title'])}"
        return ("one of " if len(schema["enum"]) > 1 else "") + listed(schema["enum"])
    if kind in ("integer", "number"):
        bounds = [f"{words} {schema[key]:,}" for key, words in _BOUNDS.items() if key in schema]
        return f"a {'whole ' if kind == 'integer' else ''}number {' and '.join(bounds)}".strip()
    if kind == "array":
        return _describe_list(schema)
    return _TYPE_NAMES[kind]


def _describe_list(schema: JsonSchema) -> str:
    low, high = schema.get("minItems"), schema.get("maxItems")
    if schema["items"] == NUMBERS:
        return "a list of numbers"
    if low and high:
        return f"a list of {'' if low == high else f'{low} to '}{counted(high, 'item')}"
    if low or high:
        return f"a list of at {'least' if low else 'most'} {counted(low or high or 0, 'item')}"
    return "a list"


def _hint(node: Node, schema: JsonSchema, value: Any) -> str:
    """Return a sentence that suggests a fix for a scalar of the wrong type, if one is clear."""
    forms = dict(allowed_forms(schema))
    if not isinstance(node, ScalarNode) or not node.text:
        return ""
    if isinstance(value, float) and not math.isfinite(value):
        return " NaN and infinity are not allowed."
    is_number = forms.keys() & {"integer", "number"} and as_number(node.text) is not None
    is_boolean = "boolean" in forms and as_boolean(node.text) is not None
    if not node.plain and (is_number or is_boolean):
        return " Remove the quotes."
    if "string" in forms:
        return _suggest(node.text, forms["string"]["enum"])
    if "array" in forms and not is_number and not forms.keys() & {"object", "number"}:
        return " A list goes in brackets: [a, b]."
    return ""
