"""How a container's entry point hears that it is to end, and how long it then has."""

import signal
import threading

GRACE_SECONDS = 60
"""From SIGTERM until an entry point has ended. The containers allow 70."""


def hear_stop_signals() -> threading.Event:
    asked = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: asked.set())
    return asked
