"""The answers to the body of a request. Nothing in a body can make it read a file."""

import base64
import io
from typing import NamedTuple

from netcli.api.answers import Answerer
from netcli.data.images import is_picture
from netcli.data.opening import open_text
from netcli.data.source import ReadOptions
from netcli.data.writers import open_writer
from netcli.errors import NetcliError
from netcli.features.images import Image
from netcli.model.headerless import expected_columns
from netcli.model.values import parse_value, source_of_value
from netcli.notices import listening, refusing_notices

_NAME = "request"
_CSV, _JSON = "text/csv", "application/json"
# The media types of tables, each with that of its reply.
_TABLES = {_CSV: _CSV, "text/tab-separated-values": _CSV} | {
    each: each for each in ("application/jsonl", "application/x-ndjson")
}


class Reply(NamedTuple):
    body: bytes
    media_type: str
    notices: list[str]


class Replier:
    """Answers a request's body. Threads may call it at once, and each hears its own notices."""

    def __init__(self, answerer: Answerer, read: ReadOptions, *, strict: bool, verbatim: bool):
        self._answerer, self.model = answerer, answerer.model
        self._read, self._strict, self._verbatim = read, strict, verbatim
        # Options that no request could satisfy are refused now.
        self.model.signature.require_labels()
        answerer.nothing("jsonl")

    def __call__(self, body: bytes, content_type: str) -> Reply:
        media_type, notices = content_type.partition(";")[0].strip().lower(), list[str]()
        with listening(notices.append):
            if reply_type := _TABLES.get(media_type):
                return Reply(self._for_table(body, reply_type == _CSV), reply_type, notices)
            with refusing_notices(self._strict):
                return Reply(self._for_value(body, media_type), _JSON, notices)

    def _for_table(self, body: bytes, is_csv: bool) -> bytes:
        written = io.BytesIO()
        format = self._answerer.checked_format("csv" if is_csv else "jsonl")
        writer = open_writer(written, format, verbatim=self._verbatim)
        with refusing_notices(self._strict):
            expected = expected_columns(self.model.signature)
            source = open_text(body, _NAME, "text" if is_csv else "jsonl", self._read, expected)
            for fields in self._answerer.batches(source, format):
                writer.write(fields)
        writer.finish()
        return written.getvalue()

    def _for_value(self, body: bytes, media_type: str) -> bytes:
        source, is_batch = source_of_value(self.model, self._value(body, media_type), _NAME)
        source.folder, source.options = None, self._read
        return self._answerer.as_json(source, is_batch)

    def _value(self, body: bytes, media_type: str) -> object:
        takes_picture = all(isinstance(each.encoder, Image) for each in self.model.features)
        if takes_picture and (media_type.startswith("image/") or is_picture(body)):
            return base64.b64encode(body).decode()
        if not body.strip():
            raise NetcliError("the body is empty. Send JSON, or CSV as text/csv.", _NAME)
        try:
            text = body.decode("utf-8-sig")
        except UnicodeDecodeError:
            message = "this is not UTF-8 text. Send JSON, or CSV as text/csv."
            raise NetcliError(message, _NAME) from None
        try:
            return parse_value(self.model, text, _NAME)
        except NetcliError as error:
            if "\n" not in text.strip():
                raise
            fix = "For a table, set Content-Type to text/csv or application/jsonl."
            raise NetcliError(f"{error} {fix}") from None
