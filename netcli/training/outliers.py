"""The passes over a table that find its extreme values, and the evidence to judge them by."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from netcli.arrays import Array, Packed, Sizes, example_of
from netcli.features.base import Cells, Codec
from netcli.features.dates import Date, dates_among
from netcli.features.numbers import Number, Scaling
from netcli.features.outliers import Evidence, Extreme, Fences, judged, numbered_labels
from netcli.features.statistics import RowSample

# Starts a pass that gives the cells of the readers with these keys.
Pass = Callable[[list[int]], Iterator[tuple[int, Cells]]]
Readers = Mapping[int, tuple[Codec | None, Sizes | None]]


def find_extremes(
    inputs: Readers, targets: Readers, scan: Pass, rows: int, *, in_inputs: bool
) -> list[Extreme]:
    """Judge the targets' extreme values by the inputs and, if asked, the inputs' by the targets.

    Those of the inputs are returned only if they call for something.
    """
    checked = {
        at: (codec, sizes)
        for at, (codec, sizes) in {**(inputs if in_inputs else {}), **targets}.items()
        if isinstance(codec, Scaling) and (at in targets or codec.outliers != "keep")
    }
    found, extremes = _extremes(checked, scan, rows), []
    for own, others in ((inputs, targets), (targets, inputs)):
        if keys := [at for at in own if found.get(at)]:
            evidence = _evidence(others, scan)
            for at in keys:
                codec = checked[at][0]
                # Robust scaling bounds such values, so keeping them costs little, true or not.
                is_harmless = isinstance(codec, Number) and codec.scale == "robust"
                extremes += [
                    each
                    for each in judged(found[at], evidence, codec.outliers)
                    if at in targets
                    or each.verdict == "outlier"
                    or (each.verdict != "explained" and not is_harmless)
                ]
    return extremes


def _extremes(
    readers: Mapping[int, tuple[Scaling, Sizes | None]], scan: Pass, rows: int
) -> dict[int, list[Extreme]]:
    samples = {at: RowSample(rows) for at in readers}
    for at, cells in scan(list(readers)):
        codec, sizes = readers[at]
        samples[at].add(codec.read_unsolved(cells, sizes)[1], cells.batch.rows)
    fences = {at: Fences(samples[at], readers[at][0].training_range) for at in readers}
    found = {at: list[Extreme]() for at in readers if np.isfinite(fences[at].reach).any()}
    seen = dict.fromkeys(found, 0)
    for at, cells in scan(list(found)):
        codec, sizes = readers[at]
        values, table = codec.read_unsolved(cells, sizes)
        for step, column, excess, known in fences[at].beyond(table):
            row, value = example_of(values, step), table[step, column]
            place, name = cells.batch.place(row), cells.name(column)
            found[at].append(Extreme(seen[at] + row, name, value, excess, known, place))
        seen[at] += cells.batch.rows
    return found


def _evidence(readers: Readers, scan: Pass) -> Evidence:
    """Their numbers, labels and dates. Texts, images and sequences explain nothing here."""
    numbers: dict[str, dict[str, int]] = {}
    parts = {at: list[Array]() for at, (codec, _) in readers.items() if _is_evidence(codec)}
    for at, cells in scan(list(parts)):
        codec, sizes = readers[at]
        if isinstance(codec, Scaling):
            values, table = codec.read_unsolved(cells, sizes)
            parts[at] += [] if isinstance(values, Packed) else [table]
        elif isinstance(codec, Date):
            words, format = codec.missing_words, codec.format
            dates = (dates_among(words, cells.batch, each, format, None) for each in cells.columns)
            parts[at].append(np.column_stack([each.seconds for each in dates]))
        elif not cells.hold_arrays:
            parts[at].append(numbered_labels(cells, numbers))

    def columns(are_dates: bool) -> Sequence[Array]:
        keys = (at for at in parts if parts[at] and isinstance(readers[at][0], Date) == are_dates)
        return [column for at in keys for column in np.concatenate(parts[at]).T]

    return Evidence(columns(are_dates=False), columns(are_dates=True))


def _is_evidence(codec: Codec | None) -> bool:
    return codec is None or codec.reads in ("number", "label", "date")
