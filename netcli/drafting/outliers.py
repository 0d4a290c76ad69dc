"""A draft's sample without the rows that training will set aside."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netcli.drafting.reading import Samples
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.sentinels import sentinels_of, without
from netcli.features.outliers import Evidence, Extreme, Fences, judged, set_aside


def without_outliers(samples: Samples) -> Samples:
    """Leave out the rows with an outlier, so that a mistyped cell does not change the draft."""
    inputs, targets = samples.inputs, samples.targets
    kept = np.ones(len(targets[0].cells), bool)
    if not (outliers := set_aside(_judged(inputs, targets) + _judged(targets, inputs), len(kept))):
        return samples
    kept[[each.row for each in outliers]] = False
    cells = {(each.name, each.value) for each in outliers}
    targets = [replace(c, lowest=np.nan) if (c.name, c.lowest) in cells else c for c in targets]
    return samples._replace(targets=targets).take(kept)


def _judged(columns: Sequence[ColumnSample], others: Sequence[ColumnSample]) -> list[Extreme]:
    numeric = [each for each in columns if each.is_numeric and each.declared != "class"]
    if not numeric:
        return []
    table = np.column_stack([without(sentinels_of(each), each).cells for each in numeric])
    extremes = [
        Extreme(row, numeric[at].name, table[row, at], excess, known)
        for row, at, excess, known in Fences.of(table).beyond(table)
    ]
    if not extremes:
        return []
    plain = (each for each in others if not each.shape and not each.is_dated)
    evidence = Evidence(
        (each.cells if each.is_numeric else each.codes for each in plain),
        (each.cells for each in others if each.is_dated),
    )
    return judged(extremes, evidence, "auto")
