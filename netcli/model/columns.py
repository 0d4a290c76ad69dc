"""Which of a file's columns feed each input, and which hold the target."""

import math
from collections.abc import Sequence
from itertools import chain, islice

from netcli.arrays import is_varying
from netcli.data.names import NameIndex
from netcli.data.source import Source
from netcli.errors import NetcliError, listed, quoted, suggestion
from netcli.features.images import Image
from netcli.features.tokens import Tokens
from netcli.model.headerless import Match, names_of, positional_names
from netcli.model.model import Layout
from netcli.notices import notify
from netcli.spec.sections import Input, Spec


def find_columns(
    names: Sequence[str],
    source: Source,
    known_as: Sequence[str] | None = None,
    rivals: Sequence[str] = (),
) -> list[int]:
    """Positions by the source's own names, or by those that its columns are `known_as`.

    `rivals` are other wanted names, whose columns none of `names` may take.
    """
    if not names:
        return []
    available = known_as or names_of(source)
    found = NameIndex(available, source.name).find_all([*names, *rivals])
    if missing := [name for name in dict.fromkeys(names) if found[name] is None]:
        headerless = " It has no header, so they are named by position." * (source.names is None)
        raise NetcliError(
            f"there is no column {listed(missing)}.{suggestion(missing[0], available)}{headerless} "
            f"The columns are {listed(available, 30) or 'none'}.",
            source.name,
        )
    return [position for name in names if (position := found[name]) is not None]


def match_inputs(
    spec: Spec, layout: Layout | None, source: Source, spare: Sequence[int] = ()
) -> list[Sequence[int]]:
    """An input that lists no columns takes the rest, less `spare` ones it does not need."""
    if _is_whole_input(spec, layout, source):
        return [range(source.width)]
    known_as = _known_as(spec, layout, source)
    inputs = _listed_inputs(spec, source, known_as)
    if all(inputs):
        return inputs
    index = NameIndex(known_as or names_of(source))
    targets = [at for name in spec.output.targets if (at := index.find(name)) is not None]
    rest, position = _unclaimed(source, [*inputs, targets]), _the_open_input(spec)
    count = _columns_needed(spec.inputs[position], rest, source)
    if count is not None and count < len(rest):
        rest = [column for column in rest if column not in spare]
    is_picture = isinstance(spec.inputs[position].encoder, Image) and count == 1
    inputs[position] = _not_empty(rest[:1] if is_picture else rest, source)
    return inputs


def match_examples(spec: Spec, layout: Layout | None, source: Source) -> Match:
    """The inputs and, beside them, the targets: as named, or else what the inputs leave over."""
    known_as = _known_as(spec, layout, source)
    inputs = _listed_inputs(spec, source, known_as)
    targets = find_columns(spec.output.targets, source, known_as)
    for column in set(targets).intersection(chain(*inputs)):
        raise NetcliError(
            f"column {quoted(source.column_name(column))} is both an input and the target, which "
            "gives the answer away. Leave it out of the input in the spec.",
            source.name,
        )
    if not all(inputs):
        rest, position = _unclaimed(source, [*inputs, targets]), _the_open_input(spec)
        count = None if targets else _columns_needed(spec.inputs[position], rest, source)
        inputs[position] = _not_empty(rest[:count], source)
    return Match(inputs, targets or _left_over(inputs, source))


def _listed_inputs(
    spec: Spec, source: Source, known_as: Sequence[str] | None
) -> list[Sequence[int]]:
    """One search for them all, so that every missing column is named at once."""
    names = [input.column_names for input in spec.inputs]
    found = iter(find_columns(list(chain(*names)), source, known_as, spec.output.targets))
    return [list(islice(found, len(own))) for own in names]


def _unclaimed(source: Source, claimed: Sequence[Sequence[int]]) -> list[int]:
    """A column with no name, such as pandas' index, is never taken unasked."""
    taken = set(chain(*claimed))
    return [at for at in range(source.width) if at not in taken and source.column_name(at)]


def _not_empty(columns: list[int], source: Source) -> list[int]:
    if not columns:
        raise NetcliError("no column is left for the input. Check the target.", source.name)
    return columns


def _is_whole_input(spec: Spec, layout: Layout | None, source: Source) -> bool:
    """Whether an unnamed array is one input's values, whatever columns they once came from."""
    if len(spec.inputs) > 1 or source.names is not None:
        return False
    names = spec.inputs[0].column_names
    if source.width == 1 and source.cell_shapes[0]:
        return True
    is_training_width = layout is not None and len(layout.columns) == source.width
    encoder = spec.inputs[0].encoder
    holds_arrays = len(names) == 1 and (isinstance(encoder, Image) or not is_training_width)
    return source.is_array and (not names or holds_arrays)


def _known_as(spec: Spec, layout: Layout | None, source: Source) -> list[str] | None:
    """The model's names for a source's columns, where the source's own will not do."""
    first = spec.inputs[0]
    is_folder = list(source.names or []) in (["image"], ["image", "label"])
    if is_folder and len(spec.inputs) == 1 and isinstance(first.encoder, Image):
        # A folder of pictures suits any net of one picture, whatever its columns were called.
        names = [(first.column_names or ["image"])[0], (spec.output.targets or ["label"])[0]]
        return names[: source.width]
    return positional_names(spec, layout, source)


def _the_open_input(spec: Spec) -> int:
    first, *others = (at for at, input in enumerate(spec.inputs) if not input.column_names)
    if others:
        message = "only one input may leave out `columns`. List this one's."
        raise NetcliError(message, spec.inputs[others[0]].place())
    return first


def _columns_needed(input: Input, available: Sequence[int], source: Source) -> int | None:
    """How many of the first columns fill an input, where that can be told."""
    encoder, sizes = input.encoder, input.sizes
    if isinstance(encoder, Image) and len(available) > 2:
        return encoder.channels * math.prod(encoder.size) if encoder.size else None
    if isinstance(encoder, Image | Tokens) or (available and source.cell_shapes[available[0]]):
        return 1 if len(available) <= 2 else None
    if encoder and encoder.reads != "number":
        return None
    return None if sizes is None or is_varying(sizes) else math.prod(sizes)


def _left_over(inputs: Sequence[Sequence[int]], source: Source) -> list[int]:
    rest = _unclaimed(source, inputs)
    if not rest or rest[0] < max(map(max, inputs)):
        raise NetcliError(
            "which column is the target? Name it with --target or output.target, or give a second "
            f"file of targets. The columns are {listed(names_of(source), 30)}.",
            source.name,
        )
    names = listed(source.column_name(column) for column in rest)
    notify(f"{source.name}: no target was named, so it is {names}, which the input leaves over.")
    return rest


def match_targets(spec: Spec, source: Source) -> Sequence[int]:
    """The target's columns in a file of its own."""
    names = spec.output.targets
    columns = _unclaimed(source, [])
    if not names or source.names is None:
        return columns
    if len(columns) == len(names) == 1 and NameIndex(source.names).find(names[0]) is None:
        found = quoted(source.names[columns[0]])
        notify(f"{source.name}: its one column, {found}, is taken as the target {listed(names)}.")
        return columns
    return find_columns(names, source)


def match_kept(names: Sequence[str], layout: Layout | None, source: Source) -> list[int]:
    """A file with no header answers to the training file's names too, if it has that width."""
    by_layout = layout and source.names is None and len(layout.columns) == source.width
    if layout and by_layout and not all(map(str.isdecimal, names)):
        return find_columns(names, source, layout.columns)
    return find_columns(names, source)
