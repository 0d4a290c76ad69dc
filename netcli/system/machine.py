"""The memory and cores that the process may use, and limits on its threads."""

import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from netcli.errors import NetcliError, Place, require_count
from netcli.notices import assigned

ROOT = Path("/")
# An OpenBLAS that is built on OpenMP heeds only OMP_NUM_THREADS.
_BLAS_VARIABLES = (
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_thread_limit: int | None = None
_call_limit = ContextVar[int | None]("thread limit", default=None)
_limiters: list[Any] = []
_limiters_lock = threading.Lock()


@cache
def memory() -> int:
    """Return the usable bytes: the least of physical memory, the cgroup limits and `ulimit`."""
    import psutil

    limits: list[int] = [psutil.virtual_memory().total, *cgroup_memory_limits()]
    with suppress(ModuleNotFoundError):  # Windows has no ulimit.
        from resource import RLIMIT_AS, RLIMIT_DATA, getrlimit

        limits += [getrlimit(kind)[0] for kind in (RLIMIT_AS, RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def require_memory(needed: int, what: str, fix: str, place: Place | None = None) -> None:
    """Raise an error that names `what` and the `fix` if `needed` bytes exceed the usable memory."""
    if needed > memory():
        raise NetcliError(
            f"{what} needs {format_bytes(needed)} of memory, but only {format_bytes(memory())} is "
            f"available. {fix}",
            place,
        )


def format_bytes(size: int) -> str:
    """Format a size in decimal units, such as 1.5 GB."""
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6)):
        if size >= scale:
            return f"{size // scale:,}.{size * 10 // scale % 10} {unit}"
    return f"{size:,} bytes"


def cores() -> int:
    """Return the number of usable CPUs, or fewer if --threads or a thread variable says so."""
    return _call_limit.get() or _thread_limit or _default_cores()


def at_most_threads(count: int | None) -> AbstractContextManager[None]:
    """Apply --threads only to the work that this thread starts within the block."""
    require_count("--threads", count)
    return assigned(_call_limit, count and min(count, cores()))


def limit_threads(count: int | None) -> None:
    """Apply --threads to the process. Call it before importing NumPy, so BLAS starts no threads."""
    global _thread_limit
    _thread_limit = count and min(count, _allowed_cpus())
    if "numpy" not in sys.modules:
        _default_cores()  # Before the variables change.
        os.environ.update(dict.fromkeys(_BLAS_VARIABLES, "1"))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread within the block. kernels/threads.py gives the reason."""
    if _is_blas_limited():
        yield
        return
    with one_openmp_thread(), _shared_blas_limit():
        yield


@contextmanager
def one_openmp_thread() -> Iterator[None]:
    """Limit OpenMP to one thread within the block. Each thread that calls BLAS must do so.

    Without it, an OpenBLAS that is built on OpenMP also crashes in a forked process.
    """
    limiter = None if _is_blas_limited() else _controller("openmp").limit(limits=1)
    try:
        yield
    finally:
        if limiter:
            limiter.restore_original_limits()


def _is_blas_limited() -> bool:
    return all(os.environ.get(variable) == "1" for variable in _BLAS_VARIABLES)


@contextmanager
def _shared_blas_limit() -> Iterator[None]:
    """Hold the process-wide BLAS limit, which several threads may need at once.

    The first to enter saves the settings, and the last to leave restores them. threadpoolctl
    ignores all other threads until the one that made a change leaves its outermost `with` on a
    limiter, so an empty one follows each change.
    """
    with _limiters_lock:
        if _limiters:
            _limiters.append(_limiters[0])
        else:
            _limiters.append(_controller("blas").limit(limits=1))
            with _controller("blas").limit():
                pass
    try:
        yield
    finally:
        with _limiters_lock:
            limiter = _limiters.pop()
            if not _limiters:
                with limiter:
                    pass


@cache
def _controller(interface: str) -> Any:
    """Return threadpoolctl's controller for the "blas" or the "openmp" libraries."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=interface)


@cache
def _default_cores() -> int:
    """Return the allowed CPUs, capped by any thread variable in the environment."""
    settings = (os.environ.get(variable, "") for variable in _BLAS_VARIABLES)
    return min(
        [_allowed_cpus(), *(int(count) for count in settings if count.isdecimal() and int(count))]
    )


def _allowed_cpus() -> int:
    """Return the number of CPUs that the affinity mask and the cgroup quotas allow."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([cpus, *cgroup_cpu_limits()])


def cgroup_memory_limits(root: Path = ROOT) -> Iterator[int]:
    """Yield the memory limit in bytes of each Linux control group that has one."""
    for group in _cgroup_folders("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):  # Versions 2 and 1.
            yield from _read_integers(group / name)


def cgroup_cpu_limits(root: Path = ROOT) -> Iterator[int]:
    """Yield the CPU quota of each Linux control group that has one, rounded up to whole cores."""
    for group in _cgroup_folders("cpu", root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match [number for name in names for number in _read_integers(group / name)]:
                case [quota, period]:
                    yield math.ceil(quota / period)


def _read_integers(path: Path) -> list[int]:
    """Read the integers in a cgroup file, skipping `max` and -1, which mean no limit."""
    return [int(word) for line in _read_lines(path) for word in line.split() if word.isdecimal()]


@cache
def _cgroup_folders(controller: str, root: Path) -> list[Path]:
    """List the folders of this process's cgroups and their ancestors, whose limits also apply."""
    memberships = [line.split(":", 2) for line in _read_lines(root / "proc/self/cgroup")]
    folders = []
    for line in _read_lines(root / "proc/self/mountinfo"):
        _, _, _, top, mount_point, *_, file_system, _, options = line.split(" ")
        if file_system == "cgroup2":
            wanted = ""  # Its one tree serves every controller, and names none.
        elif file_system == "cgroup" and controller in options.split(","):
            wanted = controller
        else:
            continue
        for _, controllers, group in memberships:
            if wanted in controllers.split(",") and PurePosixPath(group).is_relative_to(top):
                inner = PurePosixPath(group).relative_to(top)
                mounted = root / mount_point.lstrip("/")
                folders += [mounted / part for part in (inner, *inner.parents)]
    return folders


def _read_lines(path: Path) -> list[str]:
    with suppress(OSError):
        return list(filter(None, path.read_text("utf-8", "surrogateescape").split("\n")))
    return []


def stop_signals() -> list[int]:
    """List the signals that ask a process to stop: Ctrl-C, `kill` and, on Windows, Ctrl-Break."""
    from signal import Signals

    return [number for number in Signals if number.name in ("SIGINT", "SIGTERM", "SIGBREAK")]
