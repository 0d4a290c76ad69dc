"""A network with every shape known: its tree of layers, and the tensors that they need."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from netcli.arrays import Array, Sizes, value_count
from netcli.engine.joins import InputJoin, groups_of
from netcli.engine.sharing import shared_tensors
from netcli.errors import NetcliError, listed, quoted, suggestion
from netcli.layers.base import Layer, Tensor, Trainable
from netcli.layers.containers import Chain
from netcli.layers.initializers import Initializer
from netcli.layers.windows import Windows


class Node(NamedTuple):
    """A layer within a network, with its dotted name and the shapes of its input and output."""

    name: str
    layer: Layer
    input: Sizes
    output: Sizes
    children: "Sequence[Node]" = ()
    unknown_rows: Sequence[int] = ()  # An embedding's rows for labels or tokens that are unknown.
    is_ignored: bool = False  # Whether this is an input's chain that is neither run nor joined.
    owner: str = ""  # The full name of the layer or the input that it shares, if any.

    def walk(self) -> "Iterator[Node]":
        """Yield this node and all below it, less any chain that only holds its parent's layers."""
        yield self
        for child in self.children:
            yield from (node for node in child.walk() if node.name != self.name)

    @property
    def layers(self) -> list[Layer]:
        """The layers directly inside this one."""
        return [child.layer for child in self.children]

    def steps(self) -> "list[Node]":
        """List the layers that run one after another here, with nested chains flattened."""
        if isinstance(self.layer, Chain):
            return [step for child in self.children for step in child.steps()]
        return [self]

    def output_lengths(self, lengths: Array) -> Array:
        """Compute the lengths of the output sequences from those of the input sequences."""
        if isinstance(self.layer, Windows):
            return self.layer.joined_lengths(lengths, self.children[0].output_lengths)
        # Branches must agree in length, so the first is enough.
        for child in self.children if isinstance(self.layer, Chain) else self.children[:1]:
            lengths = child.output_lengths(lengths)
        return self.layer.output_lengths(lengths, self.input)

    def first(self, count: int) -> "Node":
        """Return this chain cut down to `steps()[:count]`."""
        steps = self.steps()[:count]
        output = steps[-1].output if steps else self.input
        return self._replace(children=steps, output=output, is_ignored=False)

    def as_identity(self, sizes: Sizes) -> "Node":
        """Return this chain with no layers, so that it passes on values of shape `sizes`."""
        return self._replace(input=sizes, output=sizes, children=(), is_ignored=False)

    def tensors(self) -> dict[str, Tensor]:
        """Describe the layer's own tensors, by their short names."""
        if isinstance(self.layer, Trainable):
            return self.layer.tensors(self.input, self.output)
        return {}


class Slot(NamedTuple):
    """Describes one tensor of a network. A learning-rate `multiplier` of 0 means frozen."""

    node: Node
    short_name: str
    tensor: Tensor
    multiplier: float

    @property
    def name(self) -> str:
        return dotted(self.node.name, self.short_name)

    @property
    def size(self) -> int:
        return math.prod(self.tensor.shape)

    @property
    def has_random_init(self) -> bool:
        """Whether it is randomly initialised, unlike a bias or scale that starts at a constant."""
        return isinstance(self.tensor.initializer, Initializer)

    @property
    def is_trained(self) -> bool:
        return self.multiplier > 0 and not self.tensor.statistic


