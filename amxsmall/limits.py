"""What the system allows this process: its cgroups, and the memory that it may still take."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path


def free_memory(system: Path = Path("/sys"), processes: Path = Path("/proc")) -> float:
    """In bytes, within the machine, each cgroup and `ulimit -v`. It is infinite where Linux does not say."""
    machine = setting(processes / "meminfo")
    free = [1024 * (_number(machine, "MemAvailable:", math.inf) + _number(machine, "SwapFree:", 0))]
    for group in cgroups(system / "fs/cgroup", setting(processes / "self/cgroup"), "memory"):
        limit = setting(group / "memory.max") or setting(group / "memory.limit_in_bytes")
        if limit.isdecimal():  # Cached files count towards it too, but they give way.
            free.append(int(limit) - _number(setting(group / "memory.stat"), "(?:anon|total_rss)", 0))
    addresses = _number(setting(processes / "self/limits"), "Max address space", math.inf)
    free.append(addresses - 1024 * _number(setting(processes / "self/status"), "VmSize:", 0))
    return max(min(free), 0)


def cgroups(root: Path, membership: str, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups and of all above them, since each one's limit holds."""
    yield from (root, root / controller)
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # Version 2 lists none.
            continue
        mount, names = root / controller if controllers else root, path.strip("/").split("/")
        # A container may be told the host's whole path, and have only the end of it mounted.
        while names and not os.path.isdir(mount.joinpath(*names)):
            del names[0]
        yield from (mount.joinpath(*names[: depth + 1]) for depth in range(len(names)))


def setting(path: Path) -> str:
    """The text of a file of the system's, which is empty if there is none."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _number(table: str, key: str, default: float) -> float:
    found = re.search(rf"^{key}\s+(\d+)", table, re.MULTILINE)
    return int(found[1]) if found else default
