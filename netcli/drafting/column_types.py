"""The types that `--type` declares for columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, cast, get_args

from netcli.data.source import Source
from netcli.errors import NetcliError, UsageError, as_typed, listed, quoted
from netcli.model.columns import find_columns

ColumnType = Literal["number", "class", "set", "text", "date", "image"]
NamedTypes = Sequence[tuple[str, ColumnType]]

COLUMN_TYPES = get_args(ColumnType)
_MOST_FLAGS = 6


def checked_types(pairs: Iterable[tuple[str, str]]) -> NamedTypes:
    """Return these names of columns with their types, unless a type is unknown."""
    types = list(pairs)
    for name, kind in types:
        if kind not in COLUMN_TYPES:
            raise UsageError(
                f"--type gives {quoted(name)} the unknown type {quoted(kind)}. "
                f"The types are {listed(COLUMN_TYPES, len(COLUMN_TYPES))}."
            )
    return cast(NamedTypes, types)


def find_types(types: NamedTypes, source: Source) -> dict[int, ColumnType]:
    """Return each type under the position of its column."""
    found: dict[int, ColumnType] = {}
    for name, kind in types:
        [column] = find_columns([name], source)
        if found.setdefault(column, kind) != kind:
            raise UsageError(
                f"--type gives {quoted(name)} two types, {found[column]} and {kind}. Give it one."
            )
    return found


def require_types(
    types: Mapping[int, ColumnType],
    source: Source,
    columns: Iterable[int],
    flag: str,
    allowed: Sequence[ColumnType] = (),
) -> None:
    """Refuse any type but the `allowed` ones for the `columns` that `flag` names."""
    for column in columns:
        if column in types and types[column] not in allowed:
            name = source.column_name(column)
            need = f", whose type can then only be {' or '.join(allowed)}" if allowed else ""
            raise UsageError(
                f"{type_flag(name, types[column])} cannot go with {flag} for that column{need}. "
                "Leave out one of them."
            )


def type_flag(name: str, kind: ColumnType) -> str:
    """Spell the flag so that it can be pasted into a shell."""
    return as_typed("--type", f"{name}={kind}")


def type_flags(types: NamedTypes) -> str:
    """Spell the flags for the first few of these columns."""
    flags = " ".join(type_flag(*pair) for pair in types[:_MOST_FLAGS])
    return flags + " and so on" * (len(types) > _MOST_FLAGS)


def misfit(name: str, kind: ColumnType, problem: str) -> NetcliError:
    """Make the error for a column whose cells are not of its declared type."""
    return NetcliError(f"{problem} Or change {type_flag(name, kind)}.")
