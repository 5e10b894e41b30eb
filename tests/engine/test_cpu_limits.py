"""The number of usable CPUs, from the affinity mask, cgroups and Slurm."""

import os

import pytest

from sweeper.engine.cpu_limits import count_usable_cpus

V1_FILES = {"cpu/job/cpu.cfs_quota_us": "300000\n", "cpu/job/cpu.cfs_period_us": "100000\n"}


@pytest.fixture(autouse=True)
def _set_cpu_count(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, 8),
        ("0::/", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "1600000 100000\n"}, 8),
        ("0::/user/job", {"user/cpu.max": "400000 100000\n", "user/job/cpu.max": "max 100000\n"}, 4),
        ("0::/path/on/the/host", {"cpu.max": "200000 100000\n"}, 2),
        ("3:cpuset:/other\n2:cpu,cpuacct:/job\n0::/", V1_FILES, 3),
        ("2:cpu:/job", V1_FILES | {"cpu/job/cpu.cfs_quota_us": "-1\n"}, 8),
    ],
)
def test_count_usable_cpus_uses_smallest_cgroup_quota(tmp_path, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert count_usable_cpus(tmp_path) == expected


def test_count_usable_cpus_uses_slurm_allocation(tmp_path, monkeypatch):
    assert count_usable_cpus(tmp_path) == 8
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert count_usable_cpus(tmp_path) == 3
