"""The Ray actors that hold a rollout, the learner and the evaluator.

Each builds its part in a call, since Ray would wrap a constructor's error in one of its own.
"""

import os
import pickle
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

import ray
import torch
from ray.actor import ActorProxy

from ..core.metrics import Metrics
from ..core.watchdog import Watchdog
from ..training.hardware import reuse_freed_memory
from ..training.parts import Part
from ..training.signals import unblock_stop_signals
from .clients import ReplayClient, UnavailableError
from .replay_actor import Heartbeat, ReplayActor

_HEARTBEAT_SECONDS = 1.0
_UNAVAILABLE_PAUSE_SECONDS = 0.05


class PartActor:
    """Works in short slices. Between two, it reports and answers any other call."""

    def __init__(self, client: ReplayClient, environment: dict[str, str]) -> None:
        os.environ.update(environment)
        reuse_freed_memory()
        self._client, self._parts = client, ExitStack()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    @ray.method
    def connect(self, replay: ActorProxy[ReplayActor]) -> None:
        self._client.connect(replay)

    @ray.method
    def build(self, packed_builder: bytes) -> None:
        """Unpickle a function of the client, which loads the user's code, and call it."""
        self._prepare()
        part: Part[Any] = pickle.loads(packed_builder)(self._client)
        self._part = self._parts.enter_context(closing(part))

    @ray.method
    def work(self, seconds: float) -> tuple[Metrics, Any]:
        """Step the part for a while. Give what it has gathered, and its report."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                if not self._part.step():
                    break
            except UnavailableError:
                time.sleep(_UNAVAILABLE_PAUSE_SECONDS)
            except Exception:
                with suppress(Exception):  # the first error is the one to report
                    self._parts.close()
                raise
        return self._part.metrics.drain(), self._part.report()

    @ray.method
    def call(self, function: Callable[[Any], Any]) -> tuple[Any] | None:
        """Give the function's result for the part, or None if the replay was lost first."""
        with suppress(UnavailableError):
            return (function(self._part),)
        return None

    @ray.method
    def close(self) -> None:
        self._parts.close()

    def _prepare(self) -> None:
        torch.set_num_threads(1)  # torch was loaded before this process had its variables
        unblock_stop_signals()

    def _send_heartbeats(self) -> None:
        """It counts its own beats, not the clock, so a machine that slept is not taken for hung."""
        seen, seconds = None, 0.0
        while True:
            now = Watchdog.current
            seconds = seconds + _HEARTBEAT_SECONDS if now is not None and now is seen else 0.0
            self._client.send_heartbeat(Heartbeat(now.name if now else "", seconds))
            seen = now
            time.sleep(_HEARTBEAT_SECONDS)


class RolloutActor(PartActor):
    """Holds a `Rollout`."""


class EvaluatorActor(PartActor):
    """Holds the `Evaluator`."""


class LearnerActor(PartActor):
    """Holds the `Learner`."""

    def _prepare(self) -> None:
        """It starts no process, so it stays deaf to the stop signals until the run has saved."""
