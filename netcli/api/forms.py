"""The fields and the uploaded files of an HTML form, in either of its encodings."""

import logging
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import parse_qsl

from netcli.data.limits import MAX_COLUMNS
from netcli.errors import NetcliError, extra, printable

if TYPE_CHECKING:
    from python_multipart.multipart import Field, File

# It logs what it raises, which would reach the server's standard error.
logging.getLogger("python_multipart").addHandler(logging.NullHandler())


class Part(NamedTuple):
    """A field of a form or, if it has a `filename`, an upload."""

    name: str
    content: bytes
    content_type: str = ""
    filename: str | None = None


def urlencoded_parts(text: str, name: str) -> list[Part]:
    try:
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict", max_num_fields=MAX_COLUMNS)
    except ValueError as error:
        raise _unreadable(error, name) from None
    return [Part(key, value.encode()) for key, value in pairs]


def multipart_parts(body: bytes, boundary: str | None, name: str) -> list[Part]:
    with extra("serve"):
        from python_multipart import FormParser

    parts, ends = list[Part](), list[bool]()

    def add(key: bytes | None, content: bytes, kind: str | None, filename: str | None) -> None:
        if len(parts) == MAX_COLUMNS:
            raise ValueError(f"it has over {MAX_COLUMNS:,} fields")
        parts.append(Part((key or b"").decode(), content, kind or "", filename))

    def on_field(field: "Field") -> None:
        add(field.field_name, field.value or b"", field.content_type, None)

    def on_file(file: "File") -> None:
        file.file_object.seek(0)
        filename = (file.file_name or b"").decode(errors="replace")
        add(file.field_name, file.file_object.read(), file.content_type, filename or None)

    try:
        parser = FormParser(
            "multipart/form-data",
            on_field,
            on_file,
            on_end=lambda: ends.append(True),
            boundary=boundary,
            config={"MAX_MEMORY_FILE_SIZE": len(body)},
        )
        parser.write(body)
        if not ends:
            raise ValueError("it breaks off before its last boundary")
    except ValueError as error:
        raise _unreadable(error, name) from None
    return parts


def _unreadable(error: ValueError, name: str) -> NetcliError:
    cause = printable(str(error))
    return NetcliError(f"this form cannot be read ({cause}). Send it again, in UTF-8.", name)
