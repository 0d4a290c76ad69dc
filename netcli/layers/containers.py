"""Layers made of layers: one after another, or as branches that read the same input."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

import numpy as np

from netcli.arrays import VARYING, Array, Sizes, describe, is_image, is_varying
from netcli.errors import NetcliError, counted
from netcli.kernels.context import NO_GRADIENT, Context, Operation
from netcli.kernels.threads import in_blocks
from netcli.layers.base import Child, Container, Layer
from netcli.options import Count, Schema, option, plain
from netcli.shapes import Shape, Site

Join = Literal["concat", "sum", "product"]
MAX_COPIED_LAYERS = 10_000


class Chain(Container, type="chain"):
    """Layers one after another, to be named, frozen or repeated as one."""

    is_sequential = True

    layers: list[Layer] = option("The layers, in order.")
    repeat: Count | None = option(
        "Run this many copies of the layers, each with tensors of its own, named <chain>.0, "
        f"<chain>.1 and so on. A spec's repeats may add {MAX_COPIED_LAYERS:,} layers in all.",
        default=None,
    )

    def wire(self, input: Shape, output: Shape) -> list[Child]:
        layers = self.layers
        if self.repeat is not None:
            first = Chain(layers=layers)
            layers = [first, *(_copy(first) for _ in range(self.repeat - 1))]
        shapes = [input, *(Shape() for _ in layers[1:]), output]
        return [
            Child(layer.name or str(position), layer, shapes[position], shapes[position + 1])
            for position, layer in enumerate(layers)
        ]

    def with_children(self, children: Sequence[Layer]) -> Self:
        if self.repeat is not None and isinstance(first := children[0], Chain):
            written = plain(first)
            if all(plain(copy) == written for copy in children[1:]):
                return self.replace(layers=first.layers)
        # Copies whose sizes were inferred differently are written out, under the same names.
        return self.replace(layers=list(children), repeat=None)

    def constrain_shapes(self, site: Site) -> None:
        if not self.layers:
            site.input.equate(site.output)

    def forward(self, x: Array, ctx: Context) -> Array:
        offsets = ctx.offsets
        for child in ctx.children:
            x, offsets = child.forward(x, offsets), child.output_offsets
        ctx.output_offsets = offsets
        return x

    def backward(self, gradient: Array, ctx: Context) -> Array:
        for child in reversed(ctx.children):
            if not child.needs_backward:
                return NO_GRADIENT
            gradient = child.layer.backward(gradient, child)
        return gradient


def _inside(layer: Layer) -> list[Layer]:
    """The layers directly inside one, before any repeat."""
    if isinstance(layer, Chain):
        return layer.layers
    wired = layer.wire(Shape(), Shape()) if isinstance(layer, Container) else []
    return [child.layer for child in wired]


def _copy(layer: Layer) -> Layer:
    """An equal layer that is not the same object, since a layer's identity is its place."""
    copies = [_copy(inner) for inner in _inside(layer)]
    if isinstance(layer, Chain):
        return layer.replace(layers=copies)
    return layer.with_children(copies) if isinstance(layer, Container) else layer.replace()


def check_repeats(layers: Iterable[Layer]) -> None:
    """Refuse too many copies, before any is made."""
    copied, waiting = 0, [(layer, 1) for layer in layers]
    while waiting:
        layer, times = waiting.pop()
        if isinstance(layer, Chain) and layer.repeat:
            times *= layer.repeat
        copied += times - 1
        if copied > MAX_COPIED_LAYERS:
            message = f"`repeat` may add at most {MAX_COPIED_LAYERS:,} layers in all. Lower it."
            raise NetcliError(message, layer.place("repeat"))
        waiting += [(inner, times) for inner in _inside(layer)]


def _branch(branch: list[Layer] | Layer, name: str, input: Shape, output: Shape) -> Child:
    layer = Chain(layers=branch) if isinstance(branch, list) else branch
    return Child(layer.name or name, layer, input, output)


def _written_like(branch: list[Layer] | Layer, child: Layer) -> list[Layer] | Layer:
    """Undo `_branch`, which makes a chain of a list."""
    return child.layers if isinstance(branch, list) and isinstance(child, Chain) else child


