"""JSON Lines: one object, or one bare value, on each line."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from netcli.data.columns import Column, ObjectColumn, common_shape
from netcli.data.formats.json_table import table_in
from netcli.data.limits import BATCH_BYTES, MAX_COLUMNS, MAX_ROW_BYTES
from netcli.data.memory import with_omitted
from netcli.data.names import name_key
from netcli.data.source import Batch, Expected, Source
from netcli.data.streams import Stream
from netcli.errors import NetcliError, Place, quoted
from netcli.notices import notify


class Records(NamedTuple):
    values: list[Any]
    lines: list[int]


class JsonLines(Source):
    """UTF-8 text, whose first batch gives the columns and the shapes of their cells.

    If all of it is one value that holds a whole `table`, that is the source to read.
    """

    def __init__(self, stream: Stream, expected: Expected) -> None:
        super().__init__(stream.name)
        self._stream, self.rereadable = stream, stream.rereadable
        self._rest = self._read()
        self._first = next(self._rest, None) or Records([], [])
        if not self._first.values:
            raise NetcliError("there is no data here. Give one JSON value a line.", self.name)
        self.table = self._whole_table(expected)
        if self.table is not None:
            return
        self._keys: list[str] | None = None
        self._known_keys: set[str] = set()  # Emptied once another key has been reported.
        self.names = None
        if isinstance(self._first.values[0], dict):
            self._keys = with_omitted(self._find_keys(expected), expected.optional, self.name)
            self._known_keys = set(self._keys)
            self.names = [key.strip() for key in self._keys]
        self._check(self._first)
        width = 1 if self._keys is None else len(self._keys)
        self.cell_shapes = [common_shape(self._cells(self._first, i)) for i in range(width)]
        if self.rereadable:  # Many files may be open, each with its first rows.
            self._first, self._rest = Records([], []), iter(())

    def _whole_table(self, expected: Expected) -> Source | None:
        value, *others = self._first.values
        table = None if others else table_in(value, expected, self.name)
        if table is not None and (following := next(self._rest, None)):
            self._rest = chain([following], self._rest)
            return None
        return table

    def _read_batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        for records in self._read() if self.rereadable else chain([self._first], self._rest):
            self._fraction = self._stream.fraction_read()
            self._check(records)
            yield self._batch(records)

    def _batch(self, records: Records) -> Batch:
        def column(index: int) -> Column:
            return ObjectColumn(self._cells(records, index), self.cell_shapes[index])

        return Batch(
            self, len(records.values), column, lambda row: Place(self.name, records.lines[row])
        )

    def _cells(self, records: Records, column: int) -> list[Any]:
        if self._keys is None:
            return records.values
        return [record.get(self._keys[column]) for record in records.values]

    def _find_keys(self, expected: Expected) -> list[str]:
        """The first batch's keys. A file is searched further while an expected one is absent."""
        wanted = {name_key(column.name) for column in expected.columns if column.name}
        keys: dict[str, Any] = {}
        for records in chain([self._first], self._rest if self.rereadable else []):
            for value in records.values:
                keys.update(value if isinstance(value, dict) else {})
            if len(keys) > MAX_COLUMNS:
                message = f"these objects have over {MAX_COLUMNS:,} keys. Put the values in a list."
                raise NetcliError(message, self.name)
            if wanted <= set(map(name_key, keys)):
                break
        return list(keys)

    def _check(self, records: Records) -> None:
        for value, line in zip(*records, strict=True):
            if isinstance(value, dict) != (self._keys is not None):
                raise NetcliError(
                    "objects and bare values are mixed here. Give every line the same form.",
                    Place(self.name, line),
                )
            if self._known_keys and not self._known_keys.issuperset(value):
                key = next(key for key in value if key not in self._known_keys)
                place = Place(self.name, line)
                notify(
                    f"{place}: keys that the first rows lack, such as {quoted(key)}, are unused."
                )
                self._known_keys.clear()

    def _read(self) -> Iterator[Records]:
        pending, count = bytearray(), 0
        for chunk in chain(self._stream.chunks(), [None]):
            pending += chunk or b""
            if chunk is not None and len(pending) < BATCH_BYTES and not self._stream.is_paused:
                continue
            end = len(pending) if chunk is None else pending.rfind(b"\n") + 1
            if not end and len(pending) > MAX_ROW_BYTES:
                raise NetcliError(
                    f"this line is over the limit of {MAX_ROW_BYTES >> 20} MB. "
                    "Give each example a line of its own.",
                    Place(self.name, count + 1),
                )
            texts = pending[:end].splitlines()
            del pending[:end]
            numbers = [line for line, text in enumerate(texts, count + 1) if text.strip()]
            if numbers:
                yield Records(
                    [parse_example(texts[n - count - 1].decode(), self.name, n) for n in numbers],
                    numbers,
                )
            count += len(texts)


def parse_json(text: str) -> Any:
    """Raises ValueError or RecursionError, also for a doubled key or half of a surrogate pair."""
    value = _DECODER.decode(text)
    if "\\ud" in text or "\\uD" in text:
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise ValueError("it holds half of a surrogate pair, which is no character") from None
    return value


def parse_example(text: str, name: str, line: int) -> Any:
    try:
        return parse_json(text)
    except (ValueError, RecursionError) as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else error
        raise NetcliError(
            f"this line is not one JSON value ({getattr(error, 'msg', cause)}). "
            "Give one whole example on each line, or one list with an object for each.",
            Place(name, line + getattr(error, "lineno", 1) - 1, getattr(error, "colno", None)),
        ) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left to itself, json keeps the last of two equal keys."""
    record = dict(pairs)
    if len(record) < len(pairs):
        doubled, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {quoted(doubled)} is doubled")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object)
