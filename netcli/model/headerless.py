"""The training file's columns: remembering them, and reading files with no header by them."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from netcli.data.names import NameIndex
from netcli.data.source import Expected, ExpectedColumn, Source
from netcli.errors import NetcliError, counted, listed
from netcli.features.classes import Class
from netcli.features.decoders import ClassDecoder
from netcli.model.model import Layout
from netcli.notices import notify
from netcli.spec.sections import Spec


class Match(NamedTuple):
    """Positions in a source."""

    inputs: list[Sequence[int]]
    targets: Sequence[int]


def names_of(source: Source) -> list[str]:
    return [source.column_name(column) for column in range(source.width)]


def remember_columns(
    spec: Spec, layout: Layout | None, source: Source, match: Match
) -> Layout | None:
    """Write the names of a first training file's columns into `spec`, and return its layout."""
    if layout is not None and set(spec.output.targets) <= set(layout.columns):
        return layout
    first = spec.inputs[0]
    is_whole = source.is_array and len(match.inputs[0]) == source.width
    if (
        is_whole
        and len(first.column_names) != source.width
        and not isinstance(first.encoder, Class)
    ):
        return layout  # An array has a shape, and needs no names.
    found, index = names_of(source), NameIndex(names_of(source), source.name)
    for input, columns in zip(spec.inputs, match.inputs, strict=True):
        if input.columns is None:
            input.columns = [found[column] for column in columns]
            for name in input.columns:
                index.find(name)  # Refuses a doubled name.
    if match.targets and not spec.output.targets:
        spec.output.target = [found[column] for column in match.targets]
    # The spec's spellings win, and it may have named the columns of a file with no header.
    spelled = dict(zip(chain(*match.inputs), _input_names(spec), strict=False))
    spelled |= zip(match.targets, spec.output.targets, strict=False)
    names = [spelled.get(column, name) for column, name in enumerate(found)]
    return Layout(names, has_header=source.names is not None or names != found)


def positional_names(spec: Spec, layout: Layout | None, source: Source) -> list[str] | None:
    """The model's names for a source's columns, unless the two can be matched by name."""
    wanted = _input_names(spec)
    if source.names is not None and (layout is None or layout.has_header):
        return None
    if source.names is not None and set(wanted) <= set(source.names) and "0" not in source.names:
        return None  # It uses the names 1, 2, ... itself, as pandas' 0, 1, ... does not.
    if layout is None:
        is_numbered = all(name.isdecimal() for name in wanted)
        return wanted if len(wanted) == source.width and not is_numbered else None
    rows = _headerless_rows(spec, layout)
    row = next((row for row in rows if len(row) == source.width), None)
    if row is None:
        widths = " or ".join(map(str, dict.fromkeys(map(len, rows))))
        raise NetcliError(
            f"this has {counted(source.width, 'column')}. Unless both it and the training file "
            f"have a header, columns are matched by position, and there must be {widths}: "
            f"{listed(layout.columns, 30)}, with or without the target, or the inputs alone.",
            source.name,
        )
    used = set(wanted)
    if source.names is not None:
        notify(f"{source.name}: the training file had no header, so these columns go by position.")
    elif len(row) == len(used) and [name for name in layout.columns if name in used] != rows[-1]:
        notify(f"{source.name}: the columns have no names, and are taken as {listed(row)}.")
    return row


def _input_names(spec: Spec) -> list[str]:
    return [name for input in spec.inputs for name in input.column_names]


def _headerless_rows(spec: Spec, layout: Layout | None) -> list[list[str]]:
    """The training file's columns, then those less the targets, then the spec's inputs alone."""
    inputs, targets = list(dict.fromkeys(_input_names(spec))), set(spec.output.targets)
    if layout is None:
        return [inputs]
    return [layout.columns, [name for name in layout.columns if name not in targets], inputs]


def expected_columns(spec: Spec, layout: Layout | None) -> Expected:
    """What the reader should look for, to tell a header from data."""
    known = dict(zip(spec.output.targets, expected_targets(spec).columns, strict=False))
    for input in spec.inputs:
        encoder = input.encoder
        for name in input.column_names:
            labels = encoder.labels_of(name) if isinstance(encoder, Class) else []
            known[name] = ExpectedColumn(name, encoder.reads if encoder else "number", labels)
    are_names = layout.has_header if layout else not all(map(str.isdecimal, known))

    def column(name: str) -> ExpectedColumn:
        return known.get(name, ExpectedColumn())._replace(name=name if are_names else None)

    rows = [list(map(column, row)) for row in _headerless_rows(spec, layout) if row]
    optional = list(dict.fromkeys(_input_names(spec))) if layout and are_names else []
    return Expected(list(map(column, known)), rows, optional)


def expected_targets(spec: Spec) -> Expected:
    decoder = spec.output.decoder
    labels = decoder.labels if isinstance(decoder, ClassDecoder) else None
    column = ExpectedColumn(None, decoder.reads if decoder else "unknown", labels or ())
    columns = [column._replace(name=name) for name in spec.output.targets] or [column]
    return Expected(columns, [columns])
