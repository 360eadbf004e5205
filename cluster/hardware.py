"""What this machine can give, within the limits of its container."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

_ROOT = Path("/")


def usable_cores(root: Path = _ROOT) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = []
    for group in _control_groups("cpu", root):
        words = _words(group / "cpu.max") or (
            _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        )
        if words and words[0].isdigit():
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min([cores or 1, *quotas])


def available_memory(root: Path = _ROOT) -> int:
    """In bytes. File cache counts as available, since the kernel gives it up."""
    room = [psutil.virtual_memory().available]
    used = psutil.Process().memory_info()
    for kind, held in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.rss)):
        if (
            allowed := resource.getrlimit(kind)[0]
        ) != resource.RLIM_INFINITY:  # as `ulimit -v` sets
            room.append(allowed - held)
    for group in _control_groups("memory", root):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(group / "memory.stat")
            stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            kinds = ("anon", "shmem", "kernel") if "anon" in stat else ("total_rss", "total_shmem")
            room.append(int(limit[0]) - sum(stat.get(name, 0) for name in kinds))
    return max(0, min(room))


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """This process's cgroup folders (v1 and v2) and their parents: any may hold the limit."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []
