"""A Ray actor for each part."""

import time
from typing import Any

import ray

from ...core.metrics import Tally
from ...core.scores import Score, Trial
from ...core.types import Snapshot
from ..planning import Plan
from ..wiring import Report
from .links import LearnerLink, RolloutLink
from .part_host import PartHost
from .placement import Reservation, Site
from .replay_host import ReplayHost

_SLICE_SECONDS = 0.5
_SLICES_QUEUED = 3  # a part starts its next slice without waiting for the supervisor
_POLL_SECONDS = 0.25
_CLOSING_SECONDS = 5


class RayWiring:
    def __init__(self, plan: Plan, site: Site, environment: dict[str, str]) -> None:
        """`environment` is set in the process of each part."""
        self.plan, self._environment = plan, environment
        self._reservation = Reservation(plan, site)
        self._players: list[Any] = []  # the hosts that have environments to close
        self._slices: dict[ray.ObjectRef[Tally], Any] = {}
        self._score: ray.ObjectRef[Score | None] | None = None
        self._tally = Tally()
        self._training = True

    def start(self) -> str:
        plan, places = self.plan, self._reservation
        host: Any = ray.remote(PartHost)
        self._replay: Any = ray.remote(ReplayHost).options(**places.replay).remote(plan)
        self._learner = host.options(**places.learner).remote()
        self._evaluator = host.options(**places.evaluator).remote()
        rollouts = [host.options(**place).remote() for place in places.rollouts]
        self._players = [self._evaluator, *rollouts]

        link = LearnerLink(self._replay)
        builds = [
            self._build(self._learner, "build_learner", link, link),
            self._build(self._evaluator, "build_evaluator"),
        ]
        for index, rollout in enumerate(rollouts):
            own_link = RolloutLink(self._replay, on_policy=not plan.config.family.uses_replay)
            builds.append(self._build(rollout, "build_rollout", index, own_link, own_link))
        ray.get(builds)
        device: str = ray.get(self._learner.call.remote("device_name"))
        for part in [self._learner, *rollouts] * _SLICES_QUEUED:
            self._queue_slice(part)
        return device

    def advance(self) -> Report:
        time.sleep(_POLL_SECONDS)  # one wake-up for all the parts, however many they are
        done, _ = ray.wait(list(self._slices), num_returns=len(self._slices), timeout=0)
        self._collect(done)
        status, tally = ray.get(self._replay.report.remote())
        tally.merge(self._tally.drain())
        return Report(status, tally, self._finished_score())

    def published(self) -> Snapshot:
        snapshot: Snapshot = ray.get(ray.get(self._replay.news.remote()).broadcast.snapshot)
        return snapshot

    def evaluate(self, trial: Trial) -> None:
        ray.get(self._evaluator.call.remote("start", trial))
        self._continue_trial()

    def stop_training(self) -> Snapshot:
        self._training = False
        self._collect([ref for ref, part in self._slices.items() if part is self._learner])
        snapshot: Snapshot = ray.get(self._learner.call.remote("snapshot"))
        return snapshot

    def close(self) -> None:
        closings = [player.call.remote("close") for player in self._players]
        ray.wait(closings, num_returns=len(closings), timeout=_CLOSING_SECONDS)
        self._reservation.release()

    def _build(self, host: Any, builder: str, *args: Any) -> Any:
        return host.build.remote(builder, self._environment, (self.plan, *args))

    def _queue_slice(self, part: Any) -> None:
        self._slices[part.work.remote(_SLICE_SECONDS)] = part

    def _collect(self, slices: "list[ray.ObjectRef[Tally]]") -> None:
        for ref in slices:
            part = self._slices.pop(ref)
            self._tally.merge(ray.get(ref))
            if self._training and part is not self._evaluator:
                self._queue_slice(part)

    def _continue_trial(self) -> None:
        self._queue_slice(self._evaluator)
        self._score = self._evaluator.call.remote("score")

    def _finished_score(self) -> Score | None:
        if self._score is None or not ray.wait([self._score], timeout=0)[0]:
            return None
        score, self._score = ray.get(self._score), None
        if score is None:
            self._continue_trial()
        return score
