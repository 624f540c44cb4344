"""How much memory is left on a device, within a container's limit."""

import contextlib
import functools
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

_MEMBERSHIP, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which cgroup v2 leaves blank: the limit, the usage, and a prefix in memory.stat.
_NAMES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


class Memory(NamedTuple):
    """In bytes. File cache that the system would give up counts as available."""

    total: int
    available: int


def host_memory() -> Memory:
    """The memory of the machine, or of this process's cgroups where they allow less."""
    machine = psutil.virtual_memory()
    total, available = machine.total, machine.available
    for folder, controller in _limited_cgroups(_MEMBERSHIP, _MOUNT, total):
        *files, prefix = _NAMES[controller]
        with contextlib.suppress(OSError, ValueError):  # the limit has been lifted since
            limit, used = (int((folder / name).read_text()) for name in files)
            stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            cache = sum(int(stat.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
            total, available = min(total, limit), min(available, max(0, limit - used + cache))
    return Memory(total, available)


def require_memory(n_bytes: float, device: torch.device, job: str, remedy: str) -> None:
    """Raise a `MemoryError` that names a job and its remedy, before the job swaps or is killed."""
    place = str(device)
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + reusable
    else:
        total, free = host_memory()
        if n_bytes > free and total < psutil.virtual_memory().total:
            place = f"this container, limited to {total / 2**30:.1f} GB,"
    if n_bytes > free:
        raise MemoryError(
            f"{job} needs about {n_bytes / 2**30:.1f} GB, and {place} has "
            f"{free / 2**30:.1f} GB free: {remedy}"
        )


@functools.cache
def _limited_cgroups(membership: Path, mount: Path, machine_bytes: int) -> list[tuple[Path, str]]:
    """The folder and controller of each enclosing cgroup that allows less than the machine has."""
    found = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        # A container often sees its own cgroup at the top, whatever the path says.
        for level in (own, *own.parents) if controller in _NAMES else ():
            folder = mount / controller / level
            with contextlib.suppress(OSError, ValueError):  # no such level, or a limit of "max"
                if int((folder / _NAMES[controller][0]).read_text()) < machine_bytes:
                    found.append((folder, controller))
    return found
