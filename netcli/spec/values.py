"""Plain data from a tree of nodes. Unquoted text takes the type that the schema wants there."""

from typing import Any

from netcli.spec.nodes import Items, Node, Pairs, Scalar
from netcli.spec.scalars import NULLS, as_boolean, as_number
from netcli.spec.schema import NUMBERS, JsonSchema, choices, member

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