class Network:
    """A chain of layers for each input, a main chain on their join, and a chain for each head."""

    def __init__(
        self,
        inputs: Sequence[Node],
        join: InputJoin,
        main: Node,
        heads: Sequence[Node],
        uses: Mapping[str, Slot] | None = None,
    ) -> None:
        """Collect the layers' tensors, or reuse the `uses` of a network that this derives from."""
        self.inputs, self.join, self.main, self.heads = inputs, join, main, heads
        self.chains = (*inputs, main, *heads)
        self.read = [index for index, chain in enumerate(inputs) if not chain.is_ignored]
        self.groups = groups_of(join, [inputs[i].owner or inputs[i].name for i in self.read])
        if uses is None:
            own = _by_name([slot for chain in self.chains for slot in _slots(chain)])
            uses = _with_sharing(own, {node.name for node in self.nodes(ignored=False)})
        names = (dotted(node.name, name) for node in self.nodes() for name in node.tensors())
        # The tensor behind each layer's name for it, and each tensor once, by its owner's name.
        self.uses = {name: uses[name] for name in names}
        self.slots = {slot.name: slot for slot in self.uses.values()}

    def nodes(self, *, ignored: bool = True) -> Iterator[Node]:
        """Yield every layer that the spec lists, in order, or all but those of `ignored` inputs."""
        for chain in self.chains:
            for child in chain.children if ignored or not chain.is_ignored else ():
                yield from child.walk()

    def slots_of(self, node: Node) -> list[Slot]:
        """List the tensors that a layer uses, without those of the layers inside it."""
        return [self.uses[dotted(node.name, name)] for name in node.tensors()]

    def parameters_of(self, node: Node) -> list[Slot]:
        """List the parameters that count as a layer's: no statistics, and none of another's."""
        slots = self.slots_of(node)
        return [x for x in slots if x.node.name == node.name and not x.tensor.statistic]

    def shared(self) -> set[str]:
        """Name the tensors that several layers use."""
        counts = Counter(slot.name for slot in self.uses.values())
        return {name for name, count in counts.items() if count > 1}

    def untied(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """Give each tensor under the name of every layer that uses it."""
        return {name: tensors[slot.name] for name, slot in self.uses.items()}

    def without_sharing(self) -> "Network":
        """Return the same network for `untied` tensors, in which each layer has its own."""
        nodes = ((node, self.slots_of(node)) for node in self.nodes())
        own = _by_name([slot._replace(node=node) for node, slots in nodes for slot in slots])
        return Network(self.inputs, self.join, self.main, self.heads, own)

    def is_fixed(self, root: Node) -> bool:
        """Whether a layer is frozen and deterministic, so that training never alters its output."""
        return not any(
            node.layer.is_random or any(slot.is_trained for slot in self.slots_of(node))
            for node in root.walk()
        )

    def slots_before(self, head: int) -> list[Slot]:
        """List the tensors on the path to one head's output, in order."""
        chains = (*self.inputs, self.main, self.heads[head])
        return [slot for chain in chains for node in chain.walk() for slot in self.slots_of(node)]

    def last_weights(self) -> list[Slot | None]:
        """Find each head's last randomly initialised tensor, or None where it has none."""
        paths = map(self.slots_before, range(len(self.heads)))
        return [
            next((slot for slot in reversed(path) if slot.has_random_init), None) for path in paths
        ]

    def output_lengths(self, head: int, lengths: Array) -> Array:
        """Compute the lengths of one head's output sequences from those of the input's."""
        for chain in (self.inputs[self.read[0]], self.main, self.heads[head]):
            lengths = chain.output_lengths(lengths)
        return lengths

    def find(self, name: str) -> Node:
        """Return the layer with this name, or raise an error that suggests a near one."""
        nodes = {node.name: node for node in reversed(list(self.nodes(ignored=False)))}
        if name not in nodes:
            in_full = next((full for full in nodes if full.endswith(f".{name}")), name)
            raise NetcliError(
                f"no layer is named {quoted(name)}.{suggestion(in_full, nodes)} "
                f"The layers are {listed(reversed(nodes))}."
            )
        return nodes[name]

    def frozen(self, patterns: Sequence[str]) -> "Network":
        """Return this network with the layers or tensors that match glob `patterns` frozen too."""
        for pattern in patterns:
            if not any(_matches(pattern, name) for name in self.uses):
                layers = dict.fromkeys(slot.node.name for slot in self.slots.values())
                raise NetcliError(
                    f"--freeze {quoted(pattern)} matches no tensor.{suggestion(pattern, layers)} "
                    f"The layers with tensors are {listed(layers)}."
                )
        frozen = {
            slot.name: slot._replace(multiplier=0.0)
            for name, slot in self.uses.items()
            if any(_matches(pattern, name) for pattern in patterns)
        }
        uses = {name: frozen.get(slot.name, slot) for name, slot in self.uses.items()}
        return Network(self.inputs, self.join, self.main, self.heads, uses)

    def cut(self, position: int) -> "tuple[Network, Network]":
        """Split it in two networks, the second of which starts at `main.steps()[position]`."""
        before = self.main.first(position)
        after = self.main._replace(children=self.main.steps()[position:], input=before.output)
        entry, end = (chain.as_identity(before.output) for chain in (self.inputs[0], self.heads[0]))
        return (
            Network(self.inputs, self.join, before, [end], self.uses),
            Network([entry], self.join, after, self.heads, self.uses),
        )

    def cut_inputs(self, depths: Sequence[int]) -> "tuple[list[Network | None], Network]":
        """Split off the first `depths` layers of each input as a network (None for 0 layers)."""
        entries: list[Network | None] = []
        rest = []
        for chain, depth in zip(self.inputs, depths, strict=True):
            before = chain.first(depth)
            main, end = (part.as_identity(before.output) for part in (self.main, self.heads[0]))
            entries.append(Network([before], self.join, main, [end], self.uses) if depth else None)
            rest.append(chain._replace(children=chain.steps()[depth:], input=before.output))
        return entries, Network(rest, self.join, self.main, self.heads, self.uses)

    def last_layer(self, head: int) -> Layer | None:
        """Return a head's last layer or, if it is the only head and has none, the main chain's."""
        steps = self.main.steps() if self._ends_with_main() else self.heads[head].steps()
        return steps[-1].layer if steps else None

    def without_last(self, flags: Sequence[bool]) -> "Network":
        """Return this network without the `last_layer` of each head that is flagged."""
        if self._ends_with_main() and flags[0]:
            return self.cut(-1)[0]
        heads = [h.first(-1) if flag else h for h, flag in zip(self.heads, flags, strict=True)]
        return Network(self.inputs, self.join, self.main, heads, self.uses)

    def _ends_with_main(self) -> bool:
        return len(self.heads) == 1 and not self.heads[0].steps()

    @property
    def parameters(self) -> int:
        return sum(slot.size for slot in self.slots.values() if not slot.tensor.statistic)

    @property
    def trainable_parameters(self) -> int:
        return sum(slot.size for slot in self.slots.values() if slot.is_trained)

    @property
    def values_per_example(self) -> int:
        """The number of activations for one example, or for one step of a sequence."""
        shapes = [root.input for root in self.inputs] + [node.output for node in self.nodes()]
        return sum(map(value_count, shapes))


def dotted(*names: str) -> str:
    """Join the names that are not empty with dots."""
    return ".".join(name for name in names if name)


def _by_name(slots: Sequence[Slot]) -> dict[str, Slot]:
    """Index tensors by their full names, refusing any name that occurs twice."""
    named: dict[str, Slot] = {}
    for slot in slots:
        if named.setdefault(slot.name, slot) is not slot:
            raise NetcliError(
                f"two tensors would be named {quoted(slot.name)}. Rename one of the layers.",
                slot.node.layer.place("name"),
            )
    return named


def _with_sharing(own: Mapping[str, Slot], read: set[str]) -> dict[str, Slot]:
    """Replace each tensor that a layer shares with its owner's. `read` names the layers that run.

    As in PyTorch, a tensor that either of them freezes is frozen for both.
    """
    nodes = {slot.node.name: slot.node for slot in own.values()}
    sources = {}
    for name, node in nodes.items():
        if node.owner:
            theirs = nodes[node.owner].tensors() if node.owner in nodes else {}
            for key in shared_tensors(name, node.layer, node.tensors(), node.owner, theirs):
                sources[dotted(name, key)] = dotted(node.owner, key)
    for name in sources:
        while sources[name] in sources:
            sources[name] = sources[sources[name]]
    slots = dict(own)
    for name, source in sources.items():
        use, slot = own[name], slots[source]
        if use.node.name not in read:
            continue
        if slot.node.name not in read:
            raise _sharing_error(
                use, slot, "is in an ignored input. Ignore both, or let that one share this."
            )
        if use.multiplier not in (0, 1, own[source].multiplier):
            raise _sharing_error(use, slot, "has another lr_multiplier. Set it there alone.")
        tensor = slot.tensor
        if use.node.layer.type != slot.node.layer.type:
            # An embedding reads single rows of it, but a linear layer multiplies by all of them.
            tensor = tensor._replace(memory_order=None, sparse=False)
        multiplier = slot.multiplier if use.multiplier else 0.0
        slots[source] = slot._replace(tensor=tensor, multiplier=multiplier)
    return {name: slots[sources.get(name, name)] for name in own}


def _sharing_error(use: Slot, owned: Slot, problem: str) -> NetcliError:
    message = f"layer {use.node.name} shares {owned.node.name}, which {problem}"
    return NetcliError(message, use.node.layer.place("shares"))


def _matches(pattern: str, tensor_name: str) -> bool:
    return fnmatchcase(tensor_name, pattern) or fnmatchcase(tensor_name, f"{pattern}.*")


def _slots(node: Node, init: Initializer | None = None) -> list[Slot]:
    """List the tensors in and under a layer, with its initialiser, freezing and multipliers."""
    layer = node.layer
    if not isinstance(layer, Trainable):
        return []
    init, slots = layer.init or init, []
    for name, tensor in node.tensors().items():
        start = init if init and isinstance(tensor.initializer, Initializer) else tensor.initializer
        slots.append(Slot(node, name, tensor._replace(initializer=start), 1.0))
    slots += [slot for child in node.children for slot in _slots(child, init)]
    if layer.frozen is True or node.is_ignored:
        slots = [slot._replace(multiplier=0.0) for slot in slots]
    elif layer.frozen:
        slots = _scaled(slots, dict.fromkeys(layer.frozen, 0.0), node, "frozen")
    if isinstance(layer.lr_multiplier, dict):
        return _scaled(slots, layer.lr_multiplier, node, "lr_multiplier")
    return [slot._replace(multiplier=slot.multiplier * layer.lr_multiplier) for slot in slots]


def _scaled(slots: list[Slot], factors: dict[str, float], node: Node, key: str) -> list[Slot]:
    """Multiply the named tensors' learning rates by `factors`, which the option `key` gave."""
    for name, factor in factors.items():
        chosen = {slot.name for slot in slots if slot.short_name == name}
        chosen |= {slot.name for slot in slots if slot.name == dotted(node.name, name)}
        if not chosen:
            known = dict.fromkeys(slot.short_name for slot in slots)
            raise NetcliError(
                f"this {node.layer.type} layer has no tensor {quoted(name)}."
                f"{suggestion(name, known)} It has {listed(known) or 'none'}.",
                node.layer.place(key),
            )
        slots = [
            slot._replace(multiplier=slot.multiplier * factor) if slot.name in chosen else slot
            for slot in slots
        ]
    return slots
