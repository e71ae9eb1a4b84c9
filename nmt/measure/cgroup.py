"""The limits that a container or a batch system sets through Linux's control groups. Imports nothing slow."""

from pathlib import Path

import psutil

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
# The limit, the use, and the entry of memory.stat for cached files, in version 2 and in version 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file", "active_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "total_active_file"),
)


def usable_memory_bytes() -> int:
    """The host's memory, or the lowest limit on this process."""
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])


def free_memory_bytes() -> int:
    """What this process can still take before the kernel kills it."""
    return min([psutil.virtual_memory().available, *(limit - used for limit, used in _memory_limits())])


def throttled_seconds() -> float:
    """For how long, summed over cores, a CPU quota has held this process's groups back."""
    stats = (_table(folder / "cpu.stat") for folder in _groups("cpu"))
    return sum(stat.get("throttled_usec", 0) / 1e6 + stat.get("throttled_time", 0) / 1e9 for stat in stats)


def _memory_limits() -> list[tuple[int, int]]:
    """Each with what is used of it. Cached files do not count, since the kernel drops them first."""
    limits = []
    for folder in _groups("memory"):
        for limit_file, use_file, *cache_entries in _MEMORY_FILES:
            limit, use = _text(folder / limit_file).strip(), _text(folder / use_file).strip()
            if limit.isdigit() and use.isdigit():
                stat = _table(folder / "memory.stat")
                limits.append((int(limit), int(use) - sum(stat.get(entry, 0) for entry in cache_entries)))
    return limits


def _groups(controller: str) -> list[Path]:
    """This process's group and those above it. In a container, only the topmost may exist."""
    folders = []
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            group = Path(name.lstrip("/"))
            folders += [ROOT / controllers / each for each in (group, *group.parents)]
    return folders


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, _text(path).splitlines())}


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
