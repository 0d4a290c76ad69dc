"""The one error that bad input raises, and the pieces that messages are made of."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import NamedTuple

# C0 and C1 controls, the overrides that reorder a line on screen, and halves of surrogate pairs.
_CONTROLS = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


class Place(NamedTuple):
    """A spot in a file. Lines and columns count from 1."""

    file: str
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part is not None)


class NetcliError(Exception):
    """Bad input. The message gives the cause, then the fix."""

    def __init__(self, message: str, place: Place | str | None = None) -> None:
        super().__init__(f"{place}: {message}" if place else message)


class UsageError(NetcliError):
    """Options that cannot be given so, or together, whatever the data."""


class MissingExtraError(NetcliError, ImportError):
    """An optional library is not installed."""


class ExampleError(NetcliError):
    """A layer's refusal of one example in a batch. Whoever knows that row's place can add it."""

    def __init__(self, message: str, place: Place | None = None, example: int = 0) -> None:
        super().__init__(message, place)
        self.message, self.example = message, example


def raise_together(errors: Sequence[NetcliError]) -> None:
    """Raise independent errors as one, a line each. Does nothing when there are none."""
    if errors:
        raise NetcliError("\n".join(dict.fromkeys(map(str, errors))))


def require_count(flag: str, count: object) -> None:
    """Refuse an option's value unless it is None or a whole number from 1."""
    if count is not None and not (isinstance(count, Integral) and int(count) > 0):
        raise UsageError(f"{flag} is a whole number from 1, and not {quoted(count)}.")


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot drive a terminal."""
    return re.sub(_CONTROLS, lambda match: match[0].encode("unicode_escape").decode(), text)


def quoted(text: object, limit: int = 60) -> str:
    """Users' text as it appears in a message: quoted, printable and of bounded length."""
    shown = str(text)
    return f'"{printable(shown if len(shown) <= limit else shown[:limit] + "...")}"'


def listed(names: Iterable[object], limit: int = 12) -> str:
    """Quoted names with commas between them; a long list ends with how many are left."""
    items = list(names)
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(quoted, items[:limit])) + rest


def as_typed(*words: object) -> str:
    """Words of a command, quoted so that they can be pasted into this system's shells."""
    import shlex

    texts = [str(word).replace(os.sep, "/") for word in words]
    if os.name == "nt":  # cmd.exe knows only double quotes, and PowerShell parts words at commas.
        return " ".join(
            text if re.fullmatch(r"[\w+:./-]+", text) else f'"{text}"' for text in texts
        )
    return shlex.join(texts)


def counted(count: int, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """` Did you mean "size"?`, or nothing when no known word is close."""
    import difflib

    spellings = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold()[:200], spellings, n=1)
    return f" Did you mean {quoted(spellings[close[0]])}?" if close else ""


def write_advice(error: OSError, way_round: str) -> str:
    """A sentence with the remedy for a failed write, if its cause has one, and a way round it."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"Free some space, or {way_round}."
    if isinstance(error, PermissionError):
        return f"Get permission to write in the folder, or {way_round}."
    return f"{way_round[0].upper()}{way_round[1:]}."


@contextmanager
def temporary_space(purpose: str) -> Iterator[None]:
    """Turn a failure to write a temporary file inside the block into advice."""
    try:
        yield
    except OSError as error:
        raise NetcliError(
            f"cannot keep a temporary copy of {purpose}: {error.strerror or error}. "
            + write_advice(error, "set TMPDIR to another folder")
        ) from error


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Turn a failed import inside the block into advice to install the extra `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, which comes with netcli's `{name}` extra. "
            f'Install netcli again with it, as in a clone by: pip install ".[{name}]"'
        ) from error
