"""A JSON file that is one list of objects, read an object at a time, or one object."""

import json
import re
from collections.abc import Iterator
from itertools import chain

from netcli.data.filters import to_utf8
from netcli.data.formats.json_lines import JsonLines, Records, parse_example
from netcli.data.limits import BATCH_BYTES, MAX_ROW_BYTES
from netcli.data.source import Expected, ReadOptions, Source
from netcli.data.streams import Stream
from netcli.errors import NetcliError, Place

_BEFORE_FIRST = re.compile(r"\s*\[\s*(?=\{)")
_BETWEEN = re.compile(r"\s*,\s*(?=\{)")
_INDENTED_OBJECT = re.compile(r"\s*\{ *\r?\n")


def open_json(stream: Stream, options: ReadOptions, expected: Expected) -> Source:
    """JSON Lines, unless the file begins as a list of objects, or is one value."""
    stream.add_filter(to_utf8(options.encoding))
    start = stream.peek(4096, _shows_form).decode(errors="ignore")
    if _BEFORE_FIRST.match(start):
        return JsonArray(stream, expected)
    lines = (JsonObject if _INDENTED_OBJECT.match(start) else JsonLines)(stream, expected)
    return lines.table or lines


def _shows_form(start: bytes) -> bool:
    return bool(start.replace(b"[", b"", 1).strip())


class JsonObject(JsonLines):
    """One object, over several lines."""

    def _read(self) -> Iterator[Records]:
        if len(text := self._stream.peek(MAX_ROW_BYTES + 1)) > MAX_ROW_BYTES:
            message = f"one JSON object can be at most {MAX_ROW_BYTES >> 20} MB."
            raise NetcliError(f"{message} Save the table as JSON Lines or Parquet.", self.name)
        yield Records([parse_example(text.decode(), self.name, 1)], [1])


class JsonArray(JsonLines):
    def _whole_table(self, expected: Expected) -> None:
        """Each of its objects is an example."""

    def _read(self) -> Iterator[Records]:
        text, line, lead, skip = "", 1, _BEFORE_FIRST, json.JSONDecoder().raw_decode
        for chunk in chain(self._stream.chunks(), [None]):
            text += (chunk or b"").decode()
            if chunk is not None and len(text) < BATCH_BYTES:
                continue
            records, done = Records([], []), 0
            while gap := lead.match(text, done):
                try:
                    _, end = skip(text, gap.end())
                except (ValueError, RecursionError):  # Its end may be yet to come.
                    break
                line += gap[0].count("\n")
                records.values.append(parse_example(text[gap.end() : end], self.name, line))
                records.lines.append(line)
                line += text.count("\n", gap.end(), end)
                done, lead = end, _BETWEEN
            text = text[done:]
            if len(text) > MAX_ROW_BYTES or (chunk is None and text.strip() != "]"):
                raise NetcliError(
                    "the list of objects breaks off after this line. Mend the JSON here.",
                    Place(self.name, line),
                )
            if records.values:
                yield records
