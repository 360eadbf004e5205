"""The parts' ends of the replay actor. Each has at most one transfer in flight."""

from typing import TypeVar

import ray
from ray import ObjectRef
from ray.actor import ActorProxy
from ray.exceptions import GetTimeoutError, ObjectLostError, RayError

from ..core.types import Chunk, Sample, Snapshot, Trajectory
from ..learner.pipeline import Prefetcher, Priorities
from .replay_actor import ActorUpdate, Broadcast, Caller, Compressed, Heartbeat, ReplayActor

_WAIT_SECONDS = 0.25  # then a part gives up waiting, so that it can report

T = TypeVar("T")


class UnavailableError(Exception):
    """The replay or the learner is missing. The part itself is well, and waits for them."""


class ReplayClient:
    """Sends a part's heartbeats to whichever replay actor there is now."""

    _replay: ActorProxy[ReplayActor]

    def __init__(self, caller: Caller) -> None:
        self._caller, self._is_connected = caller, False

    def connect(self, replay: ActorProxy[ReplayActor]) -> None:
        """Whatever was in flight to an earlier replay actor is forgotten."""
        self._replay, self._is_connected = replay, True

    def send_heartbeat(self, heartbeat: Heartbeat) -> None:
        if self._is_connected:
            self._replay.heartbeat.remote(self._caller, heartbeat)


class RolloutClient(ReplayClient):
    """Sends experience and fetches weights. A chunk travels while the next is played."""

    def __init__(self, caller: Caller, compress: bool) -> None:
        super().__init__(caller)
        self._compress, self.progress = compress, 0.0

    def connect(self, replay: ActorProxy[ReplayActor]) -> None:
        super().connect(replay)
        self._answer: ObjectRef[ActorUpdate] | None = None
        self._broadcast: Broadcast | None = None
        self._lost: Broadcast | None = None
        self._loaded: tuple[Broadcast, Snapshot] | None = None

    def add(self, experience: Chunk | Trajectory) -> bool:
        if not self._is_answered():
            return False
        sent = Compressed.of(experience) if self._compress else experience
        self._answer = self._replay.add.remote(self._caller, sent)
        return True

    def newest(self, wait: bool = False) -> Snapshot:
        must_wait = wait or self._broadcast is None
        if must_wait and self._is_answered():
            has_nothing_newer = self._loaded is not None and self._loaded[0] == self._broadcast
            if self._broadcast is None or has_nothing_newer:
                outdated = self._broadcast or self._lost
                self._answer = self._replay.await_weights.remote(self._caller, outdated)
                self._is_answered()
        if self._broadcast is None:
            raise UnavailableError
        if self._loaded is None or self._loaded[0] != self._broadcast:
            try:
                self._loaded = self._broadcast, ray.get(self._broadcast.snapshot)
            except ObjectLostError as error:  # it died with the learner that made it
                self._lost, self._broadcast = self._broadcast, None
                raise UnavailableError from error
        return self._loaded[1]

    def _is_answered(self) -> bool:
        if self._answer is not None:
            try:
                self.progress, self._broadcast = _from_replay(self._answer, _WAIT_SECONDS)
            except GetTimeoutError:
                return False
            self._answer = None
        return True


class LearnerClient(ReplayClient, Prefetcher):
    """Fetches batches and publishes weights. The next batches travel while these are learnt."""

    def connect(self, replay: ActorProxy[ReplayActor]) -> None:
        super().connect(replay)
        self._is_introduced = False
        self.start_afresh()

    def sample(self, wait: bool = True) -> Sample | None:
        if not self._is_introduced:
            _from_replay(self._replay.publish.remote(self._caller, self._newest, True), None)
            self._is_introduced = True
        return super().sample(wait)

    def publish(self, snapshot: Snapshot) -> None:
        self._newest = Broadcast(snapshot.version, ray.put(snapshot))
        if self._is_introduced:
            self._replay.publish.remote(self._caller, self._newest, False)

    def _ask(self, priorities: Priorities) -> "ObjectRef[Sample | None]":
        return self._replay.sample.remote(self._caller, priorities)

    def _answer_to(self, request: "ObjectRef[Sample | None]", wait: bool) -> Sample | None:
        return _from_replay(request, _WAIT_SECONDS if wait else 0)


def _from_replay(answer: "ObjectRef[T]", timeout: float | None) -> T:
    try:
        return ray.get(answer, timeout=timeout)
    except GetTimeoutError:
        raise
    except RayError as error:
        raise UnavailableError from error
