"""What a stream's bytes go through on their way to being UTF-8 text."""

import codecs
from collections.abc import Iterator
from itertools import chain

import numpy as np

from netcli.data.limits import MAX_BLANK_BYTES, MAX_BLANK_LINES
from netcli.data.streams import Filter
from netcli.errors import NetcliError, quoted

_BLANKS = b' \t\r\n\v\f,;|"'


def to_utf8(encoding: str) -> Filter:
    """A filter that gives valid UTF-8 with no byte-order mark, and no endless run of blanks."""
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise NetcliError(
            f"--encoding {quoted(encoding)} is not a text encoding. Try cp1252 or utf-16."
        ) from None

    def transcode(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(encoding)()
        line, started = 1, False
        blank_line, blank_bytes = 1, 0  # Where the current run of blank chunks began, and its size.
        try:
            for chunk in chain(chunks, [None]):
                text = decoder.decode(chunk or b"", final=chunk is None)
                data = (text if started else text.lstrip("\ufeff")).encode()
                yield data
                line, started = line + count_lines(data), started or bool(text)
                if _is_blank(data):
                    blank_bytes += len(data)
                else:
                    blank_line, blank_bytes = line, 0
                if line - blank_line > MAX_BLANK_LINES or blank_bytes > MAX_BLANK_BYTES:
                    raise NetcliError(
                        f"over {MAX_BLANK_LINES:,} lines or {MAX_BLANK_BYTES >> 20} MB before "
                        "this line are blank, which is the limit. Delete the empty rows.",
                        f"{name}:{line}",
                    )
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += count_lines(error.object[: error.start])
            raise NetcliError(
                f"this is not {encoding} text. Name the file's encoding with --encoding, "
                "such as cp1252 or utf-16, or save it as UTF-8.",
                f"{name}:{line}",
            ) from error

    return transcode


def _is_blank(data: bytes) -> bool:
    """Whether at most one byte in a thousand is more than a space, a line end or a delimiter."""
    return not data[:32].strip(_BLANKS) and 1000 * len(data.translate(None, _BLANKS)) <= len(data)


def single_returns(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Mend the line end CR CR LF, which Python's csv module writes on Windows."""
    held = b""
    for chunk in chunks:
        data = (held + chunk).replace(b"\r\r\n", b"\r\n")
        ready = data.removesuffix(b"\r").removesuffix(b"\r")
        held = data[len(ready) :]
        yield ready
    yield held


def count_lines(data: bytes) -> int:
    """Line ends of any kind."""
    text = np.frombuffer(data, np.uint8)
    ends = text == ord("\n")
    if b"\r" in data:
        ends |= (text == ord("\r")) & ~np.append(ends[1:], False)
    return int(np.count_nonzero(ends))
