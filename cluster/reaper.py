"""Ends the processes that it is given, and their descendants, even if this process is killed.

Left to themselves, Ray's agents would spend a minute trying to report that the rest had gone.
"""

import os
import select
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

_POLL_SECONDS = 0.2
_ENDING_SECONDS = 2


class Reaper:
    """Kills the processes that were added to it, and leaves the caller's other children alone."""

    def __init__(self) -> None:
        self._watched: set[psutil.Process] = set()
        self._children: list[subprocess.Popen[bytes]] = []
        command = [sys.executable, "-P", __file__, str(os.getpid())]
        self._helper = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)

    def add(self, child: "subprocess.Popen[bytes]") -> None:
        self._children.append(child)
        self._watch({psutil.Process(child.pid)})

    def add_descendants(self) -> None:
        """Record the descendants now, since they cannot be found once their parent has died."""
        self._watch(_with_descendants(self._watched) - self._watched)

    def close(self) -> None:
        processes = _with_descendants(self._watched)
        _kill(processes)
        self._helper.kill()
        self._helper.communicate()
        for child in self._children:
            child.wait()
        deadline = time.monotonic() + _ENDING_SECONDS
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)

    def _watch(self, processes: set[psutil.Process]) -> None:
        self._watched |= processes
        assert self._helper.stdin
        with suppress(BrokenPipeError):  # `close` does not need the helper
            for process in processes:
                self._helper.stdin.write(b"%d\n" % process.pid)


def is_alive(process: psutil.Process) -> bool:
    """A zombie has ended, though a container's first process may be slow to reap it."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in processes:
        if process not in found:
            with suppress(psutil.NoSuchProcess):
                found |= {process, *process.children(recursive=True)}
    return found


def _kill(processes: Iterable[psutil.Process]) -> None:
    """Kill the processes. psutil checks that an id has not passed to another process."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _outlive(parent: int) -> None:
    """Read process ids from standard input, and end those processes once `parent` has gone."""
    watched = []
    with os.fdopen(sys.stdin.fileno(), "rb", buffering=0) as lines:
        while True:
            if select.select([lines], [], [], _POLL_SECONDS)[0]:
                if not (line := lines.readline()):
                    break
                with suppress(psutil.NoSuchProcess):
                    watched.append(psutil.Process(int(line)))
            elif os.getppid() != parent:  # a fork of the parent can keep the pipe open
                break
    _kill(_with_descendants(watched))


if __name__ == "__main__":
    _outlive(int(sys.argv[1]))