class Branching(Container):
    allows_inplace = True

    def _results(self, x: Array, ctx: Context) -> list[Array]:
        results = [child.forward(x, ctx.offsets) for child in ctx.children]
        ctx.output_offsets = ctx.children[0].output_offsets
        for child in ctx.children[1:]:
            self._require_lengths(child.output_offsets, ctx)
        return results

    def _require_lengths(self, offsets: Array, ctx: Context) -> None:
        if not is_varying(ctx.output_sizes) or np.array_equal(offsets, ctx.output_offsets):
            return
        ours, theirs = np.diff(ctx.output_offsets), np.diff(offsets)
        at = np.flatnonzero(ours != theirs)[0]
        raise NetcliError(
            f"the branches of this {self.type} layer must give sequences of one length, but from "
            f"{counted(np.diff(ctx.offsets)[at], 'step')} they give {ours[at]} and {theirs[at]}. "
            "Give them the same strides, and each conv `padding: same`.",
            self.place(),
        )

    def _back_through(self, shares: Iterable[Array], ctx: Context, *direct: Array) -> Array:
        """The input's gradient: `direct`, plus what each branch makes of its share."""
        terms = []
        for position, (child, share) in enumerate(zip(ctx.children, shares, strict=True)):
            if child.needs_backward:
                own = ctx.buffers.like(f"share {position}", child.y)  # It may be overwritten.
                in_blocks(np.copyto, own, share)
                terms.append(child.backward(own))
        if not ctx.needs_input_gradient:
            return NO_GRADIENT
        return combine("sum", [*terms, *direct], terms[0])


class Residual(Branching, type="residual"):
    """layers(x) + shortcut(x)."""

    layers: list[Layer] = option("The layers, in order.")
    shortcut: list[Layer] | Layer | None = option(
        "Layers, or one layer, to bring x to the shape that `layers` give. Left out, x as it is.",
        default=None,
    )

    def wire(self, input: Shape, output: Shape) -> list[Child]:
        body = _branch(self.layers, "", input, output)
        if self.shortcut is None:
            return [body]
        return [body, _branch(self.shortcut, "shortcut", input, output)]

    def with_children(self, children: Sequence[Layer]) -> Self:
        shortcut = self.shortcut and _written_like(self.shortcut, children[1])
        return self.replace(layers=_written_like(self.layers, children[0]), shortcut=shortcut)

    def constrain_shapes(self, site: Site) -> None:
        if self.shortcut is not None:
            return
        if (sizes := site.input.partial) is not None:
            site.output.fix(sizes, site.origin(f"has no shortcut, and so keeps {describe(sizes)}"))
        site.input.equate(site.output)

    def forward(self, x: Array, ctx: Context) -> Array:
        if ctx.is_folded:  # The convolution that ends the layers does the adding.
            layers, *shortcut = ctx.children
            ctx.saved["shortcut"] = shortcut[0].forward(x, ctx.offsets) if shortcut else x
            return layers.forward(x, ctx.offsets)
        terms = self._results(x, ctx)
        if self.shortcut is None:
            self._require_lengths(ctx.offsets, ctx)
            terms.append(x)
            if ctx.may_overwrite_input and not ctx.needs_backward:
                return combine("sum", terms, x)
        return combine("sum", terms, ctx.buffers.like("y", terms[0]))

    def backward(self, gradient: Array, ctx: Context) -> Array:
        direct = [gradient] if self.shortcut is None else []
        return self._back_through([gradient] * len(ctx.children), ctx, *direct)

    def operations(self, ctx: Context) -> list[Operation]:
        """The sum, to fold into a convolution."""
        return [(np.add, ctx.saved["shortcut"])]


