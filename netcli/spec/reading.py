"""A spec is read from a file, YAML text or Python data, and returned as a validated `Spec`."""

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from netcli.errors import NetcliError, Place, raise_together
from netcli.options import build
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
    parse = parse_json if path.suffix.lower() == ".json" else parse_yaml
    return _build_spec(parse(_read_text(path), str(path)))


def spec_from_yaml(text: str, name: str) -> Spec:
    """Parse and validate YAML text. Error messages call it `name`."""
    return _build_spec(parse_yaml(text, name))


def spec_from_data(data: Mapping[str, Any], name: str = "spec") -> Spec:
    """Validate Python data as a spec. Error messages call it `name`."""
    return _build_spec(parse_data(data, Place(name)))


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


def _build_spec(parsed: TreeBuilder) -> Spec:
    """Validate and build the spec in the only document that was parsed."""
    roots = [node for node in parsed.documents if not isinstance(node, ScalarNode) or node.text]
    if not roots:
        raise NetcliError("this spec is empty. Start with: layers: [16, relu, linear]", parsed.name)
    if len(roots) > 1:
        raise NetcliError("a second document starts here. Keep one spec a file.", roots[1].place)
    data = _validated_data(roots[0], spec_schema(), parsed.errors)
    return build(Spec, data, lambda path: node_at(roots[0], path).place)


def checked_value(node: Node, annotation: Any, name: str) -> Any:
    """Validate and build the value of one option, which error messages call `name`."""
    data = _validated_data(
        MappingNode(node.place, {name: node}), option_schema(name, annotation), ()
    )
    return build(annotation, data[name], lambda path: node_at(node, path).place)


def _validated_data(root: Node, schema: JsonSchema, known: Iterable[Problem]) -> Any:
    """Return the tree as typed data, or raise the first of its violations and `known` problems."""
    data = to_typed_data(root, schema)
    found = (
        problem
        for violation in violations(data, schema)
        for problem in explain_violation(violation, root)
    )
    problems = dict.fromkeys(islice(chain(known, found), _MAX_PROBLEMS_FOUND))
    first = sorted(problems, key=lambda problem: problem[0])[:_MAX_PROBLEMS_SHOWN]
    errors = [NetcliError(message, place) for place, message in first]
    if len(problems) > _MAX_PROBLEMS_SHOWN:
        errors.append(NetcliError("There are more errors. Fix these first."))
    raise_together(errors)
    return data
