"""How much memory this process can still take.

An allocation is granted long before its pages are touched, so asking for too much ends with the
process killed, not with an error. The check has to come first.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from memplan.core.errors import LimitError
from memplan.core.limits import INT_LIMIT
from memplan.core.units import format_exact

REMEDY = "Use a smaller batch or window, or a machine with more memory. 'analyze' allocates none."

# Per kind of control group: the files of its limit and its use, and its cache that can be dropped.
_CGROUP_FILES = {
    "cgroup2": ("memory.max", "memory.current", "inactive_file"),
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
_ALWAYS_AVAILABLE = 1 << 20


def require_host_memory(needed: int) -> None:
    if needed > _ALWAYS_AVAILABLE and (limit := tightest_limit(Path("/"))):
        refuse_above(needed, *limit)


def refuse_above(needed: int, available: int, where: str) -> None:
    if needed > available:
        raise LimitError(
            f"this needs {format_exact(needed)} of real memory, and only "
            f"{format_exact(max(available, 0))} is available {where}",
            REMEDY,
        )


def tightest_limit(root: Path) -> tuple[int, str] | None:
    """The bytes available, and where, by the system files under `root`. None if it is unknown."""
    limits = [(room, "within this container's limit") for room in _cgroup_rooms(root)]
    if (kib := _figures(root / "proc/meminfo").get("MemAvailable:")) is not None:
        limits.append((kib * 1024, "on this machine"))
    else:
        with suppress(AttributeError, ValueError, OSError):
            installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            limits.append((installed, "on this machine"))
    return min(limits, default=None)


def _cgroup_rooms(root: Path) -> Iterator[int]:
    for kind, folder in _cgroup_folders(root):
        limit_file, use_file, cache = _CGROUP_FILES[kind]
        limit = _text(folder / limit_file).strip()
        if limit.isdecimal() and int(limit) < INT_LIMIT:  # no limit is "max", or a vast number
            use = _text(folder / use_file).strip()
            droppable = _figures(folder / "memory.stat").get(cache, 0)
            yield int(limit) - (max(int(use) - droppable, 0) if use.isdecimal() else 0)


def _cgroup_folders(root: Path) -> Iterator[tuple[str, Path]]:
    """This process's control groups and all above them, since each one's limit applies."""
    groups = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind, options = system.partition(" ")[0], system.rpartition(" ")[2].split(",")
        if kind in groups and (kind == "cgroup2" or "memory" in options):
            top, mounted_at = mount.split()[3:5]
            group = groups[kind]
            below = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
            for folder in (below, *below.parents):
                yield kind, root / mounted_at.lstrip("/") / folder


def _figures(file: Path) -> dict[str, int]:
    rows = (line.split() for line in _text(file).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