class Parallel(Branching, type="parallel"):
    """Gives its input to every branch, and joins their results."""

    branches: Annotated[list[list[Layer] | Layer], Schema(minItems=1)] = option(
        "Each is one layer or a list of layers. An empty list passes the input through."
    )
    join: Join = option(
        "How the results are joined. sum and product need equal shapes.", default="concat"
    )
    axis: int | None = option(
        "The axis for concat, counting one example's dimensions from 0. "
        "Left out, the channels of an image, and the last axis of anything else.",
        default=None,
    )

    def check(self) -> None:
        super().check()
        if self.axis is not None and self.join != "concat":
            message = f"a {self.join} has no axis. Remove it, or set join: concat."
            raise NetcliError(message, self.place("axis"))

    def wire(self, input: Shape, output: Shape) -> list[Child]:
        return [
            _branch(branch, str(position), input, Shape() if self.join == "concat" else output)
            for position, branch in enumerate(self.branches)
        ]

    def with_children(self, children: Sequence[Layer]) -> Self:
        return self.replace(branches=list(map(_written_like, self.branches, children)))

    def constrain_shapes(self, site: Site) -> None:
        if self.join != "concat":
            return
        for shape in site.inner:
            shape.equate(site.output, "rank")
        if (sizes := site.output.partial) is None:
            return
        if not sizes:
            raise site.error("cannot concat single numbers. Have each branch give a shape of [1].")
        firsts = [shape.known(0) for shape in (*site.inner, site.output)]
        if self.axis is None and len(sizes) == 3 and not any(firsts):
            return  # They may yet be images or sequences.
        axis = self._axis([VARYING, *sizes[1:]] if VARYING in firsts else sizes, site)
        for shape in site.inner:
            for other in set(range(len(sizes))) - {axis}:
                shape.equate(site.output, other)
        _relate_sum(site, axis)

    def _axis(self, sizes: list[int | None], site: Site) -> int:
        axis = site.axis(self._chosen_axis(sizes), sizes)
        if sizes[axis] == VARYING:
            raise site.error(
                f"cannot concat {describe(sizes)} along the varying axis. "
                "Pool each branch first, or join along an axis of features.",
                "axis",
            )
        return axis

    def resolve(self, input: Sizes, output: Sizes) -> Self:
        return self.replace(axis=self._chosen_axis(output)) if self.join == "concat" else self

    def _chosen_axis(self, sizes: Sequence[int | None]) -> int:
        if self.axis is not None:
            return self.axis
        return 0 if is_image(sizes) else -1

    def _batch_axis(self, ctx: Context) -> int:
        sizes = ctx.output_sizes
        return self._chosen_axis(sizes) % len(sizes) + (not is_varying(sizes))

    def forward(self, x: Array, ctx: Context) -> Array:
        results = self._results(x, ctx)
        if self.join == "concat":
            return np.concatenate(results, self._batch_axis(ctx), dtype=ctx.buffers.dtype)
        return combine(self.join, results, ctx.buffers.like("y", results[0]))

    def backward(self, gradient: Array, ctx: Context) -> Array:
        results = [child.y for child in ctx.children]
        axis = self._batch_axis(ctx) if self.join == "concat" else 0
        return self._back_through(split_gradient(self.join, gradient, results, axis), ctx)


def _relate_sum(site: Site, axis: int) -> None:
    """The branches' sizes on `axis` add up to the output's, so any one follows from the rest."""
    parts, total = [shape.known(axis) for shape in site.inner], site.output.facts.get(axis)
    known, unknown = sum(part or 0 for part in parts), parts.count(None)
    if not unknown or (total and total.value < known + unknown):
        sizes = site.output.partial or []
        sizes[axis] = known + unknown
        claim = f"gives {'at least ' if unknown else ''}{describe(sizes)}"
        site.output.fix(sizes, site.origin(claim))
    elif total and unknown == 1:
        site.inner[parts.index(None)].learn(axis, total._replace(value=total.value - known))


def combine(join: Join, parts: Sequence[Array], out: Array) -> Array:
    """The sum or the product of `parts`. `out` may be the first of them."""
    operation, result = np.add if join == "sum" else np.multiply, parts[0]
    for part in parts[1:]:
        in_blocks(operation, result, part, out)
        result = out
    if result is not out:
        out[...] = result
    return out


def split_gradient(join: Join, gradient: Array, parts: Sequence[Array], axis: int) -> list[Array]:
    """The gradient of each part, which may be a view of `gradient`. `axis` is that of a concat."""
    if join == "sum":
        return [gradient] * len(parts)
    if join == "product":
        others = ([*parts[:at], *parts[at + 1 :]] for at in range(len(parts)))
        return [combine(join, [gradient, *rest], np.empty_like(gradient)) for rest in others]
    bounds = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    ahead = [slice(None)] * axis
    return [gradient[*ahead, start:stop] for start, stop in itertools.pairwise(bounds)]
