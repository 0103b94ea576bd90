"""Refuse work that cannot fit in memory, before it starts."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_SURELY_FITS = 2**26  # asking the system costs as much as a small fit's whole forward step


def available_bytes() -> int:
    """Free memory, or what this process's container or address-space limit leaves of it."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, *(limit - used.rss for limit in _cgroup_limits())]
    if sys.platform == "linux" and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(cap - used.vms)
    return min(room)


def require_memory(needed: float, purpose: str, remedy: str) -> None:
    if needed > _SURELY_FITS and needed > (available := available_bytes()):
        raise MemoryError(
            f"This needs about {needed / 1e9:,.2f} GB for {purpose}, but "
            f"{available / 1e9:,.2f} GB is available. {remedy}"
        )


def _cgroup_limits() -> Iterator[int]:
    """The limits on this process's control group and on each one above it, in either version.

    A container may mount its own group as the root, so the deeper folders need not exist.
    """
    if not _MEMBERSHIP.exists():
        return
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = PurePosixPath(name.lstrip("/"))
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (group, *group.parents):
            path = _CGROUPS / controllers / folder / file
            if path.exists() and (limit := path.read_text().strip()).isdigit():
                yield int(limit)
