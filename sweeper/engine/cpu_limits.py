"""Counts the CPUs that this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def count_usable_cpus(root: Path = Path("/")) -> int:
    """Return the smallest of the affinity mask's size, the cgroup CPU quotas and a Slurm allocation; at least 1."""
    limits = [os.process_cpu_count() or 1, *_read_cgroup_quotas(root)]
    if (allocation := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdecimal():
        limits.append(int(allocation))
    return max(1, int(min(limits)))


def _read_cgroup_quotas(root: Path) -> Iterator[float]:
    """Yield the quota, in CPUs, of this process's cgroup and of each ancestor. Ray reads only the root's."""
    membership_file = root / "proc/self/cgroup"
    for line in membership_file.read_text().splitlines() if membership_file.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        file_names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        cgroup = PurePosixPath(path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            with suppress(OSError):
                quota, period = " ".join((mount / directory / name).read_text() for name in file_names).split()
                if quota.isdecimal():  # "max" or -1 if there is no limit
                    yield int(quota) / int(period)
