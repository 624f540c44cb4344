"""The memory guards, on cgroup folders that the tests write."""

import time
from types import SimpleNamespace

import psutil
import pytest
import torch

from recbole_sgde.experiments.isolation import JobFailed, Worker
from recbole_sgde.linalg import memory

GB = 2**30


def v2(limit, used=0, cache=0):
    stat = f"file {3 * cache}\nshmem {cache}\nactive_file {cache}\ninactive_file {cache}\n"
    return {"memory.max": limit, "memory.current": used, "memory.stat": stat}


def v1(limit, used=0, cache=0):
    stat = f"inactive_file 0\ntotal_active_file {cache}\ntotal_inactive_file {cache}\n"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}


@pytest.fixture
def contain(tmp_path, monkeypatch):
    """Puts the process into some cgroups, on a machine with 40 of 64 GB available."""

    def contain(membership, folders):
        if membership:
            (tmp_path / "cgroup").write_text(membership + "\n")
        for folder, files in folders.items():
            (tmp_path / "mount" / folder).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (tmp_path / "mount" / folder / name).write_text(str(content))

    machine = SimpleNamespace(total=64 * GB, available=40 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_MOUNT", tmp_path / "mount")
    return contain


@pytest.mark.parametrize(
    ("membership", "folders", "total", "available"),
    [
        (None, {}, 64, 40),
        ("0::/", {"": v2("max")}, 64, 40),
        ("0::/", {"": v2(8 * GB, 7 * GB, GB)}, 8, 3),
        ("0::/", {"": v2(60 * GB, GB)}, 60, 40),
        ("0::/a/b", {"a": v2(8 * GB, 7 * GB), "a/b": v2(4 * GB, GB)}, 4, 1),
        ("0::/a/b", {"a": v2(8 * GB, 2 * GB), "a/b": v2("max")}, 8, 6),
        ("4:memory:/\n0::/", {"memory": v1(2**63 - 4096)}, 64, 40),
        ("5:cpu,cpuacct:/x\n4:memory:/docker/x", {"memory": v1(8 * GB, 7 * GB, GB)}, 8, 3),
    ],
)
def test_the_tightest_limit_counts_and_file_cache_is_free(
    contain, membership, folders, total, available
):
    contain(membership, folders)
    assert memory.host_memory() == (total * GB, available * GB)


def test_a_job_past_a_containers_limit_is_refused_with_the_cause(contain):
    contain("0::/", {"": v2(8 * GB, 5 * GB)})
    memory.require_memory(3 * GB, torch.device("cpu"), "a job", "ask for less")
    with pytest.raises(MemoryError, match=r"container, limited to 8.0 GB, has 3.0 GB free: ask"):
        memory.require_memory(4 * GB, torch.device("cpu"), "a job", "ask for less")


def test_a_worker_is_stopped_before_its_container_is_full(contain):
    contain("0::/", {"": v2(8 * GB, 8 * GB - 1000)})
    with pytest.raises(JobFailed) as caught:
        Worker().run(time.sleep, 60)
    assert caught.value.status == "out of memory"
