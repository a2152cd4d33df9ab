"""Counting the usable physical cores, which is the default number of workers."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

# Libraries read these when they are imported.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


def usable_cores(system: Path = Path("/sys"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The physical cores that this process may run on, within its cgroups' quotas and its Slurm task."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    # The hardware threads of a core share its vector units, so a second worker there gains little.
    cores = {_read(system / f"devices/system/cpu/cpu{n}/topology/thread_siblings_list") or n for n in allowed}
    limits = [len(cores)]
    for group in _groups(system / "fs/cgroup", _read(membership)):
        version_1 = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        match (_read(group / "cpu.max") or version_1).split():
            case [quota, period] if quota.isdecimal():
                limits.append(math.ceil(int(quota) / int(period)))
    if (granted := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal() and int(granted):
        limits.append(int(granted))
    return min(limits)


def _groups(root: Path, membership: str) -> Iterator[Path]:
    """The folders of this process's CPU cgroups and of all above them, since each quota holds."""
    yield from (root, root / "cpu")
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):  # Version 2 lists none.
            continue
        mount, names = root / "cpu" if controllers else root, path.strip("/").split("/")
        # A container may be told the host's whole path, and have only the end of it mounted.
        while names and not os.path.isdir(mount.joinpath(*names)):
            del names[0]
        yield from (mount.joinpath(*names[: depth + 1]) for depth in range(len(names)))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
