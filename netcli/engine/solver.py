"""Finds every shape in a net by sweeping its layers' relations until nothing new is learned."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from netcli.arrays import VARYING, Sizes, describe
from netcli.engine.network import Network, Node, dotted
from netcli.errors import NetcliError, counted
from netcli.layers.base import Container, Layer, Trainable
from netcli.layers.containers import Chain, Join
from netcli.shapes import Origin, Shape, Site


class UnknownShapeError(NetcliError):
    """Nothing in the spec tells some of the net's sizes."""


class Placement:
    """A layer in its place, while its shapes are still unknowns."""

    def __init__(self, name: str, layer: Layer, input: Shape, output: Shape) -> None:
        self.name, self.layer = name, layer
        self.site = Site(f"layer {name} ({layer.type})", layer, input, output)
        wired = layer.wire(input, output) if isinstance(layer, Container) else []
        self.children = [Placement(dotted(name, child.name), *child[1:]) for child in wired]
        self.site.inner = [child.output for child in wired]
        self.given: Mapping[str, Sizes] = {}  # The shapes of tensors that the layer must take.
        self._unknown_rows: Sequence[int] = ()

    def serve(self, count: int, unknown_rows: Sequence[int], origin: Origin) -> None:
        """Give an embedding its number of rows, from the encoder whose indices it reads."""
        self.site.infer("count", count, origin)
        self._unknown_rows = unknown_rows

    def so_far(self) -> Layer:
        """The layer, with the options that have been inferred."""
        return self.layer.replace(**self.site.inferred) if self.site.inferred else self.layer

    def constrain_shapes(self) -> None:
        self.so_far().constrain_shapes(self.site)
        if self.given and isinstance(layer := self.so_far(), Trainable):
            layer.infer_from(self.given, self.site)
            self.so_far().constrain_shapes(self.site)

    def tour(self) -> Iterator["Placement"]:
        """All in order, with a container again after its children, so one pass goes through it."""
        yield self
        for child in self.children:
            yield from child.tour()
        if self.children:
            yield self

    @property
    def is_solved(self) -> bool:
        solved = self.site.input.is_solved and self.site.output.is_solved
        return solved and self.so_far().unknown_option() is None

    def finished(self) -> Node:
        input, output = self.site.input.sizes, self.site.output.sizes
        layer = self.so_far().resolve(input, output)
        children = [child.finished() for child in self.children]
        if isinstance(layer, Container):
            layer = layer.with_children([child.layer for child in children])
        return Node(self.name, layer, input, output, children, self._unknown_rows)


