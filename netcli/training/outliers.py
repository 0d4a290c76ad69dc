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
        key: (codec, sizes)
        for key, (codec, sizes) in {**(inputs if in_inputs else {}), **targets}.items()
        if isinstance(codec, Scaling) and (key in targets or codec.outliers != "keep")
    }
    found, extremes = _extremes(checked, scan, rows), []
    for judged_side, others in ((inputs, targets), (targets, inputs)):
        if keys := [key for key in judged_side if found.get(key)]:
            evidence = _evidence(others, scan)
            for key in keys:
                codec = checked[key][0]
                # Robust scaling bounds such values, so keeping them costs little, true or not.
                is_harmless = isinstance(codec, Number) and codec.scale == "robust"
                extremes += [
                    extreme
                    for extreme in judged(found[key], evidence, codec.outliers)
                    if key in targets
                    or extreme.verdict == "outlier"
                    or (extreme.verdict != "explained" and not is_harmless)
                ]
    return extremes


def _extremes(
    readers: Mapping[int, tuple[Scaling, Sizes | None]], scan: Pass, rows: int
) -> dict[int, list[Extreme]]:
    """Fit each column's fences in one pass, and collect the values beyond them in another."""
    samples = {key: RowSample(rows) for key in readers}
    for key, cells in scan(list(readers)):
        codec, sizes = readers[key]
        samples[key].add(codec.read_unsolved(cells, sizes)[1], cells.batch.rows)
    fences = {key: Fences(samples[key], readers[key][0].training_range) for key in readers}
    found = {key: list[Extreme]() for key in readers if np.isfinite(fences[key].distance).any()}
    seen = dict.fromkeys(found, 0)
    for key, cells in scan(list(found)):
        codec, sizes = readers[key]
        values, table = codec.read_unsolved(cells, sizes)
        for step, column, excess, known in fences[key].beyond(table):
            row, value = example_of(values, step), table[step, column]
            place, name = cells.batch.place(row), cells.name(column)
            found[key].append(Extreme(seen[key] + row, name, value, excess, known, place))
        seen[key] += cells.batch.rows
    return found


def _evidence(readers: Readers, scan: Pass) -> Evidence:
    """Read the numbers, labels and dates that might explain an extreme value in another column."""
    numbers: dict[str, dict[str, int]] = {}
    parts = {key: list[Array]() for key, (codec, _) in readers.items() if _is_evidence(codec)}
    for key, cells in scan(list(parts)):
        codec, sizes = readers[key]
        if isinstance(codec, Scaling):
            values, table = codec.read_unsolved(cells, sizes)
            parts[key] += [] if isinstance(values, Packed) else [table]
        elif isinstance(codec, Date):
            words, format = codec.missing_words, codec.format
            dates = (dates_among(words, cells.batch, item, format, None) for item in cells.columns)
            parts[key].append(np.column_stack([item.seconds for item in dates]))
        elif not cells.hold_arrays:
            parts[key].append(numbered_labels(cells, numbers))

    def columns(are_dates: bool) -> Sequence[Array]:
        keys = (
            key for key in parts if parts[key] and isinstance(readers[key][0], Date) == are_dates
        )
        return [column for key in keys for column in np.concatenate(parts[key]).T]

    return Evidence(columns(are_dates=False), columns(are_dates=True))


def _is_evidence(codec: Codec | None) -> bool:
    return codec is None or codec.reads in ("number", "label", "date")
