"""A whole table in one value: a list for each column, or one of the layouts of pandas' to_json."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from netcli.data.memory import by_title, from_columns, from_records
from netcli.data.names import name_key
from netcli.data.source import Expected, Source
from netcli.errors import NetcliError

_SPLIT_KEYS = {"columns", "index", "data", "index_names", "column_names"}


def table_in(value: Any, expected: Expected, name: str) -> Source | None:
    """None if the parsed JSON is one example, or a list of objects."""
    if isinstance(value, list):
        return _from_rows(value, expected, name)
    if not isinstance(value, dict) or not value:
        return None
    if (table := pandas_layout(value, expected, name)) is not None:
        return table
    return from_columns(value, name) if _holds_columns(value, expected.ranks) else None


def pandas_layout(value: Mapping[Any, Any], expected: Expected, name: str) -> Source | None:
    """The table of `to_json` or `to_dict` with the orient split, tight, table, columns or index."""
    if _all_are(dict, value.values()):
        rows = value if _is_by_row(value, expected, name) else _transposed(value)
        records = [by_title(row.items(), name) for row in rows.values()]
        return from_records(records, name, expected.optional)
    if not isinstance(data := value.get("data"), list):
        return None
    if value.keys() == {"schema", "data"} and isinstance(value["schema"], dict):
        return from_records(data, name, expected.optional)
    titles = value.get("columns")
    if not (isinstance(titles, list) and value.keys() <= _SPLIT_KEYS and _all_are(list, data)):
        return None
    if any(len(row) != len(titles) for row in data):
        message = f'each row of "data" needs a value for each of the {len(titles):,} "columns".'
        raise NetcliError(message, name)
    columns = ((title, [row[at] for row in data]) for at, title in enumerate(titles))
    return from_columns(by_title(columns, name), name)


def _from_rows(rows: list[Any], expected: Expected, name: str) -> Source | None:
    """The orient values: lists that each have a cell for every one of a model's columns."""
    if not _all_are(list, rows) or any(expected.ranks.values()):
        return None
    widths = set(map(len, rows))
    if not any(widths == {len(layout)} for layout in expected.layouts):
        return None
    columns = {str(at): [row[at] for row in rows] for at in range(widths.pop())}
    return from_columns(columns, name, named=False)


def _all_are(kind: type, values: Iterable[Any]) -> bool:
    return all(isinstance(each, kind) for each in values)


def _is_by_row(value: Mapping[Any, Any], expected: Expected, name: str) -> bool:
    """The columns are the keys that the model asks for, or else those that are not numbers."""
    outer, inner = set(map(str, value)), set(map(str, chain(*value.values())))
    if not inner:
        return False
    wanted = {name_key(column.name) for column in expected.columns if column.name}
    by_column, by_row = (
        (len(wanted.intersection(map(name_key, keys))), not all(map(str.isdecimal, keys)))
        for keys in (outer, inner)
    )
    if by_column == by_row:
        raise NetcliError(
            "cannot tell whether the outer keys of this table are its columns or its rows. "
            'Write it with orient="records" or orient="split".',
            name,
        )
    return by_row > by_column


def _transposed(columns: Mapping[Any, Any]) -> dict[Any, dict[Any, Any]]:
    rows: dict[Any, dict[Any, Any]] = {}
    for title, cells in columns.items():
        for index, cell in cells.items():
            rows.setdefault(index, {})[title] = cell
    return rows


def _holds_columns(value: Mapping[str, Any], ranks: Mapping[str, int]) -> bool:
    """Whether all the values are lists, and one is deeper than a cell of its column can be."""
    if not _all_are(list, value.values()):
        return False
    for title, cells in value.items():
        depth, innermost = 0, cells
        while isinstance(innermost, list):
            depth, innermost = depth + 1, innermost[0] if innermost else None
        rank = ranks.get(name_key(title), ranks.get(""))
        # Only numbers nest deeper than one list, so an image as a path or in base64 has no rank.
        if rank is not None and depth > (0 if rank > 1 and isinstance(innermost, str) else rank):
            return True
    return False
