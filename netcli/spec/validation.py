"""Checking data against the schema, with jsonschema.

Stock `anyOf` and `allOf` try every branch, which is slow on long chains and buries the error that
matters. Here they go straight to the one branch that can apply. The verdict is the same, except
that among several forms only a string counts as text.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from netcli.errors import Place, counted, listed, printable, quoted, suggestion
from netcli.options import KeyPath
from netcli.spec.parsing import NULLS, Items, Node, Pairs, Scalar, as_boolean, as_number, nearest
from netcli.spec.schema import NUMBERS, TEXT, JsonSchema, choices, member, spec_schema

Errors = Iterator[ValidationError]

_STOCK = Draft202012Validator


def violations(data: Any, schema: JsonSchema) -> Errors:
    """Each error's `schema` is the one branch meant for its value, or the `anyOf` if none is."""
    errors: Errors = _Validator(schema).iter_errors(data)
    return errors


def _is_number(value: Any) -> bool:
    """NaN would pass every bound."""
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _all_numbers(value: Any) -> bool:
    return all(map(_all_numbers, value)) if isinstance(value, list) else _is_number(value)


def _any_of(validator: Any, branches: Any, instance: Any, schema: JsonSchema) -> Errors:
    for kind, branch in choices(schema):
        if validator.is_type(instance, "string" if kind == "text" else kind):
            yield from validator.descend(instance, branch)
            return
    yield ValidationError("fits no form")


def _all_of(validator: Any, rules: Any, instance: Any, schema: JsonSchema) -> Errors:
    if isinstance(instance, dict) and (chosen := member(schema, instance.get("type"))):
        yield from validator.descend(instance, chosen)


def _items(validator: Any, items: Any, instance: Any, schema: JsonSchema) -> Errors:
    """Weights and vocabularies are long, so look for a fault before descending into each item."""
    if items == NUMBERS and _all_numbers(instance):
        return
    if items == {"type": TEXT} and isinstance(instance, list) and set(map(type, instance)) == {str}:
        return
    yield from _STOCK.VALIDATORS["items"](validator, items, instance, schema)


def _unique_items(validator: Any, wanted: Any, instance: Any, schema: JsonSchema) -> Errors:
    """Point at each repeat. The stock check is quadratic on a list that cannot be sorted."""
    seen: set[str] = set()
    for at, item in enumerate(map(repr, instance if isinstance(instance, list) else ())):
        if item in seen:
            yield ValidationError("repeats", path=[at])
        seen.add(item)


_Validator = validators.extend(  # type: ignore[no-untyped-call]
    _STOCK,
    {"anyOf": _any_of, "allOf": _all_of, "items": _items, "uniqueItems": _unique_items},
    type_checker=_STOCK.TYPE_CHECKER.redefine("number", lambda _, value: _is_number(value)),
)


Forms = dict[str, JsonSchema]


def typed(node: Node, schema: JsonSchema) -> Any:
    """Whatever fits no form is passed on, for validation to report."""
    return _typed(node, dict(choices(schema)))


def _typed(node: Node, forms: Forms) -> Any:
    if isinstance(node, Scalar):
        return _scalar(node, forms)
    if isinstance(node, Items):
        item_forms = dict(choices(forms.get("array", {}).get("items", {})))
        return [_typed(item, item_forms) for item in node.items]
    return _mapping(node, forms.get("object", {}))


def _mapping(node: Pairs, schema: JsonSchema) -> dict[str, Any]:
    if isinstance(name := node.values.get("type"), Scalar):
        schema = member(schema, name.text) or schema
    options, others = schema.get("properties", {}), schema.get("additionalProperties") or {}
    optional = options.keys() - schema.get("required", ())
    data = {key: typed(value, options.get(key, others)) for key, value in node.values.items()}
    return {key: value for key, value in data.items() if value is not None or key not in optional}


def _scalar(node: Scalar, forms: Forms) -> Any:
    text = node.text
    if not node.plain or (text and _wants_name(forms)):
        return text
    if text.lower() in NULLS:
        return None
    if ("boolean" in forms or not forms) and (boolean := as_boolean(text)) is not None:
        return boolean
    number = as_number(text)
    return text if number is None else number


def _wants_name(forms: Forms) -> bool:
    """Free text beside a boolean or numbers is a path, and 0.5 or null is not meant as one."""
    if "text" not in forms or forms.keys() & {"boolean", "integer", "number"}:
        return False
    return bool(forms.get("array", {}).get("items") != NUMBERS)


Problem = tuple[Place, str]

# Other tools' words, where the spelling gives no clue.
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
_FORMS = {"boolean": "true or false", "text": "text", "object": "a mapping of keys to values"}


def problems(error: ValidationError, root: Node) -> Iterator[Problem]:
    path: KeyPath = tuple(error.absolute_path)
    node = nearest(root, path)
    schema: Any = error.schema
    if isinstance(node, Pairs) and error.validator == "additionalProperties":
        for key in node.keys:
            if key not in schema["properties"]:
                yield node.keys[key], _unknown_key(key, schema)
    elif path[:1] == ("search",) and len(path) == 2 and error.validator == "type":
        yield node.place, f"{_subject(path)} is {_found(node)}. {_SEARCH_FORMS}"
    elif isinstance(node, Pairs) and error.validator == "required":
        for message in _missing_keys(node, schema):
            yield node.place, message
    elif isinstance(node, Scalar) and "enum" in schema and "title" in schema:
        yield node.place, _unknown_type(node.text, schema["title"])
    elif error.validator == "uniqueItems":
        yield node.place, f"{_subject(path[:-1])} has {_found(node)} twice. Keep one."
    else:
        found = f"{_subject(path)} must be {_wanted(schema)}, but is {_found(node)}."
        yield node.place, found + _remedy(node, schema, error.instance)


