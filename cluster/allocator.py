"""Keeps the C allocator from handing memory back between updates."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
_MIB = 2**20


def reuse_freed_memory() -> None:
    """Each update frees and asks for the same large tensors.

    By default glibc unmaps them every time, and the page faults cost a tenth of the throughput.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 * _MIB)  # the most that it allows
        mallopt(_TRIM_THRESHOLD, 256 * _MIB)
        mallopt(_TOP_PAD, 64 * _MIB)
