"""From a spec, and whatever else is known, to a net with every shape solved."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from netcli.arrays import Sizes, as_sizes, as_written, describe, is_varying, value_count
from netcli.data.source import CellShape
from netcli.engine.network import Network
from netcli.engine.parameters import Tensors
from netcli.engine.solver import Solver
from netcli.errors import NetcliError, counted
from netcli.features.decoders import ClassDecoder
from netcli.features.plain import Plain, natural_sizes
from netcli.layers.base import Layer
from netcli.layers.containers import Chain
from netcli.layers.dropout import Dropout
from netcli.layers.embedding import Embedding, readers_of
from netcli.layers.reshaping import Reshaping
from netcli.layers.softmax import Softmax
from netcli.model.given import check_literals, literal_tensors, oriented, shapes_by_layer
from netcli.shapes import Origin, Shape
from netcli.spec.sections import Input, Spec

Hint = Callable[[], None]


class Columns(NamedTuple):
    """What a file holds for one input, or for the target."""

    file: str
    cells: Sequence[CellShape]

    @property
    def values(self) -> int:
        """How many a row holds, counting one step of a sequence."""
        return value_count(natural_sizes(self.cells))

    def origin(self, role: str) -> Origin:
        sizes = natural_sizes(self.cells)
        held = counted(sizes[0], "value") if len(sizes) == 1 and sizes[0] > 0 else describe(sizes)
        return Origin(f"{self.file} has {held} for each {role}")


class Assembly(NamedTuple):
    network: Network
    literals: Tensors  # The tensors that the spec gave.
    imported: list[Tensors]  # Those passed in, in the layers' own layouts.


def attach_encoders(spec: Spec) -> None:
    for position, input in enumerate(spec.inputs):
        if input.encoder:
            input.encoder.attach(input.column_names, bool(readers_of(spec.route_of(position))))


def assemble(
    spec: Spec,
    inputs: Sequence[Columns] = (),
    target: Columns | None = None,
    imported: Sequence[Tensors] = (),
    *,
    is_oriented: bool = False,
    is_resolved: bool = False,
) -> Assembly:
    """Solve the net, and write what was inferred into `spec`, which then `is_resolved`.

    Tensors from a netcli model are `is_oriented` already, whatever `layout` the spec gives.
    """
    attach_encoders(spec)
    chains = [(input.name or str(at), input.layers) for at, input in enumerate(spec.inputs)]
    solver = Solver(chains, spec.layers, [("0", [])])
    _serve_embeddings(spec, solver)
    from_columns = [
        _relate_input(input, shape, columns, is_resolved)
        for input, shape, columns in itertools.zip_longest(spec.inputs, solver.inputs, inputs)
    ]
    literals = literal_tensors(solver.drafts)
    solver.sweep()  # So that a conflict with the output is laid at the door of the last layer.
    from_target = _relate_output(spec, solver, target)
    turned = [each if is_oriented else oriented(each, solver.drafts) for each in imported]
    shapes = shapes_by_layer(turned[0] if turned else {}, solver.drafts)
    from_weights = [partial(solver.use_tensors, shapes)]
    # Data knows the inputs best. A bare list of columns knows less than the weights do.
    first = (from_columns, from_weights) if inputs else (from_weights, from_columns)
    network = solver.solve([*first, [from_target]])
    check_literals(literals, network)
    _check_ending(spec, network)
    for input, chain in zip(spec.inputs, network.inputs, strict=True):
        input.shape, input.layers = as_written(chain.input), chain.layers
    spec.layers = network.main.layers
    return Assembly(network, literals, turned)


def last_layer(layers: Sequence[Layer]) -> Layer | None:
    last = layers[-1] if layers else None
    return last_layer(last.layers) if isinstance(last, Chain) else last


def _serve_embeddings(spec: Spec, solver: Solver) -> None:
    served = []
    for position, input in enumerate(spec.inputs):
        readers = readers_of(spec.route_of(position))
        if input.encoder is None or input.encoder.reads in ("label", "text"):
            served += readers
        for draft in solver.drafts:
            if draft.layer in readers and input.encoder and (indices := input.encoder.indices()):
                draft.serve(*indices)
    for draft in solver.drafts:
        if isinstance(draft.layer, Embedding) and draft.layer not in served:
            raise draft.site.error(
                "needs indices, so it must come first in the layers of an input whose encoder is "
                "class or tokens, or that has none."
            )


def _relate_input(input: Input, shape: Shape, columns: Columns | None, is_resolved: bool) -> Hint:
    encoder, names = input.encoder or Plain(), input.column_names
    if input.sizes is not None:
        claim = f"input.shape is {describe(input.sizes)}"
        shape.fix(input.sizes, Origin(claim, input.place("shape")))
    if columns:
        cells, origin = columns.cells, columns.origin("example")
    else:
        cells = [()] * len(names)
        origin = Origin(f"the input has {counted(len(names), 'column')}", input.place("columns"))
    # Without the data, a column may yet turn out to hold arrays. Several seldom do.
    is_certain = columns is not None or (len(names) > 1 and not is_resolved)
    encoder.relate(shape, cells if is_certain else None, origin)

    def hint() -> None:
        _suggest(shape, encoder.natural_shape(cells) if cells else None, origin)

    return hint


def _relate_output(spec: Spec, solver: Solver, target: Columns | None) -> Hint:
    output, shape, last = spec.output, solver.outputs[0], last_layer(spec.layers)
    if output.shape is not None:
        sizes = as_sizes(output.shape)
        shape.fix(sizes, Origin(f"output.shape is {describe(sizes)}", output.place("shape")))
    if output.decoder:
        output.decoder.relate(shape, last.type if last else None)
    if output.reconstruct:
        if len(solver.inputs) > 1 or readers_of(spec.route_of(0)):
            message = "reconstruct needs a single input of numbers or pixels."
            raise NetcliError(message, output.place("reconstruct"))
        return partial(shape.equate, solver.inputs[0])
    natural: Sizes | None
    if isinstance(output.decoder, ClassDecoder):
        natural, origin = output.decoder.natural_shape(), Origin("the labels give its size")
    elif target:
        natural, origin = natural_sizes(target.cells), target.origin("target")
        if not is_varying(natural) and not is_varying(shape.partial or []):
            shape.fix_count(math.prod(natural), origin)
    else:
        natural = (len(output.targets),) if output.targets else None
        origin = Origin(
            f"the output has {counted(len(output.targets), 'target')}", output.place("target")
        )
    return partial(_suggest, shape, natural, origin)


def _suggest(shape: Shape, sizes: Sizes | None, origin: Origin) -> None:
    """Fill in what is unknown of `shape`, and never contradict what is known."""
    if sizes is None or shape.is_solved or shape.known("count") not in (None, math.prod(sizes)):
        return
    if shape.known("rank") in (None, len(sizes)):
        shape.fix([shape.known(axis) or size for axis, size in enumerate(sizes)], origin)
    elif not is_varying(sizes):
        shape.fix_count(math.prod(sizes), origin)


def _check_ending(spec: Spec, network: Network) -> None:
    """Refuse what would turn probabilities into probabilities again."""
    own = network.inputs[0].steps() if len(network.inputs) == 1 else []
    steps = [*own, *network.main.steps()]
    steps = [step for step in steps if not isinstance(step.layer, Reshaping | Dropout)]
    for first, second in itertools.pairwise(steps):
        if isinstance(first.layer, Softmax) and isinstance(second.layer, Softmax):
            same_axis = (first.layer.axis - second.layer.axis) % len(first.output) == 0
            if same_axis and first.output == second.input:
                message = "softmax is applied twice in a row. Remove one."
                raise NetcliError(message, second.layer.place())
    decoder = spec.output.decoder
    if decoder and not decoder.takes_sequences and is_varying(network.main.output):
        message = (
            f"a {decoder.type} decoder cannot take a sequence. Pool it, or remove the decoder."
        )
        raise NetcliError(message, decoder.place())
    ending = steps[-1].layer if steps else None
    loss = spec.training.loss
    takes_logits = isinstance(decoder, ClassDecoder) or bool(loss and loss.includes)
    if ending and takes_logits and ending.type in ("softmax", "sigmoid"):
        if ending is not network.last_layer(0):
            message = f"this {ending.type} must be the last of the main `layers`. Move it there."
            raise NetcliError(message, ending.place())
        if loss and loss.includes not in (None, ending.type):
            raise NetcliError(
                f"the loss {loss.type} goes with a final {loss.includes}, not {ending.type}. "
                "Change one, or leave the loss out.",
                loss.place(),
            )
