"""Checking data against the schema, with jsonschema.

Stock `anyOf` and `allOf` try every branch, which is slow on long chains and buries the error that
matters. Here they go straight to the one branch that can apply. The verdict is the same, except
that among several forms only a string counts as text.
"""

import math
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from netcli.spec.schema import NUMBERS, TEXT, JsonSchema, choices, member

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
