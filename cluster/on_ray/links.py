"""The core protocols, carried over Ray. Each link has one transfer in flight."""

from typing import Any, TypeVar

import ray
from ray.exceptions import GetTimeoutError, ObjectLostError, RayError

from ...core.types import Chunk, Parcel, Sample, Snapshot
from ..fetching import Fetcher, Priorities
from .freight import packed
from .replay_host import Broadcast, Caller, News, Pulse

_PATIENCE_SECONDS = 0.25  # then the answer is "not yet", so that the part can report

T = TypeVar("T")


class CutOffError(Exception):
    """The replay or the learner is missing. The part itself is well, and waits for them."""


class Link:
    """A part's line to the replay actor."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._replay: Any = None

    def connect(self, replay: Any) -> None:
        """Whatever was in flight to an earlier replay actor is forgotten."""
        self._replay = replay

    def send_pulse(self, pulse: Pulse) -> None:
        if self._replay is not None:
            self._replay.pulse.remote(self._caller, pulse)


class RolloutLink(Link):
    """An `ExperienceSink` and a `WeightSource`. A chunk travels while the next is played."""

    def __init__(self, caller: Caller, on_policy: bool, distant: bool) -> None:
        """`distant` is whether the replay is on another node."""
        super().__init__(caller)
        self._on_policy, self._distant = on_policy, distant
        self.progress = 0.0

    def connect(self, replay: Any) -> None:
        super().connect(replay)
        self._answer: ray.ObjectRef[News] | None = None
        self._broadcast: Broadcast | None = None
        self._lost: Broadcast | None = None
        self._loaded: tuple[Broadcast, Snapshot] | None = None

    def offer(self, experience: Chunk | Parcel) -> bool:
        if not self._answered():
            return False
        played = self._loaded[0] if self._on_policy and self._loaded else None
        freight = packed(experience) if self._distant else experience
        self._answer = self._replay.add.remote(self._caller, freight, played)
        return True

    def newest(self) -> Snapshot:
        if self._broadcast is None and self._answer is None:
            self._answer = self._replay.news.remote(self._caller, self._lost)
        if self._broadcast is None or self._on_policy:  # nothing to play until the answer comes
            self._answered()
        if self._broadcast is None:
            raise CutOffError
        if self._loaded is None or self._loaded[0] != self._broadcast:
            try:
                self._loaded = self._broadcast, ray.get(self._broadcast.snapshot)
            except ObjectLostError as error:  # it died with the learner that made it
                self._lost, self._broadcast = self._broadcast, None
                raise CutOffError from error
        return self._loaded[1]

    def _answered(self) -> bool:
        if self._answer is not None:
            try:
                news = _from_replay(self._answer, _PATIENCE_SECONDS)
            except GetTimeoutError:
                return False
            self._answer, self._broadcast, self.progress = None, news.broadcast, news.progress
        return True


class LearnerLink(Link, Fetcher):
    """A `BatchSource` and a `WeightSink`. The next batches are fetched while these are learnt."""

    def connect(self, replay: Any) -> None:
        super().connect(replay)
        self._introduced = False
        self.start_afresh()

    def take(self, patient: bool = True) -> Sample | None:
        if not self._introduced:
            _from_replay(self._replay.publish.remote(self._caller, self._newest, True), None)
            self._introduced = True
        return super().take(patient)

    def publish(self, snapshot: Snapshot) -> None:
        self._newest = Broadcast(snapshot.version, ray.put(snapshot))
        if self._introduced:
            self._replay.publish.remote(self._caller, self._newest, False)

    def _ask(self, priorities: Priorities) -> Any:
        return self._replay.sample.remote(self._caller, priorities)

    def _answer_to(self, request: "ray.ObjectRef[Sample | None]", patient: bool) -> Sample | None:
        return _from_replay(request, _PATIENCE_SECONDS if patient else 0)


def _from_replay(answer: "ray.ObjectRef[T]", timeout: float | None) -> T:
    try:
        return ray.get(answer, timeout=timeout)
    except GetTimeoutError:
        raise
    except RayError as error:
        raise CutOffError from error
