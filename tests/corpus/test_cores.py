import os

import pytest

from amxsmall.corpus.cores import usable_cores

TWO, NO_LIMIT = "200000 100000", "max 100000"


@pytest.fixture
def cores(tmp_path, monkeypatch):
    """Of a machine with 16, given the process's cgroups and the files under /sys/fs/cgroup."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)

    def count(membership, files):
        (tmp_path / "cgroup").write_text(membership)
        for name, text in files.items():
            (path := tmp_path / "fs/cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
        return usable_cores(tmp_path, tmp_path / "cgroup")

    return count


def version_1(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": str(quota), f"cpu/{group}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": NO_LIMIT, "a/b/cpu.max": TWO}, 2),
        ("0::/a/b", {"a/cpu.max": TWO, "a/b/cpu.max": "800000 100000"}, 2),
        ("0::/a/b:c", {"a/b:c/cpu.max": NO_LIMIT, "a/other/cpu.max": TWO}, 16),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("4:cpu,cpuacct:/a/b\n0::/", version_1("a", 250_000) | version_1("a/b", -1), 3),
        ("4:cpu:/docker/id/inner", version_1(".", 800_000) | version_1("inner", 400_000), 4),
        ("5:cpuset:/a\n4:cpu:/", version_1("a", 100_000), 16),
    ],
)
def test_the_least_quota_above_the_process_holds(cores, membership, files, expected):
    assert cores(membership, files) == expected


@pytest.mark.parametrize(("granted", "expected"), [("3", 3), ("64", 16), ("0", 16), ("", 16)])
def test_slurm_limits_the_cores(cores, monkeypatch, granted, expected):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", granted)
    assert cores("", {}) == expected
