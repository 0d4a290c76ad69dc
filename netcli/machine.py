"""How much memory and how many cores this process may use."""

import os
import resource
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from netcli.errors import NetcliError, Place

_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_thread_limit: int | None = None
_limiters: list[Any] = []
_limiters_lock = threading.Lock()


def memory() -> int:
    """Bytes: the least of the machine's memory, its container's limit and `ulimit`."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):  # No container, or "max".
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def require_memory(needed: int, what: str, fix: str, place: Place | None = None) -> None:
    if needed > memory():
        raise NetcliError(
            f"{what} needs {in_units(needed)} of memory, but only {in_units(memory())} is "
            f"available. {fix}",
            place,
        )


def in_units(size: int) -> str:
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6)):
        if size >= scale:
            return f"{size // scale:,}.{size * 10 // scale % 10} {unit}"
    return f"{size:,} bytes"


def cores() -> int:
    """The CPUs that this process may run on, or fewer if --threads or a thread variable says so."""
    return _thread_limit or _usual_cores()


def limit_threads(count: int | None) -> None:
    """Call before NumPy is imported, which then need not start BLAS's threads at all."""
    global _thread_limit
    _thread_limit = count and min(count, _allowed_cpus())
    if "numpy" not in sys.modules:
        _usual_cores()  # Before the variables change.
        os.environ.update(dict.fromkeys(_BLAS_VARIABLES, "1"))
        os.environ["OMP_NUM_THREADS"] = str(cores())  # Arrow reads this one.


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For the time of a computation, or of several at once. kernels/threads.py gives the reason."""
    if all(os.environ.get(variable) == "1" for variable in _BLAS_VARIABLES):
        yield
        return
    with _limiters_lock:
        # The first to come keeps the settings that the last to leave restores.
        _limiters.append(
            _limiters[0] if _limiters else _libraries().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with _limiters_lock:
            limiter = _limiters.pop()
            if not _limiters:
                limiter.restore_original_limits()


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _usual_cores() -> int:
    asked = (os.environ.get(variable, "") for variable in (*_BLAS_VARIABLES, "OMP_NUM_THREADS"))
    return min(
        [_allowed_cpus(), *(int(count) for count in asked if count.isdecimal() and int(count))]
    )


def _allowed_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
