"""Ends the given processes once its standard input closes, as it does when its parent is killed.

Left to themselves, Ray's agents would spend a minute trying to report that the rest had gone.
"""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil


def start_reaper(processes: Iterable[psutil.Process]) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", __file__, *(str(process.pid) for process in processes)]
    return subprocess.Popen(command, stdin=subprocess.PIPE)


def end(processes: Iterable[psutil.Process]) -> None:
    """psutil makes sure that a process id has not passed to another process."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    charges = []
    for pid in sys.argv[1:]:
        with suppress(psutil.NoSuchProcess):
            charges.append(psutil.Process(int(pid)))
    sys.stdin.read()
    end(charges)
