"""How many workers a machine has room for."""

import math
import os
from pathlib import Path

# Libraries read these when they are imported.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


def usable_cores(system: Path = Path("/sys")) -> int:
    """The physical cores that this process may run on, within its container's quota."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    # The hardware threads of a core share its vector units, so a second worker there gains little.
    cores = {_read(system / f"devices/system/cpu/cpu{n}/topology/thread_siblings_list") or n for n in allowed}
    groups = system / "fs/cgroup"
    version_1 = f"{_read(groups / 'cpu/cpu.cfs_quota_us')} {_read(groups / 'cpu/cpu.cfs_period_us')}"
    match (_read(groups / "cpu.max") or version_1).split():
        case [quota, period] if quota.isdigit():
            return min(len(cores), math.ceil(int(quota) / int(period)))
    return len(cores)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
