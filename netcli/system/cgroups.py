"""The limits that Linux's control groups put on this process, as containers and schedulers do."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

ROOT = Path("/")


def memory_limits(root: Path = ROOT) -> Iterator[int]:
    """Bytes, for each group that has a limit."""
    for group in _groups("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):  # Versions 2 and 1.
            yield from _numbers(group / name)


def cpu_limits(root: Path = ROOT) -> Iterator[int]:
    """Whole cores, for each group that has a quota of CPU time."""
    for group in _groups("cpu", root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match [number for name in names for number in _numbers(group / name)]:
                case [quota, period]:
                    yield math.ceil(quota / period)


def _numbers(path: Path) -> list[int]:
    """No limit is spelled `max` or -1, and is left out."""
    return [int(word) for line in _lines(path) for word in line.split() if word.isdecimal()]


@cache
def _groups(controller: str, root: Path) -> list[Path]:
    """The folders of this process's groups and of those above them, whose limits bind it too."""
    memberships = [line.split(":", 2) for line in _lines(root / "proc/self/cgroup")]
    folders = []
    for line in _lines(root / "proc/self/mountinfo"):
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


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return list(filter(None, path.read_text("utf-8", "surrogateescape").split("\n")))
    return []
