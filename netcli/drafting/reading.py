"""Which columns `new` reads, and their samples."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from netcli.arrays import Array
from netcli.data.names import NameIndex
from netcli.data.source import Source
from netcli.drafting.column_types import (
    ColumnType,
    NamedTypes,
    find_types,
    require_types,
    type_flags,
)
from netcli.drafting.holding_out import HoldingOut, flag_of
from netcli.drafting.roles import Role
from netcli.drafting.sampling import ColumnSample, ColumnScan, choose_rows, sample
from netcli.errors import NetcliError, listed, quoted
from netcli.model.columns import find_columns, names_of
from netcli.training.dataset import Data, unequal_rows


class LeftOut(NamedTuple):
    name: str
    reason: str
    example: str = ""
    keep_as: ColumnType | None = None  # The --type that keeps it, if it is left out by a guess.


def unused_columns(roles: Sequence[Role]) -> list[LeftOut]:
    unused = (role for role in roles if role.kind == "unused")
    return [LeftOut(role.column.name, role.reason, role.example, role.keep_as) for role in unused]


def how_to_keep(columns: Sequence[LeftOut]) -> str:
    """Name the flags that keep these columns, in a sentence to follow another, if any can."""
    types = [(column.name, column.keep_as) for column in columns if column.keep_as]
    pronoun = "it" if len(types) == 1 else "them"
    return f" To keep {pronoun}, pass {type_flags(types)}." if types else ""


class Samples(NamedTuple):
    rows: int  # In the file.
    inputs: list[ColumnSample]
    spare: list[ColumnSample]  # Read, though they may not be inputs.
    targets: list[ColumnSample]
    left_out: list[LeftOut]
    asked: HoldingOut  # With its columns named as the file names them.

    def take(self, rows: Array) -> "Samples":
        inputs, spare, targets = (
            [column.take(rows) for column in each]
            for each in (self.inputs, self.spare, self.targets)
        )
        return self._replace(inputs=inputs, spare=spare, targets=targets)


def read_samples(
    data: Data, targets: Sequence[str], ignore: Sequence[str], asked: HoldingOut, types: NamedTypes
) -> Samples:
    source, wanted = data.source, target_columns(data, targets)
    taken = [] if data.targets else wanted
    named = _named_columns(asked, source, taken)
    ignored = dict.fromkeys(find_columns(ignore, source), "as --ignore asks")
    read = partial(_read, data, wanted, _types_by_file(data, wanted, named, ignored, types))
    weights = {named["row_weights"]} - ignored.keys() if "row_weights" in named else ()
    inputs, left_out = candidates(source, [*taken, *weights], ignored)
    needed = [at for at in dict.fromkeys(named.values()) if at not in inputs]
    # An ignored column may name subjects or times. But it may be ignored for being unreadable.
    optional = [at for at in ignored if at not in needed and not source.cell_shapes[at]]
    try:
        rows, columns, outputs = read(inputs + needed + optional)
    except NetcliError:
        readable = [at for at in optional if _is_readable(source, at)]
        if readable == optional:
            raise
        rows, columns, outputs = read(inputs + needed + readable)
    names: dict[str, Any] = {key: source.column_name(at) for key, at in named.items()}
    count = len(inputs)
    return Samples(
        rows, columns[:count], columns[count:], outputs, left_out, replace(asked, **names)
    )


def _types_by_file(
    data: Data,
    targets: Sequence[int],
    named: Mapping[str, int],
    ignored: Iterable[int],
    types: NamedTypes,
) -> list[dict[int, ColumnType]]:
    """Find the types of the data's columns, then those of any file of targets."""
    source, last = data.source, data.targets or data.source
    target_names = [last.column_name(at) for at in targets if data.targets and last.names]
    apart = [pair for pair in types if NameIndex(target_names).find(pair[0]) is not None]
    found = [find_types([pair for pair in types if pair not in apart], source)]
    found += [find_types(apart, last)] if data.targets else []
    require_types(found[-1], last, targets, "--target", ("number", "class", "set"))
    require_types(found[0], source, ignored, "--ignore")
    if "row_weights" in named:
        require_types(found[0], source, [named["row_weights"]], "--row-weights")
    return found


def _named_columns(asked: HoldingOut, source: Source, targets: Sequence[int]) -> dict[str, int]:
    named = {key: find_columns([name], source)[0] for key, name in asked.columns.items()}
    for key, column in named.items():
        if column in targets:
            name = quoted(source.column_name(column))
            message = f"{name} is the target, so it cannot be given to {flag_of(key)}."
            raise NetcliError(f"{message} Name another column.", source.name)
    return named


def target_columns(data: Data, names: Sequence[str]) -> list[int]:
    source = data.targets or data.source
    if names:
        return list(dict.fromkeys(find_columns(names, source)))
    if data.targets:
        return [at for at, name in enumerate(names_of(source)) if name]
    if list(source.names or []) == ["image", "label"]:
        return [1]
    raise NetcliError(
        "which column is the target? Name it with --target, give a second file of targets, or "
        "sort images into a folder for each class. "
        f"The columns are {listed(names_of(source), 30)}.",
        source.name,
    )


def candidates(
    source: Source, targets: Sequence[int], ignored: Mapping[int, str]
) -> tuple[list[int], list[LeftOut]]:
    """The columns to look at, and the others with their reasons."""
    names = names_of(source)
    for column in ignored.keys() & targets:
        message = f"{quoted(names[column])} is the target, so it cannot be ignored."
        raise NetcliError(message, source.name)
    uses, columns, left_out = Counter(names), [], []
    for column, name in enumerate(names):
        if column in ignored:
            left_out.append(LeftOut(name, ignored[column]))
        elif not name:
            left_out.append(LeftOut(name, f"column {column + 1} has no name"))
        elif uses[name] > 1:
            left_out.append(LeftOut(name, "several columns have this name"))
        elif column not in targets:
            columns.append(column)
    if not columns:
        raise NetcliError("no column is left to learn from, beside the target.", source.name)
    return columns, list(dict.fromkeys(left_out))


def _is_readable(source: Source, column: int) -> bool:
    try:
        scan = ColumnScan(source, [column], [], {})
        sample(source, [column], scan, choose_rows(scan.rows, [()]))
    except NetcliError:
        return False
    return True


def _read(
    data: Data, targets: list[int], types: Sequence[Mapping[int, ColumnType]], inputs: list[int]
) -> tuple[int, list[ColumnSample], list[ColumnSample]]:
    """The number of rows, and samples of the inputs and of the targets."""
    parts = [(data.source, inputs + targets)]
    if data.targets:
        parts = [(data.source, inputs), (data.targets, targets)]
    scans = [
        ColumnScan(source, columns, targets if source is parts[-1][0] else [], own)
        for (source, columns), own in zip(parts, types, strict=True)
    ]
    rows, (last, _) = scans[0].rows, parts[-1]
    if not rows:
        raise NetcliError("there are no rows of data here.", data.source.name)
    if scans[-1].rows != rows:
        raise unequal_rows(data.source.name, rows, last.name, scans[-1].rows)
    chosen = choose_rows(rows, [source.cell_shapes[at] for source, part in parts for at in part])
    columns = [
        column
        for part, scan in zip(parts, scans, strict=True)
        for column in sample(*part, scan, chosen)
    ]

    outputs = columns[len(inputs) :]
    if not any(column.varies or column.shape for column in outputs):
        raise NetcliError(
            f"the target {quoted(outputs[0].name)} is empty or the same in every row, so there is "
            "nothing to learn. Name another column with --target.",
            last.name,
        )
    return rows, columns[: len(inputs)], outputs
