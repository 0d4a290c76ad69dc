"""What every layer provides."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

from netcli.arrays import Array, Sizes
from netcli.errors import NetcliError, quoted
from netcli.kernels.context import Context
from netcli.layers.initializers import Initializer
from netcli.options import Component, Name, NonNegative, option
from netcli.shapes import Shape, Site


class Tensor(NamedTuple):
    """A tensor that a layer needs, in PyTorch's layout."""

    shape: Sizes
    # An initialiser, which the layer's `init` overrides, or a constant.
    initializer: Initializer | float = 0.0
    # The axes from slowest to fastest in memory, where another order multiplies faster.
    memory_order: tuple[int, ...] | None = None
    # A statistic has no gradient: the layer itself keeps it.
    statistic: bool = False
    # A sparse tensor's gradient names the rows that it touches.
    sparse: bool = False
    # Its gradient is one matrix product, which `backward` may be asked to leave factored.
    factorable: bool = False
    # A fitted tensor comes from the layer's `fit`, when the net first sees data.
    fitted: bool = False
    # It is added to or multiplied with every example, so stacked it needs an axis for them.
    broadcast: bool = False


class Layer(Component, family="layer"):
    """One step of a net. Nothing changes a layer once it is built."""

    integer_shorthand = ("linear", "size")
    # The output is the layer's own buffer and `backward` does not read it, so the next layer
    # may work on it in place.
    allows_inplace: ClassVar[bool] = False
    # Its output in training is not a function of the example alone.
    is_random: ClassVar[bool] = False

    name: Name | None = option(
        "Names the layer and its tensors. Left out, its position from 0.", default=None
    )

    def check(self) -> None:
        if self.name is None:
            return
        vars(self)["name"] = unicodedata.normalize("NFC", self.name)  # Still as it is being read.
        if self.name.split(".")[0] == "member":
            raise NetcliError(
                '"member" names the copies in an ensemble. Choose another name.', self.place("name")
            )
        if not self.name.isprintable() or not all(self.name.split(".")):
            raise NetcliError(
                f"{quoted(self.name)} cannot name a layer. Use printable characters, with dots "
                "only between parts.",
                self.place("name"),
            )

    def constrain_shapes(self, site: Site) -> None:
        """State whatever follows from the facts so far. Called until nothing new is learned."""
        site.input.equate(site.output)

    def unknown_option(self) -> str | None:
        """An option that is still to be found even though the shapes around the layer are known."""
        return None

    def resolve(self, input: Sizes, output: Sizes) -> Self:
        """A copy as a model stores it: with inferred options, and without given tensors."""
        return self

    def output_lengths(self, lengths: Array, input: Sizes) -> Array:
        """Those of the sequences that it gives, for sequences of these lengths."""
        return lengths

    def fused(self, following: "Layer", input: Sizes) -> "Layer | None":
        """One layer that does the work of this and the next at less cost, if there is one."""
        return None

    def forward(self, x: Array, ctx: Context) -> Array:
        """Leave `x` as it is, unless `ctx.output_like` hands it back."""
        raise NotImplementedError

    def backward(self, gradient: Array, ctx: Context) -> Array:
        """Set its tensors' gradients and return the input's. May overwrite `gradient`."""
        raise NotImplementedError


class Trainable(Layer):
    """A layer with tensors, or with layers inside it."""

    # Its `forward` also runs stacked members.
    supports_stacking: ClassVar[bool] = False

    frozen: bool | list[Name] = option(
        "Keep all of its tensors, or those listed, unchanged in training.", default=False
    )
    lr_multiplier: NonNegative | dict[str, NonNegative] = option(
        "Scales the step of all its tensors, or of each one named. 0 freezes.", default=1.0
    )
    init: Initializer | None = option("How its weights start. Biases start at 0.", default=None)

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        return {}

    def literals(self) -> dict[str, object]:
        """The tensors that the spec gives, as nested lists or paths."""
        return {}

    def oriented(self, name: str, given: Array) -> Array:
        """A given tensor in the layout that the layer keeps."""
        return given

    def infer_from(self, given: Mapping[str, Sizes], site: Site) -> None:
        """State what the shapes of given tensors imply."""

    def options_from(self, given: Mapping[str, Sizes]) -> dict[str, object]:
        """Options that it leaves out, and that the names of imported tensors tell."""
        return {}

    def required_for_import(self) -> list[str]:
        """Options that the spec must give if tensors are imported, which cannot tell them."""
        return []

    def fit(self, sample: Array) -> dict[str, Array]:
        """Its fitted tensors, from a sample of its inputs in the training data."""
        return {}


class Child(NamedTuple):
    """A layer inside another. An empty `name` adds nothing to its tensors' names."""

    name: str
    layer: Layer
    input: Shape
    output: Shape


class Container(Trainable):
    """A layer made of layers. Their contexts are `ctx.children`, in the order of `wire`."""

    # Each child reads the one before it, as opposed to all reading the container's input.
    is_sequential: ClassVar[bool] = False

    def wire(self, input: Shape, output: Shape) -> list[Child]:
        raise NotImplementedError

    def with_children(self, children: Sequence[Layer]) -> Self:
        """A copy with these in place of the layers that `wire` gives."""
        raise NotImplementedError
