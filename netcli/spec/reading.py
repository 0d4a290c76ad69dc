"""A spec is read from a file, YAML text or Python data, and returned as a validated `Spec`."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from netcli.errors import NetcliError, Place, raise_together
from netcli.options import KeyPath, build
from netcli.spec.parsing import (
    MappingNode,
    Node,
    ScalarNode,
    TreeBuilder,
    node_at,
    parse_data,
    parse_json,
    parse_yaml,
)
from netcli.spec.schema import JsonSchema, option_schema, spec_schema
from netcli.spec.sections import Spec
from netcli.spec.validation import Problem, explain_violation, to_typed_data, violations

MAX_BYTES = 8_000_000
_MAX_PROBLEMS_FOUND = 200
_MAX_PROBLEMS_SHOWN = 10


def read_spec(path: Path) -> Spec:
    """Read a spec file, as JSON if its name ends in .json and otherwise as YAML."""
    name = str(path)
    builder = TreeBuilder(name)
    parse = parse_json if path.suffix.lower() == ".json" else parse_yaml
    parse(_read_text(path), name, builder)
    return _build_spec(builder, name)


def spec_from_yaml(text: str, name: str) -> Spec:
    """Parse and validate YAML text. Error messages call it `name`."""
    builder = TreeBuilder(name)
    parse_yaml(text, name, builder)
    return _build_spec(builder, name)


def spec_from_data(data: Mapping[str, Any], name: str = "spec") -> Spec:
    """Validate Python data as a spec. Error messages call it `name`."""
    builder = TreeBuilder(name)
    parse_data(data, Place(name), builder)
    return _build_spec(builder, name)


def _read_text(path: Path) -> str:
    """Read a spec file as UTF-8, and refuse one that is too large."""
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


def _build_spec(builder: TreeBuilder, name: str) -> Spec:
    root = _only_document(builder.documents, name)
    return build(
        Spec, _validated_data(root, spec_schema(), builder.errors), partial(_place_in, root)
    )


def checked_value(node: Node, annotation: Any, name: str) -> Any:
    """Validate and build the value of one option, which error messages call `name`."""
    data = _validated_data(
        MappingNode(node.place, {name: node}), option_schema(name, annotation), ()
    )
    return build(annotation, data[name], partial(_place_in, node))


def _validated_data(root: Node, schema: JsonSchema, known: Iterable[Problem]) -> Any:
    """Return the tree as typed data, or raise its violations along with the `known` problems."""
    data = to_typed_data(root, schema)
    found = (
        problem
        for violation in violations(data, schema)
        for problem in explain_violation(violation, root)
    )
    _raise_problems(list(islice(chain(known, found), _MAX_PROBLEMS_FOUND)))
    return data


def _place_in(root: Node, path: KeyPath) -> Place:
    return node_at(root, path).place


def _only_document(documents: list[Node], name: str) -> Node:
    nonempty = [node for node in documents if not isinstance(node, ScalarNode) or node.text]
    if not nonempty:
        raise NetcliError("this spec is empty. Start with: layers: [16, relu, linear]", name)
    if len(nonempty) > 1:
        raise NetcliError("a second document starts here. Keep one spec a file.", nonempty[1].place)
    return nonempty[0]


def _raise_problems(found: list[Problem]) -> None:
    """Raise the first few problems together, in source order, if there are any."""
    ordered = sorted(dict.fromkeys(found), key=lambda problem: problem[0])
    errors = [NetcliError(message, place) for place, message in ordered[:_MAX_PROBLEMS_SHOWN]]
    if len(ordered) > _MAX_PROBLEMS_SHOWN:
        errors.append(NetcliError("There are more errors. Fix these first."))
    raise_together(errors)
