"""Divides one machine's cores and memory among the Ray nodes on it, as they come and go."""

import socket
from collections.abc import Iterable
from contextlib import suppress

import psutil

from ...training.hardware import available_memory, usable_cores

_OBJECT_STORE_BYTES = 2**30
_MIN_BYTES = 2**28


class MachineShare:
    """Keeps a node to `most` of the machine, and to an equal part with its peers."""

    def __init__(self, most: float, peers: str | None) -> None:
        """`peers` is a host name that has the address of each node, as a Compose alias does."""
        self._most, self._peers, self._count = most, peers, 1
        self._cores, self._memory = usable_cores(), available_memory()
        self.claimed = self._fair_claim()

    def keep_to(self, processes: Iterable[psutil.Process]) -> None:
        """Resize the node whose raylet is among `processes`, if its share has changed."""
        if (claim := self._fair_claim()) == self.claimed:
            return
        from ..internals import resize_node  # late, since it loads Ray

        with suppress(psutil.Error):
            for raylet in (process for process in processes if process.name() == "raylet"):
                options = dict(word.partition("=")[::2] for word in raylet.cmdline())
                if resize_node(options["--gcs-address"], options["--node_id"], claim):
                    self.claimed = claim

    def _fair_claim(self) -> dict[str, float]:
        if self._peers:
            with suppress(OSError):  # the last count stands
                self._count = len(set(socket.gethostbyname_ex(self._peers)[2]))
        share = min(self._most, 1 / self._count)
        memory = max(_MIN_BYTES, int(self._memory * share) - _OBJECT_STORE_BYTES)
        return {"CPU": max(1, int(self._cores * share)), "memory": memory}  # Ray counts whole CPUs
