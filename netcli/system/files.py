"""Atomic writes, writer locks, and direct writes to streams such as standard output."""

import errno
import io
import os
import re
import select
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from netcli.errors import NetcliError, write_advice

STANDARD_OUTPUT = 1
_MAX_SYMLINKS = 40  # Linux follows no more.
# Windows' errors for a file that another program has open: access denied, and sharing violation.
_IN_USE_ERRORS = (5, 32)
_RETRY_DELAYS = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 1)  # Seconds.
# What is written to aux.csv or nul.csv goes to a device, which only NUL and CON are meant to name.
_INVALID_WINDOWS_NAME = (
    r"""(?xi) [<>:"|?*] | ^(nul|con) \ * \. | ^(aux|prn|com\d|lpt\d) \ * (\.|$)"""
)


@contextmanager
def atomic_write(path: Path, permissions_of: Path | None = None) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only if the block ends without an error.

    It gets the permissions of `permissions_of`, or else of the file that it replaces. A stream is
    written to directly.
    """
    try:
        with _open_stream(path) if is_stream(path) else _replace(path, permissions_of) as stream:
            yield stream
    except OSError as error:
        if isinstance(error, BrokenPipeError) and descriptor_named(path) == STANDARD_OUTPUT:
            raise
        raise _write_error(path, error) from error


def has_trailing_slash(text: str) -> bool:
    """Tell whether a path is typed with a trailing slash, which `Path` would drop."""
    return text.endswith(("/", os.sep))


def is_stream(path: Path) -> bool:
    """Tell whether a path can be written to but not replaced, like stdout, a pipe or /dev/null."""
    if descriptor_named(path) is not None:
        return True
    return (
        not _is_invalid_on_windows(path)
        and path.exists()
        and not path.is_file()
        and not path.is_dir()
    )


def is_read_only(path: Path) -> bool:
    """Tell whether a file is unwritable, or has no write permission bit, which root ignores."""
    return path.is_file() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def require_writable(path: Path) -> None:
    """Fail now, and not after the work, if `atomic_write(path)` cannot succeed."""
    if is_stream(path):
        return
    _require_replaceable(path)
    probe = _temporary_beside(path)
    try:
        probe.touch()
        remove(probe)
        if path.exists():
            _retry_while_in_use(lambda: path.replace(path))  # Fails only if it is in use.
    except OSError as error:
        raise _write_error(path, error) from error


def remove(path: Path) -> None:
    """Delete a file if it exists, retrying while another program has it open."""
    _retry_while_in_use(lambda: path.unlink(missing_ok=True))


@contextmanager
def writer_lock(path: Path) -> Iterator[None]:
    """Lock a file for writing, and fail at once if another process or thread holds the lock."""
    import filelock

    target = path.resolve()
    native, marker = (target.with_name(f".{target.name}.{end}") for end in ("lock", "pid"))
    busy = "another run is training into this file. Wait, or choose another with -o."
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(native, timeout=0, fallback_to_soft=False))
            # Removed while it is held, so whoever opened it meanwhile sees that it is gone.
            stack.callback(_discard, native)
        except filelock.Timeout:
            raise NetcliError(busy, str(path)) from None
        except OSError:  # The file system has no locks, so a file names the process that writes.
            _discard(native)
            lock = filelock.SoftFileLock(marker, timeout=0)
            with suppress(filelock.Timeout), lock:
                pass  # A first try only clears away the file of a process that was killed.
            try:
                stack.enter_context(lock)
            except filelock.Timeout:
                raise NetcliError(f"{busy} If none is, delete {marker}.", str(path)) from None
        yield


def _open_stream(path: Path) -> AbstractContextManager[BinaryIO]:
    if str(path) == "-":
        return nullcontext(sys.stdout.buffer)
    if (descriptor := descriptor_named(path)) is None:
        return path.open("wb")
    return cast(BinaryIO, DescriptorWriter(descriptor))


@contextmanager
def _replace(path: Path, permissions_of: Path | None) -> Iterator[BinaryIO]:
    """Write to a temporary file beside `path`, and rename it over `path` on success."""
    _require_replaceable(path)
    target = path.resolve()  # Write through a link, not over it.
    temporary = _temporary_beside(path)
    try:
        mode = stat.S_IMODE((permissions_of or target).stat().st_mode)
    except FileNotFoundError:
        mode = None
    try:
        with _open_temporary(temporary, 0o666 if mode is None else mode) as stream:
            yield stream
        if mode is not None:
            # This restores what the umask took. Some shared drives have no permissions to set.
            with suppress(OSError):
                temporary.chmod(mode)
        _retry_while_in_use(lambda: temporary.replace(target))
    finally:
        _discard(temporary)


@contextmanager
def _open_temporary(temporary: Path, mode: int) -> Iterator[BinaryIO]:
    """Write `temporary` durably. On Linux it has no name until complete, so a kill leaves none."""
    try:
        anonymous = os.open(temporary.parent, os.O_TMPFILE | os.O_WRONLY, mode)
    except (AttributeError, OSError):
        anonymous = None

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags, mode) if anonymous is None else anonymous

    with open(temporary, "xb", opener=opener) as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
        if anonymous is not None:
            # Any src_dir_fd selects linkat(), the only call that follows the link in /proc.
            os.link(f"/proc/self/fd/{anonymous}", temporary, src_dir_fd=anonymous)


def _temporary_beside(path: Path) -> Path:
    return path.resolve().with_name(f".netcli-{os.urandom(6).hex()}.tmp")


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _retry_while_in_use(change: Callable[[], object]) -> None:
    """Retry while a file is in use: on Windows, a virus scanner may hold a new one."""
    for delay in (*_RETRY_DELAYS, None):
        try:
            change()
            return
        except OSError as error:
            if delay is None or not _is_in_use(error):
                raise
            time.sleep(delay)


def _is_in_use(error: OSError) -> bool:
    return getattr(error, "winerror", None) in _IN_USE_ERRORS


def _is_invalid_on_windows(path: Path) -> bool:
    return os.name == "nt" and bool(re.search(_INVALID_WINDOWS_NAME, path.name))


def _require_replaceable(path: Path) -> None:
    """Refuse an invalid name, a symlink loop, a folder or a read-only file."""
    if _is_invalid_on_windows(path):
        raise NetcliError(
            'Windows allows no file name with any of < > : " | ? *, nor one such as aux.csv. '
            "Choose another.",
            str(path),
        )
    if Path(os.path.realpath(path)).is_symlink():
        raise NetcliError("this link leads in a circle. Remove it.", str(path))
    if path.is_dir():
        raise NetcliError("this is a folder. Name a file to write.", str(path))
    if is_read_only(path):
        message = "this file is read-only. Choose another name, or make it writable."
        raise NetcliError(message, str(path))


def _write_error(path: Path, error: OSError) -> NetcliError:
    """Convert an error from writing to one that names the cause and the fix."""
    cause = error.strerror or error
    if is_stream(path):
        place = "standard output" if str(path) == "-" else str(path)
        return NetcliError(f"cannot write all of the output: {cause}.", place)
    if _is_in_use(error):
        return NetcliError(
            "another program has this file open, or it is protected. It is unchanged. "
            "Close it, or choose another name.",
            str(path),
        )
    if isinstance(error, FileNotFoundError):
        return NetcliError("cannot write here: the folder does not exist. Create it.", str(path))
    return NetcliError(
        f"cannot write this file: {cause}. It is unchanged. "
        + write_advice(error, "choose another place"),
        str(path),
    )


class DescriptorWriter(io.RawIOBase):
    """A stream over an open file descriptor, whose writes either complete or raise."""

    def __init__(self, descriptor: int) -> None:
        # Unlike os.write, this turns UTF-8 into what a Windows console takes.
        self._file = open(descriptor, "wb", buffering=0, closefd=False)  # noqa: SIM115

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def isatty(self) -> bool:
        return self._file.isatty()

    def write(self, data: Any) -> int:
        view = memoryview(data)
        rest = view.cast("B") if view.nbytes else b""
        while rest:
            if (written := self._write_some(rest)) is None:
                select.select([], [self._file], [])
            rest = rest[written or 0 :]
        return view.nbytes

    def _write_some(self, data: bytes | memoryview) -> int | None:
        """Write what fits, or return None at a full pipe that was made non-blocking."""
        try:
            return self._file.write(data)
        except OSError as error:
            if error.errno == errno.EINVAL and _is_pipe(self._file):  # Windows' EPIPE.
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            raise


def can_seek(file: IO[bytes]) -> bool:
    """Tell whether a file can seek. On Windows, `seekable` is wrongly true for a pipe."""
    return file.seekable() and not _is_pipe(file)


def _is_pipe(file: IO[bytes]) -> bool:
    with suppress(OSError):  # Bytes in memory have no descriptor.
        return stat.S_ISFIFO(os.fstat(file.fileno()).st_mode)
    return False


def descriptor_named(path: Path) -> int | None:
    """Return the file descriptor that `-`, /dev/stdout, /dev/fd/3 or a link to one refers to.

    Reopening such a path would truncate the file behind it, even one that the shell appends to.
    """
    if str(path) == "-":
        return STANDARD_OUTPUT
    for _ in range(_MAX_SYMLINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if match := re.fullmatch(rf"/(?:dev|proc/{os.getpid()})/fd/([0-9]+)", str(path)):
            return int(match[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None