def _unknown_key(key: str, record: JsonSchema) -> str:
    known = [name for name in record["properties"] if name != "type"]
    if "type" in record["properties"]:
        message = f"unknown option {quoted(key)} for {_a(record['title'])}."
    else:
        message = f"unknown key {quoted(key)} in the {record['title']}."
    if record["title"] == "search":
        return message + (_closest(key, known) or f" {_SEARCH_FORMS}")
    if key == "activation":
        return f"{message} An activation is a layer of its own, as in [16, relu]."
    if key in ("lr", "learning_rate") and "learning_rate" not in known:
        return f"{message} Set learning_rate under training."
    close = _closest(key, known)
    if "type" not in record["properties"] and (home := _home(key)):
        return f"{message} It belongs {home}.{close}"
    return message + (close or (f" It takes {listed(known, 20)}." if known else " It takes none."))


def _home(key: str) -> str | None:
    """Where a key should be, for one that was indented too much or too little."""
    sections = spec_schema()["properties"]
    if key in sections:
        return "at the top level"
    homes = [
        name
        for name, section in sections.items()
        if key in dict(choices(section)).get("object", {}).get("properties", {})
    ]
    return f"under {' or '.join(homes)}" if homes else None


def _missing_keys(node: Pairs, schema: JsonSchema) -> Iterator[str]:
    if "allOf" in schema:
        yield f"this {schema['title']} has no type. Write {_intended(node, schema)}."
        return
    misspelt = [key for key in node.keys if key not in schema["properties"]]
    for key in schema["required"]:
        if key not in node.keys and not any(_closest(other, [key]) for other in misspelt):
            description = schema["properties"][key]["description"]
            yield f"this {schema['title']} needs the key {quoted(key)}. {description}"


def _intended(node: Pairs, family: JsonSchema) -> str:
    """The full form of a mapping such as {linear: 10}."""
    names = family["properties"]["type"]["enum"]
    for key, value in node.values.items():
        name = _translated(key, names)
        if record := member(family, name):
            options = list(record["properties"])[1:]
            if isinstance(value, Scalar) and value.text and options:
                return f"{{type: {name}, {options[0]}: {printable(value.text[:60])}}}"
            return f"{{type: {name}, ...}}, with its options beside the type"
    return f"{{type: NAME, ...}}, where NAME is one of {listed(names, 40)}"


def _unknown_type(word: str, title: str) -> str:
    family = dict(choices(spec_schema()["$defs"][title]))["object"]
    if record := member(family, word):
        options = ", ".join(f"{key}: ..." for key in record["required"])
        needs = listed(record["required"])
        return f"{_a(record['title'])} needs {needs}. Write {{type: {word}, {options}}}."
    if as_number(word) is not None and "integer" in dict(choices(spec_schema()["$defs"][title])):
        return f"unknown {title} {quoted(word)}. A size goes alone, with no quotes."
    names = family["properties"]["type"]["enum"]
    advice = _closest(word, names) or f" Choose from {listed(names, 40)}."
    return f"unknown {title} {quoted(word)}.{advice}"


def _translated(word: str, known: Iterable[str]) -> str:
    spelling = word.lower()
    return next((name for name in known if spelling in _SYNONYMS.get(name, ())), spelling)


def _closest(word: str, known: list[str]) -> str:
    return suggestion(_translated(word, known), known)


def _a(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeio' else 'a'} {noun}"


def _subject(path: KeyPath) -> str:
    """`training.epochs`, or `layers[2].size`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in path)
    return printable("".join(steps).removeprefix(".")) or "a spec"


def _found(node: Node) -> str:
    if isinstance(node, Scalar):
        return quoted(node.text) if node.text else "empty"
    if isinstance(node, Items):
        return f"a list of {counted(len(node.items), 'item')}"
    return "a mapping"


def _wanted(schema: JsonSchema) -> str:
    *others, last = (_form(kind, form) for kind, form in choices(schema) if kind != "null")
    return f"{', '.join(others)}, or {last}" if others else last


def _form(kind: str, schema: JsonSchema) -> str:
    if "enum" in schema:
        if "title" in schema:
            return f"the name of {_a(schema['title'])}"
        return ("one of " if len(schema["enum"]) > 1 else "") + listed(schema["enum"])
    if kind in ("integer", "number"):
        bounds = [f"{words} {schema[key]:,}" for key, words in _BOUNDS.items() if key in schema]
        return f"a {'whole ' if kind == 'integer' else ''}number {' and '.join(bounds)}".strip()
    if kind == "array":
        return _list_form(schema)
    return _FORMS[kind]


def _list_form(schema: JsonSchema) -> str:
    least, most = schema.get("minItems"), schema.get("maxItems")
    if schema["items"] == NUMBERS:
        return "a list of numbers"
    if least and most:
        return f"a list of {'' if least == most else f'{least} to '}{counted(most, 'item')}"
    if least or most:
        return f"a list of at {'least' if least else 'most'} {counted(least or most or 0, 'item')}"
    return "a list"


def _remedy(node: Node, schema: JsonSchema, value: Any) -> str:
    forms = dict(choices(schema))
    if not isinstance(node, Scalar) or not node.text:
        return ""
    if isinstance(value, float) and not math.isfinite(value):
        return " NaN and infinity are not allowed."
    is_number = forms.keys() & {"integer", "number"} and as_number(node.text) is not None
    is_boolean = "boolean" in forms and as_boolean(node.text) is not None
    if not node.plain and (is_number or is_boolean):
        return " Remove the quotes."
    if "string" in forms:
        return _closest(node.text, forms["string"]["enum"])
    if "array" in forms and not is_number and not forms.keys() & {"object", "number"}:
        return " A list goes in brackets: [a, b]."
    return ""
