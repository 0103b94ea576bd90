"""Refuse a fit that cannot fit in memory, before it starts."""

import sys
from pathlib import Path

import psutil

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_SURELY_FITS = 2**26  # asking the system costs as much as a small fit's whole forward step


def available_bytes() -> int:
    """Free memory, or what this process's container or address-space limit leaves of it."""
    process = psutil.Process()
    room = [psutil.virtual_memory().available]
    if _CGROUP_LIMIT.exists() and (limit := _CGROUP_LIMIT.read_text().strip()).isdigit():
        room.append(int(limit) - process.memory_info().rss)
    if sys.platform == "linux" and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(cap - process.memory_info().vms)
    return min(room)


def require_memory(needed: float, purpose: str, remedy: str) -> None:
    if needed > _SURELY_FITS and needed > (available := available_bytes()):
        raise MemoryError(
            f"This fit needs about {needed / 1e9:,.2f} GB for {purpose}, but "
            f"{available / 1e9:,.2f} GB is available. {remedy}"
        )
