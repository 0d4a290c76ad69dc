"""From a file or from plain data to a checked `Spec`."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from netcli.errors import NetcliError, Place, raise_together
from netcli.options import KeyPath, build
from netcli.spec.parsing import (
    Builder,
    Node,
    Pairs,
    Scalar,
    nearest,
    parse_data,
    parse_json,
    parse_yaml,
)
from netcli.spec.schema import JsonSchema, option_schema, spec_schema
from netcli.spec.sections import Spec
from netcli.spec.validation import Problem, problems, typed, violations

MAX_BYTES = 8_000_000
_PROBLEMS_SOUGHT = 200
_PROBLEMS_SHOWN = 10


def read_spec(path: Path) -> Spec:
    """JSON if the name ends in .json, and otherwise YAML."""
    name = str(path)
    builder = Builder(name)
    parse = parse_json if path.suffix.lower() == ".json" else parse_yaml
    parse(_read_text(path), name, builder)
    return _checked(builder, name)


def spec_from_yaml(text: str, name: str) -> Spec:
    builder = Builder(name)
    parse_yaml(text, name, builder)
    return _checked(builder, name)


def spec_from_data(data: Mapping[str, Any], name: str = "spec") -> Spec:
    builder = Builder(name)
    parse_data(data, Place(name), builder)
    return _checked(builder, name)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            message = f"a spec can be at most {MAX_BYTES:,} bytes. Put weights in .npy files."
            raise NetcliError(message, str(path))
        return content.decode("utf-8-sig")
    except OSError as error:
        message = f"cannot read this spec: {error.strerror}. Check the path."
        raise NetcliError(message, str(path)) from error
    except UnicodeDecodeError as error:
        place = Place(str(path), error.object.count(b"\n", 0, error.start) + 1)
        raise NetcliError("this is not UTF-8 text. Save the spec as UTF-8.", place) from error


def _checked(builder: Builder, name: str) -> Spec:
    root = _only_document(builder.documents, name)
    return build(Spec, _valid(root, spec_schema(), builder.errors), partial(_place_in, root))


def checked_value(node: Node, annotation: Any, name: str) -> Any:
    """One option's value, which messages call `name`."""
    data = _valid(Pairs(node.place, {name: node}), option_schema(name, annotation), ())
    return build(annotation, data[name], partial(_place_in, node))


def _valid(root: Node, schema: JsonSchema, known: Iterable[Problem]) -> Any:
    data = typed(root, schema)
    found = (each for violation in violations(data, schema) for each in problems(violation, root))
    _refuse(list(islice(chain(known, found), _PROBLEMS_SOUGHT)))
    return data


def _place_in(root: Node, path: KeyPath) -> Place:
    return nearest(root, path).place


def _only_document(documents: list[Node], name: str) -> Node:
    filled = [node for node in documents if not isinstance(node, Scalar) or node.text]
    if not filled:
        raise NetcliError("this spec is empty. Start with: layers: [16, relu, linear]", name)
    if len(filled) > 1:
        raise NetcliError("a second document starts here. Keep one spec a file.", filled[1].place)
    return filled[0]


def _refuse(found: list[Problem]) -> None:
    ordered = sorted(dict.fromkeys(found), key=lambda problem: problem[0])
    errors = [NetcliError(message, place) for place, message in ordered[:_PROBLEMS_SHOWN]]
    if len(ordered) > _PROBLEMS_SHOWN:
        errors.append(NetcliError("There are more errors. Mend these first."))
    raise_together(errors)
