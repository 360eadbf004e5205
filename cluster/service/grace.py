"""Lets a container's entry point wait for a stop signal, and sets its grace period."""

import signal
import threading

GRACE_SECONDS = 60
"""An entry point ends within this long after SIGTERM. The containers allow 70 seconds."""


def stop_event() -> threading.Event:
    asked = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: asked.set())
    return asked