class Solver:
    """Fix what is known on `inputs` and `outputs`, then call `solve`."""

    def __init__(
        self,
        inputs: Sequence[tuple[str, list[Layer]]],
        layers: list[Layer],
        heads: Sequence[tuple[str, list[Layer]]],
        join: Join = "concat",
    ) -> None:
        """Each input and each head is a name, with its own layers."""
        self.chains = [
            Placement(f"input.{name}", Chain(layers=own), Shape(), Shape()) for name, own in inputs
        ]
        self._join, self._parts = join, [chain.site.output for chain in self.chains]
        joined, shared = self._parts[0] if len(inputs) == 1 else Shape(), Shape()
        self.main = Placement("", Chain(layers=layers), joined, shared)
        self.heads = [
            Placement(f"output.{name}", Chain(layers=own), shared, Shape() if own else shared)
            for name, own in heads
        ]
        self.inputs = [chain.site.input for chain in self.chains]
        self.outputs = [head.site.output for head in self.heads]
        roots = [*self.chains, self.main, *(head for head in self.heads if head.children)]
        self._tour = [placement for root in roots for placement in root.tour()]
        self.placements = list(dict.fromkeys(self._tour))
        ends = (
            shape
            for placement in self.placements
            for shape in (placement.site.input, placement.site.output)
        )
        self._shapes = list(dict.fromkeys(ends))

    def solve(self, hints: Iterable[Iterable[Callable[[], None]]]) -> Network:
        """Each group of `hints` may add facts. They are tried in turn while anything is unknown."""
        self.sweep()
        for group in (*hints, [self._assume_equal_parts], [self._assume_vectors]):
            if all(placement.is_solved for placement in self.placements):
                break
            for hint in group:
                hint()
            self.sweep()
        if unknowns := self._unknowns():
            raise UnknownShapeError("\n".join(dict.fromkeys(map(str, unknowns))))
        inputs, heads = ([each.finished() for each in part] for part in (self.chains, self.heads))
        return Network(inputs, self._join, self.main.finished(), heads)

    def use_names(self, shapes: Mapping[str, Mapping[str, Sizes]]) -> None:
        """Take what imported tensors' names tell, which no shape around a layer could."""
        for placement in self.placements:
            if isinstance(layer := placement.layer, Trainable):
                placement.site.inferred |= layer.options_from(shapes.get(placement.name, {}))

    def use_tensors(self, shapes: Mapping[str, Mapping[str, Sizes]]) -> None:
        """Take what is unknown from imported tensors' shapes, keyed by layer and short name."""
        for placement in self.placements:
            placement.constrain_shapes()
            if not placement.is_solved and not placement.given:
                placement.given = shapes.get(placement.name, {})
                placement.constrain_shapes()

    def sweep(self) -> None:
        facts = -1
        while facts < (facts := sum(len(shape.facts) for shape in self._shapes)):
            for placement in (*self._tour, *reversed(self._tour)):
                placement.constrain_shapes()
            self._relate_join()

    def _relate_join(self) -> None:
        if len(self.chains) > 1:
            (self._relate_concat if self._join == "concat" else self._relate_elementwise)()

    def _relate_elementwise(self) -> None:
        """Parts of one shape keep it. Parts that only have as many values join as vectors."""
        joined = self.main.site.input
        has_steps = any(shape.known(0) == VARYING for shape in (*self._parts, joined))
        for part in self._parts:
            part.equate(joined, *(() if has_steps else ["count"]))
        if all(part.is_solved for part in self._parts):
            shapes = {part.sizes for part in self._parts}
            sizes = shapes.pop() if len(shapes) == 1 else (joined.known("count"),)
            joined.fix(sizes, Origin(f"the inputs' {self._join} is {describe(sizes)}"))

    def _assume_equal_parts(self) -> None:
        """A part of a sum or product that nothing else decides is shaped like the others."""
        solved = [shape for shape in (*self._parts, self.main.site.input) if shape.is_solved]
        for part in self._parts if solved and self._join != "concat" else ():
            if not part.is_solved and part.known("rank") in (None, solved[0].known("rank")):
                part.equate(solved[0])

    def _relate_concat(self) -> None:
        for chain in self.chains:
            if chain.site.output.known(0) == VARYING:
                raise NetcliError(
                    f"{chain.name} gives a sequence, which cannot be joined to other inputs. "
                    "Give it `layers` that end by pooling, such as [embedding, mean].",
                    chain.site.output.facts[0].origin.place,
                )
        joined = self.main.site.input
        joined.fix([None], Origin("the joined inputs are a vector"))
        counts = [part.known("count") for part in self._parts]
        known, total = sum(count or 0 for count in counts), joined.known("count")
        if None not in counts or (total is not None and total <= known):
            at_least = known + counts.count(None)
            joined.fix([at_least], Origin(f"the inputs join to {counted(at_least, 'value')}"))
        elif total is not None and counts.count(None) == 1:
            self._parts[counts.index(None)].fix_count(total - known, joined.facts["count"].origin)

    def _assume_vectors(self) -> None:
        """Where only the count of values is known, no layer minds their arrangement."""
        for placement in self.placements:
            if placement is self.main:
                self._relate_join()
            for shape in (placement.site.input, placement.site.output):
                if shape.partial is None and (count := shape.facts.get("count")):
                    shape.fix([count.value], count.origin)
                placement.constrain_shapes()

    def _unknowns(self) -> list[NetcliError]:
        errors = [
            NetcliError(
                f"the shape of {'the input' if len(self.chains) == 1 else chain.name} is not known"
                f"{_so_far(chain.site.input)}. Set its `shape`, or use init --data.",
                next(
                    (
                        placement.layer.place()
                        for placement in self.placements
                        if placement.layer.place()
                    ),
                    None,
                ),
            )
            for chain in self.chains
            if not chain.site.input.is_solved
        ]
        for placement in self.placements:
            site, key = placement.site, placement.so_far().unknown_option()
            if not placement.children and site.input.is_solved and not site.output.is_solved:
                key = key or "size"
            if key:
                hint = ", or give the labels, or the data with --data" * (key != "kernel")
                fix = f"Set its `{key}`{hint}."
                errors.append(site.error(f"has no {key}, and nothing else tells it. {fix}"))
        if not errors and not all(placement.is_solved for placement in self.placements):
            errors.append(NetcliError("the net's shapes cannot be inferred. Set input.shape."))
        return errors


def _so_far(shape: Shape) -> str:
    return "" if shape.partial is None else f" beyond {describe(shape.partial)}"
