"""A pandas DataFrame as a source. pandas itself is never imported."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from netcli.data.columns import PLAIN_CELLS
from netcli.data.memory import by_title, from_columns
from netcli.data.source import Expected, Source

_UNNAMED = "Unnamed: "  # And its position: read_csv's name for a column that has none.
_WIDEST_NUMBERS = {np.dtype(np.float64), np.dtype(np.int64)}


def is_data_frame(table: Any) -> bool:
    return hasattr(type(table), "iloc") and table.ndim == 2


def from_data_frame(frame: Any, expected: Expected, name: str) -> Source:
    """Its columns, and those levels of its index that are asked for by name."""
    columns = by_title(zip(frame.columns.tolist(), _columns(frame), strict=True), name)
    if levels := [level for level in frame.index.names if _is_wanted(level, expected)]:
        columns = {level: frame.index.get_level_values(level) for level in levels} | columns
    source = from_columns(columns, name)
    source.is_data_frame = True
    if _UNNAMED in "".join(columns):
        titles = enumerate(source.names or ())
        source.names = [
            "" if title == f"{_UNNAMED}{at}" and not _is_wanted(title, expected) else title
            for at, title in titles
        ]
    return source


def _is_wanted(title: Any, expected: Expected) -> bool:
    return title is not None and any(column.name == title for column in expected.columns)


def _columns(frame: Any) -> Iterable[Any]:
    """Taking a column out of a frame costs as much as a whole row, so a lone row is taken whole."""
    if len(frame) != 1 or (row := _exact_row(frame)) is None:
        return (column for _, column in frame.items())
    return [
        [cell] if type(cell) in PLAIN_CELLS else frame.iloc[:, at] for at, cell in enumerate(row)
    ]


def _exact_row(frame: Any) -> list[Any] | None:
    """The first row. None if taking it would change a type, as it does among numbers alone."""
    if (row := frame.iloc[0]).dtype == object:
        return list(row.tolist())
    is_exact = _WIDEST_NUMBERS.issuperset(frame.dtypes.tolist())
    return list(frame.to_numpy(object)[0]) if is_exact else None
