"""Measures the cores and memory that this machine or container allows, and tunes malloc."""

import ctypes
import math
import os
import platform
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

_ROOT = Path("/")
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
_MIB = 2**20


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
    """Give the available bytes. File cache counts, since the kernel gives it up."""
    room = [psutil.virtual_memory().available]
    used = psutil.Process().memory_info()
    for kind, held in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.rss)):
        allowed = resource.getrlimit(kind)[0]  # `ulimit -v` sets one of these
        if allowed != resource.RLIM_INFINITY:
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
    """Give this process's cgroup folders (v1 and v2) and their parents. Any may hold a limit."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory, since each update frees and asks for the same large tensors.

    By default glibc unmaps them every time, and the page faults cost a tenth of the throughput.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 * _MIB)  # the most that it allows
        mallopt(_TRIM_THRESHOLD, 256 * _MIB)
        mallopt(_TOP_PAD, 64 * _MIB)
