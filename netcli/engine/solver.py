"""Shape inference: applying the layers' constraints until every shape in a network is known."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from netcli.arrays import VARYING, Sizes, describe
from netcli.engine.joins import COMPARISONS, Group, InputJoin, groups_of, joined_width
from netcli.engine.network import Network, Node, dotted
from netcli.engine.sharing import owners_of
from netcli.errors import NetcliError, Place, counted
from netcli.layers.base import Container, Layer, Trainable
from netcli.layers.containers import Chain
from netcli.shapes import LayerShapes, Origin, Shape


class UnknownShapeError(NetcliError):
    """Nothing in the spec determines some of the network's sizes."""


class Placement:
    """A layer within a network whose shapes are still being inferred. It becomes a `Node`."""

    def __init__(self, name: str, layer: Layer, input: Shape, output: Shape) -> None:
        self.name, self.layer = name, layer
        self.shapes = LayerShapes(f"layer {name} ({layer.type})", layer, input, output)
        wired = layer.connect_children(input, output) if isinstance(layer, Container) else []
        self.children = [Placement(dotted(name, child.name), *child[1:]) for child in wired]
        self.shapes.inner = [child.output for child in wired]
        self.given: Mapping[str, Sizes] = {}  # The shapes of tensors that the layer must take.
        self.owner: Placement | None = None  # The layer whose tensors it uses.
        self._unknown_rows: Sequence[int] = ()

    def set_embedding_rows(self, count: int, unknown_rows: Sequence[int], origin: Origin) -> None:
        """Give an embedding its number of rows, from the encoder whose indices it reads."""
        self.shapes.infer("count", count, origin)
        self._unknown_rows = unknown_rows

    def inferred_layer(self) -> Layer:
        """Return the layer with the options that have been inferred up to now."""
        return self.layer.replace(**self.shapes.inferred) if self.shapes.inferred else self.layer

    def constrain_shapes(self) -> None:
        """Apply the layer's constraints, and those of any tensors that it was given."""
        self.inferred_layer().constrain_shapes(self.shapes)
        if self.given and isinstance(layer := self.inferred_layer(), Trainable):
            layer.infer_from(self.given, self.shapes)
            self.inferred_layer().constrain_shapes(self.shapes)

    def take_owners_sizes(self) -> bool:
        """Infer unknown sizes from the tensors that it shares. Return whether it now has those."""
        owner = self.owner
        if not owner or self.given or self.children or self.is_solved:
            return False
        if not (owner.is_solved and self.shapes.input.is_solved):
            return False
        node = owner.finished()
        self.given = {name: tensor.shape for name, tensor in node.tensors().items()}
        try:
            self.constrain_shapes()
        except NetcliError as error:
            message = f"layer {self.name} does not fit the tensors of {owner.name}, which it shares"
            raise NetcliError(f"{message}: {error.message}", self.layer.place("shares")) from error
        return bool(self.given)

    def walk(self) -> Iterator["Placement"]:
        """Yield all layers in order, and each container again after its children."""
        yield self
        for child in self.children:
            yield from child.walk()
        if self.children:
            yield self

    @property
    def is_solved(self) -> bool:
        solved = self.shapes.input.is_solved and self.shapes.output.is_solved
        return solved and self.inferred_layer().unresolved_option() is None

    def finished(self) -> Node:
        """Make the `Node` of this layer, once all its shapes are known."""
        input, output = self.shapes.input.sizes, self.shapes.output.sizes
        layer = self.inferred_layer().resolve(input, output)
        children = [child.finished() for child in self.children]
        if isinstance(layer, Container):
            layer = layer.with_children([child.layer for child in children])
        owner = self.owner.name if self.owner else ""
        return Node(self.name, layer, input, output, children, self._unknown_rows, owner=owner)


class Solver:
    """Infers a network's shapes. Fix what is known on `inputs` and `outputs`, then call `solve`."""

    def __init__(
        self,
        inputs: Sequence[tuple[str, list[Layer]]],
        layers: list[Layer],
        heads: Sequence[tuple[str, list[Layer]]],
        join: InputJoin = "concat",
        ignored: Collection[int] = (),
        sharing: Iterable[tuple[int, int]] = (),
        join_place: Place | None = None,
    ) -> None:
        """Connect the layers. Each input and each head is a name, with its own layers.

        The inputs at the `ignored` positions are not joined. `sharing` has the position of each
        input that shares another, with that of the other, whose layers it must be given.
        """
        self.chains = [
            Placement(f"input.{name}", Chain(layers=chain_layers), Shape(), Shape())
            for name, chain_layers in inputs
        ]
        self._joined = [chain for index, chain in enumerate(self.chains) if index not in ignored]
        self._join, self._parts = join, [chain.shapes.output for chain in self._joined]
        joined, shared = self._parts[0] if len(self._parts) == 1 else Shape(), Shape()
        self.main = Placement("", Chain(layers=layers), joined, shared)
        self.heads = [
            Placement(
                f"output.{name}",
                Chain(layers=chain_layers),
                shared,
                Shape() if chain_layers else shared,
            )
            for name, chain_layers in heads
        ]
        self.inputs = [chain.shapes.input for chain in self.chains]
        self.outputs = [head.shapes.output for head in self.heads]
        roots = [*self.chains, self.main, *(head for head in self.heads if head.children)]
        self._order = [placement for root in roots for placement in root.walk()]
        self.placements = list(dict.fromkeys(self._order))
        ends = (
            shape
            for placement in self.placements
            for shape in (placement.shapes.input, placement.shapes.output)
        )
        self._shapes = list(dict.fromkeys(ends))
        self._copies = {
            copy: original
            for pair in sharing
            for copy, original in zip(*(self.chains[index].walk() for index in pair), strict=True)
        }
        self._link_owners()
        self._groups = groups_of(join, [(chain.owner or chain).name for chain in self._joined])
        self._join_place = join_place
        if join in COMPARISONS and max(map(len, self._groups)) != 2:
            raise NetcliError(
                f"join: {join} takes two inputs, not {len(self._joined)}. Among more, it compares "
                "each input with the one that `shares` it, and concatenates the others.",
                join_place,
            )

    def _link_owners(self) -> None:
        """Tell each layer that shares tensors which layer has them."""
        for copy, original in self._copies.items():
            copy.owner = original
        named = {placement.name: placement for placement in reversed(self.placements)}
        layers = {x.name: named[x.name].layer for x in self.placements if x not in self._copies}
        for name, owner in owners_of(layers).items():
            named[name].owner = named[owner]

    def solve(self, hints: Iterable[Iterable[Callable[[], None]]]) -> Network:
        """Infer all shapes, applying one group of `hints` after another while any is unknown."""
        self.sweep()
        for group in (*hints, [self._assume_equal_parts], [self._assume_vectors]):
            if all(placement.is_solved for placement in self.placements):
                break
            for hint in group:
                hint()
            self.sweep()
        if unknowns := self._unknowns():
            raise UnknownShapeError("\n".join(dict.fromkeys(map(str, unknowns))))
        inputs = [x.finished()._replace(is_ignored=x not in self._joined) for x in self.chains]
        heads = [chain.finished() for chain in self.heads]
        return Network(inputs, self._join, self.main.finished(), heads)

    def use_names(self, shapes: Mapping[str, Mapping[str, Sizes]]) -> None:
        """Infer the options that imported tensors' names imply, such as a recurrent depth."""
        for placement in self.placements:
            if isinstance(layer := placement.layer, Trainable):
                placement.shapes.inferred |= layer.options_from(shapes.get(placement.name, {}))

    def use_tensors(self, shapes: Mapping[str, Mapping[str, Sizes]]) -> None:
        """Infer unknown sizes from imported tensors' shapes, keyed by layer and short name."""
        for placement in self.placements:
            placement.constrain_shapes()
            if not placement.is_solved and not placement.given:
                placement.given = shapes.get(placement.name, {})
                placement.constrain_shapes()

    def sweep(self) -> None:
        """Apply every constraint, forwards and backwards, until no more is inferred."""
        facts = -1
        while facts < (facts := sum(len(shape.facts) for shape in self._shapes)) or any(
            placement.take_owners_sizes() for placement in self.placements
        ):
            for copy, original in self._copies.items():
                copy.shapes.inferred |= original.shapes.inferred
                copy.shapes.input.equate(original.shapes.input)
                copy.shapes.output.equate(original.shapes.output)
            for placement in (*self._order, *reversed(self._order)):
                placement.constrain_shapes()
            self._constrain_join()

    def _constrain_join(self) -> None:
        if len(self._parts) > 1:
            (self._constrain_elementwise if self._is_elementwise else self._constrain_concat)()

    @property
    def _is_elementwise(self) -> bool:
        return self._join in ("sum", "product")

    def _constrain_elementwise(self) -> None:
        """Constrain a sum or product: equal shapes are kept, and others join as vectors."""
        joined = self.main.shapes.input
        has_steps = any(shape.known(0) == VARYING for shape in (*self._parts, joined))
        for part in self._parts:
            part.equate(joined, *(() if has_steps else ["count"]))
        if all(part.is_solved for part in self._parts):
            shapes = {part.sizes for part in self._parts}
            sizes = shapes.pop() if len(shapes) == 1 else (joined.known("count"),)
            joined.fix(sizes, Origin(f"the inputs' {self._join} is {describe(sizes)}"))

    def _assume_equal_parts(self) -> None:
        """Give an undetermined part of a sum or product the shape of the other parts."""
        solved = [shape for shape in (*self._parts, self.main.shapes.input) if shape.is_solved]
        for part in self._parts if solved and self._is_elementwise else ():
            if not part.is_solved and part.known("rank") in (None, solved[0].known("rank")):
                part.equate(solved[0])

    def _constrain_concat(self) -> None:
        """Constrain a concatenation to be a vector as long as its parts together."""
        for chain in self._joined:
            if chain.shapes.output.known(0) == VARYING:
                raise NetcliError(
                    f"{chain.name} gives a sequence, which cannot be joined to other inputs. "
                    "Give it `layers` that end by pooling, such as [embedding, mean].",
                    chain.shapes.output.facts[0].origin.place,
                )
        joined = self.main.shapes.input
        joined.fix([None], Origin("the joined inputs are a vector"))
        counts = [self._width(group) for group in self._groups]
        known, total = sum(count or 0 for count in counts), joined.known("count")
        if None not in counts or (total is not None and total <= known):
            at_least = known + counts.count(None)
            joined.fix([at_least], Origin(f"the inputs join to {counted(at_least, 'value')}"))
        elif total is not None and counts.count(None) == 1:
            first, *compared = self._groups[counts.index(None)]
            count = (total - known) // (2 if compared else 1)
            self._parts[first].fix_count(count, joined.facts["count"].origin)

    def _width(self, group: Group) -> int | None:
        """Count the values that one input, or a compared pair, adds to the join, if known."""
        first, last = self._parts[group[0]], self._parts[group[-1]]
        if len(group) == 1:
            return first.known("count")
        if len(counts := {part.known("count") for part in (first, last)} - {None}) > 1:
            u, v = (
                f"{self._joined[i].name} gives {self._parts[i].known('count'):,}" for i in group
            )
            raise NetcliError(
                f"join: {self._join} needs as many values from each input, but {u} and {v}. End "
                "their layers with one size, or let one input share the other.",
                self._join_place,
            )
        first.equate(last, "count")
        count = counts.pop() if counts else None
        return joined_width(self._join, group, count or 0) or None

    def _assume_vectors(self) -> None:
        """Assume that a shape is a vector if only its element count is known."""
        for placement in self.placements:
            if placement is self.main:
                self._constrain_join()
            for shape in (placement.shapes.input, placement.shapes.output):
                if shape.partial is None and (count := shape.facts.get("count")):
                    shape.fix([count.value], count.origin)
                placement.constrain_shapes()

    def _unknowns(self) -> list[NetcliError]:
        """Make an error, with its fix, for each shape or size that is still unknown."""
        place = next(filter(None, (placement.layer.place() for placement in self.placements)), None)
        errors = []
        for chain, shape in zip(self.chains, self.inputs, strict=True):
            if not shape.is_solved:
                name = "the input" if len(self.chains) == 1 else chain.name
                beyond = "" if shape.partial is None else f" beyond {describe(shape.partial)}"
                fix = "Set its `shape`, or use init --data or info --data."
                errors.append(
                    NetcliError(f"the shape of {name} is not known{beyond}. {fix}", place)
                )
        for placement in self.placements:
            shapes, key = placement.shapes, placement.inferred_layer().unresolved_option()
            if not placement.children and shapes.input.is_solved and not shapes.output.is_solved:
                key = key or "size"
            if key:
                hint = ", or give the labels, or the data with --data" * (key != "kernel")
                fix = f"Set its `{key}`{hint}."
                errors.append(shapes.error(f"has no {key}, and it cannot be inferred. {fix}"))
        if not errors and not all(placement.is_solved for placement in self.placements):
            errors.append(NetcliError("the net's shapes cannot be inferred. Set input.shape."))
        return errors
