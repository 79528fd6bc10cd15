"""The CPUs and memory that this process may really use."""

import math
import os
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def read_text(path: Path) -> str:
    """Reads a file of /proc or /sys, and gives "" on a machine that lacks it."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def usable_cpus() -> int:
    """Counts the CPUs that both the affinity and the cgroups' quotas allow."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups("cpu"):
        limit = read_text(group / "cpu.max").split() or [
            read_text(group / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if limit[0].isdigit():
            counts.append(math.ceil(int(limit[0]) / int(limit[1])))
    return min(counts)


def kernel_figures(path: Path) -> dict[str, int]:
    """Returns the figures of the `Name: 123 kB` lines of a /proc file, in bytes."""
    lines = (line.split() for line in read_text(path).splitlines())
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cgroup_memory_limit() -> int | None:
    names = ("memory.max", "memory.limit_in_bytes")
    texts = [read_text(group / name) for group in _cgroups("memory") for name in names]
    return min((int(text) for text in texts if text.isdigit() and int(text) < total_memory()), default=None)


def available_memory() -> int:
    available = kernel_figures(Path("/proc/meminfo")).get("MemAvailable", total_memory() // 2)
    return min(available, cgroup_memory_limit() or available)


def _cgroups(controller: str) -> list[Path]:
    """Lists this process's groups and all above them, in cgroup v1 and v2. A limit on any of them binds."""
    groups = []
    for line in read_text(Path("/proc/self/cgroup")).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            groups += [_CGROUPS / controllers / path for path in (own, *own.parents)]
    return groups
