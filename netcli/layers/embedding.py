"""Looking up rows of a table by index."""

from collections.abc import Mapping, Sequence
from typing import Self

from netcli.arrays import Array, Sizes, describe
from netcli.initializers import Normal
from netcli.kernels.frame import NO_GRADIENT, Frame
from netcli.kernels.gradients import fill_table
from netcli.layers.base import Container, Layer, Tensor, Trainable
from netcli.layers.reshaping import Reshaping
from netcli.options import Count, Name, Numbers, option
from netcli.shapes import Shape, Site

SPARSE_FROM = 10_000


class Embedding(Trainable, type="embedding"):
    """Looks up a row of weight for each index from 0: [...] becomes [..., size]."""

    spares_output = True

    size: Count | None = option("The length of each row. Leave it out to infer it.", default=None)
    count: Count | None = option("The number of rows. The encoder tells it.", default=None)
    weight: Numbers | Name | None = option(
        "The [count, size] table itself, or the path of a .npy or .csv file.", default=None
    )
    sparse: bool | None = option(
        "A step updates only the rows that it uses. Left out, true from 10,000 rows.", default=None
    )

    def relate(self, site: Site) -> None:
        if (sizes := site.input.partial) is not None:
            site.gives([*sizes, self.size], "size")
        if sizes := site.output.partial:
            site.takes(sizes[:-1])

    def infer_from(self, given: Mapping[str, Sizes], site: Site) -> None:
        if "weight" not in given:
            return
        shape = given["weight"]
        if len(shape) != 2 or self.size not in (None, shape[1]):
            needed = describe([self.count, self.size])
            raise site.error(f"needs a weight of shape {needed}, not {describe(shape)}.", "weight")
        site.infer("count", shape[0], site.origin(f"has a weight of {shape[0]:,} rows", "weight"))
        site.inferred["size"] = shape[1]

    def unknown_option(self) -> str | None:
        return "count" if self.count is None else None

    def resolve(self, input: Sizes, output: Sizes) -> Self:
        sparse = (self.count or 0) >= SPARSE_FROM if self.sparse is None else self.sparse
        return self.replace(size=output[-1], sparse=sparse, weight=None)

    def tensors(self, input: Sizes, output: Sizes) -> dict[str, Tensor]:
        return {"weight": Tensor((self.count or 0, output[-1]), Normal(), sparse=bool(self.sparse))}

    def literals(self) -> dict[str, object]:
        return {} if self.weight is None else {"weight": self.weight}

    def forward(self, x: Array, frame: Frame) -> Array:
        weight = frame.tensors["weight"]
        y = frame.buffers.get("y", (*x.shape, weight.shape[1]))
        # Only mode="clip" writes straight to `out`. Indices were checked when they were encoded.
        return weight.take(x, axis=0, out=y, mode="clip")

    def backward(self, gradient: Array, frame: Frame) -> Array:
        rows, values = frame.x.ravel(), gradient.reshape(-1, gradient.shape[-1])
        if self.sparse:
            frame.sparse_gradients["weight"].set(rows, values)
        else:
            fill_table(frame.gradients["weight"], rows, values)
        return NO_GRADIENT


def readers_of(layers: Sequence[Layer]) -> list[Embedding]:
    """The embeddings that read the input of `layers` directly, or only reshaped."""
    first = next((layer for layer in layers if not isinstance(layer, Reshaping)), None)
    if not isinstance(first, Container):
        return [first] if isinstance(first, Embedding) else []
    inner = [child.layer for child in first.wire(Shape(), Shape())]
    paths = [inner] if first.is_sequential else [[branch] for branch in inner]
    return [embedding for path in paths for embedding in readers_of(path)]
