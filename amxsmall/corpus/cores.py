"""Counting the usable physical cores, which is the default number of workers."""

import math
import os
from pathlib import Path

from amxsmall.limits import cgroups, setting

# Libraries read these when they are imported.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


def usable_cores(system: Path = Path("/sys"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The physical cores that this process may run on, within its cgroups' quotas and its Slurm task."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    # The hardware threads of a core share its vector units, so a second worker there gains little.
    cores = {
        setting(system / f"devices/system/cpu/cpu{n}/topology/thread_siblings_list") or n for n in allowed
    }
    limits = [len(cores)]
    for group in cgroups(system / "fs/cgroup", setting(membership), "cpu"):
        version_1 = f"{setting(group / 'cpu.cfs_quota_us')} {setting(group / 'cpu.cfs_period_us')}"
        match (setting(group / "cpu.max") or version_1).split():
            case [quota, period] if quota.isdecimal():
                limits.append(math.ceil(int(quota) / int(period)))
    if (granted := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal() and int(granted):
        limits.append(int(granted))
    return min(limits)
