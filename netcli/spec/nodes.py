"""A spec as written: text, lists and mappings with their places, before any text has a type."""

from dataclasses import dataclass, field

from netcli.errors import NetcliError, Place, quoted
from netcli.options import KeyPath

MAX_NESTING = 50
MAX_VALUES = 300_000
# What all the aliases of a file may copy: the characters of their text, plus one for each value.
MAX_ALIASED = 200_000


@dataclass(slots=True)
class Scalar:
    """Text that is not `plain` was quoted, and can only be text. Plain and empty is no value."""

    place: Place
    text: str
    plain: bool


@dataclass(slots=True)
class Items:
    place: Place
    items: list["Node"] = field(default_factory=list)


@dataclass(slots=True)
class Pairs:
    place: Place
    values: dict[str, "Node"] = field(default_factory=dict)
    keys: dict[str, Place] = field(default_factory=dict)


Node = Scalar | Items | Pairs


def nearest(node: Node, path: KeyPath) -> Node:
    """The node at `path` or, if there is none, the last one on the way to it."""
    for step in path:
        if isinstance(node, Pairs) and step in node.values:
            node = node.values[str(step)]
        elif isinstance(node, Items) and isinstance(step, int) and step < len(node.items):
            node = node.items[step]
        else:
            break
    return node


def too_deep(place: Place) -> NetcliError:
    return NetcliError(
        f"a spec can be nested at most {MAX_NESTING} levels deep. Flatten it.", place
    )


@dataclass(slots=True)
class _Collection:
    """A collection that is still open. In a mapping, keys and values alternate."""

    place: Place
    is_mapping: bool
    anchor: str | None
    children: list[Node] = field(default_factory=list)


class Builder:
    """Makes a tree from a parser's events, within the limits, and with no recursion."""

    def __init__(self, name: str) -> None:
        self._open = [_Collection(Place(name), is_mapping=False, anchor=None)]
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._aliased = 0
        self.errors: list[tuple[Place, str]] = []  # Those that need not stop the reading.

    @property
    def documents(self) -> list[Node]:
        return self._open[0].children

    def open(self, place: Place, *, is_mapping: bool, anchor: str | None = None) -> None:
        if len(self._open) > MAX_NESTING:
            raise too_deep(place)
        self._open.append(_Collection(place, is_mapping, anchor))

    def close(self) -> None:
        collection = self._open.pop()
        node = (
            self._pairs(collection)
            if collection.is_mapping
            else Items(collection.place, collection.children)
        )
        self.add(node, collection.anchor)

    def add(self, node: Node, anchor: str | None = None) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            message = f"a spec can hold at most {MAX_VALUES:,} values. Put weights in .npy files."
            raise NetcliError(message, node.place)
        if anchor:
            self._anchors[anchor] = node
        self._open[-1].children.append(node)

    def alias(self, place: Place, anchor: str) -> None:
        if anchor not in self._anchors:
            raise NetcliError(
                f"the alias {quoted('*' + anchor)} has no finished anchor above it. "
                "If it is meant as text, put it in quotes.",
                place,
            )
        self._charge(self._anchors[anchor], len(self._open), place)
        self.add(self._anchors[anchor])

    def _charge(self, node: Node, depth: int, place: Place) -> None:
        """Count a copy of `node` against the limits."""
        self._aliased += 1 + (len(node.text) if isinstance(node, Scalar) else 0)
        if self._aliased > MAX_ALIASED:
            message = f"aliases can copy at most {MAX_ALIASED:,} characters in all. Use fewer."
            raise NetcliError(message, place)
        if isinstance(node, Scalar):
            return
        if depth > MAX_NESTING:
            raise too_deep(place)
        if isinstance(node, Pairs):
            self._aliased += sum(map(len, node.keys))
        for child in node.items if isinstance(node, Items) else node.values.values():
            self._charge(child, depth + 1, place)

    def _pairs(self, collection: _Collection) -> Pairs:
        pairs = Pairs(collection.place)
        merged: list[Node] = []
        for key, value in zip(collection.children[::2], collection.children[1::2], strict=True):
            if not isinstance(key, Scalar):
                raise NetcliError("a key must be text, and not a list or a mapping.", key.place)
            if key.plain and key.text == "<<":
                merged += value.items if isinstance(value, Items) else [value]
            elif first := pairs.keys.get(key.text):
                where = f", first on line {first.line}" if first.line else ""
                message = f"the key {quoted(key.text)} is given twice{where}. Keep one."
                self.errors.append((key.place, message))
            else:
                pairs.keys[key.text], pairs.values[key.text] = key.place, value
        for source in merged:
            if not isinstance(source, Pairs):
                raise NetcliError("<< can only merge a mapping or a list of them.", source.place)
            for name, value in source.values.items():
                pairs.keys.setdefault(name, source.keys[name])
                pairs.values.setdefault(name, value)
        return pairs
