"""Changing one value of a spec, found by a path such as `layers.hidden.size`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from netcli.errors import NetcliError, Place, listed, quoted, suggestion
from netcli.layers import Layer
from netcli.options import Component, Record, alternatives, plain
from netcli.spec.parsing import Builder, Node, parse_data, parse_yaml
from netcli.spec.reading import checked_value
from netcli.spec.sections import Input, Output, Spec, Training

SET = Place("--set")


def parsed_value(text: str) -> Node:
    """YAML, whose types are left to the option that it is for."""
    builder = Builder(SET.file)
    parse_yaml(text, SET.file, builder)
    if len(builder.documents) != 1 or builder.errors:
        raise NetcliError(f"{quoted(text)} is not one value. To remove one, write null.", SET)
    return replace(builder.documents[0], place=SET)


def with_value(spec: Spec, path: str, value: Any, place: Place = SET) -> Spec:
    """`value` is plain data or from `parsed_value`, and is checked as it would be in a file."""
    changed: Spec = _Change(path, value, place).within(spec, Spec, path.split("."))
    return changed


class _Change(NamedTuple):
    path: str
    value: Any
    place: Place

    def within(self, old: Any, annotation: Any, steps: Sequence[str]) -> Any:
        if not steps:
            new = self._checked(self.value, annotation)
            # So that other paths still find it.
            is_nameless = isinstance(old, Layer) and isinstance(new, Layer) and not new.name
            return new.replace(name=old.name) if is_nameless else new
        if isinstance(old, Record):
            return self._within_record(old, annotation, steps)
        if isinstance(old, list):
            if (found := _find(old, steps)) is None:
                names = [_name_of(each) or str(at) for at, each in enumerate(old)]
                raise self._unknown(steps, names)
            at, rest = found
            return [
                *old[:at],
                self.within(old[at], _item_of(annotation, list), rest),
                *old[at + 1 :],
            ]
        if (item := _item_of(annotation, dict)) and (isinstance(old, dict) or old in (None, 1)):
            entries = old if isinstance(old, dict) else {}
            return entries | {".".join(steps): self._checked(self.value, item)}
        whole = quoted(self._before(steps))
        raise NetcliError(f"{whole} has no parts in this spec. Set it as a whole.", self.place)

    def _within_record(self, old: Record, annotation: Any, steps: Sequence[str]) -> Any:
        (key, *rest), options = steps, old.options()
        if isinstance(old, Component) and list(steps) == ["type"]:
            return self._retyped(old, annotation)
        if key in options:
            inner, kind = getattr(old, options[key].name), options[key].type
            if isinstance(inner, Input | Output) and rest and rest[0] not in inner.options():
                rest = (_find([inner], rest) or (0, rest))[1]  # As if it were in a list.
                kind = type(inner)
            return old.rewritten(key, self.within(inner, kind, rest), self.place)
        if not isinstance(old, Spec) and _find(getattr(old, "layers", []), steps):
            return self._within_record(old, annotation, ["layers", *steps])  # As tensors are named.
        raise self._unknown(steps, list(options))

    def _retyped(self, old: Component, annotation: Any) -> Any:
        """With those of its written options that the new type has too."""
        name = getattr(self.value, "text", self.value)
        kind, options = old.members.get(str(name)), plain(old)
        kept = [key for key in old.written() if kind and key in kind.options() and key in options]
        return self._checked({"type": name} | {key: options[key] for key in kept}, annotation)

    def _checked(self, value: Any, annotation: Any) -> Any:
        if not isinstance(value, Node):
            builder = Builder(self.place.file)
            parse_data(value, self.place, builder)
            value = builder.documents[0]
        return checked_value(value, annotation, self.path)

    def _before(self, steps: Sequence[str]) -> str:
        return ".".join(self.path.split(".")[: -len(steps)])

    def _unknown(self, steps: Sequence[str], known: Sequence[str]) -> NetcliError:
        holder = quoted(before) if (before := self._before(steps)) else "the spec"
        if not before and steps[0] in Training.options():
            advice = f" Did you mean {quoted(f'training.{self.path}')}?"
        else:
            names = [name for name in known if not name.isdigit()]  # A near position is no help.
            advice = suggestion(steps[0], names) or f" It has {listed(known, 20) or 'nothing'}."
        return NetcliError(f"{holder} has no {quoted(steps[0])}.{advice}", self.place)


def _find(items: Sequence[Any], steps: Sequence[str]) -> tuple[int, list[str]] | None:
    """The item that a path starts with, and the rest of the path. A name may hold dots."""
    names = {str(at): at for at in range(len(items))}
    names |= {name: at for at, each in enumerate(items) if (name := _name_of(each))}
    for length in range(len(steps), 0, -1):
        if (name := ".".join(steps[:length])) in names:
            return names[name], list(steps[length:])
    return None


def _name_of(item: Any) -> str | None:
    targets = item.targets if isinstance(item, Output) else []
    return getattr(item, "name", None) or (targets[0] if len(targets) == 1 else None)


def _item_of(annotation: Any, collection: type) -> Any:
    """What an option holds where it is a list or a dict, or None if it cannot be one."""
    forms = (get_args(x)[0] if get_origin(x) is Annotated else x for x in alternatives(annotation))
    return next((get_args(form)[-1] for form in forms if get_origin(form) is collection), None)
